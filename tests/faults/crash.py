"""Kills a server at random moments while clients of every protocol write and indexes are built, switched and dropped.

`make torture` runs it long. The seed fixes each client's requests and the kills' delays, but not how they interleave.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import polydex
from polydex.searchindex.text.writer_process import wait_for_last_process
from tests.faults import actors
from tests.faults.disk import FaultyDisk
from tests.servers import children, is_alive, server_process
from tests.support import eventually

_SETTINGS = {"POLYDEX_PURGE_SECONDS": "0.2", "POLYDEX_REFRESH_MS": "20", "POLYDEX_SLOW_QUERY_MS": "0"}
_SMALL_SEGMENTS = """
from polydex.searchindex import index
from polydex.searchindex.upkeep import jobs
jobs.IN_MEMORY_BYTES, index._IN_PROCESS_BYTES = 2**14, 2**18
"""
"""With these limits, the builder's and the merger's processes get work too."""
_JOIN = "select count(*) from cells a join cells b on a.v < b.v"  # It needs a worker process.


class Torture:
    """With a `FaultyDisk`, half of the kills also lose what was not synced."""

    def __init__(self, folder, seed, disk=None, filler=3000):
        self.folder, self.disk, self.rng, self.figures = folder, disk, random.Random(seed), Counter()
        self._environment = _SETTINGS | (disk.environment if disk else {})
        kinds = {"native": actors.Native, "tablestore": actors.Tablestore, "dynamodb": actors.DynamoDb}
        self.writers = [kind(f"{name}{n}", seed) for name, kind in kinds.items() for n in range(2)]
        self._bulky, self._administrator = actors.Bulky("bulky", seed), actors.Administrator("administrator", seed)
        self._everyone, self._filler = [*self.writers, self._bulky, self._administrator], filler

    def run(self, kills, report=lambda figures: None):
        while self.figures["kills"] < kills:
            if self.figures["kills"] and self.rng.random() < 0.15:
                self._kill_during_start()
            else:
                self.kill_under_load(self.rng.uniform(0, 1.5), self.rng.random() < 0.25, self.rng.random() < 0.25)
            self.figures["kills"] += 1
            if self.disk and self.rng.random() < 0.5:
                self.figures["with lost power"] += 1
                wait_for_last_process(self.folder / "search")  # Power ends every process at once.
                self.figures["that cut a log"] += bool(self.disk.lose_power(self.rng))
            report(self.figures)
        with server_process(self.folder, **self._environment) as server, polydex.connect(server.url) as db:
            self._check(db)
            self.figures["rows purged by TTL"] = actors.purged_rows(db)
        self.figures["schema switches"] = self._administrator.switches
        for actor in self._everyone:
            self.figures[f"acknowledged: {actor.name.rstrip('01')}"] += actor.acknowledged
        return self.figures

    def _check(self, db):
        self.figures["during a backfill"] += self._administrator.building
        self._administrator.building = False
        for actor in self._everyone:
            self.figures["requests without an answer"] += actor.pending is not None
            self.figures["of which applied"] += actor.settle(db)
        self.figures["indexes checked"] += actors.check_indexes(db)
        assert db.health()["status"] == "ok"

    def _kill_during_start(self):
        """As soon as the store's files start to change, or a little later: in recovery, or in the indexes' replay."""
        before = set((self.folder / "store").iterdir())
        command = [sys.executable, "-m", "polydex", "serve", "--data", self.folder, "--port", "0"]
        with subprocess.Popen(command, env=os.environ | self._environment, stdout=subprocess.DEVNULL) as process:
            try:
                eventually(lambda: process.poll() is not None or set((self.folder / "store").iterdir()) != before)
                time.sleep(self.rng.uniform(0, 0.5) ** 2)
                assert process.poll() is None, "the server did not start"
            finally:
                process.kill()
        self.figures["during recovery"] += 1

    def kill_under_load(self, seconds, with_sql=False, with_bulk=False, meanwhile=None):
        """The kill comes `seconds` after every writer has had an answer."""
        killed, new = threading.Event(), not self.folder.exists()

        def repeat(work):
            while not killed.is_set():
                try:
                    work()
                except Exception:
                    if not killed.is_set():
                        raise

        with (
            server_process(self.folder, _SMALL_SEGMENTS, **self._environment) as server,
            polydex.connect(server.url) as db,
        ):
            if new:
                actors.create_tables(server.url, self._filler)
            self._check(db)
            acting = [actor for actor in self._everyone if with_bulk or actor is not self._bulky]
            for actor in acting:
                actor.connect(server.url, db)
            work = [actor.step for actor in acting] + [lambda: [writer.watch(db) for writer in self.writers]]
            before, workers = [writer.acknowledged for writer in self.writers], []
            with meanwhile or nullcontext(), ThreadPoolExecutor(len(work)) as pool:
                running = [pool.submit(repeat, each) for each in work]
                try:
                    eventually(lambda: any(it.done() for it in running) or self._all_past(before))
                    if with_sql:
                        self._kill_a_worker(db, server.process)
                    time.sleep(seconds)
                    workers = children(server.process.pid)
                    self.figures["beside a builder or merger"] += bool(children(server.process.pid, "job_process.py"))
                finally:
                    killed.set()
                    server.process.kill()
                    server.process.wait()
        for future in running:
            future.result()
        eventually(lambda: not any(map(is_alive, workers)))  # None may outlive its server.

    def _all_past(self, counts):
        return all(it.state and it.acknowledged > count for it, count in zip(self.writers, counts, strict=True))

    def _kill_a_worker(self, db, server):
        """Only its statement may fail."""
        with ThreadPoolExecutor(1) as pool:
            statement = pool.submit(db.sql, _JOIN)
            eventually(lambda: statement.done() or children(server.pid, "worker.py"))
            time.sleep(self.rng.uniform(0, 0.5))
            os.kill(worker := children(server.pid, "worker.py")[0], signal.SIGKILL)
        eventually(lambda: not is_alive(worker))
        assert statement.exception() is None or statement.exception().code == "sql_failed"
        assert len(db.sql(_JOIN)["rows"]) == 1
        self.figures["kills of a worker alone"] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("POLYDEX_")]:
        del os.environ[name]
    scratch, started = Path(tempfile.mkdtemp(prefix="polydex-torture-")), time.monotonic()
    print(f"seed {arguments.seed}; after a failure, the folder stays in {scratch}", flush=True)
    disk = FaultyDisk(scratch)
    figures = Torture(disk.folder, arguments.seed, disk).run(
        arguments.kills, lambda figures: print(f"kill {figures['kills']}", end="\r", flush=True)
    )
    shutil.rmtree(scratch)
    print(f"No write was lost or split, and every index equalled its table, in {time.monotonic() - started:.0f} s:")
    for name, count in figures.items():
        print(f"{count:>10,}  {name}")


if __name__ == "__main__":
    main()
