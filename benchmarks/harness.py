"""What the benchmarks share: their data folder, fair timing and the printed report."""

import argparse
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import polydex
from benchmarks import orders
from benchmarks.processes import wait_until_quiet


def arguments(description: str | None, **more: Any) -> argparse.Namespace:
    """`more` adds options by their defaults."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in more.items():
        parser.add_argument(
            f"--{name}", **({"action": "store_true"} if default is False else {"type": int, "default": default})
        )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--data", type=Path, help="keep the loaded data in this folder, and use it again if it is there"
    )
    return parser.parse_args()


@contextmanager
def data_folder(given: Path | None) -> Iterator[Path]:
    print(f"{platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as scratch:
        yield given or Path(scratch)


def prepare(db: polydex.Polydex, table: str, rows: int, indexes: Mapping[str, Mapping[str, Any]]) -> None:
    """Loads orders with their indexes in place, as a live table gets them. Indexes added later are backfilled."""
    with suppress(polydex.NotFound):
        if db.describe_table(table)["rows"] != rows:
            db.drop_table(table)
    empty = not db.create_table(table, **orders.TABLE)["rows"]
    for name, spec in indexes.items():
        db.create_index(table, name, **spec)
    if empty:
        orders.load(db, rows, table)
    settle(db, table)


def settle(db: polydex.Polydex, table: str) -> None:
    """Waits until every index is current, and background merges have stopped using the processor."""
    while any(index["lag"] or index["state"] != "active" for index in db.list_indexes(table)):
        time.sleep(0.2)
    wait_until_quiet(os.getpid())


def medians(contenders: Mapping[str, Callable[[Any], object]], inputs: Sequence[Any]) -> dict[str, float]:
    """Median seconds over the inputs, after one pass to warm up. Contenders take turns, so noise hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for warm in (False, True):
        for start in range(0, len(inputs), 10):
            for name, run in contenders.items():
                for given in inputs[start : start + 10]:
                    started = time.perf_counter()
                    run(given)
                    if warm:
                        times[name].append(time.perf_counter() - started)
    return {name: statistics.median(found) for name, found in times.items()}


def report(title: str, seconds: Mapping[str, float]) -> None:
    print(f"\n{title}")
    for name, value in seconds.items():
        print(f"  {name:<58}{value * 1000:>12,.3f} ms")


def ratio(label: str, value: float, *, least: float | None = None, most: float | None = None) -> None:
    met = value >= least if least is not None else most is not None and value <= most
    target = f"at least {least:g}" if least is not None else f"at most {most:g}"
    print(f"  {label:<58}{value:>12,.2f} x   target {target}: {'met' if met else 'MISSED'}")
