"""The two servers, with the same rows and the same boosts."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from benchmarks.relevance.corpora import STOP
from benchmarks.relevance.forms import Boosts, Form
from benchmarks.versus.opensearch import OpenSearch
from benchmarks.versus.ours import Polydex
from benchmarks.versus.wire import Refused, call, request, send_all
from polydex.model.types.values import Row

_FOLDED = ["english_possessive", "lowercase", "asciifolding"]
_ANALYSIS = {
    "filter": {
        "english_possessive": {"type": "stemmer", "language": "possessive_english"},
        "stop_words": {"type": "stop", "stopwords": sorted(STOP)},
        "stop_words_but_last": {"type": "stop", "stopwords": sorted(STOP), "remove_trailing": False},
    },
    "analyzer": {
        "stems": {"tokenizer": "standard", "filter": [*_FOLDED, "stop_words", "porter_stem"]},
        "plain": {"tokenizer": "standard", "filter": _FOLDED},
        "typed": {"tokenizer": "standard", "filter": [*_FOLDED, "stop_words_but_last"]},
    },
}
_PLAIN = {"type": "text", "analyzer": "plain", "search_analyzer": "typed", "index_prefixes": {"min_chars": 1}}


class Corpus(NamedTuple):
    """`rows` is called only by a side that does not have them yet."""

    title: str
    fields: Boosts
    size: int
    rows: Callable[[], Iterable[Row]]
    shards: int = 1
    analyzer: str = "english"
    other_fields: Mapping[str, Any] = {}

    @property
    def name(self) -> str:
        return f"{self.title}_{self.size}_{self.analyzer}_{self.shards}"

    def batches(self) -> Iterable[list[Row]]:
        rows = ({name: row[name] for name in ("id", *self.fields, *self.other_fields)} for row in self.rows())
        return iter(lambda: list(itertools.islice(rows, 2000)), [])


class Sides(NamedTuple):
    ours: Polydex
    theirs: OpenSearch

    def load(self, corpus: Corpus) -> None:
        self.load_ours(corpus)
        self.load_theirs(corpus)

    def load_ours(self, corpus: Corpus) -> None:
        port, path = self.ours.port, f"/v1/tables/{corpus.name}"
        rows = call(port, "PUT", path, {"primary_key": [{"name": "id", "type": "string"}]})["rows"]
        fields = {name: {"type": "text", "analyzer": corpus.analyzer} for name in corpus.fields}
        spec = {"kind": "search", "fields": fields | dict(corpus.other_fields), "shards": corpus.shards}
        call(port, "PUT", f"{path}/indexes/find", spec)
        if rows != corpus.size:
            bodies = ({"ops": [{"put": row} for row in batch]} for batch in corpus.batches())
            asyncio.run(send_all(port, (request("POST", f"{path}/rows", body) for body in bodies), 2))
        while (index := call(port, "GET", f"{path}/indexes/find"))["lag"] or index["state"] != "active":
            time.sleep(0.1)

    def load_theirs(self, corpus: Corpus) -> None:
        port, path = self.theirs.port, f"/{corpus.name}"
        with suppress(Refused):  # There is no such index yet.
            call(port, "GET", f"{path}/_settings")
            call(port, "GET", f"/_cluster/health{path}?wait_for_status=green&timeout=10m")
            if call(port, "GET", f"{path}/_count")["count"] == corpus.size:
                return
            call(port, "DELETE", path)
        settings = {"number_of_shards": corpus.shards, "number_of_replicas": 0, "refresh_interval": "-1"}
        settings |= {"requests.cache.enable": False, "analysis": _ANALYSIS}
        fields = {name: {"type": "text", "analyzer": "stems", "fields": {"plain": _PLAIN}} for name in corpus.fields}
        call(port, "PUT", path, {"settings": settings, "mappings": {"dynamic": False, "properties": fields}})

        def bulk(batch: list[Row]) -> bytes:
            body = msgspec.json.Encoder().encode_lines(
                [it for row in batch for it in ({"index": {"_id": row["id"]}}, row)]
            )
            return request("POST", f"{path}/_bulk?filter_path=errors", body, {"content-type": "application/x-ndjson"})

        asyncio.run(send_all(port, map(bulk, corpus.batches()), 2))
        call(port, "POST", f"{path}/_refresh")
        call(port, "POST", f"{path}/_flush")

    def ask_ours(self, corpus: Corpus, text: str, **more: Any) -> list[str]:
        """The keys of the best rows."""
        body = {"q": text, "fields": corpus.fields, **more}
        return [row["id"] for row in call(self.ours.port, "POST", f"/v1/tables/{corpus.name}/search", body)["rows"]]

    def ask_theirs(self, corpus: Corpus, form: Form, text: str, limit: int = 10) -> list[str]:
        body = {"query": form(text, corpus.fields), "size": limit, "_source": False, "track_total_hits": False}
        page = call(self.theirs.port, "POST", f"/{corpus.name}/_search?search_type=dfs_query_then_fetch", body)
        return [hit["_id"] for hit in page["hits"]["hits"]]
