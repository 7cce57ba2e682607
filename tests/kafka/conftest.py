from contextlib import closing
from pathlib import Path

import pytest

from tests.broker import shared_broker
from tests.kafka.nodes import Nodes


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents and "broker_process" in item.fixturenames:
            item.add_marker(pytest.mark.kafka)


@pytest.fixture(scope="session")
def broker_process(tmp_path_factory):
    """The shared broker. A test that kills it must start it again."""
    return shared_broker(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def broker(broker_process):
    """The shared broker's address. Tests in this folder that use it get the marker `kafka`."""
    return broker_process.address


@pytest.fixture
def nodes(broker_process, tmp_path):
    """Opens databases on a prefix of this test's own."""
    with closing(Nodes(broker_process.address, tmp_path)) as opened:
        yield opened
        broker_process.start()
