"""Ranges, geo queries, pre-sorting and paging on the demo's places (GeoNames, CC BY 4.0).

Run `make demo` first, then: .venv/bin/python examples/ranges.py [FOLDER]
"""

import sys
from pathlib import Path

import polydex

LARGEST_FIRST = [{"field": "population", "order": "desc"}]
BRUSSELS = "50.85,4.35"


def show(title, page):
    plan = page["plan"]
    print(f"\n{title} (from {plan['path']}, {plan['examined']:,} examined)")
    for row in page["rows"]:
        print(f"  {row['population']:>10,}  {row['name']}")


def main(folder="polydex-data"):
    if not Path(folder).is_dir():
        sys.exit(f"There is no folder {folder}. Run `make demo` first.")
    with polydex.open(folder) as db:
        # A secondary index can be read directly, in the order of its key: here country, then population.
        page = db.range("places", index="by_size", prefix={"country": "JP"}, reverse=True, limit=3)
        show("The largest in Japan", page)

        # A query leaves the choice of path to the planner.
        near_a_million = {"range": {"population": {"gte": 990_000, "lt": 1_010_000}}}
        show("About a million people", db.query("places", where=near_a_million, sort=LARGEST_FIRST, limit=3))

        box = {"geo_box": {"at": {"top_left": "47.5,6.5", "bottom_right": "44.5,13"}}}
        show("In a box around the Alps", db.query("places", where=box, sort=LARGEST_FIRST, limit=3))

        circle = {"geo_distance": {"at": {"center": BRUSSELS, "meters": 150_000}}}
        nearest_first = [{"field": "at", "distance_from": BRUSSELS}]
        show("Nearest to Brussels", db.query("places", where=circle, sort=nearest_first, limit=3))

        # The index `find` is pre-sorted by population, so it stops after a page, however many rows match.
        # The token holds the last row's sort values, so a deep page costs no more than the first.
        token = None
        for number in (1, 2, 3):
            page = db.query("places", using="find", sort=LARGEST_FIRST, limit=3, token=token)
            show(f"The largest in the world, page {number}", page)
            token = page["next_token"]


if __name__ == "__main__":
    main(*sys.argv[1:])
