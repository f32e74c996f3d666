"""The brokers that the tests run against, all on loopback."""

import http.client
import json
import os
import socket
import subprocess
from base64 import b64encode
from pathlib import Path

from broker import Broker

PROGRAM = Path(os.environ.get("LEVERET", Path(__file__).parents[2] / "target/debug/leveret"))
ANONYMOUS = "--mqtt-anonymous-user=guest"


class Leveret:
    # It only bounds a failure, and CI's machine may be busy.
    timeout = 60
    gives_exact_reasons = True

    def __init__(self, directory, *flags):
        self.arguments = directory, "--mqtt-listen=127.0.0.1:0", "--failed-login-delay=0s", *flags
        self.start()

    def start(self):
        self.process = Broker(*self.arguments, program=PROGRAM.resolve())
        ready = self.process.ready
        self.port, self.amqp_port = ready["mqtt_port"], ready["amqp_port"]
        self.http_port = ready["http_port"]

    def crash_and_restart(self):
        self.process.kill()
        self.start()

    def close(self):
        assert self.process.process.poll() is None, "".join(self.process.log[-20:])
        self.process.kill()

    def api(self, method, path, **body):
        connection = http.client.HTTPConnection("127.0.0.1", self.http_port, self.timeout)
        headers = {"Authorization": f"Basic {b64encode(b'guest:guest').decode()}"}
        connection.request(method, f"/api/{path}", json.dumps(body) if body else None, headers)
        reply = connection.getresponse()
        status, text = reply.status, reply.read()
        connection.close()
        assert status < 300, text
        return json.loads(text or "null")


class Mosquitto:
    """With its defaults, but for anonymous clients and the user `guest`."""

    timeout = 10
    # It closes on most wrong packets of version 5, but often with no reason code or another.
    gives_exact_reasons = False

    def __init__(self, directory):
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            self.port, self.http_port = a.getsockname()[1], b.getsockname()[1]
        passwords, config = directory / "passwords", directory / "mosquitto.conf"
        subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "guest", "guest"], check=True)
        config.write_text(
            f"user root\nallow_anonymous true\npassword_file {passwords}\nset_tcp_nodelay true\n"
            f"log_dest stderr\nlog_type information\nlog_type error\n"
            f"listener {self.port} 127.0.0.1\n"
            f"listener {self.http_port} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4\n"
        )
        command = ["/usr/sbin/mosquitto", "-c", config]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert any(line.endswith("running\n") for line in self.process.stderr), "it did not start"

    def close(self):
        self.process.kill()
        self.process.communicate()


class RabbitMQ:
    """One that is running already."""

    timeout = 8

    def __init__(self, amqp_port, port):
        self.amqp_port, self.port = amqp_port, port

    def close(self):
        """It is left to whoever started it."""
