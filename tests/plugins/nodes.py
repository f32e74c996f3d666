"""The two brokers, and what the tests do in a vhost of either."""

import base64
import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pika

TOOLS = Path(__file__).resolve().parents[2] / "tools"
USER, PASSWORD = "link", "s3cr/t@"


def eventually(check, seconds=60):
    """Links work in the background, and neither broker says when they have."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up on line {check.__code__.co_firstlineno}"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Node:
    def api(self, method, path, body=None):
        login = base64.b64encode(b"guest:guest").decode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.http_port}/api/{path}",
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"Basic {login}", "Content-Type": "application/json"},
            method=method,
        )
        with urllib.request.urlopen(request) as answer:
            return json.loads(answer.read() or "null")

    def site(self, vhost):
        self.api("PUT", f"vhosts/{vhost}")
        self.api("PUT", f"users/{USER}", {"password": PASSWORD, "tags": ""})
        rights = dict.fromkeys(["configure", "write", "read"], ".*")
        self.api("PUT", f"permissions/{vhost}/{USER}", rights)
        return Site(self, vhost)


class Leveret(Node):
    def __init__(self, program, directory):
        self.port, self.http_port = free_port(), free_port()
        self.command = [program, f"--data-dir={directory}", f"--listen=127.0.0.1:{self.port}"]
        self.command.append(f"--http-listen=127.0.0.1:{self.http_port}")
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE)
        with self.process.stdout:
            assert self.process.stdout.readline()

    def halt(self):
        self.process.kill()
        self.process.wait()


class RabbitMQ(Node):
    PLUGINS = ("management", "shovel", "shovel_management", "federation", "federation_management")

    def __init__(self, port):
        self.port, self.http_port = port, port + 10000
        self.start()

    def command(self, verb):
        return [TOOLS / "rabbitmq", verb, str(self.port)]

    def start(self, plugins=PLUGINS):
        variables = os.environ | {"PLUGINS": ",".join(f"rabbitmq_{it}" for it in plugins)}
        subprocess.run(self.command("start"), env=variables, check=True)

    def halt(self):
        subprocess.run(self.command("halt"), check=True)


class Site:
    """A vhost of one broker."""

    def __init__(self, node, vhost):
        self.node, self.vhost = node, vhost
        self.uri = f"amqp://{USER}:{quote(PASSWORD, safe='')}@127.0.0.1:{node.port}/{vhost}"
        self.local_uri = f"amqp:///{vhost}"

    @contextmanager
    def channel(self):
        with pika.BlockingConnection(pika.URLParameters(self.uri)) as connection:
            yield connection.channel()

    def put(self, kind, name, **body):
        self.node.api("PUT", f"{kind}/{self.vhost}/{quote(name, safe='')}", body)

    def delete(self, kind, name):
        self.node.api("DELETE", f"{kind}/{self.vhost}/{quote(name, safe='')}")

    def list(self, kind):
        return self.node.api("GET", f"{kind}/{self.vhost}")

    def shovel(self, name, fields):
        self.put("parameters/shovel", name, value={"reconnect-delay": 1} | fields)

    def federate(self, upstream, pattern, apply_to, fields=None):
        value = {"uri": upstream.uri, "reconnect-delay": 1} | (fields or {})
        self.put("parameters/federation-upstream", "up", value=value)
        policy = {"pattern": pattern, "apply-to": apply_to}
        self.put("policies", apply_to, definition={"federation-upstream": "up"}, **policy)

    def queue(self, name, arguments=None, bound_to=None):
        with self.channel() as channel:
            channel.queue_declare(name, durable=True, arguments=arguments)
            if bound_to:
                channel.queue_bind(name, *bound_to)

    def exchange(self, name):
        self.put("exchanges", name, type="topic", durable=True)

    def copied_keys(self, exchange):
        """The keys of the bindings that links have copied here."""
        bindings = [it for it in self.list("bindings") if it["source"] == exchange]
        copies = [it for it in bindings if "x-bound-from" in it["arguments"]]
        assert all(it["destination"].startswith("federation: ") for it in copies)
        return sorted(it["routing_key"] for it in copies if self.is_settled(it, copies))

    @staticmethod
    def is_settled(binding, copies):
        """While a link connects, it has two exchanges."""
        link = binding["destination"][:-1]
        return len({it["destination"] for it in copies if it["destination"][:-1] == link}) == 1

    def publish(self, exchange, key, numbers, **properties):
        """In a transaction, which pika can pipeline."""
        persistent = pika.BasicProperties(delivery_mode=2, **properties)
        with self.channel() as channel:
            channel.tx_select()
            for number in numbers:
                channel.basic_publish(exchange, key, str(number), persistent)
            channel.tx_commit()

    def depth(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count

    def receive(self, queue, numbers):
        """Consumes until all of `numbers` have come, and returns what did."""
        missing, received = set(numbers), []
        with self.channel() as channel:
            channel.basic_qos(prefetch_count=500)
            for method, properties, body in channel.consume(queue, inactivity_timeout=60):
                assert method, f"{len(missing)} messages never reached {queue}"
                channel.basic_ack(method.delivery_tag)
                received.append((method, properties, int(body)))
                missing.discard(int(body))
                if not missing:
                    return received
