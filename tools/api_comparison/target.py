"""One broker under comparison: its HTTP API, and the objects that the calls refer to."""

import base64
import http.client
import json
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from amqp import Client, message

Json = Any

TIMEOUT_S = 60
VHOST = "compare"
# Each has the tag of that name. All but the outsider have every permission in VHOST.
USERS = ["management", "policymaker", "monitoring", "untagged", "outsider"]
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}
POLICY = {"pattern": "^q$", "apply-to": "queues", "priority": 0, "definition": {"max-length": 1000}}

DEFINITIONS = {
    "vhosts": [{"name": VHOST}, {"name": "spare"}],
    "users": [
        {"name": name, "password": name, "tags": tags}
        for name, tags in zip([*USERS, "spare"], [*USERS[:3], "", "management", ""], strict=True)
    ],
    "permissions": [
        {"user": user, "vhost": VHOST, **EVERYTHING} for user in ["guest", "spare", *USERS[:4]]
    ],
    "topic_permissions": [
        {"user": "spare", "vhost": VHOST, "exchange": "x", "write": ".*", "read": ".*"}
    ],
    "policies": [{"vhost": VHOST, "name": "n", **POLICY}],
    "parameters": [
        {"vhost": VHOST, "component": "operator_policy", "name": "n", "value": POLICY},
    ],
    "global_parameters": [{"name": "n", "value": {"a": 1}}],
    "exchanges": [
        {"vhost": VHOST, "name": name, "type": "topic", "durable": True} for name in ["x", "y"]
    ],
    "queues": [
        {"vhost": VHOST, "name": name, "durable": True, "arguments": {"x-queue-type": kind}}
        for name, kind in [("q", "classic"), ("quorum", "quorum")]
    ],
    "bindings": [
        {"vhost": VHOST, "source": "x", "routing_key": "k", "arguments": {}} | end
        for end in [
            {"destination": "q", "destination_type": "queue"},
            {"destination": "y", "destination_type": "exchange"},
        ]
    ],
}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str]
    # None if the body is empty, and text if it is not JSON.
    body: Json


class Target:
    def __init__(self, url: str) -> None:
        self.address = urlsplit(url).netloc
        overview = self.require("GET", "overview")
        self.node: str = overview["node"]
        self.amqp_port: int = next(
            it["port"] for it in overview["listeners"] if it["protocol"] == "amqp"
        )
        self.host = urlsplit(url).hostname
        self.connection = ""

    def send(self, method: str, path: str, body: Json = None, user: str | None = "guest") -> Reply:
        """Bytes are sent as they are. Each user's password is the user's name."""
        headers = {"Content-Type": "application/json"}
        if user:
            headers["Authorization"] = (
                "Basic " + base64.b64encode(f"{user}:{user}".encode()).decode()
            )
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection(self.address, timeout=TIMEOUT_S)
        try:
            connection.request(method, f"/api/{path}", data, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        finally:
            connection.close()
        try:
            answer = json.loads(text)
        except ValueError:
            answer = text or None
        return Reply(response.status, {k.lower(): v for k, v in response.getheaders()}, answer)

    def require(self, method: str, path: str, body: Json = None) -> Json:
        reply = self.send(method, path, body)
        if reply.status >= 300:
            raise SystemExit(f"error: {self.address} answered {method} {path} with {reply}")
        return reply.body

    def define(self) -> None:
        """Makes the objects, or makes again those that a call has deleted."""
        self.require("POST", "definitions", DEFINITIONS)
        self.require("PUT", f"vhost-limits/{VHOST}/max-connections", {"value": 1000})
        self.require("PUT", "user-limits/spare/max-connections", {"value": 1000})

    def connect(self) -> None:
        """Opens a connection that has published, and has a consumer with an unacked message."""
        self.client = Client(f"{self.host}:{self.amqp_port}")
        self.client.declare("consumed")
        self.client.socket.sendall(message("consumed"))
        self.client.consume("consumed")
        ends = self.client.socket.getsockname(), self.client.socket.getpeername()
        self.connection = " -> ".join(f"{end[0]}:{end[1]}" for end in ends)

    def wait_for_statistics(self) -> None:
        """RabbitMQ leaves most fields out until it has sampled an object."""
        for path, field in [
            (f"connections/{quote(self.connection)}", "recv_oct"),
            (f"channels/{quote(self.connection)}%20(1)", "message_stats"),
            (f"channels/{quote(self.connection)}%20(1)", "consumer_count"),
            ("queues/%2F/consumed", "message_stats"),
            (f"queues/{VHOST}/q", "message_stats"),
            (f"queues/{VHOST}/quorum", "message_stats"),
            (f"exchanges/{VHOST}/x", "message_stats"),
        ]:
            self.wait_for(path, field)

    def wait_for_connection(self) -> None:
        self.wait_for(f"connections/{quote(self.connection)}", "name")

    def wait_for(self, path: str, field: str) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not self.send("GET", path).body.get(field):
            if time.monotonic() > deadline:
                raise SystemExit(f"error: {self.address} shows no {field} at {path}")
            time.sleep(0.2)

    def fill(self, path: str) -> str:
        """Puts in the parts that differ from one broker to another."""
        own = {
            "NODE": self.node,
            "PORT": str(self.amqp_port),
            "CONNECTION": self.connection,
            "CHANNEL": f"{self.connection} (1)",
        }
        return "/".join(quote(own[it], safe="") if it in own else it for it in path.split("/"))
