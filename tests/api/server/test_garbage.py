"""A server rarely makes a full collection, so whatever a query leaves in a reference cycle piles up."""

import gc

import polydex
from polydex.api.server.serving import create_app
from polydex.query.readers.reader import Reader
from polydex.searchindex import Search
from polydex.searchindex.searching.matchers import Matcher
from tests.query.test_skipped import ODD, index_of, messy_rows
from tests.servers import server_thread
from tests.support import by, eventually, fill, secondary
from tests.sync.test_followers import held_back

SMALL = {"range": {"x": {"lt": 5}}}
AGGS = {"sides": {"group_by": "side", "aggs": {"most": {"max": "size"}, "first": {"top_rows": {"size": 1}}}}}
ON_ANY_PATH = [
    {"where": SMALL, "sort": by("x"), "count": True, "limit": 3},
    {"where": {"and": [SMALL, {"phrase": {"text": {"query": "red tea", "slop": 1}}}]}, "aggs": AGGS},
    {"where": SMALL, "sort": by("size"), "collapse": "side"},
    {"where": {"and": [SMALL, {"nested": {"path": "kids", "where": {"term": {"kids.n": 3}}}}]}},
]
OTHERS = [
    {"where": {"and": [SMALL, {"match": {"text": "tea"}}]}, "sort": by("-_score"), "limit": 3, "aggs": AGGS},
    {"where": {"knn": {"v": {"vector": [0.5, 0.5], "k": 3, "filter": SMALL}}}},
    {"using": "find", "skipped": True},
    {"using": "by_x", "skipped": True},
]


def left_over():
    return [type(it).__name__ for it in gc.get_objects() if isinstance(it, Reader | Search | Matcher)]


def test_a_query_is_freed_without_a_collection(embedded):
    by_x = secondary("x", key_types={"x": {"type": "number"}})
    fill(embedded, messy_rows([1, 3, 5], ODD), find=index_of("long"), by_x=by_x)
    requests = [request | {"using": path} for request in ON_ANY_PATH for path in (None, "table", "find", "by_x")]
    with server_thread(create_app(embedded, None)) as url, polydex.connect(url) as client:
        gc.collect()
        gc.disable()
        try:
            before = left_over()
            for request in requests + OTHERS:
                client.query("t", **request)
            with held_back():
                client.put("t", {"id": 1, "x": 2})
                client.query("t", where=SMALL, sort=by("size"), aggs=AGGS)
            eventually(lambda: left_over() == before, 10)
        finally:
            gc.enable()
