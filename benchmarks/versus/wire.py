"""A light HTTP client. Requests are encoded beforehand, so that the cores go to the servers."""

import asyncio
import itertools
import socket
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import httptools
import msgspec

HOST = "127.0.0.1"


def request(method: str, path: str, body: Any = b"", headers: Mapping[str, str] | None = None) -> bytes:
    data = body if isinstance(body, bytes) else msgspec.json.encode(body)
    given = {name.lower(): value for name, value in (headers or {}).items()}
    lines = {"host": HOST, "content-type": "application/json", **given, "content-length": len(data)}
    head = f"{method} {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in lines.items())
    return head.encode() + b"\r\n" + data


class Refused(Exception):
    pass


class _Answer:
    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.chunks: list[bytes] = []
        self.complete = False

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.complete = True

    def take(self) -> bytes:
        body, self.chunks, self.complete = b"".join(self.chunks), [], False
        if self.parser.get_status_code() >= 300 or body == b'{"errors":true}':
            raise Refused(f"{self.parser.get_status_code()}: {body[:500]!r}")
        return body


class Client:
    """One blocking connection."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._answer = _Answer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def send(self, encoded: bytes) -> bytes:
        self._socket.sendall(encoded)
        while not self._answer.complete:
            if not (data := self._socket.recv(65536)):
                raise ConnectionResetError
            self._answer.parser.feed_data(data)
        return self._answer.take()


def call(port: int, method: str, path: str, body: Any = b"") -> Any:
    with Client(port) as client:
        return msgspec.json.decode(client.send(request(method, path, body)))


class Connection(asyncio.Protocol):
    """One of many on an event loop."""

    transport: Any

    def __init__(self) -> None:
        self._answer = _Answer()
        self._arrived: asyncio.Future[None] | None = None

    @classmethod
    async def open(cls, port: int) -> "Connection":
        transport, connection = await asyncio.get_running_loop().create_connection(cls, HOST, port)
        connection.transport = transport
        return connection

    def data_received(self, data: bytes) -> None:
        self._answer.parser.feed_data(data)
        if self._answer.complete and self._arrived:
            self._arrived.set_result(None)

    def connection_lost(self, _: Exception | None) -> None:
        if self._arrived and not self._arrived.done():
            self._arrived.set_exception(ConnectionResetError())

    async def send(self, encoded: bytes) -> bytes:
        self._arrived = asyncio.get_running_loop().create_future()
        self.transport.write(encoded)
        await self._arrived
        return self._answer.take()


async def send_all(port: int, requests: Iterable[bytes], connections: int) -> int:
    """Each connection takes the next request when it has its answer. Returns how many there were."""
    remaining, answered = iter(requests), itertools.count()

    async def work() -> None:
        connection = await Connection.open(port)
        for encoded in remaining:
            await connection.send(encoded)
            next(answered)
        connection.transport.close()

    await asyncio.gather(*(work() for _ in range(connections)))
    return next(answered)


def rate(port: int, requests: Iterator[bytes], seconds: float, connections: int = 16) -> float:
    """Requests a second."""
    started = time.perf_counter()
    timed = itertools.takewhile(lambda _: time.perf_counter() < started + seconds, requests)
    return asyncio.run(send_all(port, timed, connections)) / (time.perf_counter() - started)


def throughput(sides: Mapping[str, tuple[int, Sequence[bytes]]], seconds: float) -> dict[str, float]:
    """The median rate of three turns each, after one to warm up."""
    rates: dict[str, list[float]] = {name: [] for name in sides}
    streams = {name: itertools.cycle(requests) for name, (_, requests) in sides.items()}
    for _ in range(4):
        for name, (port, _) in sides.items():
            rates[name].append(rate(port, streams[name], seconds))
    return {name: sorted(found[1:])[1] for name, found in rates.items()}
