import logging
import subprocess

import pytest
from kafka import KafkaProducer

import polydex
from polydex import InvalidRequest, Unavailable
from tests.broker import Broker, free_ports

pytestmark = pytest.mark.kafka
PASSWORD = "swordfish-for-tests"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A broker that wants TLS, a client certificate and SASL. Gives a source's settings, and the PEM files' folder."""
    folder, (port,) = tmp_path_factory.mktemp("secured"), free_ports(1)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -keyout key.pem -out cert.pem"
    subprocess.run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
    cert, key = (folder / "cert.pem").read_text(), (folder / "key.pem").read_text()
    (folder / "both.pem").write_text(key + cert)
    broker = Broker(folder / "broker")
    listeners = {"PLAINTEXT": broker.port, "CONTROLLER": broker.controller_port, "SASL_SSL": port}
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_reader="{PASSWORD}";'
    broker.properties = {
        "listeners": ",".join(f"{name}://127.0.0.1:{number}" for name, number in listeners.items()),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "both.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "cert.pem"),
    }
    with broker:
        producer = KafkaProducer(bootstrap_servers=broker.address)
        producer.send("t", b"{}", b'{"id": 1}').get(60)
        producer.close()
        tls = {"tls_ca": cert, "tls_cert": cert, "tls_key": key}
        sasl = {"sasl_username": "reader", "sasl_password": PASSWORD}
        yield {"brokers": f"127.0.0.1:{port}", "topic": "t", "format": "json", **tls, **sasl}, folder


def test_secrets_reach_the_broker_and_nothing_else(tmp_path, secured, caplog):
    caplog.set_level(logging.DEBUG)
    with polydex.open(tmp_path) as db:
        db.sources.add("t", **secured[0])
        status = db.sources.wait("t", 60)
        assert db.get("t", {"id": 1}) == {"id": 1}
        with pytest.raises(Unavailable, match="SASL") as refused:
            db.sources.add("t", **secured[0] | {"sasl_password": PASSWORD + "?"})
        assert db.sources.status("t") == status
    assert status["source"]["sasl_password"] == status["source"]["tls_key"] == "(set)"
    for text in (str(status), str(refused.value), caplog.text):
        assert PASSWORD not in text
        assert "PRIVATE KEY" not in text


def test_the_command_reads_the_files_and_the_password(shell, secured, monkeypatch):
    spec, folder = secured
    monkeypatch.setenv("POLYDEX_SOURCE_PASSWORD", PASSWORD)
    files = f"--tls-ca {folder}/cert.pem --tls-cert {folder}/cert.pem --tls-key {folder}/key.pem"
    line = f"source add t --brokers {spec['brokers']} --topic t --format json --sasl-username reader {files} --wait"
    assert shell.json(line)["applied"] == 1


@pytest.mark.parametrize("option", ["tls_ca", "tls_cert", "tls_key"])
def test_a_path_is_never_opened(embedded, secured, option):
    spec, folder = secured
    messages = set()
    for name in ("both.pem", "absent.pem"):
        with pytest.raises(InvalidRequest, match="PEM text") as refused:
            embedded.sources.add("t", **spec | {option: str(folder / name)})
        messages.add(str(refused.value))
    assert len(messages) == 1
