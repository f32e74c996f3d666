"""How long confirms pause when the leader goes."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from statistics import median

from amqp import Client, UnexpectedReply, message
from comparison.tables import Row, verdict

from . import faults
from .nodes import PATIENCE_S, Cluster, Node, new_cluster, wait_for

COLUMNS = ["the leader is", "queued", "median, s", "nine in ten", "worst", "target", ""]
TARGETS_S: dict[str, tuple[faults.Fault, float]] = {
    "killed": (faults.killed, 2),
    "cut off": (faults.cut_off, 3),
    "frozen": (faults.frozen, 3),
    "handing over": (faults.handed_over, 0.5),
}
PAUSE_S = 0.01


class Publisher:
    """Publishes through one node, one message at a time, and reconnects when that node hangs up.

    It has no short timeout, so the time that a follower takes to give up on the leader counts.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        # The time of the first confirm on each connection.
        self.first_confirms: list[float] = []
        self.is_done = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        frames = message("probe", size=1024, persistent=True)
        while not self.is_done.wait(PAUSE_S):
            with (
                suppress(OSError, UnexpectedReply),
                closing(Client(self.node.address, timeout=PATIENCE_S)) as client,
            ):
                client.select_confirms()
                client.publish(frames, 1)
                self.first_confirms.append(time.monotonic())
                while not self.is_done.wait(PAUSE_S):
                    client.publish(frames, 1)


def pause_seconds(cluster: Cluster, fault: faults.Fault) -> float:
    """From the fault until the publishers on both followers have had a confirm again."""
    leader = cluster.settle()
    publishers = [Publisher(it) for it in cluster.others(leader)]

    def confirmed_since(start: float) -> float | None:
        times = [
            min((at for at in it.first_confirms if at > start), default=0) for it in publishers
        ]
        return max(times) if all(times) else None

    with ExitStack() as stack:
        for publisher in publishers:
            stack.callback(publisher.is_done.set)
        wait_for("the first confirms", lambda: confirmed_since(0))
        start = time.monotonic()
        with fault(leader):
            return wait_for("confirms to resume", lambda: confirmed_since(start)) - start


def measure(program: Path, runs: int, backlogs: list[int], size: int) -> Iterator[Row]:
    for backlog in backlogs:
        with new_cluster(program, "--allow-remote-guest") as cluster:
            leader = cluster.start()
            with closing(Client(leader.address)) as client:
                client.declare("probe", arguments={"x-max-length": 1})
            messages = f"--messages {backlog}"
            if backlog:
                leader.bench(f"--fill backlog --persistent --size {size} {messages}")
            for name, (fault, target) in TARGETS_S.items():
                pauses = sorted(pause_seconds(cluster, fault) for _ in range(runs))
                usual = pauses[math.ceil(0.9 * runs) - 1]
                figures = (f"{it:.2f}" for it in (median(pauses), usual, pauses[-1]))
                yield [name, f"{backlog:,}", *figures, str(target), verdict(usual <= target)]
            if backlog:
                cluster.settle().bench(f"--drain backlog {messages}")
