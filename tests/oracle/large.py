"""One fixed table, large enough for a search index to take its fast paths."""

from datetime import timedelta
from decimal import Decimal
from random import Random

from tests.oracle import data
from tests.oracle.checks import TABLE, Checker
from tests.oracle.model import Index, Model
from tests.oracle.queries import Queries
from tests.oracle.values import EPOCH, stamp

_KEY = [{"name": "p", "type": "string"}, {"name": "k", "type": "integer"}]
_BATCHES, _BATCH_ROWS = 40, 520
_FIELDS = {name: {"type": data.field_of(of)} for name, of in data.COLUMNS.items() if name not in ("y", "b")}
_FIELDS |= {"p": {"type": "keyword"}, "k": {"type": "long"}}
_FIELDS |= {name: data.FIELDS[name] for name in ("nums", "tags", "at")}
_FIELDS["title"] = {"type": "text", "analyzer": "english", "synonyms": [["green tea", "Hangzhou"]]}


def _sort(*keys):
    return [{"field": key.lstrip("-"), "order": "desc" if key[0] == "-" else "asc"} for key in keys]


def _indexes(rng):
    presorts = [_sort("i", "-d"), _sort("-nums"), _sort("s", "-ts"), _sort("-t"), _sort("tags", "n"), _sort("-n")]
    few = {name: _FIELDS[name] for name in ("p", "k", "i", "ts", "d")}
    return {
        "by_key": {"fields": few},
        "single": {"fields": _FIELDS, "presort": rng.choice(presorts[:2])},
        "sharded": {
            "fields": _FIELDS,
            "shards": 3,
            "routing": rng.choice([[], ["s"]]),
            "presort": rng.choice(presorts[2:]),
        },
    }


def _skewed(rng, most):
    return int(most ** rng.random())


def _columns(rng, serial):
    lat, lon = rng.choice([(30.25, 120.16), (0, 180), (89, 0), (rng.uniform(-80, 80), rng.uniform(-180, 180))])
    lat, lon = min(90, lat + rng.gauss(0, 1)), (lon + rng.gauss(0, 1) + 180) % 360 - 180
    row = {
        "s": rng.choice(["", "the same long prefix for all of these "]) + str(_skewed(rng, 300)),
        "i": rng.choice([7, 7, _skewed(rng, 2000), 2**53 + rng.randrange(-3, 4), rng.choice(data.INTEGERS)]),
        "d": rng.choice([0.1, rng.randrange(-500, 500) / 10, rng.expovariate(0.01), rng.uniform(-1, 1)]),
        "n": Decimal(_skewed(rng, 5000)) / 100 + rng.choice([0, 10**20]),
        "t": stamp(EPOCH + timedelta(microseconds=data.START, minutes=serial // 700 * 700)),
        "ts": 1_700_000_000_000 + serial,
        "nums": [_skewed(rng, 3000) for _ in range(rng.choice([0, 1, 1, 2, 3]))],
        "tags": data.some(rng, data.STRINGS, 0, 2),
        "at": rng.choice(
            [f"{lat:.4f},{lon:.4f}"] * 9 + [f"{rng.choice(data.LATITUDES)},{rng.choice(data.LONGITUDES)}"]
        ),
        "title": " ".join(data.some(rng, data.WORDS, 0, 3)),
    }
    return {name: value for name, value in row.items() if rng.random() < 0.93}


class _Checker(Checker):
    def on_indexes(self, request, answer, to_the_end):
        for path in self.db.explain(TABLE, **request)["paths"]:
            if path["eligible"] and path["kind"] == "search":
                with self.explained(named := request | {"using": path["path"]}):
                    self.walk(named, answer, most_pages=1000 if to_the_end else 3)
                self.seen["deep walk"] += to_the_end and len(answer.records) > 5000


class _Queries(Queries):
    """Keeps within the limit on buckets."""

    date_intervals = ("day", "week", "month")
    anchors = ("2024-03-01T04:00:00Z||", "2024-03-10||")  # Its database has the machine's clock.

    def version(self):
        return 0  # Operands need not follow the few later writes.

    def intervals(self, name):
        return [500, 1000]

    def _aggregates(self, depth):
        return super()._aggregates(min(depth, 2))


class LargeTable:
    def __init__(self, open_database, seed, seen):
        self.rng = rng = Random(seed)
        self.model = model = Model(_KEY, data.COLUMNS, data.START)
        self.check = _Checker(open_database(), model, seen)
        self.queries = _Queries(model)
        self._open_database, self._keys, self._specs = open_database, [], _indexes(rng)
        self._in_key_order = None

    def fill(self):
        """One index is there from the start, one is backfilled across a restart, and one late."""
        check = self.check
        check.db.create_table(TABLE, primary_key=_KEY, columns=data.COLUMNS)
        creations = dict(zip((0, 19, 30), self.rng.sample(list(self._specs), 3), strict=True))
        for number in range(_BATCHES):
            if name := creations.get(number):
                spec = {"kind": "search"} | self._specs[name]
                check.db.create_index(TABLE, name, **spec)
                self.model.indexes[name] = Index(spec, self.model.seq)
            self.write(_BATCH_ROWS)
            if number == 19:
                check.db.close()
                check.db = self._open_database()
            if number % 5 == 0:  # A strong read ends a segment.
                check.db.explain(TABLE)
        for name in self._specs:
            check.db.wait_for_index(TABLE, name, 120)

    def write(self, rows):
        rng, keys, ops = self.rng, self._keys, []
        for _ in range(rows):
            keys.append({"p": f"customers/europe/{_skewed(rng, 200):04}", "k": 2**53 - 10_000 + len(keys)})
            ops.append({"put": keys[-1] | _columns(rng, len(keys))})
            if rng.random() < 0.04:
                ops.append({"delete": rng.choice(keys)})
            if rng.random() < 0.08:
                changed = dict(data.some(rng, _columns(rng, len(keys)).items(), 1, 3))
                removed = [name for name in data.some(rng, ["i", "nums", "t", "s"], 0, 1) if name not in changed]
                ops.append({"update": rng.choice(keys), "set": changed, "remove": removed})
        self.check.write(ops)

        self._in_key_order = None

    def query(self, to_the_end):
        """Three queries on each index that has their fields. They share a condition, which spares the model time."""
        rng, model = self.rng, self.model
        self._in_key_order = self._in_key_order or sorted(model.live(), key=lambda record: record.key)
        queries = self.queries.aim(rng, rng.choice(["by_key", "single", "single", "sharded", "sharded"]))
        where = queries.query()["where"]
        matches = model.answer({"where": where}, self._in_key_order).records
        for number in range(3):
            request = {name: part for name, part in queries.query().items() if name not in ("where", "slice")}
            if "offset" in request:
                request["offset"] = _skewed(rng, 5000)
            if number and len(matches) > 5000:
                request.pop("aggs", None)
            if deep := to_the_end and number == 0:
                request = {name: request[name] for name in ("sort",) if name in request}
                request |= {"limit": rng.randrange(300, 900), "columns": []}
            self.check.on_indexes(request | {"where": where}, model.answer(request, matches), deep)
