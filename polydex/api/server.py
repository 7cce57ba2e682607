"""Runs the protocols on one port, over one data folder."""

import os
import signal
import socket
from collections.abc import Callable
from types import FrameType
from typing import Any

import uvicorn
from fastapi import FastAPI
from starlette.routing import Route

from polydex.api.access import REFERENCE_PATH, Access, Keys, check_bind
from polydex.api.connection import Connection
from polydex.api.console.pages import Console
from polydex.api.console.reference import reference_page
from polydex.api.dynamodb.app import DynamoDb
from polydex.api.gateway import Gateway
from polydex.api.interpreter import adjust_switching, collect_if_due, short_pauses
from polydex.api.monitor import Monitor
from polydex.api.native.app import NativeApi
from polydex.api.tablestore.app import Tablestore
from polydex.api.tls import check_certificate
from polydex.database import Database
from polydex.model.errors import InvalidRequest, Unavailable, shown

# Longer than clients and proxies keep an idle connection, so that the server never closes one that is being reused.
_KEEP_ALIVE_SECONDS = 75
_DRAIN_SECONDS = 30
_TICKS_PER_COLLECTION = 100  # A tick is 0.1 s.


def create_app(db: Database, keys: Keys | None) -> FastAPI:
    """The ASGI application. The caller closes `db`, and without keys must bind loopback only."""
    gateway = Gateway(db, keys)
    app = NativeApi(gateway)
    # First, so that it wins over FastAPI's own page, which has no sandbox.
    app.router.routes.insert(0, Route(REFERENCE_PATH, reference_page, include_in_schema=False))
    app.add_middleware(Console)
    app.add_middleware(Access, keys=keys)
    # Outside `Access`, which asks for a bearer token: these protocols check their own signatures.
    app.add_middleware(Tablestore, gateway=gateway)
    app.add_middleware(DynamoDb, gateway=gateway)
    app.add_middleware(Monitor, gateway=gateway)
    return app


def serve(
    folder: str | os.PathLike[str],
    host: str = "127.0.0.1",
    port: int = 8000,
    on_ready: Callable[[str], None] | None = None,
    *,
    tls_cert_file: str | None = None,
    tls_key_file: str | None = None,
    **settings: Any,
) -> None:
    """Serves a folder until SIGTERM or SIGINT, then finishes the requests under way, closes it and returns.

    Keys come from the environment. Port 0 picks a free port; `on_ready` gets the URL once requests are answered.
    """
    keys = Keys.from_environment()
    check_bind(host, keys)
    check_certificate(tls_cert_file, tls_key_file)
    # The port comes first, so that a refused start creates no folder.
    with _listen(host, port) as listener, Database(folder, **settings) as db, short_pauses():
        config = uvicorn.Config(
            create_app(db, keys),
            loop="uvloop",
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            ssl_certfile=tls_cert_file,
            ssl_keyfile=tls_key_file,
        )
        url = f"{'https' if tls_cert_file else 'http'}://{_address(host, listener.getsockname()[1])}"
        _Server(config, url, on_ready).run([listener])


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InvalidRequest("invalid_setting", f"the port must be from 0 to 65535, not {shown(port)}")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while attempting")[0]
        raise Unavailable("cannot_listen", f"cannot listen on {_address(host, port)}: {cause}") from None


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, url: str, on_ready: Callable[[str], None] | None) -> None:
        super().__init__(config)
        self._url = url
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self._on_ready is not None:
            self._on_ready(self._url)

    async def on_tick(self, counter: int) -> bool:
        adjust_switching()
        if counter % _TICKS_PER_COLLECTION == 0 and not self.server_state.tasks:
            collect_if_due()
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own handler raises the signal again after draining, which would skip closing the database.
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
