"""Polydex's HTTP connection and thread pool, each beside the library's that it replaces.

Either is worth its code only while it serves a fifth more requests. Four servers with the same rows take turns.
"""

import asyncio
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import polydex
from benchmarks.bounded_uvicorn import BoundedUvicorn
from benchmarks.versus import wire

ROWS = 20_000
OURS, UVICORN, BOUNDED, EXECUTOR = "ours", "uvicorn's protocol", "the same with our bounds", "ThreadPoolExecutor"


class Executor:
    """`ThreadPool`'s interface on the standard library's executor."""

    def __init__(self, name: str, most: int, at_once: int | None = None) -> None:
        self._executor = ThreadPoolExecutor(most, name)

    def run(self, work, *args):
        return asyncio.get_running_loop().run_in_executor(self._executor, work, *args)


def serve(variant: str, folder: str) -> None:
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

    from polydex.api import gateway, group_sync
    from polydex.api.server import serving

    serving._Server._is_busy = lambda _: True  # It looks into our connections, so no server collects while idle.
    if variant in (UVICORN, BOUNDED):
        serving.HttpConnection = HttpToolsProtocol if variant == UVICORN else BoundedUvicorn
    elif variant == EXECUTOR:
        gateway.ThreadPool = group_sync.ThreadPool = Executor
    serving.serve(folder, port=0, on_ready=lambda url: print(url, flush=True))


def start(variant: str, stack: ExitStack) -> int:
    command = [sys.executable, "-m", __spec__.name, variant, stack.enter_context(tempfile.TemporaryDirectory())]
    child = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(child.terminate)
    with polydex.connect(url := child.stdout.readline().strip()) as db:
        db.create_table("t", primary_key=[{"name": "id", "type": "integer"}], columns={"n": "integer"})
        db.create_index("t", "by_n", kind="global", key=["n"])
        for first in range(0, ROWS, 1000):
            db.write("t", [{"put": {"id": n, "n": n // 10, "text": "x" * 100}} for n in range(first, first + 1000)])
    return int(url.rpartition(":")[2])


def main() -> None:
    ids = random.Random(1).sample(range(ROWS), 2000)
    loads = {
        "Point reads": [wire.request("GET", f"/v1/tables/t/rows/{n}") for n in ids],
        "Small queries": [wire.request("POST", "/v1/tables/t/query", {"where": {"term": {"n": n // 10}}}) for n in ids],
        "Small writes": [wire.request("POST", "/v1/tables/t/rows", {"ops": [{"put": {"id": n}}]}) for n in ids],
        # The others run inline. This one has a thread of the pool.
        "Explains": [wire.request("POST", "/v1/tables/t/explain", {"where": {"term": {"n": n // 10}}}) for n in ids],
    }
    with ExitStack() as stack:
        ports = {variant: start(variant, stack) for variant in (OURS, UVICORN, BOUNDED, EXECUTOR)}
        for title, requests in loads.items():
            rates = wire.throughput({variant: (port, requests) for variant, port in ports.items()}, 2)
            print(f"\n{title}, 16 connections: {rates[OURS]:,.0f} a second")
            for other in (UVICORN, BOUNDED, EXECUTOR):
                print(f"  against {other:<50}{rates[OURS] / rates[other]:>12.2f} x")


if __name__ == "__main__":
    serve(*sys.argv[1:]) if sys.argv[1:] else main()
