"""The Python SDK's client, and signed requests that an SDK would not send."""

import base64
import hashlib
import hmac
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx
import pytest
import tablestore as ts
from tablestore.protobuf import table_store_pb2 as pb

KEY = [("user", "STRING"), ("id", "INTEGER")]
COLUMNS = [("seller", "STRING"), ("ts", "INTEGER"), ("price", "DOUBLE"), ("paid", "BOOLEAN"), ("md5", "BINARY")]
NO_THROUGHPUT = ts.ReservedThroughput(ts.CapacityUnit(0, 0))
_HTTP = httpx.Client(trust_env=False)


def client(url, key_id="tester", secret="polydex", kind=ts.OTSClient, **options):
    assert url.startswith("http://127.0.0.1:")
    return kind(url, key_id, secret, "local", **{"retry_policy": ts.NoRetryPolicy(), **options})


def create(ots, name="orders", key=KEY, columns=COLUMNS, indexes=(), **options):
    return ots.create_table(ts.TableMeta(name, key, columns), ts.TableOptions(**options), NO_THROUGHPUT, list(indexes))


@contextmanager
def refused(message, code="OTSParameterInvalid", status=400):
    with pytest.raises(ts.OTSServiceError) as caught:
        yield
    assert (caught.value.http_status, caught.value.code) == (status, code), caught.value.message
    assert message in caught.value.message


def post(url, operation, body=b"", headers=None, unsigned=None, secret="polydex"):
    """Signed with v2. A header given as None is left out; `unsigned` ones are set after signing."""
    given = {
        "x-ots-accesskeyid": "tester",
        "x-ots-apiversion": "2015-12-31",
        "x-ots-contentmd5": base64.b64encode(hashlib.md5(body).digest()).decode(),
        "x-ots-date": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z"),
        "x-ots-instancename": "local",
        **(headers or {}),
    }
    sent = {name: value for name, value in sorted(given.items()) if value is not None}
    text = f"/{operation}\nPOST\n\n" + "".join(f"{name}:{value}\n" for name, value in sent.items())
    sent["x-ots-signature"] = base64.b64encode(hmac.digest(secret.encode(), text.encode(), "sha1")).decode()
    return _HTTP.post(f"{url}/{operation}", content=body, headers=sent | (unsigned or {}))


def failure(response):
    error = pb.Error.FromString(response.content)
    return response.status_code, error.code, error.message
