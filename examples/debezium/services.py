"""PostgreSQL, a Kafka broker and Kafka Connect, each on a free loopback port for as long as its block lasts."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def _running(command: Sequence[Any], port: int, log: Path, stop: int = signal.SIGKILL, **how: Any) -> Iterator[None]:
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, **how) as process:
        try:
            deadline = time.monotonic() + 120
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{log.stem} did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.2)
            yield
        finally:
            process.send_signal(stop)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _postgres_program(name: str) -> str:
    # Debian keeps the server's programs off the PATH.
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    return str(found) if found else sys.exit("PostgreSQL is needed (Debian: apt-get install postgresql)")


@contextmanager
def postgres(work: Path) -> Iterator[int]:
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as data:
        how: dict[str, Any] = {"cwd": data}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(data, "postgres")
            how["user"] = "postgres"
        initdb = [_postgres_program("initdb"), "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **how)
        server = [_postgres_program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with _running([*server, "-c", "wal_level=logical"], port, work / "postgres.log", signal.SIGQUIT, **how):
            while subprocess.run(
                [_postgres_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
            ).returncode:
                time.sleep(0.1)
            yield port


def psql(port: int, script: Path) -> None:
    login = ["-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]
    subprocess.run([_postgres_program("psql"), *login, "-X", "-q", "-v", "ON_ERROR_STOP=1", "-f", script], check=True)


@contextmanager
def kafka(work: Path) -> Iterator[str]:
    port, controller = free_ports(2)
    script = HERE.parent.parent / "scripts" / "kafka-broker"
    subprocess.run([script, "--fetch"], check=True)
    command = [script, "--port", str(port), "--controller-port", str(controller), "--dir", work / "kafka"]
    with _running(command, port, work / "kafka.log"):
        yield f"127.0.0.1:{port}"


def _jars() -> Path:
    jars = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "polydex", "debezium-3.3.1")
    if not jars.is_dir():
        print(f"Fetching Debezium and Kafka Connect into {jars}")
        jars.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
            pom = shutil.copy(HERE / "pom.xml", scratch)
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            options = ["-DincludeScope=runtime", f"-DoutputDirectory={scratch}/jars"]
            subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", pom, *options, goal], check=True)
            Path(scratch, "jars").rename(jars)
    return jars


@contextmanager
def connect(work: Path, brokers: str, connectors: Sequence[Mapping[str, object]]) -> Iterator[Path]:
    """Gives the path of its log."""
    (port,) = free_ports(1)
    worker = {
        "bootstrap.servers": brokers,
        "listeners": f"http://127.0.0.1:{port}",
        "key.converter": JSON_CONVERTER,
        "value.converter": JSON_CONVERTER,
        "offset.storage.file.filename": work / "connect.offsets",
        "plugin.discovery": "service_load",
    }
    files = []
    for number, settings in enumerate([worker, *connectors]):
        files.append(work / f"connect-{number}.properties")
        files[-1].write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{_jars()}/*"]
    with _running([*java, "org.apache.kafka.connect.cli.ConnectStandalone", *files], port, work / "connect.log"):
        yield work / "connect.log"
