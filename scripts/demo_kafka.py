"""Starts a broker, a writer and a read node, streams orders through them, and compares the read node's paths."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import polydex
from benchmarks import orders
from polydex.cli.display import say
from polydex.cli.results import print_comparison
from tests.broker import Broker
from tests.servers import server_process

_BATCH_ROWS = 500


def show_lag(writer: polydex.Polydex, reader: polydex.Polydex) -> None:
    def lags(table: dict) -> str:
        return "".join(f"{lag:>11,}" for lag in (table["relay_lag"], *(index["lag"] for index in table["indexes"])))

    written, read = writer.describe_table("orders"), reader.describe_table("orders")
    print(f"{written['rows']:>9,} |{lags(written)} |{lags(read)}", flush=True)


def stream(writer: polydex.Polydex, reader: polydex.Polydex, count: int) -> str:
    """Writes the orders, cancels one of each batch and deletes another. Returns the last position."""
    writer.create_table("orders", **orders.TABLE)
    for name, spec in orders.INDEXES.items():
        position = writer.create_index("orders", name, **spec)["position"]
    reader.query("orders", min_position=position)
    names = "".join(f"{name:>11}" for name in ("Kafka", *sorted(orders.INDEXES)))
    say(f"{'':>9} |{'Changes behind, on the writer':^{len(names)}} |{'on the read node':^{len(names)}}", "bold")
    print(f"{'Rows':>9} |{names} |{names}")
    rows, shown = orders.orders(count), time.monotonic()
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        first, last = ({"user": row["user"], "id": row["id"]} for row in (batch[0], batch[-1]))
        writer.write("orders", [{"put": row} for row in batch])
        changes = [{"update": first, "set": {"status": "cancelled"}}, {"delete": last}]
        position = writer.write("orders", changes)["position"]
        if time.monotonic() - shown > 1:
            show_lag(writer, reader)
            shown = time.monotonic()
    return position


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    count = parser.parse_args().rows
    quiet = {"POLYDEX_SLOW_QUERY_MS": "0"}
    say("Starting a Kafka broker, a writer and a read node. Their data is deleted at the end.")
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder, "broker")) as broker,
        server_process(Path(folder, "writer"), POLYDEX_KAFKA=broker.address, **quiet) as first,
        server_process(Path(folder, "reader"), POLYDEX_KAFKA=broker.address, POLYDEX_FOLLOW="1", **quiet) as second,
        polydex.connect(first.url) as writer,
        polydex.connect(second.url) as reader,
    ):
        say(f"Kafka is at {broker.address}, the writer at {first.url} and the read node at {second.url}.")
        say()
        position = stream(writer, reader, count)
        query = {"where": {"term": {"seller": "s7"}}, "sort": orders.NEWEST, "limit": 5, "count": True}
        query |= {"columns": ["seller", "ts", "price"], "min_position": position}
        writer.compare("orders", **query)
        comparison = reader.compare("orders", **query)
        show_lag(writer, reader)
        say()
        say(f"The newest orders of seller s7, from the read node, once it has the write at {position}:", "bold")
        print_comparison(comparison)


if __name__ == "__main__":
    main()
