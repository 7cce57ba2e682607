"""The published Tablestore vector stores of LlamaIndex and LangChain, unchanged."""

import logging
import sys

import tablestore

outside, logged = [], []


def stay_local(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect", "socket.sendto"):
        host = arguments[0] if "get" in event else arguments[1][0]
        if host != "127.0.0.1":
            outside.append(host)
            raise OSError(f"this test must not reach {host}")


class Errors(logging.Handler):
    """Both stores log most failures and go on."""

    def emit(self, record):
        logged.append(record.getMessage())


WORDS = ["tea", "green", "coffee", "dark", "cake"]
TEXTS = {"a": "green tea", "b": "dark tea", "c": "dark coffee", "d": "coffee cake 蛋糕"}
METADATA = {
    "a": {"kind": "leaf", "year": 2021},
    "b": {"kind": "leaf", "year": 2022},
    "c": {"kind": "bean", "year": 2023},
    "d": {"kind": "baked", "year": 2024},
}
OPTIONS = {
    "endpoint": sys.argv[1],
    "instance_name": "local",
    "access_key_id": "tester",
    "access_key_secret": "polydex",
    "vector_dimension": len(WORDS),
    "metadata_mappings": [
        tablestore.FieldSchema("kind", tablestore.FieldType.KEYWORD, index=True, enable_sort_and_agg=True),
        tablestore.FieldSchema("year", tablestore.FieldType.LONG, index=True, enable_sort_and_agg=True),
    ],
}


def embed(text):
    return [float(text.split().count(word)) for word in WORDS]


def same(found, expected):
    assert found == expected, f"found {found}, expected {expected}; logged {logged}"


def use_llama_index():
    from llama_index.core import VectorStoreIndex
    from llama_index.core.embeddings import BaseEmbedding
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
    from llama_index.vector_stores.tablestore import TablestoreVectorStore

    class Counts(BaseEmbedding):
        def _get_text_embedding(self, text):
            return embed(text)

        _get_query_embedding = _aget_query_embedding = _get_text_embedding

    def where(*tests, condition="and"):
        filters = [MetadataFilter(key=key, operator=operator, value=value) for key, operator, value in tests]
        return MetadataFilters(filters=filters, condition=condition)

    def retrieve(text, k=2, **options):
        return [found.node_id for found in index.as_retriever(similarity_top_k=k, **options).retrieve(text)]

    store = TablestoreVectorStore(table_name="llama", **OPTIONS)
    for _ in range(2):
        store.create_table_if_not_exist()
        store.create_search_index_if_not_exist()
    index = VectorStoreIndex.from_vector_store(store, Counts())
    index.insert_nodes(
        [
            TextNode(id_=key, text=text, metadata=METADATA[key] | {"ref_doc_id": f"doc {key}"})
            for key, text in TEXTS.items()
        ]
    )
    same(retrieve("green tea"), ["a", "b"])
    for filters, expected in [
        (where(("kind", "==", "leaf")), ["b", "a"]),
        (where(("kind", "!=", "leaf"), ("year", "<", 2024)), ["c"]),
        (where(("kind", "in", ["baked"]), ("year", "<=", 2021), condition="or"), ["a", "d"]),
        (where(("kind", "nin", ["leaf"]), ("kind", "contains", "ak")), ["d"]),
        (where(("content", "text_match", "green")), ["a"]),
        (where(), ["b", "c"]),
    ]:
        same(retrieve("dark dark tea", filters=filters), expected)
    same(retrieve("dark coffee", 1, vector_store_query_mode="text_search"), ["c"])
    # The vector finds only a, so d has to come from the text.
    hybrid = retrieve("green 蛋糕", 3, vector_store_query_mode="hybrid", vector_store_kwargs={"knn_top_k": 1})
    same(sorted(hybrid), ["a", "d"])
    same(retrieve("green tea", vector_store_query_mode="hybrid", filters=where(("year", ">", 2021)))[0], "b")
    found, missing = store.get_nodes(["d", "z"])
    same((found.text, found.embedding, found.metadata["year"], missing), (TEXTS["d"], embed(TEXTS["d"]), 2024, None))
    same([node.node_id for node in store.get_nodes(filters=where(("year", ">=", 2022)))], ["b", "c", "d"])
    store.delete("doc a")
    store.delete_nodes(filters=where(("kind", "==", "bean")))
    store.delete_nodes(["d"])
    same(retrieve("green tea", 4), ["b"])
    store.clear()
    same(retrieve("green tea"), [])
    store.delete_table_if_exists()


def use_langchain():
    from langchain_community.vectorstores import TablestoreVectorStore
    from langchain_core.embeddings import Embeddings

    class Counts(Embeddings):
        def embed_documents(self, texts):
            return [embed(text) for text in texts]

        def embed_query(self, text):
            return embed(text)

    for metric in ("cosine", "euclidean", "dot_product"):
        store = TablestoreVectorStore(Counts(), table_name=metric, vector_metric_type=metric, **OPTIONS)
        store.create_table_if_not_exist()
        store.create_search_index_if_not_exist()
        store.add_texts(list(TEXTS.values()), list(METADATA.values()), list(TEXTS))
        (best, high), (second, low) = store.similarity_search_with_score("green tea", k=2)
        same((best.page_content, best.metadata["year"], second.id, high > low), ("green tea", 2021, "b", True))
        recent = tablestore.RangeQuery("year", range_from=2023, include_lower=True)
        same([it.id for it in store.similarity_search("dark tea", tablestore_filter_query=recent)], ["c", "d"])
        same(store.get_by_ids(["c"])[0].page_content, "dark coffee")
        store.delete(["a"])
        same([it.id for it in store.as_retriever(search_kwargs={"k": 1}).invoke("green tea")], ["b"])
        if metric != "cosine":
            store.delete_table_if_exists()


sys.addaudithook(stay_local)
logging.getLogger().addHandler(Errors(logging.ERROR))
use_llama_index()
use_langchain()
same((outside, logged), ([], []))
