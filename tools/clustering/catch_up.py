"""A wiped node copies a backlog that is far larger than its memory, while traffic goes on."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from broker import status_mib
from comparison.tables import Row, verdict

from .nodes import Node, new_cluster

COLUMNS = ["backlog, GB", "catching up, s", "leader, peak MiB", "follower", "wiped", "target", ""]
LIMIT_MIB = 256
# What --memory-limit promises of resident memory.
TARGET_MIB = 1.5 * LIMIT_MIB
TRAFFIC = "--size 1024 --persistent --confirm 100 --prefetch 100 --rate 1000 --duration 1"


def peak_mib(node: Node) -> float:
    assert node.process
    return status_mib(node.process.pid, "VmHWM")


def measure(program: Path, gigabytes: float) -> Iterator[Row]:
    messages = f"--messages {round(gigabytes * 1e9 / 1024)}"
    limit = f"--memory-limit={LIMIT_MIB}MiB"
    with ThreadPoolExecutor() as pool, new_cluster(program, limit) as cluster:
        leader = cluster.start()
        follower, wiped = cluster.others(leader)
        leader.bench(f"--fill backlog --persistent --size 1024 {messages}")
        wiped.wipe()
        cluster.settle(without=[wiped])

        def catch_up() -> float:
            start = time.monotonic()
            wiped.start()
            cluster.settle(seconds=60 + 120 * gigabytes)
            return time.monotonic() - start

        catching_up = pool.submit(catch_up)
        while not catching_up.done():
            leader.bench(TRAFFIC)
        seconds = catching_up.result()
        peaks = [peak_mib(node) for node in (leader, follower, wiped)]
        # The copy is proved by reading every message from it.
        cluster.hand_over(wiped)
        wiped.bench(f"--drain backlog {messages}")
        figures = (f"{figure:.0f}" for figure in (seconds, *peaks, TARGET_MIB))
        yield [f"{gigabytes:g}", *figures, verdict(max(peaks) <= TARGET_MIB)]
