import os
import socket
import subprocess
import sys

import pytest

import polydex

BAD_INPUT = [
    ("query orders '{'", "BODY: invalid JSON"),
    ("query orders '[]'", "must be a JSON object"),
    ("query orders --where seller=s1", "--where: invalid JSON"),
    ("query orders @missing.json", "missing.json: No such file"),
    ("""query orders '{"limt": 1}'""", "limt"),
    ("""query orders '{"table": 1, "self": 1}'""", "table"),
    ("""query orders --where '{"trem": {"seller": "s1"}}'""", "trem"),
    ("query orders --limit -1", "limit"),
    ("query orders --limit many", "--limit"),
    ("query orders --limit 0 --all", "page size"),
    ("query orders --sort ts:down", "ts:down"),
    ("query orders --token damaged", "token"),
    ("query orders --using nowhere", "nowhere"),
    ("query orders --wehre x", "--wehre"),
    ("query odrers", "odrers"),
    ("query", "TABLE"),
    ("qeury orders", "qeury"),
    ("table create other", "primary key"),
    ("table create other --key id", "NAME:TYPE"),
    ("table create other --key id:float", "float"),
    ("table create other --key id:string,id:integer", "twice"),
    ("table create other --key id:string --ttl-field ts", "needs --ttl"),
    ("""table put orders '{"user": "u1"}'""", "id"),
    ("""table put orders '{"user": "u1", "id": 99, "price": "cheap"}'""", "price"),
    ("table write orders 5", "ops"),
    ("index create orders other", "--key"),
    ("index create orders other --key seller --shards 2", "shards"),
    ("index create orders other --kind hash --key seller", "hash"),
    ("index create orders other --fields title:prose", "prose"),
    ("index create orders other --fields ts:long --pool keyword:lots", "TYPE:N"),
    ("index show orders other", "other"),
]


def test_bad_input_gives_one_line_that_names_the_cause_and_changes_nothing(shop):
    def state():
        return [(table["name"], table["position"], table["indexes"]) for table in shop.json("table list")]

    before = state()
    for line, cause in BAD_INPUT:
        assert cause in shop.error(line)["message"], line
    assert state() == before


@pytest.mark.parametrize(
    "line", ["table list", "query orders", "index create orders a --key a", "table create orders --key id:float"]
)
def test_a_failed_command_leaves_no_new_folder(shell, tmp_path, line):
    shell.error(f"{line} --data mistyped")
    assert list(tmp_path.iterdir()) == []


def test_a_flag_beats_a_variable(shell, server_url, monkeypatch):
    def tables(flags=""):
        return [table["name"] for table in shell.json(f"table list {flags}")]

    shell.text(f"table create on_server --key id:integer --url {server_url}")
    shell.text("table create in_a --key id:integer --data a")
    shell.text("table create in_b --key id:integer --data b")
    monkeypatch.setenv("POLYDEX_DATA", "a")
    assert (tables(), tables("--data b"), tables(f"--url {server_url}")) == (["in_a"], ["in_b"], ["on_server"])
    monkeypatch.setenv("POLYDEX_URL", server_url)
    assert (tables(), tables("--data b")) == (["on_server"], ["in_b"])
    assert "not both" in shell.error(f"table list --data a --url {server_url}")["message"]
    assert "empty" in shell.error("table list --data ''")["message"]
    assert "empty" in shell.error("table list --url ''")["message"]


def test_a_server_that_is_not_there(shell):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in shell.error(f"table list --url http://{address}")["message"]


@pytest.fixture
def query_command(tmp_path):
    with polydex.open(tmp_path) as db:
        db.create_table("notes", primary_key=[{"name": "id", "type": "integer"}])
        db.put("notes", {"id": 1, "text": "上海"})
    return [sys.executable, "-m", "polydex", "query", "notes", "--data", tmp_path]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_ends_the_command_quietly(query_command, flags):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert subprocess.run([*query_command, *flags], stdout=pipe, stderr=subprocess.PIPE).stderr == b""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_that_cannot_be_written_is_one_line(query_command):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(query_command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "error: No space left on device\n")


def test_text_that_the_terminal_cannot_encode_is_escaped(query_command):
    output = subprocess.check_output(query_command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"\u4e0a\u6d77" in output
