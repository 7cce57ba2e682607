"""The base of readers that see every match as a row, and so sort, count and aggregate the rows themselves."""

from abc import abstractmethod
from collections.abc import Iterator

from polydex.model.conditions.ordering import Cursor
from polydex.model.conditions.tree import Condition
from polydex.query.hits import Hit
from polydex.query.partial_result import PartialResult
from polydex.query.readers.reader import Reader, filter_of, passing


class AllMatchesReader(Reader):
    """A subclass gives `matches`. Where it can, one pass over them gives both the hits and the summary."""

    reads_all = True
    _summary: PartialResult | None = None

    @abstractmethod
    def matches(self, decode: bool = True) -> Iterator[list[Hit]]:
        """Every row that meets `where`, in chunks. Without `decode` only the keys matter, and the rows may be empty."""

    def working_matches(self, decode: bool = True) -> Iterator[list[Hit]]:
        """As `matches`, but the rows may lack the columns that this reader's query does not read."""
        return self.matches(decode)

    def top(self, extra: Condition, after: Cursor | None, count: int) -> PartialResult:
        is_wanted, top = filter_of(self.query.post_filter, extra), self.collector(after, count)

        def collect() -> Iterator[list[Hit]]:
            for hits in self.working_matches():
                top.add(passing(hits, is_wanted), self.trim)
                yield hits

        # An eventual read of an index that is behind lists the newest rows, but summarizes the rows as they were at the
        # index's position. It therefore needs a second pass for its summary.
        if self.query.summarizes and self._summary is None and (self.is_strong or not self.is_behind):
            self.summarizing = True
            self._summary = self.summarize(collect(), self.query.aggs)
        else:
            for _ in collect():
                pass
        return PartialResult(top)

    def summary(self) -> PartialResult:
        summary, self._summary = self._summary, None  # The request's trace keeps this reader, but not these states.
        if summary is None and self.query.summarizes:
            self.examined = 0  # This pass reads again all that `top` has read.
            self.summarizing = True
            summary = self.summarize(self.working_matches(decode=bool(self.query.aggs)), self.query.aggs)
        return summary or PartialResult()
