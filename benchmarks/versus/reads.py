"""Loads the orders, and measures queries on a table at rest."""

import asyncio
import itertools
import pickle
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeAlias

from benchmarks import orders
from benchmarks.versus.kinds import Answer, Ask, agree
from benchmarks.versus.opensearch import OpenSearch
from benchmarks.versus.ours import Polydex
from benchmarks.versus.postgres import Postgres
from benchmarks.versus.wire import Client, rate, send_all, throughput
from polydex.model.types.values import Row

Http: TypeAlias = Polydex | OpenSearch
Side: TypeAlias = Http | Postgres

_BATCH = 2000
_TURN = 25


def load(side: Side, rows: int, shuffled: bool = False) -> float:
    """Rows a second on two connections, until every index is current. The requests are encoded beforehand."""
    if isinstance(side, Postgres):
        return side.load(rows, shuffled)
    side.create()
    with tempfile.TemporaryFile() as spool:
        made, batches = orders.orders(rows, shuffled=shuffled), 0
        while batch := list(itertools.islice(made, _BATCH)):
            pickle.dump(side.put(batch), spool)
            batches += 1
        spool.seek(0)

        def requests() -> Iterator[bytes]:
            for at in range(batches):
                if at % 20 == 0:
                    side.service.megabytes()
                yield pickle.load(spool)

        started = time.perf_counter()
        asyncio.run(send_all(side.port, requests(), 2))
        side.catch_up()
        seconds = time.perf_counter() - started
    if side.rows() != rows:
        sys.exit(f"{side.name} has {side.rows():,} rows of {rows:,}")
    return rows / seconds


def _sender(side: Side, stack: ExitStack) -> Callable[[Any], Any]:
    """It returns once the whole answer has come, which no side has decoded yet."""
    if isinstance(side, Postgres):
        cursor = stack.enter_context(side.connect()).cursor()
        return lambda encoded: cursor.execute(*encoded)
    return stack.enter_context(Client(side.port)).send


def _cache_files(folder: Path) -> None:
    """Some machines evict files that were not read for a while, which would slow the side that was loaded first."""
    for path in folder.rglob("*"):
        with suppress(OSError), path.open("rb") as file:  # It may be a folder, or have been merged away.
            while file.read(2**20):
                pass


def latencies(
    sides: Sequence[Side], kinds: Mapping[str, Sequence[Ask]], warm: float, folder: Path
) -> dict[str, dict[str, float]]:
    """Median milliseconds for one client. Every answer is held against the first side's.

    Each side warms up on the second half of a kind's queries for `warm` seconds, and is timed on the first half.
    Kinds take turns as sides do, so that a noisy second spoils none of them. `folder` has all their files.
    """
    times = {kind: {side.name: list[float]() for side in sides} for kind in kinds}
    with ExitStack() as stack:
        send = {side.name: _sender(side, stack) for side in sides}
        for asks, side in itertools.product(kinds.values(), sides):
            end = time.perf_counter() + warm
            for encoded in itertools.cycle([side.encode(ask) for ask in asks[len(asks) // 2 :]]):
                send[side.name](encoded)
                if time.perf_counter() > end:
                    break
        _cache_files(folder)
        for start, kind in itertools.product(range(0, min(map(len, kinds.values())) // 2, _TURN), kinds):
            expected: dict[int, Answer] = {}
            for side, (at, ask) in itertools.product(sides, enumerate(kinds[kind][start : start + _TURN])):
                encoded, started = side.encode(ask), time.perf_counter()
                raw = send[side.name](encoded)
                times[kind][side.name].append(time.perf_counter() - started)
                if not agree(ask, answer := side.decode(raw), expected.setdefault(at, answer)):
                    sys.exit(f"{side.name} disagrees on {ask}:\n{answer}\n{expected[at]}")
    return {kind: {name: 1000 * statistics.median(it) for name, it in row.items()} for kind, row in times.items()}


def before_and_after_changes(
    side: Polydex, rows: int, shuffled: bool, kinds: Mapping[str, Sequence[Ask]], warm: float, folder: Path
) -> dict[str, dict[str, float]]:
    """Median milliseconds around updating every tenth row and deleting as many others. Those are then put back."""

    def send(encode: Callable[[Sequence[Row]], bytes], first: int) -> None:
        chosen = itertools.islice(orders.orders(rows, shuffled=shuffled), first, None, 10)
        asyncio.run(send_all(side.port, map(encode, iter(lambda: list(itertools.islice(chosen, _BATCH)), [])), 2))
        side.catch_up()

    before = latencies([side], kinds, warm, folder)
    send(lambda batch: side.put([row | {"gift": not row["gift"]} for row in batch]), 0)
    send(side.delete, 5)
    side.service.settle()
    after = latencies([side], kinds, warm, folder)
    send(side.put, 5)
    side.service.settle()
    return {kind: {"before": before[kind][side.name], "after": after[kind][side.name]} for kind in kinds}


def mix(kinds: Mapping[str, Sequence[Ask]]) -> list[Ask]:
    asks = [ask for found in kinds.values() for ask in found]
    random.Random(1).shuffle(asks)
    return asks


def warm_up(side: Http, asks: Sequence[Ask], seconds: float) -> None:
    """Until three rounds in a row are no faster. A JVM takes many thousands of queries to compile its paths."""
    requests, best, idle = itertools.cycle(map(side.encode, asks)), 0.0, 0
    while idle < 3:
        found = rate(side.port, requests, seconds, 1)
        best, idle = (found, 0) if found > 1.03 * best else (best, idle + 1)


def concurrent(sides: Sequence[Http], kinds: Mapping[str, Sequence[Ask]], seconds: float) -> dict[str, float]:
    return throughput({side.name: (side.port, list(map(side.encode, mix(kinds)))) for side in sides}, seconds)


def start_up(side: Http, ask: Ask) -> float:
    """Seconds from starting the process, on the loaded data, to its first answer with rows."""

    def answers() -> object:
        with Client(side.port) as client:
            return side.decode(client.send(side.encode(ask))).rows

    side.service.stop()
    return side.service.start(answers)
