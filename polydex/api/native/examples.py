"""Example bodies by route name. Sent in this order, they all succeed on one table; a source needs its topic,
and the end of a transaction its id.

An example for an index is named after it.
"""

from polydex.model.requests import Json

_QUERY = {
    "where": {"and": [{"term": {"seller": "s7"}}, {"range": {"price": {"gte": 1, "lt": 5}}}]},
    "sort": [{"field": "ts", "order": "desc"}],
    "limit": 20,
    "count": True,
    "columns": ["price"],
    "aggs": {"top": {"max": "price"}},
}

EXAMPLES: dict[str, dict[str, Json]] = {
    "create_table": {
        "orders": {
            "primary_key": [{"name": "user", "type": "string"}, {"name": "id", "type": "integer"}],
            "columns": {"seller": "string", "ts": "integer", "price": "double"},
            "stream": {"retention_seconds": 86400},
        }
    },
    "create_index": {
        "by_seller": {"kind": "global", "key": ["seller", "ts"], "include": ["price"]},
        "by_time": {"kind": "local", "key": ["user", "ts"]},
        "find": {
            "kind": "search",
            "fields": {
                "seller": {"type": "keyword"},
                "ts": {"type": "long"},
                "price": {"type": "double"},
                "title": {"type": "text", "analyzer": "single_word"},
            },
        },
        "custom": {"kind": "search", "fields": {"user": {"type": "keyword"}}, "tenants": {"pool": {"keyword": 4}}},
    },
    "set_tenant_fields": {"custom": {"tenant": "u1", "fields": {"colour": {"type": "keyword"}}}},
    "describe_tenant": {"custom": {"tenant": "u1"}},
    "write": {
        "batch": {
            "ops": [
                {"put": {"user": "u1", "id": 1, "seller": "s7", "ts": 100, "price": 2.5, "title": "Green tea"}},
                {"update": {"user": "u1", "id": 2}, "set": {"price": 3}, "remove": ["title"]},
                {"delete": {"user": "u1", "id": 3}},
            ]
        },
        "counter": {"ops": [{"update": {"user": "u1", "id": 1}, "increment": {"views": 1}, "returning": ["views"]}]},
        "conditional": {
            "ops": [{"update": {"user": "u1", "id": 1}, "set": {"price": 2}, "if": {"term": {"price": 2.5}}}]
        },
    },
    "get": {"one_column": {"key": {"user": "u1", "id": 1}, "columns": ["price"]}},
    "get_versions": {"row": {"key": {"user": "u1", "id": 1}}},
    "read_stream": {"oldest": {"limit": 20}},
    "begin": {"partition": {"partition": {"user": "u9"}}},
    "commit": {"begun": {"transaction": "the id that begin gave"}},
    "abort": {"begun": {"transaction": "the id that begin gave"}},
    "read_range": {
        "table": {"prefix": {"user": "u1"}, "reverse": True, "limit": 20},
        "index": {"index": "by_time", "start": {"user": "u1", "ts": 100}, "end": {"user": "u1", "ts": 200}},
    },
    "verify": {"everything": {"repair": False}},
    "query": {
        "filter": _QUERY,
        "text": {"where": {"match": {"title": "tea"}}, "aggs": {"sellers": {"group_by": "seller", "size": 5}}},
    },
    "explain": {"filter": _QUERY},
    "compare": {"filter": _QUERY},
    "sql": {"groups": {"sql": "SELECT seller, count(*), avg(price) FROM orders GROUP BY seller"}},
    "advise": {"recent": {}, "workload": {"workload": "SELECT * FROM orders WHERE price = 2.5"}},
    "add_source": {"debezium": {"brokers": "127.0.0.1:9092", "topic": "shop.public.orders", "format": "debezium"}},
    "resume_source": {"after_a_pause": {}, "after_a_loss": {"skip": True}},
    "reset_source": {"everything": {}, "only_new_records": {"start": "latest", "keep_rows": True}},
    "retry_rejects": {"all": {}, "forget": {"discard": True}},
}
