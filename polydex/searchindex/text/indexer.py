"""The process that holds a database's tantivy writers. It is started as a script, and imports nothing of Polydex.

tantivy releases the GIL for every document, and in a busy server each release costs a long wait to get it back.
Each socket that the process inherits has a thread, which holds one index's writer at a time.
"""

import ctypes
import os
import pickle
import select
import sys
import threading
from contextlib import suppress
from typing import Any

import tantivy

# Requests come first, then commits, then merges.
_NICENESS, _MERGE_NICENESS = 5, 10
_TRIM_SECONDS = 1.0
_has_closed_a_writer = threading.Event()
_named_threads: set[str] = set()


class _Writer:
    """One index's tantivy writer. Its methods are the commands that the parent sends."""

    def __init__(self, folder: str, heap: int, key_field: str, tokenizer: str) -> None:
        index = tantivy.Index.open(folder)  # Not kept, as its reader would hold files that merges replace.
        index.register_tokenizer(tokenizer, tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.regex(r"[^\x00]+")).build())
        self._schema, self._key_field, self._is_new = index.schema, key_field, True
        self._writer = index.writer(heap, 1)
        self._writer.garbage_collect_files()  # A file left by a crash can fail the next commit.
        # A writer's first operation gets the stamp of the last commit, so a merge can lose it.
        # Spend that operation on a delete that matches nothing.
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

    def commit(self) -> int:
        opstamp = self._writer.commit()
        if self._is_new:  # By now its threads have their names.
            _have_merges_give_way()
            self._is_new = False
        return opstamp

    def close(self) -> None:
        """Waits for merges, and drops what is not committed."""
        self._writer.wait_merging_threads()


def _have_merges_give_way() -> None:
    """tantivy cannot throttle them, and they cost as much as the commits do. Only Linux has a priority for a thread."""
    global _named_threads
    with suppress(OSError):
        threads, unnamed = set(os.listdir("/proc/self/task")), _name_of(str(os.getpid()))
        _named_threads = (named := _named_threads & threads)
        for thread in threads - named:
            with suppress(OSError):  # It may have ended.
                if (name := _name_of(thread)).startswith(b"merge_thread"):
                    os.setpriority(os.PRIO_PROCESS, int(thread), os.nice(0) + _MERGE_NICENESS)
                if name != unnamed:
                    named.add(thread)


def _name_of(thread: str) -> bytes:
    with open(f"/proc/self/task/{thread}/comm", "rb", buffering=0) as name:
        return name.read()


class _WriterSlot:
    """After a failure it skips every command up to `close`, because a writer that has failed would lose later adds."""

    def __init__(self) -> None:
        self._open: _Writer | None = None
        self._failure: str | None = None

    def execute(self, command: str, arguments: tuple[Any, ...]) -> int | str | None:
        """Returns the command's result, or the text of the failure."""
        if command == "close":
            writer, self._open, self._failure = self._open, None, None
            if writer:
                with suppress(BaseException):  # What was committed is safe, and a later writer merges again.
                    writer.close()
                _has_closed_a_writer.set()
        elif self._failure is None:
            try:
                if command != "open":
                    result: int | None = getattr(self._open, command)(*arguments)
                    return result
                self._open = _Writer(*arguments)
            except BaseException as error:  # A panic is not an Exception.
                self._failure = str(error) or type(error).__name__
        return self._failure


def _serve(descriptor: int) -> None:
    slot = _WriterSlot()
    try:
        with open(descriptor, "rb") as commands:
            while True:
                command, arguments = pickle.load(commands)
                answer = slot.execute(command, arguments)
                if command in ("commit", "close"):
                    os.write(descriptor, pickle.dumps(answer))
    finally:
        os._exit(1)


def main(descriptors: list[int]) -> None:
    os.nice(_NICENESS)
    for descriptor in descriptors:
        threading.Thread(target=_serve, args=(descriptor,), daemon=True).start()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc keeps what closed writers have freed.
    # The parent holds the other end of standard input, and never writes. So it is readable once the parent has ended.
    while not select.select([0], [], [], _TRIM_SECONDS)[0]:
        if trim and _has_closed_a_writer.is_set():  # A writer that stays open would only take the memory again.
            _has_closed_a_writer.clear()
            trim(0)
    os._exit(0)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
