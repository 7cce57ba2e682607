import re
import subprocess
import sys
from pathlib import Path

import pytest

import polydex

EXAMPLES = Path(__file__).parents[1] / "examples"


def _python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], encoding="utf-8")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("places")
    _python("-m", "polydex", "demo", "--rows", "3000", "--data", path)
    return path


def test_full_text(folder):
    output = _python(EXAMPLES / "full_text.py", folder)
    for marked in ("[Long] [Beach]", "[Mexico] [City]", "[Amsterdam]", "Colorado [Springs]", "Man[chest]er", "[上海]"):
        assert marked in output
    assert "[Buenos] [Aires]" in output
    assert "Did you mean: buenos air" in output
    assert ": 0 found" not in output
    with polydex.open(folder) as db:
        assert len(db.list_indexes("places")) == 3


def test_ranges(folder):
    sections = _python(EXAMPLES / "ranges.py", folder).strip().split("\n\n")
    japan, million, alps, brussels, *pages = (re.findall(r"([\d,]+)  (.+)", section) for section in sections)
    assert [found[0][1] for found in (japan, alps, brussels)] == ["Tokyo", "Milan", "Brussels"]
    assert [990_000 <= int(size.replace(",", "")) < 1_010_000 for size, _ in million] == [True] * 3
    sizes = [int(size.replace(",", "")) for page in pages for size, _ in page]
    assert len(sizes) == 9
    assert sizes == sorted(set(sizes), reverse=True)
