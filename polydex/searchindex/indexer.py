"""The process that holds a search index's tantivy writers. It is started as a script, and imports nothing of Polydex.

tantivy gives up the interpreter lock for every document, so in the server each would wait its turn to get it back.
It ends at its first failure, because a writer that has failed would lose later adds.
"""

import glob
import os
import pickle
import sys
import threading
from contextlib import suppress
from typing import Any

if __name__ == "__main__":  # The parent's tantivy, which may be on a path that its program added.
    sys.path.insert(0, sys.argv[1])

import tantivy

# Requests come first, then commits, then merges.
_NICENESS, _MERGE_NICENESS = 5, 10


class _Shard:
    """Its methods are the orders. Those that return something are answered."""

    def __init__(self, folder: str, heap: int, key_field: str, tokenizer: str) -> None:
        index = tantivy.Index.open(folder)  # Not kept, as its reader would hold files that merges replace.
        index.register_tokenizer(tokenizer, tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.regex(r"[^\x00]+")).build())
        self._schema, self._key_field, self._is_new = index.schema, key_field, True
        self._writer = index.writer(heap, 1)
        self._writer.garbage_collect_files()  # A file left by a crash can fail the next commit.
        # A writer's first operation gets the stamp of the last commit, so a merge can lose it. This one is void.
        self.delete(["none"])

    def add_lines(self, lines: bytes) -> None:
        add = self._writer.add_json
        for line in lines.splitlines():
            add(line.decode())

    def add_documents(self, documents: list[tuple[dict[str, Any], list[tuple[str, list[tuple[str, int]]]]]]) -> None:
        """Each comes with the fields whose tokens have positions of their own."""
        for values, placed in documents:
            document = tantivy.Document.from_dict(values, self._schema)
            for name, tokens in placed:
                text = tantivy.PreTokenizedString("", [tantivy.Token(word, at, 0, 0) for word, at in tokens])
                document.add_pre_tokenized_text(name, text)
            self._writer.add_document(document)

    def delete(self, keys: list[str]) -> None:
        for key in keys:
            self._writer.delete_documents_by_term(self._key_field, key)

    def delete_up_to(self, field: str, most: int) -> None:
        query = tantivy.Query.range_query(self._schema, field, tantivy.FieldType.Integer, None, most, True, True, True)
        self._writer.delete_documents_by_query(query)

    def commit(self) -> int:
        mark = self._writer.commit()
        if self._is_new:  # By now its threads have their names.
            _have_merges_give_way()
            self._is_new = False
        return mark

    def close(self) -> bool:
        self._writer.wait_merging_threads()
        return True


def _have_merges_give_way() -> None:
    """tantivy cannot throttle them, and they cost as much as the commits do. Only Linux has a priority for a thread."""
    for thread in glob.glob("/proc/self/task/*"):
        with suppress(OSError), open(f"{thread}/comm", "rb") as name:  # It may have ended.
            if name.read().startswith(b"merge_thread"):
                os.setpriority(os.PRIO_PROCESS, int(os.path.basename(thread)), os.nice(0) + _MERGE_NICENESS)


def _end_with_the_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def main(descriptor: int) -> None:
    os.nice(_NICENESS)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    shards: dict[str, _Shard] = {}
    with open(descriptor, "rb") as orders, suppress(OSError):
        try:
            while True:
                folder, order, arguments = pickle.load(orders)
                if order == "open":
                    shards[folder] = _Shard(folder, *arguments)
                elif (answer := getattr(shards[folder], order)(*arguments)) is not None:
                    os.write(descriptor, pickle.dumps(answer))
        except BaseException as error:  # A panic is not an Exception.
            os.write(descriptor, pickle.dumps(str(error) or type(error).__name__))
    os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[2]))
