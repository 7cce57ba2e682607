import json
import os
import socket
import subprocess
import sys


def test_serve_holds_the_folder_until_it_is_stopped(shell):
    command = [sys.executable, "-m", "polydex", "serve", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"POLYDEX_PORT": "0"}) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            shell.text(f"table create things --key id:integer --url {url}")
            error = shell.error("table list")
            assert error["code"] == "folder_locked"
            assert "--url" in error["message"]
        finally:
            server.terminate()
    assert server.returncode == 0
    assert [table["name"] for table in shell.json("table list")] == ["things"]


def test_a_port_in_use(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert shell.error(f"serve --port {taken.getsockname()[1]}")["code"] == "cannot_listen"


def test_the_host_and_engine_settings_come_from_the_environment(shell, monkeypatch):
    monkeypatch.setenv("POLYDEX_CACHE_MB", "plenty")
    assert "cache_mb" in shell.error("serve --port 0")["message"]
    monkeypatch.setenv("POLYDEX_HOST", "0.0.0.0")
    assert "POLYDEX_SECRET_ACCESS_KEY" in shell.error("serve --port 0")["message"]
