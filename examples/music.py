"""A DynamoDB table through boto3: it gains a global index while writes go on, and then a search index.

Start `polydex serve --data polydex-data`, then run: .venv/bin/python examples/music.py [URL] [SONGS]
"""

import itertools
import os
import sys
import threading
import time
from decimal import Decimal

import boto3
from boto3.dynamodb.conditions import Key

import polydex

GENRES = ("Rock", "Jazz", "Country", "Pop")
WORDS = ("Blue", "River", "Midnight", "Road", "Home", "Rain", "Golden")


def song(number):
    return {
        "Artist": f"Artist {number % 100}",
        "SongTitle": f"{WORDS[number % 7]} {WORDS[number // 7 % 7]} No. {number}",
        "Genre": GENRES[number % 4],
        "Price": Decimal(49 + number % 151) / 100,
    }


def connect(url):
    return boto3.Session().resource(
        "dynamodb",
        endpoint_url=url,
        region_name="us-east-1",
        aws_access_key_id=os.environ.get("POLYDEX_ACCESS_KEY_ID", "any"),
        aws_secret_access_key=os.environ.get("POLYDEX_SECRET_ACCESS_KEY", "any"),
    )


def create_music(url, count):
    music = connect(url).create_table(
        TableName="Music",
        KeySchema=[{"AttributeName": "Artist", "KeyType": "HASH"}, {"AttributeName": "SongTitle", "KeyType": "RANGE"}],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("Artist", "SongTitle")],
        BillingMode="PAY_PER_REQUEST",
    )
    with music.batch_writer() as batch:
        for number in range(count):
            batch.put_item(song(number))
    return music


def keep_writing(music, first, stop):
    for number in itertools.count(first):
        music.put_item(Item=song(number))
        if stop.is_set():
            print(f"Songs written meanwhile: {number + 1 - first:,}")
            return


def add_index(music):
    index = {
        "IndexName": "GenreAndPriceIndex",
        "KeySchema": [{"AttributeName": "Genre", "KeyType": "HASH"}, {"AttributeName": "Price", "KeyType": "RANGE"}],
        "Projection": {"ProjectionType": "ALL"},
    }
    music.meta.client.update_table(
        TableName="Music",
        AttributeDefinitions=[
            {"AttributeName": "Genre", "AttributeType": "S"},
            {"AttributeName": "Price", "AttributeType": "N"},
        ],
        GlobalSecondaryIndexUpdates=[{"Create": index}],
    )
    while True:
        music.reload()
        (status,) = music.global_secondary_indexes
        print(f"GenreAndPriceIndex is {status['IndexStatus']}, with {status['ItemCount']:,} songs")
        if not status.get("Backfilling"):
            return
        time.sleep(0.1)


def main(url="http://127.0.0.1:8000", count=10_000):
    music, stop = create_music(url, int(count)), threading.Event()
    writer = threading.Thread(target=keep_writing, args=(connect(url).Table("Music"), int(count), stop))
    writer.start()
    try:
        add_index(music)
    finally:
        stop.set()
        writer.join()
    pages = music.meta.client.get_paginator("scan").paginate(
        TableName="Music", IndexName="GenreAndPriceIndex", Select="COUNT"
    )
    print(f"The index has {sum(page['Count'] for page in pages):,} songs")

    print("The cheapest jazz:")
    cheap = Key("Genre").eq("Jazz") & Key("Price").lt(1)
    for item in music.query(IndexName="GenreAndPriceIndex", KeyConditionExpression=cheap, Limit=3)["Items"]:
        print(f"  {item['Price']}  {item['SongTitle']}")

    # No key serves "titles with these words". A search index does, on the same table, through the native API.
    with polydex.connect(url) as db:
        db.create_index("Music", "find", kind="search", fields={"SongTitle": {"type": "text"}})
        db.wait_for_index("Music", "find")
        music.put_item(Item={"Artist": "Artist 0", "SongTitle": "Midnight Train to Memphis"})
        print('Titles that match "midnight train":')
        best = [{"field": "_score"}]
        for row in db.query("Music", where={"match": {"SongTitle": "midnight train"}}, sort=best, limit=3)["rows"]:
            print(f"  {row['SongTitle']}")
    music.delete()


if __name__ == "__main__":
    main(*sys.argv[1:])
