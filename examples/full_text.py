"""Full-text search on the demo's places (GeoNames, CC BY 4.0).

Run `make demo` first, then: .venv/bin/python examples/full_text.py [FOLDER]
"""

import sys
from pathlib import Path

import polydex

INDEX = "full_text_example"

# A field with a `source` is another view of a column, so one name can be analyzed in several ways.
FIELDS = {
    "words": {"type": "text", "source": "name"},
    "stems": {"type": "text", "source": "name", "analyzer": "english"},
    "pieces": {"type": "text", "source": "name", "analyzer": "fuzzy"},
    "chinese_words": {"type": "text", "source": "chinese_names", "analyzer": "max_word"},
    "population": {"type": "long"},
}


def search(db, title, field, where):
    """Prints the best three matches, with what matched in brackets."""
    page = db.query(
        "places",
        using=INDEX,
        where=where,
        sort=[{"field": "_score"}],
        limit=3,
        count=True,
        highlight={"fields": [field], "before": "[", "after": "]"},
    )
    show(title, field, page)


def show(title, field, page):
    print(f"\n{title}: {page['total']:,} found")
    for row, score, marked in zip(page["rows"], page["scores"], page["highlights"], strict=True):
        print(f"  {score:5.2f}  {row['country']}  {marked[field][0]}")


def search_box(db, text):
    """Prints what a search box would show for a text: the best matches, with larger places first, and a correction."""
    options = {"fields": ["words"], "using": INDEX}
    marks = {"fields": ["words"], "before": "[", "after": "]"}
    page = db.search("places", text, boost=[{"log": "population"}], limit=3, highlight=marks, **options)
    show(f"Typed into a search box, {text!r}", "words", page)
    print("  Did you mean:", db.suggest("places", text, **options)["did_you_mean"])


def main(folder="polydex-data"):
    if not Path(folder).is_dir():
        sys.exit(f"There is no folder {folder}. Run `make demo` first.")
    with polydex.open(folder) as db:
        print("Building a search index...")
        db.create_index("places", INDEX, kind="search", fields=FIELDS)
        try:
            db.wait_for_index("places", INDEX)
            search_box(db, "beunos air")
            search(db, "Any of the words", "words", {"match": {"words": "long beach"}})
            search(db, "All of the words", "words", {"match": {"words": {"query": "city mexico", "operator": "and"}}})
            search(db, "A phrase", "words", {"phrase": {"words": "san jose"}})
            search(db, "With a typo", "words", {"match": {"words": {"query": "amsterdan", "fuzziness": 1}}})
            search(db, "Any form of an English word", "stems", {"match": {"stems": "spring"}})
            search(db, "Part of a word", "pieces", {"phrase": {"pieces": "chest"}})
            search(db, "A Chinese word", "chinese_words", {"match": {"chinese_words": "上海"}})
        finally:
            db.drop_index("places", INDEX)


if __name__ == "__main__":
    main(*sys.argv[1:])
