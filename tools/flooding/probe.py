"""A light client, in a process of its own, that measures how the broker stalls it.

A stall is the CPU time of the event loop during one round trip: a transient publish to the probe's
own queue, with its confirm and its delivery. The time for which the probe itself waited for a core
is taken off, since the loop was then free to do other work.
"""

import os
import select
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from amqp import EXCLUSIVE, Client, message, method, subscription
from broker import schedule_seconds

from .outcome import SILENCE_SECONDS, Failure

QUEUE = "probe"
PAUSE_SECONDS = 0.002
REPORT_SECONDS = 0.25


class RoundTrip(NamedTuple):
    start_unix_seconds: float
    end_unix_seconds: float
    stall_seconds: float


class Probe:
    """Where publishers are meant to be blocked, `publishes` is false and it sends `basic.qos`."""

    def __init__(self, address: str, pid: int, publishes: bool) -> None:
        self.output = tempfile.TemporaryFile()
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, address, str(pid), str(int(publishes))],
            cwd=Path(__file__).parent.parent,
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=subprocess.PIPE,
        )
        assert self.process.stderr
        if self.process.stderr.readline() != b"ready\n":
            self.process.communicate()
            raise Failure("the probe could not connect")

    def stop(self) -> tuple[list[RoundTrip], bool]:
        """Returns the round trips, and whether the probe kept its connection."""
        try:
            self.process.communicate(timeout=SILENCE_SECONDS + 2 * REPORT_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()
        with self.output as lines:
            lines.seek(0)
            trips = [RoundTrip(*map(float, it.split())) for it in lines]
        return trips, self.process.returncode <= 0


def round_trip(client: Client, request: bytes, replies: int, pid: int) -> None:
    """Reports while it waits too, since the answer may never come."""

    def charged_seconds() -> float:
        return schedule_seconds(pid)[0] - schedule_seconds(os.getpid())[1]

    def report() -> None:
        stall = max(0, charged_seconds() - before)
        os.write(1, f"{start} {time.time()} {stall}\n".encode())

    start, before = time.time(), charged_seconds()
    client.send(request)
    while replies:
        try:
            client.read_frame()
            replies -= 1
        except TimeoutError:
            report()
    report()


def main(address: str, pid: int, publishes: int) -> None:
    with suppress(PermissionError):
        os.nice(-10)
    client = Client(address, timeout=10)
    request, replies = method(60, 10, bytes(7)), 1
    if publishes:
        queue = f"{QUEUE}-{os.getpid()}"
        client.declare(queue, EXCLUSIVE)
        client.send(subscription(queue, acks=False))
        client.select_confirms()
        request, replies = message(queue), 4  # A confirm, and the three frames of a delivery.
    client.socket.settimeout(REPORT_SECONDS)
    print("ready", file=sys.stderr, flush=True)
    is_last = False
    while not is_last:
        is_last = bool(select.select([sys.stdin], [], [], PAUSE_SECONDS)[0])
        round_trip(client, request, replies, pid)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
