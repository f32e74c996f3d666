"""The release build of Leveret as a child process, for the measuring tools."""

import json
import os
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Self

LEVERET = Path(__file__).resolve().parent.parent / "target/release/leveret"

Report = dict[str, float]


def parse_report(text: bytes) -> Report:
    """Gives the fields of a nested object names such as `delivery_latency_seconds.p99`."""
    report: Report = {}
    for name, value in json.loads(text).items():
        if isinstance(value, dict):
            report |= {f"{name}.{part}": number for part, number in value.items()}
        elif value is not None:
            report[name] = value
    return report


def schedule_seconds(thread: int) -> tuple[float, float]:
    """How long a thread has run, and how long it has waited for a core.

    The event loop is the broker's main thread, so its id is that of the process. The time of a
    running thread advances at the kernel's ticks, so it can be a few milliseconds behind.
    """
    running, waiting, _ = Path(f"/proc/{thread}/task/{thread}/schedstat").read_bytes().split()
    return int(running) / 1e9, int(waiting) / 1e9


def status_mib(pid: int, field: str) -> float:
    words = Path(f"/proc/{pid}/status").read_text().split()
    return int(words[words.index(f"{field}:") + 1]) / 1024


def bench(
    address: str, workload: list[str], certificate: Path | None = None, program: Path = LEVERET
) -> Report:
    """With a certificate to trust, it speaks TLS."""
    url = f"amqps://{address}?cacertfile={certificate}" if certificate else f"amqp://{address}"
    command = [str(program), "bench", "--json", "--url", url, *workload]
    result = subprocess.run(command, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(result.returncode)  # It has already said why.
    return parse_report(result.stdout)


class StartFailure(SystemExit):
    """Ends a tool with the broker's log, unless the tool catches it."""


class Broker:
    """Serves on a free loopback port, with its data under `directory`."""

    def __init__(
        self,
        directory: str,
        *options: str,
        program: Path = LEVERET,
        variables: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> None:
        if not program.exists():
            sys.exit(f"error: {program} is missing; run cargo build --release -p leveret")
        self.directory = Path(directory)
        start = time.monotonic()
        self.process = subprocess.Popen(
            [str(program), "--listen", "127.0.0.1:0", *options],
            cwd=directory,
            env={**os.environ, **(variables or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        assert self.process.stdout and self.process.stderr
        self.log: list[str] = []
        logger = threading.Thread(target=self._keep_log, args=[self.process.stderr], daemon=True)
        logger.start()
        with self.process.stdout as output, selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            ready_line = output.readline() if selector.select(timeout) else ""
        if not ready_line:
            self.kill()
            logger.join()
            raise StartFailure(f"{''.join(self.log)}error: Leveret did not start")
        self.start_seconds = time.monotonic() - start
        self.ready = json.loads(ready_line)
        self.address = f"127.0.0.1:{self.ready['amqp_port']}"

    def _keep_log(self, lines: IO[str]) -> None:
        with lines:
            for line in lines:
                self.log.append(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        if self.process.wait():
            sys.exit("error: Leveret did not stop cleanly")

    def resident_mib(self) -> float:
        return status_mib(self.process.pid, "VmRSS")

    def peak_mib(self) -> float:
        return status_mib(self.process.pid, "VmHWM")
