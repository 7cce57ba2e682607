"""TLS and SASL, against a broker that asks for them."""

import logging
import subprocess
from contextlib import closing

import pytest
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from tests.broker import Broker, free_ports
from tests.kafka.nodes import Nodes, contents, put, rows
from tests.support import eventually

pytestmark = pytest.mark.kafka
PASSWORD = "correct-horse-battery"


def certificate(folder, name):
    key, cert = folder / f"{name}.key", folder / f"{name}.pem"
    options = f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    return key, cert


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A broker, and the settings that reach each of its listeners."""
    folder = tmp_path_factory.mktemp("secured")
    (key, cert), (own_key, own_cert) = certificate(folder, "broker"), certificate(folder, "client")
    (folder / "keystore.pem").write_text(key.read_text() + cert.read_text())
    broker = Broker(folder)
    ports = dict(zip(("SSL", "SASL_SSL", "SASL_PLAINTEXT"), free_ports(3), strict=True))
    listeners = {"PLAINTEXT": broker.port, "CONTROLLER": broker.controller_port, **ports}
    modules = "org.apache.kafka.common.security"
    plain = f'{modules}.plain.PlainLoginModule required user_ann="{PASSWORD}";'
    broker.properties = {
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in listeners.items()),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "keystore.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(own_cert),
        "listener.name.ssl.ssl.client.auth": "required",
        "listener.name.sasl_ssl.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
        "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
    }
    at = {name: {"kafka": f"127.0.0.1:{port}"} for name, port in ports.items()}
    trust, user = {"kafka_tls_ca_file": str(cert)}, {"kafka_sasl_username": "ann", "kafka_sasl_password": PASSWORD}
    with broker:
        with Nodes(broker.address, folder).admin() as admin:
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                admin.alter_user_scram_credentials([UserScramCredentialUpsertion("ann", mechanism, PASSWORD)])
        ways = {
            "mutual TLS": at["SSL"]
            | trust
            | {"kafka_tls_cert_file": str(own_cert), "kafka_tls_key_file": str(own_key)},
            "PLAIN": at["SASL_SSL"] | trust | user,
            "SCRAM-SHA-256": at["SASL_PLAINTEXT"] | user | {"kafka_sasl_mechanism": "SCRAM-SHA-256"},
            "SCRAM-SHA-512": at["SASL_PLAINTEXT"] | user | {"kafka_sasl_mechanism": "SCRAM-SHA-512"},
        }
        yield broker, ways


@pytest.mark.parametrize(("writing", "reading"), [("mutual TLS", "SCRAM-SHA-256"), ("SCRAM-SHA-512", "PLAIN")])
def test_nodes_connect_and_keep_the_password_to_themselves(secured, tmp_path, caplog, writing, reading):
    broker, ways = secured
    caplog.set_level(logging.DEBUG, "kafka")
    with closing(Nodes(broker.address, tmp_path)) as nodes:
        db, reader = nodes.writer(**ways[writing]), nodes.reader(**ways[reading])
        assert contents(reader, put(db, [1])) == rows([1])
        shown = [caplog.text, reader.settings, reader.health(), db.describe_table("t"), nodes.records("catalog")]
        assert "sasl_plain_password" in caplog.text
        assert PASSWORD not in repr(shown)


def test_a_wrong_password_an_unknown_authority_and_a_missing_certificate_are_reported(secured, tmp_path):
    broker, ways = secured
    mistakes = [
        ways["PLAIN"] | {"kafka_sasl_password": "wrong"},
        ways["PLAIN"] | {"kafka_tls_ca_file": None, "kafka_tls": True},
        ways["mutual TLS"] | {"kafka_tls_cert_file": None, "kafka_tls_key_file": None},
    ]
    with closing(Nodes(broker.address, tmp_path)) as nodes:
        for db in [nodes.reader(str(number), **settings) for number, settings in enumerate(mistakes)]:
            eventually(lambda db=db: "TLS and SASL" in (db.health()["log"]["error"] or ""))
            assert db.health()["status"] == "degraded"
