"""Requests to the broker's HTTP API, as `guest`."""

import base64
import json
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from .outcome import Failure

HEADERS = {
    "Authorization": "Basic " + base64.b64encode(b"guest:guest").decode(),
    "Content-Type": "application/json",
}


@dataclass
class Api:
    port: int
    timeout: float

    def begin(self, verb: str, path: str, body: object = None) -> HTTPConnection:
        """Sends a request, and leaves its answer unread."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=self.timeout)
        connection.request(verb, path, None if body is None else json.dumps(body), HEADERS)
        return connection

    def request(self, verb: str, path: str, body: object = None) -> tuple[int, str]:
        with closing(self.begin(verb, path, body)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def call(self, verb: str, path: str, body: object = None) -> Any:
        status, text = self.request(verb, f"/api/{path}", body)
        if status >= 300:
            raise Failure(f"{verb} /api/{path} got {status} {text[:200]}")
        return json.loads(text) if text else None

    def total(self, kind: str) -> int:
        """How many `queues`, `consumers` or `connections` there are."""
        return int(self.call("GET", "overview")["object_totals"][kind])

    def queue(self, name: str, field: str) -> int:
        return int(self.call("GET", f"queues/%2F/{name}")[field])

    def advance_clock(self, milliseconds: int) -> None:
        self.call("POST", "test/clock", {"advance_ms": milliseconds})
