"""A small table of devices with a search index, beside a large table of readings with hot and cold data.

Run: .venv/bin/python examples/devices.py [READINGS]
"""

import random
import sys
import tempfile
import time

import polydex

DEVICES = 200
DAY = 86_400
NEWEST = [{"field": "ts", "order": "desc"}]


def load_devices(db):
    db.create_table("devices", primary_key=[{"name": "device", "type": "string"}])
    fields = {"model": {"type": "keyword"}, "place": {"type": "text"}, "at": {"type": "geo_point"}}
    db.create_index("devices", "find", kind="search", fields=fields)
    places = ["boiler room", "cold store", "loading dock"]
    devices = [
        {"device": f"d{n}", "model": f"m{n % 4}", "place": places[n % 3], "at": f"{30 + n / 1000:.3f},120"}
        for n in range(DEVICES)
    ]
    db.write("devices", [{"put": device} for device in devices])


def load_readings(db, count, now):
    key = [{"name": "device", "type": "string"}, {"name": "ts", "type": "integer"}]
    db.create_table("readings", primary_key=key, columns={"celsius": "double"})
    # Only the last three of the 90 days are in the search index, so it stays small however large the table grows.
    fields = {"device": {"type": "keyword"}, "ts": {"type": "long"}, "celsius": {"type": "double"}}
    ttl = {"seconds": 3 * DAY, "field": "ts", "unit": "s"}
    db.create_index("readings", "hot", kind="search", fields=fields, presort=NEWEST, ttl=ttl)
    chance = random.Random(1)
    readings = [
        {"device": f"d{n % DEVICES}", "ts": now - n * 90 * DAY // count, "celsius": round(chance.gauss(20, 8), 1)}
        for n in range(count)
    ]
    for start in range(0, count, 2000):
        db.write("readings", [{"put": reading} for reading in readings[start : start + 2000]])
    db.query("readings", using="hot", limit=1)  # A strong read waits for the index to catch up.


def show(title, page):
    print(f"{title}: {len(page['rows'])} rows from {page['plan']['path']}, {page['plan']['examined']:,} examined")
    return page["rows"]


def main(count=200_000):
    now = int(time.time())
    with tempfile.TemporaryDirectory() as folder, polydex.open(folder) as db:
        load_devices(db)
        load_readings(db, count, now)
        print(f"The hot index holds {db.describe_index('readings', 'hot')['rows']:,} of {count:,} readings.")

        # Search the small table for the devices, then read the large one by its key.
        near = {"geo_distance": {"at": {"center": "30,120", "meters": 2000}}}
        wanted = {"and": [{"match": {"place": "boiler"}}, {"term": {"model": "m0"}}, near]}
        found = show("Boiler room devices nearby", db.query("devices", where=wanted, using="find"))
        history = {"terms": {"device": [device["device"] for device in found]}}
        show("Their history", db.query("readings", where=history, limit=100))

        # Questions across devices go to the hot index, and reach into the table only for what is older.
        warm = {"range": {"celsius": {"gt": 25}}}
        today = {"and": [warm, {"range": {"ts": {"gte": now - DAY}}}]}
        show("Warm today", db.query("readings", where=today, sort=NEWEST, limit=5))
        show("The latest warm readings of all time", db.query("readings", where=warm, sort=NEWEST, limit=5))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
