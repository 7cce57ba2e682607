"""Clients that each change their own part of a database, one request at a time, and know what it must hold."""

import random
from contextlib import suppress

import tablestore as ts

import polydex
from tests.api.dynamodb import support as dynamodb
from tests.api.tablestore import support as tablestore
from tests.support import USER_ID, add_index, search, secondary

TABLES = ("orders", "notes", "cells", "items", "entries")
FIND = search({"shards": 2}, user="keyword", id="long", v="long", text="text")
_KEYS = 40


def create_tables(url, filler):
    """`filler` rows that nobody changes give the backfills work."""
    columns = {"v": "integer", "at": "integer"}
    with polydex.connect(url) as db:
        db.create_table("orders", primary_key=USER_ID, columns=columns, ttl={"seconds": 1, "field": "at", "unit": "s"})
        db.create_table("notes", primary_key=USER_ID, columns=columns)
        db.write(
            "orders", [{"put": {"user": f"unchanged{n % 9}", "id": n, "v": -1, "text": "a"}} for n in range(filler)]
        )
        tablestore.create(tablestore.client(url), "cells", columns=[("v", "INTEGER")], max_version=1)
        ddb, indexes = dynamodb.client(url), {"gsis": [dynamodb.index("by_v", "v")]}
        for name in ("items", "entries"):
            dynamodb.create_table(ddb, name, "user id", {"id": "N", "v": "N"}, **indexes)
        db.create_table("orders", primary_key=USER_ID, stream={"retention_seconds": 86_400})
        for table in ("orders", "notes", "cells"):
            add_index(db, "by_v", secondary("v", include=["text"]), table)
            add_index(db, "within", secondary("user", "v", kind="local"), table)
        for table in ("orders", "cells", "items"):
            add_index(db, "find", FIND | {"labels": {"turn": "0"}}, table)


class Actor:
    """`state` is what has been acknowledged. `pending` is what it becomes if the request under way is applied."""

    def __init__(self, name, seed):
        self.name, self.rng = name, random.Random(f"{seed} {name}")
        self.state, self.pending, self.turn, self.acknowledged = {}, None, 0, 0
        self.seen = 0
        """The last turn that a reader has been shown."""

    def step(self):
        self.turn += 1
        changes, send = self.plan()
        self.pending = {key: value for key, value in (self.state | changes).items() if value is not None}
        send()
        self.state, self.pending = self.pending, None
        self.acknowledged += 1

    def settle(self, db):
        """After a fault: the request that had no answer is there whole or not at all, and so is all before it."""
        found = self.read(db)
        allowed = [self.state] if self.pending is None else [self.pending, self.state]
        if self.pending is not None and self.seen == self.turn:
            allowed.pop()
        assert found in allowed, f"{self.name}, turn {self.turn}: {set(found.items()) ^ set(self.state.items())}"
        applied, self.state, self.pending = found != self.state, found, None
        return applied


class RowWriter(Actor):
    """Its state maps a table and an id in its own partition to the turn that wrote the row."""

    tables = ()

    def read(self, db):
        rows = [(table, row) for table in self.tables for row in self.rows(db, table)]
        assert all(row["text"] == f"turn {row['v']}" for _, row in rows)
        return {(table, int(row["id"])): int(row["v"]) for table, row in rows}

    def rows(self, db, table):
        return db.range(table, prefix={"user": self.name}, columns=["v", "text"], limit=1000)["rows"]

    def watch(self, db):
        self.seen = max([self.seen, *(row["v"] for row in self.rows(db, self.tables[0]))])

    def choose(self, most):
        """Some puts, and fewer deletes."""
        ids = self.rng.sample(range(_KEYS), self.rng.randint(1, most))
        return {(self.rng.choice(self.tables), id): self.turn if self.rng.random() < 0.75 else None for id in ids}


class Native(RowWriter):
    """Batches across two tables. In `orders`, half of the deletes are rows that expire at once, for the purge."""

    tables = ("orders", "notes")
    padding = ""

    def connect(self, url, db):
        self._db = db

    def plan(self):
        changes, ops = self.choose(8), []
        for (table, id), turn in changes.items():
            key, values = {"user": self.name, "id": id}, {"v": self.turn, "text": f"turn {self.turn}"}
            if turn:
                ops.append({"table": table, "put": key | values | {"padding": self.padding}})
            elif table == "orders" and id % 2:
                ops.append({"table": table, "put": key | values | {"at": 0}})
            else:
                ops.append({"table": table, "delete": key})
        return changes, lambda: self._db.write(ops[0]["table"], ops)


class Bulky(Native):
    """Fills RocksDB's memory, so that kills also meet its flushes and new logs."""

    tables = ("notes",)
    padding = "x" * 400_000

    def choose(self, most):
        return {("notes", id): self.turn for id in self.rng.sample(range(5), 3)}


class Tablestore(RowWriter):
    """Single rows, and local transactions."""

    tables = ("cells",)

    def connect(self, url, db):
        self._ots = tablestore.client(url)

    def plan(self):
        changes = self.choose(self.rng.choice([1, 4]))

        def send():
            own = self._ots.start_local_transaction("cells", [("user", self.name)]) if len(changes) > 1 else None
            try:
                for (_, id), turn in changes.items():
                    self._write([("user", self.name), ("id", id)], turn, own)
                if own:
                    self._ots.commit_transaction(own)
            except ts.OTSServiceError:
                if own:  # A refusal leaves it open.
                    with suppress(ts.OTSError):
                        self._ots.abort_transaction(own)
                raise

        return changes, send

    def _write(self, key, turn, own):
        if turn:
            self._ots.put_row("cells", ts.Row(key, [("v", turn), ("text", f"turn {turn}")]), transaction_id=own)
        else:
            self._ots.delete_row("cells", ts.Row(key), None, transaction_id=own)


class DynamoDb(RowWriter):
    """Single items, and transactions across two tables."""

    tables = ("items", "entries")

    def connect(self, url, db):
        self._ddb = dynamodb.client(url)

    def plan(self):
        changes, actions = self.choose(self.rng.choice([1, 6])), []
        for (table, id), turn in changes.items():
            key = {"user": {"S": self.name}, "id": {"N": str(id)}}
            item = key | {"v": {"N": str(turn)}, "text": {"S": f"turn {turn}"}}
            actions.append(
                {"Put" if turn else "Delete": {"TableName": table, **({"Item": item} if turn else {"Key": key})}}
            )
        if len(actions) > 1:
            return changes, lambda: self._ddb.transact_write_items(TransactItems=actions)
        ((kind, request),) = actions[0].items()
        return changes, lambda: (self._ddb.put_item if kind == "Put" else self._ddb.delete_item)(**request)


class Administrator(Actor):
    """Builds, switches and drops indexes of `orders`. Its state maps each to the turn that created it."""

    _SPECS = {
        "standby": FIND | {"replaces": "find"},
        "other_global": secondary("v", include="all"),
        "other_local": secondary("user", "v", kind="local", include=["text"]),
    }

    def __init__(self, name, seed):
        super().__init__(name, seed)
        self.state, self.switches = {"find": "0"}, 0
        self.building = False
        """Whether it has seen an index backfilling, and is waiting for that to end."""

    def connect(self, url, db):
        self._db = db

    def read(self, db):
        return {it["name"]: it["labels"]["turn"] for it in db.list_indexes("orders") if it.get("labels")}

    def plan(self):
        name, turn = self.rng.choice(list(self._SPECS)), str(self.turn)
        if name not in self.state:
            spec = self._SPECS[name] | {"labels": {"turn": turn}}
            return {name: turn}, lambda: self._db.create_index("orders", name, **spec)
        if self.rng.random() < 0.8:  # The others are dropped during their backfill.
            self.building = self._db.describe_index("orders", name)["state"] != "active"
            self._db.wait_for_index("orders", name)
            self.building = False
            if name == "standby" and int(self.state[name]) > int(self.state["find"]):
                self.switches += 1
                swapped = {"find": self.state[name], name: self.state["find"]}
                return swapped, lambda: self._db.switch_index("orders", "find")
        return {name: None}, lambda: self._db.drop_index("orders", name)


def purged_rows(db):
    page = db.read_stream("orders")
    count = sum(record["origin"] == "ttl" for record in page["records"])
    while page["more"]:
        page = db.read_stream("orders", token=page["next_token"])
        count += sum(record["origin"] == "ttl" for record in page["records"])
    return count


def check_indexes(db):
    """Twice over: by `verify`, and by reading the writers' rows on every path. Gives the number of indexes."""
    indexes = [(table, index["name"]) for table in TABLES for index in db.list_indexes(table)]
    for table, index in indexes:
        db.wait_for_index(table, index, timeout=120)
    checks = db.verify()["checks"]
    flawed = [check for check in checks if not check["ok"] or check["skipped"]]
    assert not flawed, flawed
    request = {"where": {"range": {"v": {"gt": 0}}}, "columns": ["v", "text"], "sort": [{"field": "v"}], "limit": 1000}
    rows = {table: db.query(table, **request, using="table")["rows"] for table in TABLES}
    for table, index in indexes:
        assert db.query(table, **request, using=index)["rows"] == rows[table], (table, index)
    return len(indexes)
