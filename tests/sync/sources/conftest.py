import pytest

from polydex.model.source_specs import SourceSpec
from polydex.model.specs import parse
from polydex.sync.sources import notes
from polydex.sync.sources.ledger import Ledger
from tests.servers import dead_url
from tests.support import ID


class Feed:
    """Hands messages to table `t` as its consumer would. The source is paused, so nothing looks for a broker."""

    def __init__(self, db, brokers, format, columns=None, key=ID, **settings):
        self.db, self._sent, self._settings = db, 0, {"brokers": brokers, "topic": "t", "format": format}
        db.create_table("t", primary_key=key, columns=columns or {})
        self._store({notes.CURSOR: notes.encode(notes.Cursor("run", None, {0: 0}, paused=True))}, settings)

    def _store(self, more, settings):
        spec = parse(self._settings | settings, SourceSpec)
        self.db._catalog.set_sourced("t", True, more | {notes.SETTINGS: notes.encode(spec)})

    def configure(self, **settings):
        self._store({}, settings)

    @property
    def ledger(self):
        return Ledger(self.db._writer, self.db._catalog, self.db._store.table_id("t"))

    def send(self, *messages):
        numbered = [one._replace(offset=self._sent + at) for at, one in enumerate(messages)]
        self._sent += len(messages)
        return self.ledger.apply(numbered, {0: self._sent})

    def rows(self):
        return self.db.range("t", limit=10_000)["rows"]

    def rejects(self):
        found = self.db.sources.rejects("t")["rejects"]
        assert len(found) == self.ledger.cursor.rejected
        return found

    def retry(self, **request):
        return {outcome: count for outcome, count in self.db.sources.retry("t", **request).items() if count}


@pytest.fixture
def feed(embedded):
    with dead_url() as url:
        yield lambda *arguments, **settings: Feed(embedded, url.removeprefix("http://"), *arguments, **settings)
