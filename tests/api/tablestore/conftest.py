import pytest

from tests.api.tablestore.support import client


@pytest.fixture
def ots(server_url):
    """The Python SDK's client of the server at `server_url`. It never retries."""
    return client(server_url)
