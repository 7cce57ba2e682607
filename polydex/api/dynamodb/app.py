"""Takes a `POST /` with an `X-Amz-Target` from the socket to its handler."""

import logging
import os
import zlib
from collections.abc import Mapping

import msgspec
from starlette.types import ASGIApp, Receive, Scope, Send

from polydex.api.access import web_page_refusal
from polydex.api.dynamodb import signing
from polydex.api.dynamodb.errors import DynamoError, translate
from polydex.api.dynamodb.served import OPERATIONS, TARGETS
from polydex.api.gateway import Gateway
from polydex.model.errors import PolydexError, StorageError

_log = logging.getLogger(__name__)

BODY_BYTES = 16 * 2**20


class DynamoDb:
    """ASGI middleware that answers this protocol's requests, and passes on all others."""

    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"]) if scope["type"] == "http" else {}
        if b"x-amz-target" not in headers:
            return await self._app(scope, receive, send)
        try:
            status, body = 200, await self._respond(scope, headers, receive)
        except (DynamoError, PolydexError) as error:
            refusal = translate(error)
            status, body = refusal.status, msgspec.json.encode(refusal.body())
        described = [
            (b"content-type", b"application/x-amz-json-1.0"),
            (b"content-length", b"%d" % len(body)),
            (b"x-amz-crc32", b"%d" % zlib.crc32(body)),
            (b"x-amzn-requestid", os.urandom(16).hex().encode()),
        ]
        await send({"type": "http.response.start", "status": status, "headers": described})
        await send({"type": "http.response.body", "body": body})

    async def _respond(self, scope: Scope, headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
        gateway, target = self._gateway, headers[b"x-amz-target"]
        name = TARGETS.get(target)
        visit = gateway.visit(scope, "dynamodb", name)
        if gateway.keys is None and (refusal := web_page_refusal(scope)):
            raise refusal
        claim = signing.read_claim(headers) if gateway.keys else None
        if (key := gateway.key(claim.key_id if claim else "")) is None:
            raise signing.unknown_key()
        body = await _read_body(receive)
        if claim:
            signing.verify(claim, key.secret, scope, body)
        visit.admit(key)
        if scope["method"] != "POST":
            raise DynamoError("UnknownOperationException", "Operations are sent with POST")
        if name is None:
            shown = target.decode("latin-1").removeprefix("DynamoDB_20120810.")
            raise DynamoError("UnknownOperationException", f"The operation {shown} is unsupported by Polydex")
        return await visit.run(self._answer, name, body)

    def _answer(self, name: str, body: bytes) -> bytes:
        try:
            return OPERATIONS[name].answer(self._gateway.db, body)
        except (DynamoError, PolydexError) as error:
            if isinstance(error, StorageError):
                _log.error("%s failed: %s", name, error)
            raise
        except BaseException:  # A panic in a Rust library is not an `Exception`.
            _log.exception("%s failed", name)
            raise DynamoError("InternalServerError", "Internal server error") from None


async def _read_body(receive: Receive) -> bytes:
    chunks, size, more = [], 0, True
    # An oversized body is read to its end: a client that is still sending would miss the refusal, and retry.
    while more:
        message = await receive()
        if message["type"] != "http.request":
            raise DynamoError("SerializationException", "The connection closed before the body ended")
        chunk, more = message.get("body", b""), message.get("more_body", False)
        size += len(chunk)
        if size <= BODY_BYTES:
            chunks.append(chunk)
    if size > BODY_BYTES:
        raise DynamoError("RequestEntityTooLarge", f"Request size exceeded {BODY_BYTES} bytes")
    return b"".join(chunks)
