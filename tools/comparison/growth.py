"""Leveret's CPU time for each message, at one size and at ten times it."""

from collections.abc import Callable, Iterator

from broker import Report

from . import shapes
from .rates import backlog_phases, cpu_micros
from .rig import Rig
from .tables import Row, figure, verdict

COLUMNS = ["CPU µs a message", "size", "cost", "at 10 times the size", "ratio", ""]
# A linear cost gives 10. A logarithmic one gives about 1.3, and the rest is for missed caches.
MAX_RATIO = 2

Measure = Callable[[Rig], Iterator[Row]]


def grow(title: str, size: int, run: Callable[[Rig, int], Report]) -> Measure:
    def measure(rig: Rig) -> Iterator[Row]:
        costs = map(cpu_micros, rig.repeat(lambda: run(rig, size), lambda: run(rig, 10 * size)))
        usual, tenfold = costs
        ratio = tenfold / usual
        cells = [title, f"{size:,}", figure(usual), figure(tenfold), f"{ratio:.1f}"]
        yield [*cells, verdict(ratio <= MAX_RATIO)]

    return measure


def flow(title: str, size: int, workload: str) -> Measure:
    def run(rig: Rig, size: int) -> Report:
        report = rig.leveret(f"--duration 1 {workload.format(n=size)}")[0]
        return report | {"messages": report["deliveries"]}

    return grow(title, size, run)


def fill_and_drain(rig: Rig, size: int) -> Report:
    cpu_seconds = sum(it["broker_cpu_seconds"] for it in rig.leveret(*backlog_phases(size)))
    return {"messages": size, "broker_cpu_seconds": cpu_seconds}


MEASURES = {
    "grow-queues": flow("queues", 10_000, "--queues {n} --consumers 2"),
    "grow-connections": flow(
        "connections, with one message each at a time",
        1_000,
        "--producers {n} --consumers {n} --queues {n} --share-connections --confirm 1",
    ),
    "grow-direct": flow("direct bindings", 10_000, "--exchange direct --bindings {n}"),
    "grow-topic": flow("topic bindings", 1_000, "--exchange topic --bindings {n}"),
    "grow-headers": flow("headers bindings", 1_000, "--exchange headers --bindings {n}"),
    "grow-headers-shared": grow("headers bindings that share values", 1_000, shapes.headers),
    "grow-headers-float": grow("the same, with a float", 1_000, shapes.headers_with_float),
    "grow-fanout": flow("fanout bindings, for each copy", 100, "--exchange fanout --queues {n}"),
    "grow-consumers": flow("consumers on a queue", 100, "--consumers {n}"),
    "grow-global-prefetch": grow(
        "consumers under a global prefetch, for each ack", 1_000, shapes.global_prefetch
    ),
    "grow-priorities": grow("priorities, with a TTL", 25, shapes.priorities_with_ttl),
    "grow-unacked": flow("unacked messages", 50_000, "--prefetch 0 --ack-every {n}"),
    "grow-backlog": grow("backlog, filled and drained", 1_000_000, fill_and_drain),
}
