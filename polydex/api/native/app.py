"""Takes a request from the socket to its route, and every failure to the error form."""

import functools
import logging
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from polydex.api import metrics
from polydex.api.gateway import Gateway, current
from polydex.api.native import openapi
from polydex.api.native.call import Call, check_parts, read_body
from polydex.api.native.routes import ROUTES, Route
from polydex.api.operations import Kind
from polydex.api.responses import MethodNotAllowed, error_response, json_response
from polydex.database import Database
from polydex.model.errors import NotFound, PolydexError, StorageError, invalid, shown
from polydex.model.requests import Json

_log = logging.getLogger(__name__)


class NativeApi(FastAPI):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__(
            title="Polydex",
            redoc_url=None,
            swagger_ui_oauth2_redirect_url=None,
            redirect_slashes=False,
            exception_handlers={404: _unknown_route, 405: _wrong_method},
        )
        for route in ROUTES:
            self.add_api_route(route.path, _endpoint(gateway, route), methods=[route.method], name=route.name)
        self.add_route("/metrics", functools.partial(_metrics, gateway), include_in_schema=False)

    def openapi(self) -> Json:
        return openapi.document()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # Routes match the path as it was sent, so that an encoded slash stays inside its name or key.
            scope["path"] = scope["raw_path"].decode("latin-1")
        await super().__call__(scope, receive, send)


def _endpoint(gateway: Gateway, route: Route) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        visit = gateway.visit(request.scope, "native", route.name)
        visit.table = request.path_params.get("table")
        try:
            visit.admit(request.scope["key"])
            if route.streaming:
                return await route.streaming(visit, gateway.db, request)
            data = await read_body(request)
        except PolydexError as error:
            return error_response(error)
        except ClientDisconnect:
            return error_response(invalid("the connection closed before the body ended"))
        return await visit.run(_answer, gateway.db, route, request, data)

    return endpoint


async def _metrics(gateway: Gateway, request: Request) -> Response:
    visit = gateway.visit(request.scope, "native", "metrics")
    return Response(await visit.run(gateway.metrics.text), media_type=metrics.MEDIA_TYPE)


def _answer(db: Database, route: Route, request: Request, data: bytes) -> Response:
    try:
        check_parts(data, is_read=current().kind is not Kind.CHANGE)
        call = Call(db, request, data, takes_body=route.request is not None, parameters=route.parameters)
        if route.name == "advise" and call.body.get("prove"):  # It copies the table to disk, and builds indexes.
            current().require_full_key("advise with prove")
        return json_response(route.handler(call))
    except PolydexError as error:
        if isinstance(error, StorageError):
            _log.error("%s failed: %s", route.name, error)
        return error_response(error)
    except BaseException:  # A panic in a Rust library is not an `Exception`.
        _log.exception("%s failed", route.name)
        return error_response(PolydexError("internal_error", "the server failed unexpectedly; its log has the cause"))


@functools.cache
def _patterns() -> list[tuple[str, Callable[[str], object]]]:
    return [(route.method, compile_path(route.path)[0].match) for route in ROUTES]


async def _unknown_route(request: Request, _: Exception) -> Response:
    message = f"there is no route {shown(request.scope['path'])}; /docs lists the routes"
    return error_response(NotFound("unknown_route", message))


async def _wrong_method(request: Request, _: Exception) -> Response:
    # The router names only the first route with this path. FastAPI's own pages are not in ROUTES, and take GET.
    path = request.scope["path"]
    allowed = ", ".join(sorted({method for method, matches in _patterns() if matches(path)})) or "GET"
    error = MethodNotAllowed("method_not_allowed", f"{shown(path)} takes {allowed}, not {request.method}")
    return error_response(error, {"Allow": allowed})
