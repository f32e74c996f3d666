"""TLS as OpenSSL speaks it, through pika, with certificates from the `openssl` program."""

import ssl
import subprocess
from pathlib import Path
from urllib.parse import quote

import pika
import pytest

from leveret import Broker


@pytest.fixture(scope="module")
def pki(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("pki")

    def make(name: str, subject: str, *more: str) -> None:
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-utf8"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", subject, *more]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    make("ca", "/CN=Test CA", "-addext", "keyUsage=keyCertSign")
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE", "-addext"]
    make("broker", "/CN=broker", *leaf, "subjectAltName=DNS:localhost")
    names = "DNS:billing.test,email:billing@shop.test,URI:spiffe://shop.test/billing"
    make("client", "/O=Shop/CN=счета", *leaf, f"subjectAltName={names}")
    return directory


def serve(pki: Path, *flags: str) -> Broker:
    files = [f"--tls-cert={pki}/broker.pem", f"--tls-key={pki}/broker.key"]
    return Broker("--in-memory", "--tls-listen=127.0.0.1:0", *files, *flags)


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
    ("field", "user"),
    [
        ("common-name", "счета"),
        ("subject", "CN=счета,O=Shop"),
        ("dns", "billing.test"),
        ("email", "billing@shop.test"),
        ("uri", "spiffe://shop.test/billing"),
    ],
)
def test_certificate_logs_in_the_user_that_it_names(pki: Path, field: str, user: str) -> None:
    context = ssl.create_default_context(cafile=pki / "ca.pem")
    external = pika.credentials.ExternalCredentials()
    with serve(pki, f"--tls-client-ca={pki}/ca.pem", f"--tls-user-from={field}") as broker:
        with pytest.raises(pika.exceptions.AuthenticationError):  # It is not even offered.
            connect(broker, context, credentials=external)
        context.load_cert_chain(pki / "client.pem", pki / "client.key")
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            connect(broker, context, credentials=external)

        name = quote(user, safe="")
        broker.api("PUT", f"users/{name}", password_hash="", tags="")
        broker.api("PUT", f"permissions/%2F/{name}", configure=".*", write=".*", read=".*")
        with connect(broker, context, credentials=external):
            [listed] = broker.api("GET", "connections")
            assert (listed["user"], listed["auth_mechanism"]) == (user, "EXTERNAL")
