"""Random queries. Most are aimed at one index and take their operands from the rows, or few would match anything."""

from tests.oracle import data, geo
from tests.oracle.data import some
from tests.oracle.values import BINARY, STRING, elements, is_number, rank

_NUMBERS = [*data.INTEGERS, *data.DOUBLES, *data.DECIMALS, 2**63, -(2**63) - 1]
_OPERANDS = {"keyword": data.STRINGS, "boolean": [False, True], "date": data.TIMES, "binary": data.BINARIES}
_OPERANDS |= {"long": _NUMBERS, "double": _NUMBERS, "number": _NUMBERS, "mixed": data.MIXED}
_NUMERIC = ("long", "double", "number", "mixed")
_PLAIN = {"u": "mixed", "zip": "mixed", "tags": "keyword", "nums": "long", "late": "double", "later": "number"}
_PLAIN |= {"m.x": "long", "title": "text", "at": "geo_point", "items": "nested"}
_PLAIN |= {"items.sku": "keyword", "items.qty": "long"}
# No two places of the data are nearly as far from one of these, unless they are exactly as far.
_ORIGINS = ["30.2511,120.1537", "1.2345,179.8765", "-3.21,-178.123", "89.1234,17.77", "90,0", "0.777,2.131"]
_MISTYPED = ["ngzh", "gren", "Hangzuoh", "杭州", "!", "runing", "configuraton", "runni", "te", "ca", "donnees"]
_CURVES = {"i": {"log": "i"}, "d": {"saturation": "d", "pivot": 2}, "t": {"decay": "t", "half_life": "1m"}}


class Queries:
    def __init__(self, model):
        self.model = model
        self._values, self._version = {}, None

    def aim(self, rng, index):
        """Chooses the index whose fields the next requests use; None for the table's plain columns."""
        self.rng, self.using = rng, index
        self.index = self.model.indexes.get(index)
        self.spec = self.index.spec if self.index else {}
        self.types = {name: data.field_of(of) or "binary" for name, of in self.model.types.items()}
        plain = {name: of for name, of in _PLAIN.items() if name.split(".")[0] in self.model.written_columns}
        self.types |= plain
        self.columns = [name for name in self.types if "." not in name]
        self.tenant = None
        if self.spec.get("kind") == "search":
            fields = self.index.fields
            if self.index.tenants:
                self.tenant = rng.choice(list(self.index.tenants))
                fields |= self.index.tenants[self.tenant]
            own = {name: field["type"] for name, field in fields.items() if name not in data.VECTORS}
            self.types = own if rng.random() < 0.93 else self.types | own
        elif self.index and self.spec["include"] != "all" and rng.random() < 0.5:
            self.columns = [*self.model.full_key(index), *self.spec["include"]]
            self.types = {name: of for name, of in self.types.items() if name.split(".")[0] in self.columns}
            self.columns = [name for name in self.columns if name in self.types]
        return self

    def _names(self, *types):
        return [name for name, of in self.types.items() if of in types]

    def version(self):
        return self.model.seq

    def _stored(self, name):
        """The distinct values of a field, in order."""
        if self._version != self.version():
            self._values, self._version = {}, self.version()
        field = self.model.meaning(name, self.using, may_be_unknown=True)
        if field not in self._values:
            found = {rank(value): value for record in self.model.records.values() for value in field.values(record.row)}
            kinds = {rank(value)[0] for value in _OPERANDS[self.types[name]]}
            self._values[field] = [found[key] for key in sorted(key for key in found if key and key[0] in kinds)]
        return self._values[field]

    def _operand(self, name):
        stored = self._stored(name)
        return self.rng.choice(stored if stored and self.rng.random() < 0.8 else _OPERANDS[self.types[name]])

    def _span(self, name):
        """Two operands of one kind, with anything from no values to all of them in between."""
        rng, stored = self.rng, self._stored(name)
        low, high = self._operand(name), self._operand(name)
        if stored and rng.random() < 0.6:
            at = rng.randrange(len(stored))
            low, high = stored[at], stored[min(len(stored) - 1, at + int(len(stored) ** rng.random()))]
        if rank(low)[0] != rank(high)[0]:
            return low, low
        return sorted([low, high], key=rank, reverse=rng.random() < 0.03)

    anchors = ("now", "now", "2024-01-31||", "2024-03-01T04:00:00Z||", "2023-11-05||", "2023-11-04T01:30:00||")

    def _date_math(self):
        steps = some(self.rng, ["+1M", "-1d", "+1d", "-1m", "+2h", "-1y", "+1w"], 0, 2)
        return self.rng.choice(self.anchors) + "".join(steps) + self.rng.choice(["", *(f"/{it}" for it in "yMwdhm")])

    def _range(self, name):
        if self.types[name] == "date" and self.rng.random() < 0.4:
            ends = some(self.rng, [("gt", "gte"), ("lt", "lte")], 1, 2)
            zone = self.rng.choice([{}, {"time_zone": "America/New_York"}, {"time_zone": "Asia/Kathmandu"}])
            return {"range": {name: {self.rng.choice(end): self._date_math() for end in ends} | zone}}
        low, high = self._span(name)
        bounds = [(self.rng.choice(["gt", "gte"]), low), (self.rng.choice(["lt", "lte"]), high)]
        return {"range": {name: dict(bounds if self.rng.random() < 0.6 else some(self.rng, bounds, 1, 1))}}

    def _equals(self, name):
        if self.rng.random() < 0.6:
            return {"term": {name: self._operand(name)}}
        return {"terms": {name: [self._operand(name) for _ in range(self.rng.choice([0, 1, 2, 2, 3, 3, 5, 5]))]}}

    def leaf(self, name):
        rng, of = self.rng, self.types[name]
        if rng.random() < 0.1:
            return {"exists": name}
        if of == "nested":
            inside = [child for child in self.types if child.startswith(name + ".")]
            return {"nested": {"path": name, "where": self.condition(2, inside)}} if inside else {"exists": name}
        if of == "text":
            return self._text(name)
        if of == "geo_point":
            return self._shape(name)
        value = self._operand(name)
        if of != "date" and rank(value)[0] in (STRING, BINARY) and rng.random() < 0.4:
            if type(value) is bytes or rng.random() < 0.5:
                return {"prefix": {name: value[: rng.randint(0, len(value))]}}
            escaped = ["\\" + letter if letter in "*?\\" else letter for letter in value[:20]]
            parts = [rng.choice(["*", "?", "*" + part]) if rng.random() < 0.2 else part for part in escaped]
            return {"wildcard": {name: "".join(parts) + rng.choice(["", "*"])}}
        return self._equals(name) if rng.random() < 0.45 else self._range(name)

    def _sample(self, name):
        """A value that some row has in this field."""
        records = list(self.model.records.values())
        field = self.model.meaning(name, self.using, may_be_unknown=True)
        values = field.values(self.rng.choice(records).row) if records else []
        return self.rng.choice(values) if values else None

    def _words(self, most=3):
        common = ["green tea", "tea", "the", "a", "Hangzhou", "café"]
        return " ".join(some(self.rng, [*data.WORDS, *_MISTYPED, *common * 3], 1, most))

    def _text(self, name):
        rng, query = self.rng, self._words()
        substrings = any(index.fields.get(name, {}).get("analyzer") == "fuzzy" for index in self.model.indexes.values())
        if not substrings and rng.random() < 0.2:
            word = rng.choice(data.WORDS).lower()
            tests = {
                "term": word,
                "prefix": word[:2],
                "wildcard": "?" + word[1:2] + "*",
                "range": {"gte": word, "lt": "u"},
            }
            loose = {"phrase": {name: {"query": query, "slop": rng.choice([1, 2, 4])}}}
            return rng.choice([loose, {"token": {name: dict(some(rng, list(tests.items()), 1, 1))}}])
        if rng.random() < 0.35:
            text = self._sample(name)
            if type(text) is str and rng.random() < 0.8:
                query = text[rng.choice([0, rng.randrange(len(text) + 1)]) :][: rng.choice([1, 2, 5, 12, 50])]
            return {"phrase": {name: query}}
        options = rng.choice([{}, {}, {"operator": "and"}, {"minimum_should_match": rng.choice([2, "-1", "70%"])}])
        names = [name, *some(rng, [other for other in self._names("text") if "." not in other + name], 0, 2)]
        options = options | ({"prefix": True} if rng.random() < 0.3 else {})
        typos = {"fuzziness": rng.choice([1, 2, "auto", "auto:4,8"])} if rng.random() < 0.35 else {}
        if rng.random() < 0.4:
            fields = {other: rng.choice([1, 3]) for other in names}
            across = {"type": "cross_fields"} | typos if rng.random() < 0.7 else {}
            return {"multi_match": {"query": query, "fields": fields} | options | across}
        options = options if substrings else options | typos
        return {"match": {name: {"query": query} | options if options else query}}

    def _shape(self, name):
        rng = self.rng
        lat, lon = geo.point(self._sample(name)) or (0, 0)
        kind, size = rng.choice(["box", "distance", "polygon"]), rng.choice([0.5, 1, 4.5, 9, 60])
        if kind == "distance":
            meters = rng.choice([1, 1234.5, 60_000, 1_100_000, 9_000_000, 19_000_000, 30_000_000])
            return {"geo_distance": {name: {"center": rng.choice([f"{lat},{lon}", *_ORIGINS]), "meters": meters}}}

        def near(north, east):
            # Halves are exact in binary, so a point is either on an edge or clearly off it.
            y, x = round(lat * 2) / 2 + north * size, round(lon * 2) / 2 + east * size
            return f"{max(-90, min(90, y))},{x if abs(x) <= 180 else (x + 180) % 360 - 180}"

        if kind == "box":
            top, left, bottom, right = (rng.choice([0, 1, 1, 2]) for _ in range(4))
            return {"geo_box": {name: {"top_left": near(top, -left), "bottom_right": near(-bottom, right)}}}
        around = [(1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, 0)]
        return {"geo_polygon": {name: {"points": [near(*around[at]) for at in sorted(some(rng, range(8), 3, 6))]}}}

    def condition(self, depth, names=None):
        rng, names = self.rng, names or list(self.types)
        choice = rng.random()
        if depth == 0 or choice < 0.5:
            special = [name for name in names if self.types[name] in ("geo_point", "nested")]
            return self.leaf(rng.choice(special if special and rng.random() < 0.15 else names))
        if choice < 0.65:
            return {"not": self.condition(depth - 1, names)}
        parts = [self.condition(depth - 1, names) for _ in range(rng.choice([1, 2, 2, 3]))]
        if choice < 0.7:
            return {"at_least": {"count": rng.choice([0, 1, 2, 2, 2, "-1", "70%"]), "of": parts}}
        if choice < 0.75:
            shaped = {"where": parts[0], rng.choice(["boost", "constant"]): rng.choice([0, 2])}
            shaped["by"] = some(rng, [curve for name, curve in _CURVES.items() if name in names], 0, 2)
            return rng.choice([{"score": shaped}, {"best_of": {"of": parts, "tie_breaker": 0.5}}])
        return {rng.choice(["and", "or"]): parts}

    def _where(self):
        """Often with the parts that let the index seek, route, or stay inside its window."""
        rng, spec, parts = self.rng, self.spec, []
        if spec.get("kind") != "search" and rng.random() < 0.8:
            key = self.model.full_key(self.using)
            fixed = rng.randrange(len(key))
            parts += [self._equals(name) for name in key[:fixed]] + [self.leaf(key[fixed])]
            parts += [{"exists": name} for name in spec.get("key", [])[fixed + 1 :] if rng.random() < 0.7]
        if rng.random() < 0.5:
            parts += [self._equals(name) for name in spec.get("routing", [])]
        if self.tenant is not None:
            parts.append({"term": {"p": self.tenant}})
            if rng.random() < 0.7:
                parts.append(self.condition(1, list(self.index.tenants[self.tenant])))
        if spec.get("ttl", {}).get("field") == "ts" and rng.random() < 0.7:
            edge = self.model.now // 1000 - spec["ttl"]["seconds"] * 1000
            parts.append({"range": {"ts": {rng.choice(["gt", "gte"]): edge + rng.choice([-1, 0, 1, 5000])}}})
        elif "field" in spec.get("ttl", {}) and rng.random() < 0.7:
            parts.append(self._range(spec["ttl"]["field"]))
        if rng.random() < (0.35 if parts else 0.85):
            parts.append(self.condition(3))
        rng.shuffle(parts)
        return {"and": parts} if len(parts) > 1 else parts[0] if parts else None

    def _sort(self):
        rng = self.rng
        if rng.random() < 0.35:
            natural = self.spec.get("presort") or [
                {"field": name, "order": "asc"} for name in self.model.full_key("key" in self.spec and self.using)
            ]
            flip = rng.choice([{"asc": "asc", "desc": "desc"}, {"asc": "desc", "desc": "asc"}])
            start = rng.choice([0, 0, 0, rng.randrange(len(natural))])
            keys = natural[start : rng.choice([None, None, start + 1])]
            return [{"field": key["field"], "order": flip[key["order"]]} for key in keys]
        names = some(rng, self._names("geo_point", *_OPERANDS), 1, rng.choice([1, 3]))
        if rng.random() < 0.15:
            names = list(dict.fromkeys([*some(rng, self._names("geo_point"), 1, 1), *names]))
        return [
            {"field": name, "order": rng.choice(["asc", "desc"])}
            | ({"distance_from": rng.choice(_ORIGINS)} if self.types[name] == "geo_point" else {})
            | (self._sort_options(name) if rng.random() < 0.15 else {})
            for name in names
        ]

    def _sort_options(self, name):
        rng, of, path = self.rng, self.types[name], name.rpartition(".")[0]
        choices = [{"mode": rng.choice(["min", "max"])}, {"missing_first": True}]
        choices.append({"fallback": some(rng, self._names(of), 1, 2)})
        if of != "geo_point":
            choices.append({"missing": self._operand(name)})
        if self.types.get(path) == "nested":
            return rng.choice(choices[:2]) | {"nested": {"path": path, "where": self.leaf(name)}}
        return rng.choice(choices)

    def _some_columns(self):
        return some(self.rng, self.columns, 0, 3)

    def _aggregates(self, depth):
        return {f"a{at}": self._aggregate(depth) for at in range(self.rng.randint(1, 2))}

    def _aggregate(self, depth):
        rng = self.rng
        kinds = dict.fromkeys(["min", "max", "count", "distinct", "top_rows"], tuple(_OPERANDS))
        kinds |= dict.fromkeys(["sum", "avg", "percentiles"], _NUMERIC)
        if depth:
            kinds |= dict.fromkeys(["group_by", "group_by_filter"], tuple(_OPERANDS))
            kinds |= {"group_by_range": (*_NUMERIC, "date", "keyword"), "histogram": _NUMERIC}
            kinds |= {"date_histogram": ("date",), "group_by_distance": ("geo_point",)}
            kinds |= {"group_by_geohash": ("geo_point",), "composite": tuple(_OPERANDS), "nested": ("nested",)}
        kind = rng.choice([kind for kind, types in kinds.items() if self._names(*types)] or ["top_rows"])
        if kind == "top_rows":
            options = {"sort": self._sort(), "size": rng.randint(1, 3), "columns": self._some_columns()}
            return {kind: dict(some(rng, options.items(), 0, 3))}
        name = rng.choice(self._names(*kinds[kind]))
        if kind == "nested":
            inside = [child for child in self._names(*_OPERANDS) if child.startswith(name + ".")]
            return {kind: name, "aggs": {child: self._by_child(child, inside) for child in inside * (depth > 1)}}
        body = self._composite() if kind == "composite" else self._on_field(kind, name)
        if (kind.startswith(("group_by", "composite")) or kind.endswith("histogram")) and rng.random() < 0.5:
            body["aggs"] = self._aggregates(depth - 1)
        if kind in ("group_by", "group_by_geohash", "histogram", "date_histogram") and rng.random() < 0.5:
            # Sums of doubles may differ by rounding, and so may an order by them.
            exact = [
                name for name, it in body.get("aggs", {}).items() if it.keys() & {"min", "max", "count", "distinct"}
            ]
            keys = some(rng, ["_key", "_count", *exact, *exact], 0, 2)
            body["sort"] = [{"by": key, "order": rng.choice(["asc", "desc"])} for key in keys]
            body["min_count"] = rng.choice([1, 1, 2])
        return body

    def _by_child(self, name, inside):
        return {"group_by": name, "aggs": {"most": self._on_field("max", self.rng.choice(inside))}}

    def _on_field(self, kind, name):
        rng, body = self.rng, {kind: name} | self._options(kind, name)
        stored = [] if kind.startswith("group_by_") else self._stored(name)
        if kind in ("sum", "avg", "percentiles", "histogram"):
            stored = list(filter(is_number, stored))
        if stored:
            if rng.random() < 0.3:
                body["missing"] = rng.choice(stored)
            if kind.endswith("histogram") and rng.random() < 0.4:
                ends = zip(("min", "max"), sorted(rng.choices(stored, k=2), key=rank), strict=True)
                body["bounds"] = dict(some(rng, list(ends), 1, 2))
        return body

    def _composite(self):
        rng, sources, after = self.rng, [], []
        for name in some(rng, self._names(*_OPERANDS), 1, 3):
            grids = ["histogram"] * (self.types[name] in _NUMERIC) + ["date_histogram"] * (self.types[name] == "date")
            source = self._on_field(rng.choice(["group_by", *grids]), name) | {"order": rng.choice(["asc", "desc"])}
            sources.append({option: value for option, value in source.items() if option != "size"})
            after.append(self._operand(name) if rng.random() < 0.9 else None)
        return {"composite": sources, "size": rng.choice([1, 3, 20])} | ({"after": after} if rng.random() < 0.5 else {})

    def _options(self, kind, name):
        rng = self.rng
        if kind == "percentiles":
            return {"percents": some(rng, [0, 25, 50, 99.9, 100], 1, 3)}
        if kind == "group_by":
            return {"size": rng.choice([1, 2, 3, 50])}
        if kind == "group_by_filter":
            return {kind: {"one": self.condition(1), "another": self.condition(1)}}
        if kind == "group_by_range":
            low, high = self._span(name)
            spans = [
                {"to": high, "key": "below"},
                {"from": low, "key": "above"},
                {"from": low, "to": high, "key": "in"},
            ]
            return {"ranges": some(rng, spans, 1, 3)}
        if kind == "group_by_distance":
            spans = [{"from": 0, "to": 100_000}, {"from": 100_000, "to": 5_000_000}, {"from": 2_000_000, "key": "far"}]
            return {"center": rng.choice(_ORIGINS), "ranges": spans}
        if kind == "histogram":
            return {"interval": rng.choice(self.intervals(name)), "offset": rng.choice([0, 0, 1, -0.25])}
        if kind == "group_by_geohash":
            return {"precision": rng.choice([1, 2, 5, 12]), "size": rng.choice([2, 50])}
        if kind == "date_histogram":
            zone = rng.choice(["UTC", "Asia/Shanghai", "America/New_York", "Asia/Kathmandu"])
            return {"interval": rng.choice(self.date_intervals), "time_zone": zone}
        return {}

    date_intervals = ("second", "minute", "hour", "day", "week", "month", "quarter", "year")

    def intervals(self, name):
        return [1, 2, 10, 0.1, 2.5, 1000]

    def query(self):
        rng = self.rng
        request = {"where": self._where(), "limit": rng.choice([1, 2, 3, 5, 8, 50]), "count": rng.random() < 0.3}
        if self.tenant is None and self._names("text") and rng.random() < 0.15:
            request["where"] = self._texts()
        if rng.random() < 0.75 and (sort := self._sort()):
            request["sort"] = sort
            if rng.random() < 0.15:
                request["ties"] = rng.choice(["asc", "desc"])
            if rng.random() < 0.12 and (names := self._names(*_OPERANDS)):
                request["collapse"] = rng.choice(names)
        extras = {
            "offset": (0.12, lambda: rng.choice([1, 2, 7])),
            "columns": (0.4, self._some_columns),
            "aggs": (0.3, lambda: self._aggregates(3)),
            "post_filter": (0.12, lambda: self.condition(1)),
            "slice": (0.07, lambda: {"id": rng.randrange(3), "of": 3}),
            "limit": (0.03, lambda: 0),
        }
        return request | {name: make() for name, (share, make) in extras.items() if rng.random() < share}

    def nearest_query(self, vector):
        """For an index with a vector field. `vector` gives one at random."""
        rng, names = self.rng, [name for name in self.index.fields if name in data.VECTORS]

        def knn():
            options = {"vector": vector(rng), "k": rng.choice([1, 3, 10, 100])}
            where = self._where() if self.tenant is not None or rng.random() < 0.5 else None
            if where:
                options["filter"] = where
            return {"knn": {rng.choice(names): options | ({"min_score": 0.4321} if rng.random() < 0.2 else {})}}

        plain = [name for name in self._names(*_OPERANDS) if "." not in name]
        where = rng.choice([knn(), knn(), {"or": [knn(), knn()]}, {"and": [knn(), self.leaf(rng.choice(plain))]}])
        request = {"where": where, "limit": rng.choice([2, 5, 50]), "count": True}
        if rng.random() < 0.25 and (sort := self._sort()):
            request["sort"] = sort
        return request | ({"aggs": self._aggregates(1)} if rng.random() < 0.2 else {})

    def _texts(self):
        rng = self.rng
        texts = [self._text(name) for name in some(rng, self._names("text"), 1, 2)]
        curves = some(rng, [curve for name, curve in _CURVES.items() if name in self.types], 1, 2)
        fused = {"rrf": {"of": texts, "window": rng.choice([1, 3, 100])}}
        return rng.choice([{"or": texts}, {"or": texts}, fused, {"score": {"where": {"or": texts}, "by": curves}}])

    def search(self):
        """The arguments of a `search`, and the condition that they stand for. None if there is no text."""
        rng, fields = self.rng, some(self.rng, self._names("text"), 1, 3)
        if not fields:
            return None
        options = {"operator": rng.choice(["or", "and"]), "fuzziness": rng.choice(["auto:4,8", "auto:4,8", 0, 1])}
        request = {"fields": fields, "prefix": rng.random() < 0.8, "limit": rng.choice([2, 5])} | options
        loose, parts = self._words().replace("!", "tea") + rng.choice(["", "", " "]), []
        quoted, excluded = (some(rng, ["green tea", "tea", "Café", "西湖"], 0, rng.choice([0, 1])) for _ in range(2))
        marked = [f'"{it}"' for it in quoted] + [f'-"{it}"' if " " in it else f"-{it}" for it in excluded]
        if not quoted or options["operator"] == "and":
            across = {"query": loose, "fields": fields, "type": "cross_fields"} | options
            parts.append({"multi_match": across | {"prefix": request["prefix"] and loose[-1] != " "}})
        anywhere = [{"or": [{"phrase": {name: it}} for name in fields]} for it in quoted + excluded]
        parts += anywhere[: len(quoted)] + [{"not": it} for it in anywhere[len(quoted) :]]
        if self.tenant is not None or rng.random() < 0.3:
            request["where"] = self._where()
        return request | {"q": " ".join([*marked, loose])}, {"and": elements([*parts, request.get("where")])}

    def scored_query(self):
        parts = [self._texts()] if self._names("text") else []
        where = {"and": elements([*parts, self._where() if self.tenant is not None or not parts else None])}
        return {"where": where, "sort": [{"field": "_score"}], "limit": self.rng.choice([1, 2, 5]), "count": True}

    def range_request(self):
        rng, names = self.rng, self.model.full_key(self.using)
        rows = [record.row for record in self.model.records.values()]
        rows = [row for row in rows if all(row.get(name) is not None for name in names)]
        request = {"index": self.using, "reverse": rng.random() < 0.5, "limit": rng.choice([1, 2, 5, 100])}
        for bound in ("prefix", "start", "end"):
            if rows and rng.random() < 0.4:
                row = rng.choice(rows)
                request[bound] = {name: row[name] for name in names[: rng.randint(1, len(names))]}
        if rng.random() < 0.3:
            request["where"] = self.condition(1, self._names(*_OPERANDS))
        if rng.random() < 0.3:
            request["columns"] = self._some_columns()
        return request
