"""A real HAProxy in front of the broker, which lists only the address that it connects from."""

import http.client
import json
import os
import socket
import subprocess
from base64 import b64encode

import pika
import pytest

AMQP_PORT, HTTP_PORT = int(os.environ["AMQP_PORT"]), int(os.environ["HTTP_PORT"])
PROXY, CLIENT = "127.0.0.2", "127.0.0.3"


@pytest.fixture(params=["send-proxy", "send-proxy-v2"])
def ports(request, tmp_path):
    """Where HAProxy takes connections for AMQP and for HTTP. It inherits the sockets."""
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    config = "defaults\n mode tcp\n timeout connect 30s\n timeout client 60s\n timeout server 60s\n"
    for listener, port in zip(listeners, [AMQP_PORT, HTTP_PORT], strict=True):
        config += f"listen to-{port}\n bind fd@{listener.fileno()}\n"
        config += f" server broker 127.0.0.1:{port} source {PROXY} {request.param}\n"
    (tmp_path / "haproxy.cfg").write_text(config)
    command = ["haproxy", "-db", "-n", "100", "-f", tmp_path / "haproxy.cfg"]
    with subprocess.Popen(command, pass_fds=[it.fileno() for it in listeners]) as haproxy:
        yield [it.getsockname()[1] for it in listeners]
        haproxy.terminate()


def call(port, method, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, 60, source_address=(CLIENT, 0))
    login = b64encode(b"guest:guest").decode()
    connection.request(method, f"/api/{path}", body, {"Authorization": f"Basic {login}"})
    reply = connection.getresponse()
    assert reply.status < 300, reply.read()
    return json.loads(reply.read() or "null")


def test_amqp_client_is_known_by_its_own_address(ports):
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", ports[0])) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_publish("", queue, b"x" * 300_000)
        assert len(channel.basic_get(queue, auto_ack=True)[2]) == 300_000
        assert [it["peer_host"] for it in call(HTTP_PORT, "GET", "connections")] == ["127.0.0.1"]


def test_audit_log_names_the_client_behind_the_proxy(ports):
    call(ports[1], "PUT", f"vhosts/{ports[1]}", "{}")
    latest = call(HTTP_PORT, "GET", "audit")[0]
    assert (latest["details"]["vhost"], latest["from"]) == (str(ports[1]), CLIENT)
