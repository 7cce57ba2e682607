"""A small shop with a search index, made through the SDK."""

import json

import tablestore as ts
from tablestore import FieldSchema as Field
from tablestore import FieldType as Type

from tests.api.tablestore.support import create

ALL = ts.ColumnsToGet(return_type=ts.ColumnReturnType.ALL)
BY_SCORE = ts.Sort([ts.ScoreSort()])
ITEMS = [
    Field("sku", Type.KEYWORD),
    Field("qty", Type.LONG),
    Field("note", Type.TEXT, enable_highlighting=True),
]
FIELDS = [
    Field("seller", Type.KEYWORD),
    Field("n", Type.LONG),
    Field("price", Type.DOUBLE),
    Field("paid", Type.BOOLEAN),
    Field("title", Type.TEXT, enable_highlighting=True),
    Field("grams", Type.TEXT, analyzer=ts.AnalyzerType.FUZZY, is_virtual_field=True, source_fields=["title"]),
    Field("sizes", Type.LONG, is_array=True),
    Field("at", Type.GEOPOINT),
    Field("day", Type.DATE, date_formats=["dd/MM/yyyy"]),
    Field(
        "v",
        Type.VECTOR,
        vector_options=ts.VectorOptions(ts.VectorDataType.VD_FLOAT_32, ts.VectorMetricType.VM_COSINE, 2),
    ),
]
ROWS = {
    1: {"seller": "ann", "n": 900, "price": 1.5, "paid": True, "title": "Green tea <b>/cup", "sizes": "[1, 9]"},
    2: {"seller": "bo", "n": 20, "price": 9.0, "title": "green mint tea", "sizes": "[4]", "extra": bytearray(b"\0")},
    3: {"seller": "ann", "n": 3, "paid": False, "title": "杭州西湖 teapot", "sizes": "[]"},
    4: {"seller": "anna", "n": "wrong type", "price": 4.0, "title": "milk"},
    5: {},
}
ROWS[1] |= {"at": "30,120", "day": "01/02/2024", "v": "[1, 0]"}
ROWS[2] |= {"at": "30.01, 120", "day": "15/01/2025", "v": "[0, 1]"}
ROWS[3] |= {"at": "-10,20", "day": "31/12/2023", "v": "[1, 1]"}
ROWS[1]["items"] = json.dumps([{"sku": "a", "qty": 5, "note": "a red box"}, {"sku": "b", "qty": 1, "note": "red"}])
ROWS[2]["items"] = json.dumps([{"sku": "a", "qty": 1, "note": "blue"}, {"sku": "b", "qty": 8}])


def put(ots, number, row, user="u"):
    ots.put_row("shop", ts.Row([("user", user), ("id", number)], list(row.items())))


def make_shop(ots):
    create(ots, "shop", columns=[])
    for number, row in ROWS.items():
        put(ots, number, row)
    ots.create_search_index("shop", "find", ts.SearchIndexMeta(FIELDS))
    nested = [*FIELDS[:2], Field("items", Type.NESTED, sub_field_schemas=ITEMS)]
    ots.create_search_index("shop", "deep", ts.SearchIndexMeta(nested))


def search(ots, query=None, index="find", columns=None, **options):
    return ots.search("shop", index, ts.SearchQuery(query or ts.MatchAllQuery(), **options), columns)


def ids(response):
    return [key[1][1] for key, _ in response.rows]


def walk(ots, query=None, index="find", sort=None):
    """One row a page. As applications do, it sends the sort only once."""
    page = search(ots, query, index, sort=sort, limit=1)
    found = ids(page)
    while page.next_token:
        page = search(ots, query, index, next_token=page.next_token, limit=1)
        found += ids(page)
    return found
