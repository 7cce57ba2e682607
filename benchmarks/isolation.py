"""Point reads over HTTP on an idle server, and beside a slow scan, an SQL statement or a backfill.

Reads are due at random moments. One that an earlier read holds up counts from when it was due, so a stall weighs as
much as it lasts. Idle and busy spells take turns, so noise hits them alike.
"""

import http.client
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import numpy as np

import polydex
from benchmarks import harness, orders
from polydex.testing import temporary_server

Load = Callable[[polydex.Polydex, threading.Event], object]


def scan(db: polydex.Polydex, _: threading.Event) -> None:
    db.query("orders", where={"wildcard": {"title": "*ba*"}}, sort=[{"field": "price"}], count=True, using="table")


def groups(db: polydex.Polydex, _: threading.Event) -> None:
    db.query("orders", limit=0, aggs={"by": {"group_by": "user", "aggs": {"mean": {"avg": "price"}}}}, using="table")


def sql(db: polydex.Polydex, _: threading.Event) -> None:
    db.sql("SELECT upper(city), median(price * quantity) FROM orders WHERE channel = 'app' GROUP BY 1")


def backfill(name: str) -> Load:
    def run(db: polydex.Polydex, over: threading.Event) -> None:
        db.create_index("orders", name, **orders.INDEXES[name])
        while db.describe_index("orders", name)["state"] != "active" and not over.wait(0.1):
            pass
        db.drop_index("orders", name)

    return run


LOADS: dict[str, list[Load]] = {
    "a scan that filters and sorts": [scan],
    "a scan that groups": [groups],
    "four scans at once": [scan] * 4,
    "an SQL statement that needs DuckDB": [sql],
    "the backfill of a local index": [backfill("by_time")],
    "the backfill of a global index": [backfill("by_seller")],
    "the backfill of a search index": [backfill("find")],
}


@contextmanager
def running(url: str, loads: list[Load]) -> Iterator[None]:
    over, failures = threading.Event(), []

    def repeat(load: Load) -> None:
        with polydex.connect(url) as db:
            try:
                while not over.is_set():
                    load(db, over)
            except Exception as error:
                failures.append(error)

    threads = [threading.Thread(target=repeat, args=(load,)) for load in loads]
    for thread in threads:
        thread.start()
    time.sleep(0.2)
    try:
        yield
    finally:
        over.set()
        for thread in threads:
            thread.join()
    assert not failures, failures


def point_reads(url: str, paths: list[str], rate: int, seconds: int) -> list[float]:
    connection, took = http.client.HTTPConnection(urlsplit(url).netloc), []
    connection.connect()
    due = answered = time.perf_counter()
    for path in random.choices(paths, k=rate * seconds):
        due += random.expovariate(rate)
        with suppress(ValueError):
            time.sleep(due - time.perf_counter())
        started = due if answered > due else time.perf_counter()
        connection.request("GET", path)
        response = connection.getresponse()
        response.read()
        answered = time.perf_counter()
        assert response.status == 200
        took.append(answered - started)
    connection.close()
    return took


def main() -> None:
    args = harness.arguments(__doc__, rate=200, seconds=5, rounds=3, only=-1)
    with harness.data_folder(args.data) as folder:
        with polydex.open(folder) as db:
            harness.prepare(db, "orders", args.rows, {})
            for index in db.list_indexes("orders"):
                db.drop_index("orders", index["name"])
        rows = itertools.islice(orders.orders(args.rows), 10_000)
        paths = [f"/v1/tables/orders/rows/{row['user']}/{row['id']}" for row in rows]
        with temporary_server(folder, query_seconds=600, slow_query_ms=0) as server:
            point_reads(server.url, paths, 5000, 1)
            with server.connect() as db:  # The first statement loads the parser and starts a worker.
                db.sql("SELECT upper(city) FROM orders WHERE user = 'u1'")
            print(f"\n{args.rate} point reads a second, of {args.rows:,} orders; median and p99 in ms")
            for name, loads in LOADS.items() if args.only < 0 else [list(LOADS.items())[args.only]]:
                idle, busy = [], []
                for _ in range(args.rounds):
                    idle += point_reads(server.url, paths, args.rate, args.seconds)
                    with running(server.url, loads):
                        busy += point_reads(server.url, paths, args.rate, args.seconds)
                (a, b), (c, d) = (np.percentile(took, [50, 99]) * 1000 for took in (idle, busy))
                print(f"Beside {name}: {c:.2f}, {d:.2f}; idle: {a:.2f}, {b:.2f}")
                harness.ratio("p99 beside it / p99 idle", d / b, most=5)


if __name__ == "__main__":
    main()
