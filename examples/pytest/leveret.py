"""Leveret as a child process. Copy this file and conftest.py into your own tests."""

import base64
import json
import os
import subprocess
import urllib.request
from typing import IO, Any, Self

PROGRAM = os.environ.get("LEVERET", "leveret")


class Broker:
    """A broker on free ports, which is ready when the constructor returns."""

    def __init__(self, *flags: str, log: IO[str] | None = None) -> None:
        command = [PROGRAM, "--listen", "127.0.0.1:0", "--test-controls", *flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        assert self.process.stdout
        with self.process.stdout as output:
            line = output.readline()
        if not line:
            raise RuntimeError(f"Leveret exited with status {self.process.wait()}; see its log")
        self.ready: dict[str, Any] = json.loads(line)
        self.url: str = self.ready["amqp_url"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def advance_clock(self, seconds: float) -> None:
        self.api("POST", "test/clock", advance_ms=round(seconds * 1000))

    def reset(self) -> None:
        self.api("POST", "test/reset")

    def wait_for_depth(self, queue: str, depth: int) -> None:
        answer = self.api("POST", "test/wait", queue=queue, depth=depth)
        assert answer["reached"], f"{queue} has {answer['depth']} ready messages, not {depth}"

    def inject(self, fault: str, queue: str) -> None:
        self.api("POST", "test/fault", fault=fault, queue=queue)

    def api(self, method: str, path: str, **body: object) -> Any:
        request = urllib.request.Request(
            f"{self.ready['http_url']}/api/{path}",
            method=method,
            data=None if method == "GET" else json.dumps(body).encode(),
            headers={
                "Authorization": "Basic " + base64.b64encode(b"guest:guest").decode(),
                "Content-Type": "application/json",
            },
        )
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(request) as response:
            return json.loads(response.read() or "null")
