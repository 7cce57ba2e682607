import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def output(name, size, capsys):
    runpy.run_path(str(EXAMPLES / name))["main"](size)
    return capsys.readouterr().out


def test_files_by_md5(capsys):
    text = output("files_by_md5.py", 2000, capsys)
    assert re.findall(r"has (\S+)", text) == ["/photos/42.jpg", "/photos/43.jpg"]
    assert "table: 2,000 examined" in text
    assert "by_md5: 2 examined" in text
    assert "chooses by_md5" in text


def test_order_filters(capsys):
    found = re.findall(r": (\d+) found \(table .*, find .*; they agree\)", output("order_filters.py", 3000, capsys))
    assert len(found) == 3
    assert "0" not in found


def test_devices(capsys):
    text = output("devices.py", 9000, capsys)
    assert "holds 300 of 9,000" in text
    assert re.findall(r"(\d+) rows from (.+), ", text) == [
        ("2", "find"),
        ("90", "table"),
        ("5", "hot"),
        ("5", "hot + table"),
    ]
