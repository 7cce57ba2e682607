"""Rows into tantivy documents, a batch and a column at a time. A value that does not fit is flagged, never fatal."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tantivy

from polydex.model import limits, pacing
from polydex.model.values import KIND_OF, Row
from polydex.model.vectors import Space
from polydex.searchindex import presort
from polydex.searchindex.bkd import Tree
from polydex.searchindex.columns import SKIPPED, Column, to_hex
from polydex.searchindex.layout import (
    FLAGS,
    INDEX_STAMP,
    KEY,
    KEY_WORDS,
    ORDER,
    ORDER_SAMPLE,
    ROW_ID,
    SLOT,
    TABLE_STAMP,
    Layout,
    Level,
    slot,
)

Document: TypeAlias = dict[str, Any]

TOO_MANY_CHILDREN = SKIPPED + "children"
_PLACED_TOKENS = "placed tokens"
_WORDS = struct.Struct(">QQ")


class Incoming(NamedTuple):
    key: bytes
    row: Row
    row_id: int
    table_stamp: int
    index_stamp: int | None


def key_words(key: bytes) -> tuple[int, ...]:
    return _WORDS.unpack(key[: _WORDS.size].ljust(_WORDS.size, b"\x00"))


def build(layout: Layout, incoming: Sequence[Incoming], tree_of: Callable[[Column], Tree]) -> list[Document]:
    """The documents of these rows, and of their nested children."""
    rows = [item.row for item in incoming]
    documents: list[Document] = [
        {ROW_ID: row_id, KEY: to_hex(key), SLOT: slot(key), TABLE_STAMP: stamp, FLAGS: []}
        for key, _, row_id, stamp, _ in pacing.paced(incoming)
    ]
    for document, item in zip(documents, incoming, strict=True):
        document[KEY_WORDS[0]], document[KEY_WORDS[1]] = key_words(item.key)
    if layout.expiry:
        for document, item in zip(documents, incoming, strict=True):
            document[INDEX_STAMP] = item.index_stamp
    _add_order(layout, incoming, documents)
    found: dict[Level, tuple[list[Row], list[Document]]] = {layout.rows: (rows, documents)}
    if len(layout.levels) > 1:
        for row, document in pacing.paced(zip(rows, documents, strict=True)):
            document[FLAGS].append(layout.rows.flag)
            for level, child, child_document in _children(layout, row, document):
                found.setdefault(level, ([], []))[0].append(child)
                found[level][1].append(child_document)
    for level, (level_rows, level_documents) in found.items():
        for column in level.columns:
            if space := column.definition.space:
                _add_vectors(column, space, incoming, documents)
                continue
            _add_column(column, level_rows, level_documents)
            if column.leaf:
                _add_leaves(column, column.leaf, level_documents, tree_of(column))
    return [document for _, level_documents in found.values() for document in level_documents]


def to_native(document: Document, schema: tantivy.Schema) -> tantivy.Document:
    """Not through JSON: tantivy's parser changes the last bit of about one double in five."""
    placed = document.pop(_PLACED_TOKENS, ())
    native = tantivy.Document.from_dict(document, schema)
    for name, tokens in placed:
        native.add_pre_tokenized_text(name, tantivy.PreTokenizedString("", tokens))
    return native


def _add_order(layout: Layout, incoming: Sequence[Incoming], documents: list[Document]) -> None:
    terms = presort.OrderTerms(layout)
    for item, document in pacing.paced(zip(incoming, documents, strict=True)):
        values = [column.field.scalars(item.row) for column in terms.columns]
        regular = all(len(found) == 1 for found in values)
        if regular and (term := terms.term([found[0] for found in values], item.key)):
            document[ORDER] = term
            if document[SLOT] % presort.STRIDE == 0:
                document[ORDER_SAMPLE] = term
        else:
            document[FLAGS].append(presort.IRREGULAR if values[0] else presort.LAST)


class _Child(NamedTuple):
    level: Level
    row: Row
    ids: dict[str, int]
    """Its own id and those of its ancestors, for the join."""


def _descendants(layout: Layout, row: Row, row_id: int) -> list[_Child] | None:
    """None if there are too many."""
    found, bits = [_Child(layout.rows, row, {ROW_ID: row_id})], layout.most_children.bit_length()
    for level in list(layout.levels.values())[1:]:
        above = max((other for other in layout.levels.values() if other.holds(level.path)), key=lambda it: len(it.path))
        for holder in [entry for entry in found if entry.level is above]:
            for child in level.nest.children(holder.row):
                if len(found) > layout.most_children:
                    return None
                found.append(_Child(level, child, {**holder.ids, level.id_field: row_id << bits | len(found)}))
    return found[1:]


def numbered_children(layout: Layout, row: Row, row_id: int) -> list[tuple[Level, Row, int]]:
    """Each nested child, with the id that its document has in its level's `id_field`."""
    return [(level, child, ids[level.id_field]) for level, child, ids in _descendants(layout, row, row_id) or ()]


def _children(layout: Layout, row: Row, parent: Document) -> list[tuple[Level, Row, Document]]:
    """Each child carries the row's key and times too, for deletion."""
    if (found := _descendants(layout, row, parent[ROW_ID])) is None:
        parent[FLAGS].append(TOO_MANY_CHILDREN)
    shared = {name: parent[name] for name in (KEY, TABLE_STAMP, INDEX_STAMP) if name in parent}
    return [(level, child, {**shared, **ids, FLAGS: [level.flag]}) for level, child, ids in found or ()]


def _add_column(column: Column, rows: list[Row], documents: list[Document]) -> None:
    name, source = column.name, column.field.column
    if source is not None and column.single and column.field.type == column.value_type and column.storage != "tokens":
        # The common case: a declared column of the field's own type.
        encode, longest = column.encode, 2 * limits.KEYWORD_BYTES + 1
        for row, document in pacing.paced(zip(rows, documents, strict=True)):
            if (value := row.get(source)) is None:
                document[FLAGS].append(column.missing_flag)
            elif type(stored := encode(value)) is not str or len(stored) <= longest:
                document[name] = stored
            else:
                document[FLAGS].append(column.skipped_flag("string"))
        return
    add = _add_text if column.storage == "tokens" else _add_point if column.storage == "point" else _add_values
    values_of, whole, loose = column.field.values, column.definition.whole.values, column.definition.loose
    for row, document in pacing.paced(zip(rows, documents, strict=True)):
        if values := values_of(row):
            add(column, values, document)
        elif not whole(row):
            document[FLAGS].append(column.missing_flag)
        if loose and len(held := loose.values(row)) > len(values):
            left_out = {KIND_OF.get(type(value), "other") for value in held if not whole({loose.name: value})}
            document[FLAGS] += map(column.skipped_flag, sorted(left_out))


def _add_values(column: Column, values: list[Any], document: Document) -> None:
    taken = []
    for value in values:
        if (stored := column.store(value)) is None:
            document[FLAGS].append(column.skipped_flag(KIND_OF.get(type(value), "other")))
        else:
            taken.append(stored)
    if not taken:
        return
    document[column.name] = taken if len(taken) > 1 else taken[0]
    if len(taken) > 1:
        document[FLAGS].append(column.several_flag)
    if not column.single:
        document[column.sort_field(False)], document[column.sort_field(True)] = min(taken), max(taken)


def _add_vectors(column: Column, space: Space, incoming: Sequence[Incoming], documents: list[Document]) -> None:
    for item, document in pacing.paced(zip(incoming, documents, strict=True)):
        if vector := space.of_row(item.row, column.field.sources[0]):
            document[column.name] = vector + item.key
        else:
            present = column.definition.whole.values(item.row)
            document[FLAGS].append(column.skipped_flag("other") if present else column.missing_flag)
            if (loose := column.definition.loose) and loose.values(item.row):
                document[FLAGS].append(column.skipped_flag("other"))


def _add_point(column: Column, points: list[Any], document: Document) -> None:
    if len(set(points)) > 1:
        if not column.holds_several_points:
            # Two columns cannot say which latitude goes with which longitude.
            document[FLAGS].append(column.skipped_flag("other"))
            return
        document[FLAGS].append(column.several_flag)
        document[column.all_points] = np.array(points, "<f8").tobytes()
        document.update(zip(column.all_axes, map(list, zip(*points, strict=True)), strict=True))
    document.update(zip(column.axes, points[0], strict=True))


def _add_text(column: Column, values: list[Any], document: Document) -> None:
    analyzer = column.definition.analyzer
    assert analyzer
    texts = [value for value in values if type(value) is str]
    if not analyzer.overlaps:
        # tantivy leaves a gap between values, so that no phrase spans two of them.
        document[column.name] = [column.separator.join(analyzer.words(text)) for text in texts]
        return
    tokens, base = [], 0
    for text in texts:
        found = analyzer.tokens(text)
        tokens += [tantivy.Token(word, base + position, 0, 0) for word, position, _, _ in found]
        base += found[-1].position + len(found[-1].text) + limits.TOKEN_CHARS if found else 0
    document.setdefault(_PLACED_TOKENS, []).append((column.name, tokens))


def _add_leaves(column: Column, leaf_field: str, documents: list[Document], tree: Tree) -> None:
    first = column.axes[0]
    holders = [document for document in documents if first in document]
    if not holders:
        return
    if column.single or column.storage == "point":
        points = np.array([[document[axis] for document in holders] for axis in column.axes], np.float64).T
        for document, leaf in zip(holders, tree.assign(points).tolist(), strict=True):
            document[leaf_field] = leaf
        return
    values = [document[first] if type(document[first]) is list else [document[first]] for document in holders]
    leaves = iter(tree.assign(np.array([[value] for found in values for value in found], np.float64)).tolist())
    for document, found in zip(holders, values, strict=True):
        document[leaf_field] = list({next(leaves) for _ in found})
