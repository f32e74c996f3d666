"""TLS as OpenSSL speaks it, through pika, with certificates from the `openssl` program."""

import ssl
import subprocess
from pathlib import Path
from typing import IO
from urllib.parse import quote

import pika
import pytest

from leveret import PROGRAM, Broker

ANN = r"EMAILADDRESS=ann@shop.test,CN=ann,GIVENNAME=Ann,O=M\C3\BCller"


@pytest.fixture(scope="module")
def pki(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("pki")

    def make(name: str, subject: str, *more: str, key: str = "rsa:2048") -> None:
        command = ["openssl", "req", "-x509", "-newkey", key, "-noenc", "-utf8"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", subject, *more]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    make("ca", "/CN=Test CA", "-addext", "keyUsage=keyCertSign")
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE", "-addext"]
    make("broker", "/CN=broker", *leaf, "subjectAltName=DNS:localhost")
    names = "DNS:billing.test,email:billing@shop.test,URI:spiffe://shop.test/billing"
    make("client", "/O=Shop/CN=счета", *leaf, f"subjectAltName={names}")
    subject = "/street=Main St 1/O=Müller/GN=Ann/CN=ann/emailAddress=ann@shop.test"
    make("ann", subject, *leaf, f"subjectAltName={names}")
    p521 = ["-pkeyopt", "ec_paramgen_curve:P-521"]
    make("p521", "/CN=guest", *leaf, "subjectAltName=DNS:localhost", *p521, key="ec")
    return directory


def serve(pki: Path, *flags: str, log: IO[str] | None = None) -> Broker:
    files = [f"--tls-cert={pki}/broker.pem", f"--tls-key={pki}/broker.key"]
    return Broker("--in-memory", "--tls-listen=127.0.0.1:0", *files, *flags, log=log)


def connect(broker: Broker, context: ssl.SSLContext, **more: object) -> pika.BlockingConnection:
    options = pika.SSLOptions(context, "localhost")
    port = broker.ready["amqps_port"]
    address = pika.ConnectionParameters("127.0.0.1", port, ssl_options=options, **more)
    return pika.BlockingConnection(address)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_messages_pass(pki: Path, version: ssl.TLSVersion) -> None:
    context = ssl.create_default_context(cafile=pki / "ca.pem")
    context.maximum_version = version
    with serve(pki) as broker, connect(broker, context) as connection:
        channel = connection.channel()
        channel.queue_declare("q")
        bodies = [bytes([power]) * 4**power for power in range(12)]
        for body in bodies:
            channel.basic_publish("", "q", body)
        deliveries = channel.consume("q", auto_ack=True)
        assert all(next(deliveries)[2] == body for body in bodies)
        [listed] = broker.api("GET", "connections")
        assert listed["ssl_protocol"] == version.name.lower().replace("_", ".")


@pytest.mark.parametrize(
    ("field", "user", "holder"),
    [
        ("common-name", "счета", "client"),
        ("subject", "CN=счета,O=Shop", "client"),
        ("subject", f"{ANN},2.5.4.9=Main St 1", "ann"),
        ("subject", f"{ANN},STREET=Main St 1", "ann"),
        ("dns", "billing.test", "client"),
        ("email", "billing@shop.test", "client"),
        ("uri", "spiffe://shop.test/billing", "client"),
    ],
)
def test_certificate_logs_in_the_user_that_it_names(
    pki: Path, field: str, user: str, holder: str
) -> None:
    context = ssl.create_default_context(cafile=pki / "ca.pem")
    external = pika.credentials.ExternalCredentials()
    with serve(pki, f"--tls-client-ca={pki}/ca.pem", f"--tls-user-from={field}") as broker:
        with pytest.raises(pika.exceptions.AuthenticationError):  # It is not even offered.
            connect(broker, context, credentials=external)
        context.load_cert_chain(pki / f"{holder}.pem", pki / f"{holder}.key")
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            connect(broker, context, credentials=external)

        name = quote(user, safe="")
        broker.api("PUT", f"users/{name}", password_hash="", tags="")
        broker.api("PUT", f"permissions/%2F/{name}", configure=".*", write=".*", read=".*")
        with connect(broker, context, credentials=external):
            [listed] = broker.api("GET", "connections")
            assert (listed["user"], listed["auth_mechanism"]) == (user, "EXTERNAL")


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_log_names_a_clients_p521_key(pki: Path, tmp_path: Path, version: ssl.TLSVersion) -> None:
    context = ssl.create_default_context(cafile=pki / "ca.pem")
    context.maximum_version = version
    context.load_cert_chain(pki / "p521.pem", pki / "p521.key")
    with (
        open(tmp_path / "log", "w") as log,
        serve(pki, f"--tls-client-ca={pki}/ca.pem", log=log) as broker,
        pytest.raises((ssl.SSLError, pika.exceptions.AMQPConnectionError)),
    ):
        connect(broker, context, credentials=pika.credentials.ExternalCredentials())
    assert "P-521 keys are not supported" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(("own", "authority"), [("p521", "ca"), ("broker", "p521")])
def test_p521_in_the_settings_is_named(pki: Path, own: str, authority: str) -> None:
    files = [f"--tls-cert={own}.pem", f"--tls-key={own}.key", f"--tls-client-ca={authority}.pem"]
    command = [PROGRAM, "config", "--tls-listen=127.0.0.1:0", *files]
    result = subprocess.run(command, cwd=pki, capture_output=True, text=True, check=False)
    assert result.returncode and "P-521 keys are not supported" in result.stderr
