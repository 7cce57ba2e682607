import pytest

from polydex.files import ReadOptions, import_file


class Importer:
    """Imports text or bytes into table `t`."""

    def __init__(self, db, folder):
        self.db = db
        self.folder = folder

    def __call__(self, content, *, name="data.csv", key=(), types=None, rejects=None, **options):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return import_file(self.db, "t", path, key=key, types=types, rejects=rejects, options=ReadOptions(**options))

    def rows(self):
        return self.db.range("t", limit=10_000)["rows"]

    def column(self, name):
        return [row.get(name) for row in self.rows()]


@pytest.fixture
def load(embedded, tmp_path):
    return Importer(embedded, tmp_path)


@pytest.fixture
def load_anywhere(db, tmp_path):
    return Importer(db, tmp_path)
