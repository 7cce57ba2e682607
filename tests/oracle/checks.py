"""Holds a database's answers against the model's, and counts what was really exercised."""

from contextlib import contextmanager
from itertools import pairwise

import pytest

import polydex
from tests.oracle.aggregates import agrees
from tests.oracle.values import Refused, identical

TABLE = "things"
_REASONS = ("is not indexed", "is indexed as", "is a date here", "not a nested field", "not a long or a double")
_REASONS += ("per tenant", "backfilling", "being opened", "is sparse", "only a search index", "nearest vectors")
_MATCHES = {"match", "multi_match"}


def _operators(body):
    if type(body) is dict:
        return set(body).union(*map(_operators, body.values()))
    return set().union(*map(_operators, body)) if type(body) is list else set()


def require(holds, what, expected, actual):
    if not holds:
        raise AssertionError(f"{what}\n  model:   {expected!r:.1500}\n  product: {actual!r:.1500}")


class Checker:
    def __init__(self, db, model, seen):
        self.db, self.model, self.seen = db, model, seen
        self._slices = {}

    @contextmanager
    def explained(self, request):
        try:
            yield
        except Exception as error:
            error.add_note(f"request: {request!r}\nkey: {self.model.primary_key}, ttl: {self.model.ttl}")
            if index := self.model.indexes.get(request.get("using") or request.get("index")):
                error.add_note(f"index: {index}")
            raise

    def write(self, ops):
        self.model.write(ops)
        self.db.write(TABLE, ops)

    def _refused(self, request):
        """Whether the model refuses the request, in which case the product has to."""
        try:
            self.model.answer(request, [])
        except Refused:
            with self.explained(request):
                with pytest.raises(polydex.InvalidRequest) as caught:
                    self.db.query(TABLE, **request)
                # With several bad names, either may be found first.
                assert caught.value.code in ("unknown_field", "wrong_type")
            self.seen["refused"] += 1
            return True
        return False

    def _in_slice(self, request, records):
        """The docs do not say which slice has a row, so that is taken from the table."""
        if "slice" not in request:
            return records
        count, model = request["slice"]["of"], self.model
        version = count, model.seq, model.now, str(model.ttl)
        if version not in self._slices:
            scans = (
                self.db.rows(TABLE, using="table", columns=[], slice={"id": at, "of": count}) for at in range(count)
            )
            parts = [[model.key_of(row) for row in scan] for scan in scans]
            assert sorted(key for part in parts for key in part) == sorted(record.key for record in model.live())
            self._slices = {version: [set(part) for part in parts]}
        return [record for record in records if record.key in self._slices[version][request["slice"]["id"]]]

    def everywhere(self, request):
        """Runs a query on the planner's choice and on every path. One that is not eligible may only refuse."""
        model, eligible = self.model, set()
        if not self._refused(request):
            with self.explained(request):
                eligible = {path["path"] for path in self.db.explain(TABLE, **request)["paths"] if path["eligible"]}
                assert "table" in eligible
                answer = model.answer(request, self._in_slice(request, model.live()))
                self.walk(request, answer)
                comparison = self.db.compare(TABLE, **request)
                assert comparison["agree"], comparison["paths"]
        for path in ("table", *model.indexes):
            named = request | {"using": path}
            if self._refused(named):
                continue
            with self.explained(named):
                if path in eligible and _operators(request) & _MATCHES:  # An index that is named has its own synonyms.
                    self.walk(named, model.answer(named, self._in_slice(named, model.live())))
                elif path in eligible:
                    self.walk(named, answer)
                elif (first := self._unless_ineligible(named)) is not None:
                    partial = first["plan"]["partial"]
                    records = model.held_by(path) if partial else model.live()
                    self.walk(named, model.answer(named, self._in_slice(named, records)))

    def _unless_ineligible(self, request, verb="query"):
        try:
            return getattr(self.db, verb)(TABLE, **request)
        except polydex.InvalidRequest as error:
            if error.code != "not_eligible" or request.get("using") in (None, "table"):
                raise
            # Only a definition or a state rules an index out, never the type of a stored value.
            assert any(reason in error.message for reason in _REASONS), error.message
            self.seen["not eligible"] += 1
            return None

    def walk(self, request, answer, most_pages=1000):
        """Checks each page in turn."""
        model, limit, columns = self.model, request["limit"], request.get("columns")
        remaining = answer.records[request.get("offset", 0) :]
        unseen = None if "sort" in request or answer.scores else {record.key: record for record in answer.records}
        asked, at = request, 0
        for number in range(most_pages):
            page = self.db.query(TABLE, **asked)
            rows, expected, where = page["rows"], remaining[at : at + limit], f"page {number}, {page['plan']}"
            require(len(rows) == len(expected), f"number of rows on {where}", len(expected), len(rows))
            keys = [model.key_of(row) for row in rows]
            if unseen is not None:
                require(
                    unseen.keys() >= set(keys) and len(set(keys)) == len(keys), f"rows on {where}", unseen.keys(), keys
                )
                expected = [unseen.pop(key) for key in keys]
            require(keys == [record.key for record in expected], f"keys on {where}", [r.key for r in expected], keys)
            for record, row in zip(expected, rows, strict=True):
                require(identical(model.project(record, columns), row), f"row on {where}", record.row, row)
            if answer.scores and rows:
                scores = [answer.scores[key] for key in keys]
                require(page["scores"] == pytest.approx(scores, 1e-9), f"scores on {where}", scores, page["scores"])
            if asked.get("count"):
                require(page["total"] == answer.total, f"total on {where}", answer.total, page["total"])
            for name in asked.get("aggs") or ():
                wanted, given = answer.aggs[name], page["aggs"][name]
                require(agrees(wanted, given), f"aggregate {name} on {where}", wanted, given)
            self._count(asked, page, number)
            at += limit
            if limit == 0 or page["next_token"] is None:
                require(limit == 0 or at >= len(remaining), f"early end on {where}", len(remaining), at)
                return
            assert rows, "an empty page has a token"
            asked = asked | {"token": page["next_token"]}
            if number == 1:  # What may change between pages does.
                asked |= {"aggs": None, "count": False}
            if number >= 1:
                asked["limit"] = limit = limit + 3

    def _count(self, request, page, number):
        if not page["rows"]:
            return
        plan, index = page["plan"], self.model.indexes.get(page["plan"]["path"])
        kind = index.kind if index else "table"
        facts = {"first page" if number == 0 else "later page"}
        facts |= {name for name in ("partial", "covering") if plan.get(name)}
        if kind == "search":
            facts |= {name for name in ("presort", "bkd", "terms", "column") if name in plan["access"]}
            facts |= {"routed"} if len(plan["shards"]) < index.spec.get("shards", 1) else set()
            facts |= {"tenant"} if index.tenants else set()
            facts |= {"skipped rows"} if "from the table" in plan["access"] else set()
            facts |= {"standby"} if index.standby else set()
        self.seen.update(f"{kind}: {fact}" for fact in facts)
        if number == 0:
            self.seen.update(f"{kind} with {name}" for name in _operators(request))

    def by_score(self, request, search=None):
        """Scores are the index's own, but its ranking has to hold each match once, best first.

        With `search`, that is what the database is asked, and the request is what it should mean.
        """
        verb, asked = ("search", search) if search else ("query", request)
        with self.explained(asked):
            if self._refused(request) or (page := self._unless_ineligible(asked, verb)) is None:
                return
            records = self.model.held_by(request["using"]) if page["plan"]["partial"] else self.model.live()
            expected = {record.key: record.row for record in self.model.answer(request, records).records}
            require(page["total"] == len(expected), "total", len(expected), page["total"])
            rows, scores = page["rows"], page["scores"]
            while page["next_token"] and len(rows) <= len(expected):
                page = getattr(self.db, verb)(TABLE, **asked | {"token": page["next_token"]})
                rows, scores = rows + page["rows"], scores + page["scores"]
                self.seen["later page by score"] += 1
            found = {self.model.key_of(row): row for row in rows}
            require(len(rows) == len(found) and identical(expected, found), "ranking", expected.keys(), found.keys())
            assert len(scores) == len(rows) and all(a >= b for a, b in pairwise(scores)), scores
            self.seen.update(f"ranked {name}" for name in (verb, *_operators(asked)) if rows)

    def disturbed(self, request, disturb):
        """Calls `disturb` between pages. Rows that it leaves alone have to come once, in order."""
        model, walked, token = self.model, [], None
        if self._refused(request):
            return
        with self.explained(request):
            before = model.answer(request, model.live()).records
            while True:
                page = self._unless_ineligible(request | {"token": token})
                if page is None or page["plan"]["partial"]:
                    return
                matches = {record.key: record for record in model.answer(request, model.live()).records}
                for row in page["rows"]:
                    record = matches.get(model.key_of(row))
                    require(
                        record and identical(model.project(record, request.get("columns")), row), "row", record, row
                    )
                    walked.append(record)
                if (token := page["next_token"]) is None:
                    break
                assert len(walked) < 1000, "the walk does not end"
                disturb()
                self.seen["disturbed page"] += 1
            unchanged = [record for record in before if model.get(record.key) is record]
            expected, came = ([record.key for record in part if record in unchanged] for part in (before, walked))
            require(expected == came if "sort" in request else sorted(expected) == sorted(came), "walk", expected, came)

    def key_range(self, request):
        with self.explained(request):
            expected, rows, token = self.model.read_range(request), [], None
            while len(rows) <= len(expected):
                page = self.db.range(TABLE, **request, token=token)
                rows += page["rows"]
                if (token := page["next_token"]) is None:
                    break
                assert len(page["rows"]) == request["limit"]
            require(identical(expected, rows), "range", expected, rows)
            self.seen["range of an index" if request["index"] else "range of the table"] += bool(rows)
