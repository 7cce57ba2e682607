"""Exact nearest neighbours: the 10 nearest by cosine, against a bare numpy matrix product and against the table path.

Numpy has unit vectors in memory and its filter's column beside them, and returns only row numbers. Polydex plans the
query and returns whole rows with their scores. Numpy's product uses every core, and a Polydex query one.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import polydex
from benchmarks import harness

TABLE = "vectors"
K = 10
GROUPS = 1000
# How many of the groups pass each filter.
FILTERS = {"no filter": GROUPS, "50% pass the filter": 500, "5% pass the filter": 50, "0.5% pass the filter": 5}


def load(db: polydex.Polydex, vectors: np.ndarray) -> None:
    rows, dimension = vectors.shape
    fields = {"v": {"type": "vector", "dimension": dimension, "metric": "cosine"}, "group": {"type": "long"}}
    with suppress(polydex.NotFound):
        if db.describe_table(TABLE)["rows"] == rows and db.describe_index(TABLE, "find")["fields"] == fields:
            return
        db.drop_table(TABLE)
    db.create_table(TABLE, primary_key=[{"name": "id", "type": "integer"}], columns={"group": "integer", "v": "binary"})
    db.create_index(TABLE, "find", kind="search", fields=fields)
    for start in range(0, rows, 1000):
        numbers = range(start, min(rows, start + 1000))
        db.write(TABLE, [{"put": {"id": n, "group": n % GROUPS, "v": vectors[n].tobytes()}} for n in numbers])


def bare(units: np.ndarray, passing: int) -> Callable[[list[float]], list[int]]:
    groups = np.arange(len(units)) % GROUPS

    def search(vector: list[float]) -> list[int]:
        target = np.array(vector, np.float32)
        if passing == GROUPS:
            numbers, scores = None, units @ target
        else:
            numbers = np.flatnonzero(groups < passing)
            scores = units[numbers] @ target if 5 * passing < GROUPS else (units @ target)[numbers]
        best = np.argpartition(scores, -min(K, len(scores)))[-K:]
        best = best[np.argsort(-scores[best])]
        return (best if numbers is None else numbers[best]).tolist()

    return search


def on(db: polydex.Polydex, path: str | None, passing: int) -> Callable[[list[float]], list[int]]:
    options: dict[str, Any] = {"k": K} | ({"filter": {"range": {"group": {"lt": passing}}}} if passing < GROUPS else {})

    def search(vector: list[float]) -> list[int]:
        page = db.query(TABLE, where={"knn": {"v": {"vector": vector, **options}}}, limit=K, using=path)
        return [row["id"] for row in page["rows"]]

    return search


def main() -> None:
    sys.argv[1:1] = ["--rows", "100000"]  # The default here; one that is given comes later, and wins.
    args = harness.arguments(__doc__, dimension=384, queries=50)
    chance = np.random.default_rng(1)
    vectors = chance.standard_normal((args.rows, args.dimension), np.float32)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    asked = chance.standard_normal((args.queries, args.dimension), np.float32).tolist()
    with harness.data_folder(args.data) as folder:
        with polydex.open(folder) as db:
            load(db, vectors)
            harness.settle(db, TABLE)
        started = time.perf_counter()
        with polydex.open(folder) as db:
            harness.report(
                f"{args.rows:,} vectors of {args.dimension} dimensions", {"opening": time.perf_counter() - started}
            )
            for title, passing in FILTERS.items():
                numpy, index, table = bare(units, passing), on(db, None, passing), on(db, "table", passing)
                assert numpy(asked[0]) == index(asked[0]) == table(asked[0])
                seconds = harness.medians({"bare numpy": numpy, "the planner's choice": index}, asked)
                seconds |= harness.medians({"table scan": table}, asked[:3])
                harness.report(f"The {K} nearest, {title}", seconds)
                chosen = seconds["the planner's choice"]
                print(f"  {'planner / bare numpy':<58}{chosen / seconds['bare numpy']:>12,.2f} x")
                harness.ratio("table scan / planner", seconds["table scan"] / chosen, least=10)


if __name__ == "__main__":
    main()
