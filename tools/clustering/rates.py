"""The rate and the time of a confirm, through the leader and a follower, beside another cluster."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from broker import parse_report
from comparison.tables import Row, spread, verdict

from .nodes import new_cluster

COLUMNS = ["1 KiB, persistent", "through", "Leveret", "the rival", "ratio", "target", ""]
COMMON = "--queue-type quorum --size 1024 --persistent"
RATE = "--confirm 1000 --prefetch 1000"
CONFIRMS_PER_SECOND = 50
CONFIRM = f"--rate {CONFIRMS_PER_SECOND} --confirm 1 --prefetch 1000"


def measure(program: Path, rival: str | None, rounds: int, seconds: int) -> Iterator[Row]:
    with new_cluster(program) as cluster:
        leader = cluster.start()
        ours = {"the leader": leader, "a follower": cluster.others(leader)[0]}
        urls = [f"amqp://{it.address}" for it in ours.values()] + ([rival] if rival else [])

        def bench(url: str, workload: str, field: str) -> float:
            words = f"bench --json --duration {seconds} {COMMON} {workload}".split()
            report = parse_report(subprocess.check_output([program, *words, "--url", url]))
            # Latency counts from when a message was due, so it would include the wait for a turn.
            if report["messages_per_second"] < 0.9 * CONFIRMS_PER_SECOND:
                sys.exit(f"error: {url} cannot confirm {CONFIRMS_PER_SECOND} messages a second")
            return report[field]

        def rows(title: str, workload: str, field: str, scale: int, target: float) -> Iterator[Row]:
            # The first round warms up. Taking turns makes a busy period affect all alike.
            runs = [[scale * bench(it, workload, field) for it in urls] for _ in range(rounds + 1)]
            columns = [list(it) for it in zip(*runs[1:], strict=True)]
            for way, values in zip(ours, columns, strict=False):
                comparison = [""] * 4
                if rival:
                    ratio = median(values) / median(columns[-1])
                    is_met = ratio >= target if target > 1 else ratio <= target
                    comparison = [spread(columns[-1]), f"{ratio:.2f}", str(target), verdict(is_met)]
                yield [title, way, spread(values), *comparison]

        yield from rows("confirmed and acked, messages/s", RATE, "messages_per_second", 1, 10)
        yield from rows("one confirm, µs", CONFIRM, "confirm_latency_seconds.p50", 10**6, 0.5)
