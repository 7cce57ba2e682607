"""Follows the advisor on an unindexed orders table, and times a mixed workload before and after.

Run: .venv/bin/python -m benchmarks.advisor [--rows N] [--prove] [--recorded]
"""

import json
import random
import statistics
import time

import polydex
from benchmarks import harness, orders

TABLE = "unindexed"


def workload(rows: int, seed: int) -> list[tuple[str, int, dict]]:
    """Each kind of query with its weight. Another seed gives the same kinds with other values."""
    chance = random.Random(seed)
    row = chance.choice(list(orders.orders(min(rows, 10_000))))
    recent = {"range": {"ts": {"gte": orders.START_MS + int(rows * chance.uniform(0.85, 0.95)) * orders.STEP_MS}}}
    price = {"range": {"price": {"gte": row["price"], "lt": row["price"] * 1.2}}}
    word = chance.choice(orders.WORDS[200:2000])

    def terms(*names: str) -> list[dict]:
        return [{"term": {name: row[name]}} for name in names]

    newest = {"sort": orders.NEWEST, "limit": 20}
    revenue = {"aggs": {"revenue": {"sum": "price"}}, "limit": 0}
    by_status = {"aggs": {"statuses": {"group_by": "status"}}, "limit": 0}
    disputed = {"term": {"status": "disputed"}}
    return [
        ("an order by its number", 30, {"where": terms("number")[0]}),
        ("a user's newest orders", 25, {"where": terms("user")[0], **newest}),
        ("a seller's newest orders", 20, {"where": terms("seller")[0], **newest}),
        ("a seller's recent revenue", 8, {"where": {"and": [*terms("seller"), recent]}, **revenue}),
        ("city, category and price", 6, {"where": {"and": [*terms("city", "category"), price]}, **newest}),
        ("a word in the title, counted", 5, {"where": {"match": {"title": word}}, "count": True}),
        ("disputes in a channel", 4, {"where": {"and": [disputed, *terms("channel")]}, **newest}),
        ("a city's orders by status", 2, {"where": terms("city")[0], **by_status}),
    ]


def timed(db: polydex.Polydex, queries: list[tuple[str, int, dict]], runs: int) -> tuple[dict[str, float], list]:
    """Each kind's mean over its queries of their median seconds, and the answers."""
    seconds: dict[str, list[float]] = {}
    answers = []
    for name, _, body in queries:
        page = db.query(TABLE, **body)
        sums = {key: round(value, 2) if isinstance(value, float) else value for key, value in page["aggs"].items()}
        answers.append((page["rows"] if "sort" in body else len(page["rows"]), page["total"], sums))
        times = []
        for _ in range(runs):
            started = time.perf_counter()
            db.query(TABLE, **body)
            times.append(time.perf_counter() - started)
        seconds.setdefault(name, []).append(statistics.median(times))
    return {name: statistics.mean(found) for name, found in seconds.items()}, answers


def main() -> None:
    given = harness.arguments(__doc__, prove=False, recorded=False, variants=1)
    # The advisor is shown other values than those that are timed.
    shown = [query for seed in range(100, 105) for query in workload(given.rows, seed)]
    queries = [query for seed in range(given.variants) for query in workload(given.rows, seed)]
    weights = {name: weight for name, weight, _ in queries}
    with harness.data_folder(given.data) as folder, polydex.open(folder) as db:
        harness.prepare(db, TABLE, given.rows, {})
        for index in db.list_indexes(TABLE):
            db.drop_index(TABLE, index["name"])
        before, expected = timed(db, queries, 1)
        text = None if given.recorded else "\n".join(f"{weight}: {json.dumps(body)}" for _, weight, body in shown)
        started = time.perf_counter()
        advice = db.advise(TABLE, text, given.prove)
        print(f"Advice on {given.rows:,} orders, in {time.perf_counter() - started:.1f} s")
        for found in advice["recommendations"]:
            db.create_index(TABLE, found["name"], **found["spec"])
        harness.settle(db, TABLE)
        for found in advice["recommendations"]:
            size = db.describe_index(TABLE, found["name"])["bytes"]
            print(f"  {found['command']}\n    {size:,} bytes; expected {found['bytes']:,}")
            if found["measured"]:
                print(
                    f"    expected gain {found['gain']}, write {found['write_micros']} us; proved {found['measured']}"
                )
        after, answers = timed(db, queries, 15)
    if answers != expected:
        raise SystemExit("the answers changed")
    harness.report("Without indexes", before)
    harness.report("With the advice", after)
    print(f"\nExpected gain {advice['gain']}" + (f", projected from a copy {advice['measured_gain']}" * given.prove))
    old, new = (sum(weights[name] * time for name, time in side.items()) for side in (before, after))
    harness.ratio("the weighted workload is faster by", old / new, least=50)


if __name__ == "__main__":
    main()
