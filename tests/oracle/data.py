"""Random rows, writes and index definitions, full of the values that break things."""

import json
import struct
from datetime import timedelta
from decimal import Decimal

from tests.oracle.values import EPOCH, stamp
from tests.oracle.vectors import DIMENSION

START = 1_709_208_000 * 10**6

STRINGS = [
    "",
    "a",
    "a\0",
    "a\0b",
    "ab",
    "abc",
    "b",
    "B",
    "a#b",
    "a*b",
    "a\nb",
    "é",
    "西湖",
    "\uffff",
    "😀",
    "\U0010ffff",
]
STRINGS += ["a long common prefix, then 1", "a long common prefix, then 2"]
INTEGERS = [0, 1, -1, 2, 3, 5, 7, 10, 255, 256, 2**53 - 1, 2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63)]
DOUBLES = [
    0.0,
    -0.0,
    0.1,
    0.3,
    0.1 + 0.2,
    1.0,
    2.5,
    -2.5,
    5,
    5.5,
    2.0**53,
    2.0**63,
    -(2.0**63),
    1e23,
    -1e100,
    2.0**60,
    5e-324,
]
DECIMALS = [Decimal(text) for text in ("0", "0.1", "0.30", "-0.1", "2.5", "5", "1500", "1.5E+3", "1E-130", "-1E+125")]
DECIMALS += [Decimal("9" * 38), Decimal("0.1" + "0" * 36 + "1"), Decimal(2**53 + 1), 7, 1e23, 2.0**60]
BINARIES = [b"", b"\0", b"\0\0", b"a", b"a\0", b"a\xff", b"\xff", b"\xff\xff"]
TIMES = ["2024-02-29", "2024-02-29T12:00:00Z", "2024-02-29T20:00:00+08:00", "2024-02-29T12:00:00.8Z", "9999-12-31"]
TIMES += ["1969-12-31T23:59:59.999999Z", "1970-01-01", "2023-11-05T05:30:00Z", "2023-11-05T06:30:00Z", "1600-03-01"]
DAYS = ["29/02/2024", "01/03/2024", "31/12/1969", "2024-03-01", "2024-02-29T16:00:00Z", 1709251200, 0, "soon", True]
ZIPS = ["01234", "1234", "-5", "5.5", "5.0", "1e3", "abc", "", "9007199254740993", "9223372036854775808", 7, 2.5, False]
LATITUDES = [0, 0.5, 9, -9, 30.25, 45, 89.5, 90, -90]
LONGITUDES = [0, 4.5, 9, -9, 120.16, 179.5, -179.5, 180, -180]
WORDS = ["green", "Green", "tea", "teas", "tae", "running", "run", "Hangzhou", "iPhone6", "café", "Straße", "a", "42"]
WORDS += ["西湖", "我在杭州西湖边喝茶", "菊花茶", "花茶", "中华人民共和国", "人民"]
WORDS += [
    "CAFE",
    "cafés",
    "STRASSE",
    "ＴＥＡ",
    "tea’s",
    "it's",
    "don't",
    "l'eau",
    "eau",
    "C++",
    "c#",
    "c",
    "🍕",
    "tea🍕",
]
WORDS += ["the", "le", "3.5", "1,000", "1000", "green tea", "the green", "run_42", "configuration", "données"]
_STOP_WORDS = ["a", "tea", "Café", "42", "the", "茶"]
_SYNONYMS = [
    ["tea", "🍕 eau", "café"],
    ["green tea", "Hangzhou"],
    ["the green", "run a"],
    ["西湖", "iPhone6"],
    ["a", "42"],
]
SCALARS = {
    "string": STRINGS,
    "integer": [*INTEGERS, 5.0, 2.0**60],
    "double": DOUBLES,
    "number": DECIMALS,
    "boolean": [False, True],
    "timestamp": TIMES,
    "binary": BINARIES,
}
MIXED = [*STRINGS[:6], *INTEGERS, *DOUBLES[2:12], *DECIMALS[:8], 2**64, False, True, b"a", b""]

COLUMNS = {"s": "string", "i": "integer", "d": "double", "n": "number", "b": "boolean", "t": "timestamp"}
COLUMNS |= {"y": "binary", "ts": "integer"}
LATE = {"late": "double", "later": "number"}
FIELD_TYPES = {"string": "keyword", "integer": "long", "timestamp": "date", "binary": None}
FIELDS = {
    "tags": {"type": "keyword"},
    "nums": {"type": "long"},
    "late": {"type": "double"},
    "later": {"type": "number"},
    "m.x": {"type": "long"},
    "title": {"type": "text"},
    "day": {"type": "date", "formats": ["%d/%m/%Y", "epoch_s", "iso8601"], "time_zone": "Asia/Shanghai"},
    "at": {"type": "geo_point"},
    "spot": {"type": "geo_point", "lat": "lat", "lon": "lon"},
    "when": {"type": "date", "source": "ts", "formats": ["epoch_ms"]},
    "zip_long": {"type": "long", "source": "zip"},
    "zip_number": {"type": "number", "source": "zip"},
    "u_keyword": {"type": "keyword", "source": "u"},
    "i_keyword": {"type": "keyword", "source": "i"},
    "title_keyword": {"type": "keyword", "source": "title"},
    "title_comma": {"type": "text", "source": "title", "analyzer": "split", "delimiter": ","},
    "items": {
        "type": "nested",
        "fields": {
            "sku": {"type": "keyword"},
            "qty": {"type": "long"},
            "note": {"type": "text"},
            "parts": {"type": "nested", "fields": {"size": {"type": "double"}}},
        },
    },
}
ANALYZERS = ["english", "french", "single_word", "single_word_english", "split", "min_word", "max_word", "fuzzy"]
FIELDS |= {f"title_{name}": {"type": "text", "source": "title", "analyzer": name} for name in ANALYZERS}
VECTORS = {
    f"by_{metric}": {"type": "vector", "source": "embedding", "dimension": DIMENSION, "metric": metric}
    for metric in ("cosine", "dot_product", "euclidean")
}
TENANT_COLUMNS = ["c1", "c2"]
POOL = {"keyword": 2, "long": 2, "double": 2, "text": 2}


def some(rng, items, least, most):
    items = list(items)
    return rng.sample(items, min(len(items), rng.randint(least, most)))


def sentence(rng):
    return "".join(
        rng.choice(WORDS) + rng.choice([" ", " ", " ", ", ", ",", "-", "\0"]) for _ in range(rng.randrange(6))
    )


def with_vocabularies(rng, fields):
    """The same fields, in which text may have other stop words and synonyms."""
    changed = {}
    for name, field in fields.items():
        changed[name] = field = {key: it for key, it in field.items() if key not in ("stop_words", "synonyms")}
        if "fields" in field:
            field["fields"] = with_vocabularies(rng, field["fields"])
        elif field["type"] == "text" and field.get("analyzer") != "fuzzy":
            lists = {"stop_words": some(rng, _STOP_WORDS, 0, 3), "synonyms": some(rng, _SYNONYMS, 2, 5)}
            field |= some(rng, lists.items(), 0, 2)
    return changed


def field_of(declared):
    return FIELD_TYPES.get(declared, declared)


class Data:
    """The habits of one table's writers. Few distinct keys and values make rows collide and tie."""

    def __init__(self, rng):
        types = ["string", "integer", "number", "binary", "timestamp"]
        types = [rng.choice(["string", "string", *types]), *rng.choices(types, k=rng.choice([0, 1, 1, 1, 1, 2]))]
        self.primary_key = [{"name": name, "type": of} for name, of in zip("pkj", types, strict=False)]
        sizes = {1: [18], 2: [4, 12], 3: [3, 4, 4]}[len(types)]
        self.keys = {name: some(rng, SCALARS[of], n, n) for name, of, n in zip("pkj", types, sizes, strict=False)}
        self.vectors = [[rng.randint(-999, 999) / 256 for _ in range(DIMENSION)] for _ in range(20)]
        self.pools = {name: some(rng, SCALARS[declared], 4, 12) for name, declared in COLUMNS.items()}
        self.dense = some(rng, COLUMNS, 2, 6)
        self.misfits = rng.choice([0, 0.01, 0.05, 0.2])

    def vector(self, rng):
        """In any of its forms. Its numbers are exact in float32, and rows share vectors, so that scores tie exactly."""
        vector = rng.choice(self.vectors)
        return rng.choice([vector, vector, json.dumps(vector), struct.pack(f"<{DIMENSION}f", *vector)])

    def key(self, rng):
        return {name: rng.choice(values) for name, values in self.keys.items()}

    def tenant_type(self, tenant, column):
        return list(POOL)[(self.keys["p"].index(tenant) + TENANT_COLUMNS.index(column)) % len(POOL)]

    def columns(self, rng, key, now):
        """A value for every column."""

        def one_or_list(make, share=0.4):
            if rng.random() < self.misfits:
                return rng.choice([*MIXED, {"x": 1}])
            if rng.random() < share:
                return [None if rng.random() < 0.1 else make() for _ in range(rng.randrange(4))]
            return make()

        def pick(values, share=0.4):
            return one_or_list(lambda: rng.choice(values), share)

        def point():
            lat, lon = rng.choice(LATITUDES), rng.choice(LONGITUDES)
            return rng.choice([f"{lat},{lon}", {"lat": lat, "lon": lon}])

        def item():
            child = {"sku": pick(STRINGS[:4], 0.1), "qty": pick([1, 2, 3], 0.1), "note": sentence(rng)}
            child["parts"] = one_or_list(lambda: {"size": rng.choice([0.1, 1.0, 2.5])}, 0.7)
            return dict(some(rng, child.items(), 1, 5))

        row = {name: rng.choice(values) for name, values in self.pools.items()}
        recent = now // 1000 + 1000 * rng.randint(-100, 100)
        row["ts"] = recent if rng.random() < 0.95 else rng.choice(INTEGERS)
        if rng.random() < 0.4:
            row["t"] = stamp(EPOCH + timedelta(milliseconds=recent))
        row |= {
            "u": rng.choice([pick(MIXED), pick(MIXED), {"a", "b"}, {1, 5}, {"x": 1}]),
            "tags": pick(STRINGS, 0.7) if rng.random() < 0.8 else set(some(rng, STRINGS, 1, 3)),
            "nums": pick(INTEGERS, 0.7),
            "late": rng.choice([0, 1, 5, 5.0, 0.1, 2.5]),
            "later": rng.choice([1, 5, 0.1, Decimal("0.1"), 2**53 + 1]),
            "m": {"x": pick(INTEGERS[:6])},
            "title": one_or_list(lambda: sentence(rng), 0.2),
            "day": pick(DAYS, 0.2),
            "zip": pick(ZIPS, 0.2),
            "at": one_or_list(point, self.misfits),
            "lat": pick(LATITUDES, 0),
            "lon": pick(LONGITUDES, 0),
            "items": one_or_list(item, 0.8),
            "embedding": self.vector(rng) if rng.random() < 0.9 else rng.choice([[0] * DIMENSION, [1.0], "x", 5, b"a"]),
        }
        for column in TENANT_COLUMNS:
            values = {"keyword": STRINGS, "long": INTEGERS, "double": DOUBLES, "text": WORDS}
            row[column] = pick(values[self.tenant_type(key["p"], column)], 0.2)
        return row

    def op(self, rng, now, key=None, update=False):
        key, choice = key or self.key(rng), 1 if update else rng.random()
        if choice < 0.15:
            return {"delete": key}
        row = {}
        for name, value in self.columns(rng, key, now).items():
            if name in self.dense or rng.random() < 0.75:
                row[name] = value if name in self.dense or rng.random() < 0.92 else None
        if choice < 0.7:
            return {"put": key | row}
        changed = {name: value for name, value in row.items() if name in self.dense or rng.random() < 0.3}
        return {"update": key, "set": changed, "remove": some(rng, [name for name in row if name not in changed], 0, 3)}

    def detailed_op(self, rng, model, key=None, timestamps=True):
        """Also increments, and in a table with versions supplies and removes some."""
        # Cells expire apart only in a row that is updated again and again.
        op = self.op(rng, model.now, key, update="ttl_seconds" in (model.versions or {}) and rng.random() < 0.9)
        if "delete" in op or rng.random() < 0.5:
            return op
        if "update" in op and rng.random() < 0.3:
            op["increment"] = {"hits": rng.choice([1, -3, 7] * 9 + [2**62])}
        if model.versions and timestamps:
            given = op.get("put") or op["update"]
            values = [it for it in self.columns(rng, given, model.now).items() if it[0] not in op.get("remove", [])]
            op["versions"] = [
                {"column": name, "timestamp": model.now // 1000 + rng.choice([-20_000, -1, 0, 1, 15_000]), "value": it}
                for name, it in some(rng, values, 0, 2) * rng.choice([1, 2])
            ]
            if "update" in op and (record := model.get(model.key_of(given))):
                held = [(name, timestamp) for name, versions in record.cells.items() for timestamp, _ in versions]
                held = [it for it in held if it[0] not in op.get("increment", {})]
                op["remove_versions"] = [{"column": name, "timestamp": at} for name, at in some(rng, held, 0, 3)]
        return op

    def tenant_fields(self, rng, tenant):
        return {
            column: {"type": self.tenant_type(tenant, column) if rng.random() < 0.9 else rng.choice(list(POOL))}
            for column in some(rng, TENANT_COLUMNS, 1, 3)
        }

    def secondary_index(self, rng, kind, types):
        others = [name for name in types if name != "p"]
        key = some(rng, rng.choice([others, self.dense]), 1, 2)
        if kind == "local" or rng.random() < 0.2:
            key.insert(0 if kind == "local" else rng.randint(0, len(key)), "p")
        spare = [name for name in [*COLUMNS, "u", "tags", "title", "items"] if name not in key]
        return {"kind": kind, "key": key, "include": rng.choice([[], "all", some(rng, spare, 1, 6)])}

    def search_index(self, rng, types, tenants):
        declared = {name: {"type": field_of(of)} for name, of in types.items() if field_of(of)}
        fields = dict(some(rng, declared.items(), 3, 10) + some(rng, FIELDS.items(), 3, 12))
        if "title" in fields and rng.random() < 0.3:
            fields["title"] = {"type": "text", "analyzer": rng.choice(ANALYZERS)}
        if rng.random() < 0.2:
            fields["u"] = {"type": rng.choice(["keyword", "long", "double", "number", "boolean"])}
        fields = with_vocabularies(rng, fields)
        spec = {"kind": "search", "fields": fields, "shards": rng.choice([1, 1, 2, 3])}
        if tenants and "p" in declared:
            fields["p"] = declared["p"]
            spec["tenants"] = {"pool": POOL}
        if spec["shards"] > 1 and rng.random() < 0.7:
            spec["routing"] = some(rng, declared, 1, rng.choice([1, 2]))
            fields |= {name: declared[name] for name in spec["routing"]}
        if rng.random() < 0.6:
            sortable = [name for name, field in fields.items() if field["type"] not in ("text", "geo_point", "nested")]
            spec["presort"] = [
                {"field": name, "order": rng.choice(["asc", "desc"])} for name in some(rng, sortable, 1, 2)
            ]
        if rng.random() < 0.6:
            fields |= some(rng, VECTORS.items(), 1, 2)
        if rng.random() < 0.3:
            spec["ttl"] = ttl(rng, [{"field": "when"}, {"field": "nums", "unit": "s"}])
            if name := spec["ttl"].get("field"):
                fields[name] = (declared | FIELDS)[name]
        return spec


def ttl(rng, more_sources=()):
    sources = [{}, {"field": "ts", "unit": "ms"}, {"field": "t"}, *more_sources]
    return {"seconds": rng.choice([30, 60, 200])} | rng.choice(sources)
