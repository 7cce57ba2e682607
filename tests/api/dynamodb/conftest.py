import os

import pytest

from tests.api.dynamodb.support import client


@pytest.fixture(scope="session", autouse=True)
def _no_aws_account():
    """A developer's own AWS settings must not reach the SDKs, nor the SDKs any host but the server."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


@pytest.fixture(scope="session")
def _shared_client(_shared_server, _no_aws_account):
    return client(_shared_server[0])


@pytest.fixture
def ddb(server_url, _shared_client):
    """boto3's low-level client of the server at `server_url`, which has no tables."""
    return _shared_client
