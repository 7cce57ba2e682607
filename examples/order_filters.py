"""Orders are filtered by any mix of 16 columns. That makes 65,535 mixes, and one search index serves them all.

Run: .venv/bin/python examples/order_filters.py [ORDERS]
"""

import random
import sys
import tempfile

import polydex

# Each column, with the number of different values that it has.
KEYWORDS = {"seller": 200, "brand": 50, "category": 20, "city": 30, "status": 5, "channel": 3, "payment": 4}
KEYWORDS |= {"carrier": 6, "warehouse": 8, "coupon": 10}
NUMBERS = {"day": 365, "cents": 50_000, "quantity": 9, "grams": 5000, "discount": 40, "rating": 5}

FILTERS = {
    "One seller's large orders": [{"term": {"seller": "seller7"}}, {"range": {"quantity": {"gte": 5}}}],
    "A city, two brands and a price band": [
        {"term": {"city": "city3"}},
        {"terms": {"brand": ["brand1", "brand2"]}},
        {"range": {"cents": {"gte": 1000, "lt": 40_000}}},
    ],
    "Heavy and badly rated, from any warehouse but one": [
        {"range": {"grams": {"gt": 4500}}},
        {"term": {"rating": 0}},
        {"not": {"term": {"warehouse": "warehouse0"}}},
    ],
}


def order(number, chance):
    keywords = {name: f"{name}{chance.randrange(size)}" for name, size in KEYWORDS.items()}
    return {"id": number, **keywords, **{name: chance.randrange(size) for name, size in NUMBERS.items()}}


def main(count=100_000):
    with tempfile.TemporaryDirectory() as folder, polydex.open(folder) as db:
        columns = dict.fromkeys(KEYWORDS, "string") | dict.fromkeys(NUMBERS, "integer")
        db.create_table("orders", primary_key=[{"name": "id", "type": "integer"}], columns=columns)
        chance = random.Random(1)
        for start in range(0, count, 2000):
            db.write("orders", [{"put": order(n, chance)} for n in range(start, min(count, start + 2000))])

        newest = [{"field": "day", "order": "desc"}]
        fields = {name: {"type": "keyword" if name in KEYWORDS else "long"} for name in columns}
        db.create_index("orders", "find", kind="search", fields=fields, presort=newest)
        db.wait_for_index("orders", "find")

        for title, tests in FILTERS.items():
            comparison = db.compare("orders", where={"and": tests}, sort=newest, count=True)
            times = ", ".join(f"{path['path']} {path['ms']:.2f} ms" for path in comparison["paths"])
            agreement = "agree" if comparison["agree"] else "differ"
            print(f"{title}: {comparison['result']['total']:,} found ({times}; they {agreement})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
