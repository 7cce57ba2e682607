"""The Node, Go and Java SDKs each run one program of table, row and index calls, from `sdks/`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.sdks

COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
# How to fetch each SDK, and how to run its program.
COMMANDS = {
    "node": (["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], ["node", "smoke.js"]),
    "go": (["go", "build", "-o", "smoke", "."], ["./smoke"]),
    "java": (["mvn", "--batch-mode", "--quiet", COPY_JARS], ["java", "-cp", "target/dependency/*", "Smoke.java"]),
}


@pytest.mark.parametrize("language", COMMANDS)
def test_an_official_sdk_works(language, server_url, remote, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "sdks" / language, tmp_path / language)
    fetch, run = COMMANDS[language]
    subprocess.run(fetch, cwd=folder, check=True, timeout=900)
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    subprocess.run([*run, server_url], cwd=folder, env=direct, check=True, timeout=120)
    assert remote.range("orders")["rows"] == [
        {"user": "u1", "id": 1, "seller": "杭州", "price": 2.5, "md5": b"\0\xff"},
        {"user": "u1", "id": 2, "seller": "s2", "price": 9.5, "md5": b"\0\xff", "paid": True},
    ]
    assert remote.list_indexes("orders") == []
