"""Nodes as child processes, seen as an operator sees them."""

import base64
import http.client
import json
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from broker import Report, parse_report

from .network import Machine, machines

T = TypeVar("T")

AMQP_PORT, HTTP_PORT, PEER_PORT = 5680, 15680, 25680
PATIENCE_S = 30
LOG_LINES = 25
ROUTINE = re.compile(r"connection \S+ (opened|closed)")
GUEST = {"Authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}


def wait_for(what: str, condition: Callable[[], T | None], seconds: float = PATIENCE_S) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s in vain for {what}")
        time.sleep(0.05)
    return result


class Node:
    def __init__(self, name: str, machine: Machine, program: Path, directory: Path) -> None:
        self.name, self.machine, self.program = name, machine, program
        self.data, self.log_file = directory / name, directory / f"{name}.log"
        self.address = f"{machine.client_host}:{AMQP_PORT}"
        self.http_address = f"{machine.client_host}:{HTTP_PORT}"
        self.peer_address = f"{machine.peer_host}:{PEER_PORT}"
        self.options = [f"--listen={self.address}", f"--http-listen={self.http_address}"]
        self.cluster_options: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None
        self.log_file.touch()

    def __repr__(self) -> str:
        return self.name

    def start(self, *options: str, is_alone: bool = False) -> None:
        command = [*self.machine.prefix, str(self.program), f"--data-dir={self.data}"]
        command += [*self.options, *([] if is_alone else self.cluster_options), *options]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        if is_alone:
            wait_for(f"{self} to serve", self.is_ready)

    def send(self, number: signal.Signals) -> None:
        assert self.process and self.process.poll() is None, f"{self} has ended by itself"
        self.process.send_signal(number)

    def kill(self) -> None:
        self._end(signal.SIGKILL, -signal.SIGKILL)

    def stop(self) -> None:
        self._end(signal.SIGTERM, 0)

    def _end(self, number: signal.Signals, expected_status: int) -> None:
        assert self.process
        self.send(number)
        status = self.process.wait(PATIENCE_S)
        self.process = None
        assert status == expected_status, f"{self} ended with status {status}"

    def wipe(self) -> None:
        self.kill()
        shutil.rmtree(self.data)

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def end_of_log(self) -> str:
        """Without clients' comings and goings, which would crowd out the rest."""
        lines = [it for it in self.log().splitlines() if not ROUTINE.search(it)]
        return "\n    ".join([f"The end of the log of {self}:", *lines[-LOG_LINES:]])

    def http(self, method: str, path: str, body: object = None) -> tuple[int, str]:
        """Asks as guest. The status is 0 if there is no answer."""
        connection = http.client.HTTPConnection(self.http_address, timeout=PATIENCE_S)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), GUEST)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            return 0, str(error)
        finally:
            connection.close()

    def status(self) -> dict[str, Any]:
        """The answer to `GET /api/cluster`, or nothing before the node listens."""
        assert self.process and self.process.poll() is None, f"{self} has ended by itself"
        code, text = self.http("GET", "/api/cluster")
        return dict(json.loads(text)) if code == 200 else {}

    def is_ready(self) -> bool:
        return self.http("GET", "/api/health/checks/ready-to-serve-clients")[0] == 200

    def metrics(self) -> dict[str, float]:
        code, text = self.http("GET", "/metrics")
        assert code == 200, text
        samples = (it.rsplit(" ", 1) for it in text.splitlines() if it and it[0] != "#")
        return {name: float(value) for name, value in samples}

    def run(self, *words: str | Path) -> subprocess.CompletedProcess[str]:
        """Runs a command of the program, from the clients' side of the network."""
        variables = {"LEVERET_API_URL": f"http://{self.http_address}"}
        variables["LEVERET_API_PASSWORD"] = "guest"
        command = [self.program, *words]
        return subprocess.run(command, env=variables, input="", capture_output=True, text=True)

    def command(self, *words: str | Path) -> str:
        result = self.run(*words)
        assert result.returncode == 0, f"{words[0]} through {self} failed: {result.stderr}"
        return result.stdout

    def bench(self, workload: str) -> Report:
        words = ["bench", "--json", f"--url=amqp://{self.address}", *workload.split()]
        return parse_report(self.command(*words).encode())


class Cluster:
    def __init__(self, nodes: list[Node], size: int, secret_file: Path) -> None:
        self.members, self.spares = nodes[:size], nodes[size:]
        for node in nodes:
            listed = self.members if node in self.members else [*self.members, node]
            node.cluster_options = [
                f"--node-name={node.name}",
                f"--cluster-listen={node.peer_address}",
                f"--cluster-peers={','.join(it.peer_address for it in listed)}",
                f"--cluster-secret-file={secret_file}",
            ]

    def start(self) -> Node:
        """Starts the members that are not running, and returns the leader."""
        for node in self.members:
            if not node.process:
                node.start()
        return self.settle()

    def others(self, *nodes: Node) -> list[Node]:
        return [it for it in self.members if it not in nodes]

    def settle(self, without: Sequence[Node] = (), seconds: float = PATIENCE_S) -> Node:
        """Waits until the members agree on a leader among them, and all vote and have caught up."""
        nodes = self.others(*without)

        def leader() -> Node | None:
            views = [it.status() for it in nodes]
            for view in views:
                if not view or view["unavailable"] or view["leader"] != views[0]["leader"]:
                    return None
                voters = (it for it in view["members"] if it["role"] != "learner")
                if {it.name for it in nodes} - {it["name"] for it in voters if it["caught_up"]}:
                    return None
            if not all(it.is_ready() for it in nodes):
                return None
            return next((it for it in nodes if it.name == views[0]["leader"]), None)

        try:
            return wait_for(f"{nodes} to have a leader and catch up", leader, seconds)
        except TimeoutError as error:
            error.add_note("\n".join(json.dumps(it.status()) for it in nodes))
            raise

    def hand_over(self, successor: Node) -> None:
        if self.settle() is not successor:
            successor.command("cluster", "handover", successor.name)
            assert self.settle() is successor


@contextmanager
def new_cluster(program: Path, *options: str, size: int = 3, spares: int = 0) -> Iterator[Cluster]:
    """No node runs yet. An exception that passes through gets the end of each node's log."""
    with tempfile.TemporaryDirectory() as path, machines(size + spares) as places:
        secret_file = Path(path, "secret")
        secret_file.touch(0o600)
        secret_file.write_text(secrets.token_hex(32))
        names = (chr(ord("a") + it) for it in range(len(places)))
        nodes = [Node(*it, program, Path(path)) for it in zip(names, places, strict=True)]
        for node in nodes:
            node.options += options
        try:
            yield Cluster(nodes, size, secret_file)
        except Exception as error:
            for node in nodes:
                error.add_note(node.end_of_log())
            raise
        finally:
            for process in filter(None, (it.process for it in nodes)):
                process.kill()
                process.wait()
