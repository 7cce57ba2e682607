"""Queries beside 1,000 single-row writes a second: how soon a write shows, and what the writes cost the queries."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from benchmarks import orders
from benchmarks.versus.kinds import Ask
from benchmarks.versus.opensearch import REFRESH, OpenSearch
from benchmarks.versus.reads import Http
from benchmarks.versus.wire import Connection, send_all

T = TypeVar("T")

RATE = 1000
_FIRST_ID = 10**12
_POLL_SECONDS = 0.002
_NEWEST = Ask({"seller": "live"}, order="newest", limit=1)


async def _beside_writes(
    side: Http, seconds: float, read: Callable[[asyncio.Task[Any]], Awaitable[T]]
) -> tuple[T, list[float], float]:
    """What `read` returns, when each write was sent, and the rate that was reached. The rows are deleted afterwards."""
    made = enumerate(orders.orders(int(seconds * RATE), seed=2))
    first_ts = time.time_ns() // 1000  # Later than every order, and than the deleted rows of earlier runs.
    rows = [row | {"id": _FIRST_ID + at, "ts": first_ts + at, "seller": "live"} for at, row in made]
    remaining, sent = enumerate([side.put([row]) for row in rows]), []
    connections = [await Connection.open(side.port) for _ in range(64)]
    started = time.perf_counter()

    async def write(connection: Connection, encoded: bytes) -> None:
        await connection.send(encoded)
        idle.put_nowait(connection)

    async def write_all() -> float:
        async with asyncio.TaskGroup() as writes:
            for at, encoded in remaining:
                if (early := started + at / RATE - time.perf_counter()) > 0:
                    await asyncio.sleep(early)
                writes.create_task(write(await idle.get(), encoded))
                sent.append(time.perf_counter())
        return len(rows) / (time.perf_counter() - started)

    idle: asyncio.LifoQueue[Connection] = asyncio.LifoQueue()
    for connection in connections:
        idle.put_nowait(connection)
    writing = asyncio.create_task(write_all())
    result, rate = await read(writing), await writing
    for connection in connections:
        connection.transport.close()
    await send_all(side.port, [side.delete(rows[start : start + 2000]) for start in range(0, len(rows), 2000)], 1)
    side.catch_up()
    side.service.settle()
    return result, sent, rate


def _percentiles(seconds: Sequence[float], rate: float = 0) -> dict[str, float]:
    p50, p99 = np.percentile(seconds, [50, 99]).tolist()
    return {"p50": 1000 * p50, "p99": 1000 * p99, "writes": rate}


def visibility(side: Http, seconds: float, **options: str) -> dict[str, float]:
    """Milliseconds from sending a write until an eventual read, made every 2 ms, returns it or a later one."""
    query, shown = side.encode(_NEWEST, strong=False, **options), []

    async def poll(writing: asyncio.Task[Any]) -> None:
        connection = await Connection.open(side.port)
        while len(shown) < int(seconds * RATE) and not (writing.done() and writing.exception()):
            for row in side.decode(await connection.send(query)).rows:
                shown.extend([time.perf_counter()] * (row["id"] - _FIRST_ID + 1 - len(shown)))
            await asyncio.sleep(_POLL_SECONDS)
        connection.transport.close()

    _, sent, rate = asyncio.run(_beside_writes(side, seconds, poll))
    return _percentiles([end - start for start, end in zip(sent, shown, strict=True)], rate)


def queries(side: Http, asks: Sequence[Ask], seconds: float, strong: bool, writing: bool) -> dict[str, float]:
    """Milliseconds for one client's mix of queries. OpenSearch's strong read is a refresh and then the query."""
    before = [REFRESH] if strong and isinstance(side, OpenSearch) else []
    encoded = [side.encode(ask, strong) for ask in asks]

    async def read(until: asyncio.Task[Any]) -> list[float]:
        connection, times = await Connection.open(side.port), []
        for query in itertools.takewhile(lambda _: not until.done(), itertools.cycle(encoded)):
            started = time.perf_counter()
            for part in (*before, query):
                await connection.send(part)
            times.append(time.perf_counter() - started)
        connection.transport.close()
        return times

    async def idle() -> list[float]:
        return await read(asyncio.create_task(asyncio.sleep(seconds)))

    if not writing:
        return _percentiles(asyncio.run(idle()))
    times, _, rate = asyncio.run(_beside_writes(side, seconds, read))
    return _percentiles(times, rate)
