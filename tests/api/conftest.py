import httpx
import pytest

from tests.api.support import ORDERS, ok


@pytest.fixture
def http(server_url):
    with httpx.Client(base_url=server_url, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def orders(http):
    """The path of a table with one row."""
    path = "/v1/tables/orders"
    ok(http.put(path, json=ORDERS))
    ok(http.post(f"{path}/rows", json={"ops": [{"put": {"user": "u1", "id": 1, "seller": "s7", "price": 2.5}}]}))
    return path
