"""JSON answers, and the one form that every error takes."""

from collections.abc import Mapping

from starlette.responses import Response

from polydex.api.conventions import API_HEADER, API_VERSION
from polydex.model import wire
from polydex.model.errors import InvalidRequest, PolydexError


class MethodNotAllowed(InvalidRequest):
    status = 405


class BodyTooLarge(InvalidRequest):
    status = 413


class UnsupportedEncoding(InvalidRequest):
    status = 415


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(wire.encode(content), status, {API_HEADER: API_VERSION, **(headers or {})}, "application/json")


def error_response(error: PolydexError, headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"error": {"code": error.code, "message": error.message}}, error.status, headers)
