"""The embedded log beside Kafka: rows a second until every index has them, and the delay until a write is visible.

It starts its own broker on this machine, so it needs Java. The read node is a server in another process.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import polydex
from benchmarks import harness, orders
from polydex.model.values import Row
from tests.broker import Broker
from tests.servers import server_process

_INDEXES = {"by_seller": "global index", "find": "search index"}


def create(db: polydex.Polydex) -> None:
    db.create_table("orders", **orders.TABLE)
    for name, spec in orders.INDEXES.items():
        db.create_index("orders", name, **spec)


def catch_up(db: polydex.Polydex, position: str) -> None:
    db.query("orders", limit=0, min_position=position, using="table")
    for name in _INDEXES:
        db.wait_for_index("orders", name, timeout=3600)
        db.query("orders", where={"term": {"seller": "s7"}}, limit=1, using=name)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def load(db: polydex.Polydex, rows: int) -> float:
    create(db)

    def work() -> None:
        orders.load(db, rows)
        catch_up(db, db.describe_table("orders")["position"])

    return rows / timed(work)


def delays(writer: polydex.Polydex, reader: polydex.Polydex, index: str, rows: list[Row]) -> list[float]:
    """From the start of a write of one row until a strong query on the index returns it."""

    def write_and_find(row: Row) -> None:
        position = writer.put("orders", row)["position"]
        where = {"and": [{"term": {"seller": row["seller"]}}, {"term": {"ts": row["ts"]}}]}
        assert row in reader.query("orders", where=where, using=index, min_position=position)["rows"]

    found = []
    for row in rows:
        found.append(timed(lambda row=row: write_and_find(row)))  # type: ignore[misc]
        time.sleep(0.02)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--writes", type=int, default=200, help="single writes for each delay")
    args = parser.parse_args()
    extra = (row | {"id": -1 - row["id"]} for row in orders.orders(6 * args.writes, seed=2))
    rates: dict[str, float] = {}
    waits: dict[str, list[float]] = {}

    def measure(name: str, writer: polydex.Polydex, reader: polydex.Polydex) -> None:
        harness.settle(reader, "orders")
        for index, kind in _INDEXES.items():
            waits[f"{name}, {kind}"] = delays(writer, reader, index, list(itertools.islice(extra, args.writes)))

    def follow(folder: Path, broker: Broker, writer: polydex.Polydex) -> None:
        started = time.perf_counter()
        settings = {"POLYDEX_KAFKA": broker.address, "POLYDEX_FOLLOW": "1", "POLYDEX_WAIT_SECONDS": "3600"}
        with server_process(folder, **settings) as server, polydex.connect(server.url, timeout=3600) as reader:
            catch_up(reader, writer.describe_table("orders")["position"])
            rates["Kafka, a new read node"] = args.rows / (time.perf_counter() - started)
            measure("Kafka, read node over HTTP", writer, reader)

    with harness.data_folder(None) as folder:
        with polydex.open(folder / "embedded", wait_seconds=3600) as db:
            rates["embedded"] = load(db, args.rows)
            measure("embedded", db, db)
        with (
            Broker(folder / "broker") as broker,
            polydex.open(folder / "writer", kafka=broker.address, wait_seconds=3600) as db,
        ):
            rates["Kafka, writer"] = load(db, args.rows)
            measure("Kafka, writer", db, db)
            follow(folder / "reader", broker, db)

    print(f"\nRows a second, until a local, a global and a search index have all {args.rows:,}")
    for name, rate in rates.items():
        print(f"  {name:<46}{rate:>10,.0f}")
    print(f"\n{'From a write until it is visible, in ms':<48}{'median':>10}{'95%':>10}")
    for name, times in waits.items():
        print(
            f"  {name:<46}{statistics.median(times) * 1000:>10.1f}{statistics.quantiles(times, n=20)[-1] * 1000:>10.1f}"
        )


if __name__ == "__main__":
    main()
