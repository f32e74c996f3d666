"""Messages a second, beside RabbitMQ."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

from broker import Report

from .rig import Rig
from .tables import Bar, Row, figure, spread, verdict

COLUMNS = [
    "messages a second",
    "Leveret",
    "RabbitMQ",
    "ratio",
    "CPU µs a message: Leveret",
    "RabbitMQ",
    "target",
    "",
]
DURABLE = "--size 1024 --persistent --confirm 1000 --prefetch 1000"
RELAY_SHARE = 0.7
BACKLOG, RABBITMQ_BACKLOG, BACKLOG_TARGET = 10_000_000, 500_000, 15


def rates(reports: list[Report]) -> list[float]:
    return [it["messages_per_second"] for it in reports]


def cpu_micros(reports: list[Report]) -> float:
    return median(1e6 * it["broker_cpu_seconds"] / it["messages"] for it in reports)


@dataclass
class Race:
    title: str
    target: float
    ours: list[Report]
    theirs: list[Report]
    # A further target in words, with its figure, and whether it is met.
    also: tuple[str, bool] = ("", True)

    def bar(self) -> Bar:
        return Bar(self.title, median(rates(self.ours)) / median(rates(self.theirs)), self.target)

    def row(self) -> Row:
        ratio, sides = self.bar().ratio, (self.ours, self.theirs)
        return [
            self.title,
            *(spread(rates(side)) for side in sides),
            figure(ratio),
            *(figure(cpu_micros(side)) for side in sides),
            f"{self.target}{self.also[0]}",
            verdict(ratio >= self.target and self.also[1]),
        ]


Measure = Callable[[Rig], Iterator[Race]]


def sides(rig: Rig, workload: str, theirs: str = "") -> list[Callable[[], Report]]:
    timed = f"--duration {rig.seconds} {workload}"
    rabbitmq = rig.rabbitmq
    return [lambda: rig.leveret(timed)[0], lambda: rabbitmq.bench(f"{timed} {theirs}")]


def race(title: str, target: float, workload: str, theirs: str = "") -> Measure:
    def measure(rig: Rig) -> Iterator[Race]:
        ours, others = rig.repeat(*sides(rig, workload, theirs))
        yield Race(title, target, ours, others)

    return measure


def small(rig: Rig) -> Iterator[Race]:
    ours, theirs = rig.repeat(*sides(rig, ""))
    thrift = cpu_micros(theirs) / cpu_micros(ours)
    also = (f", on 1/30 of the CPU (1/{thrift:.0f})", thrift >= 30)
    yield Race("one producer, one queue, one consumer", 15, ours, theirs, also)


def large(rig: Rig) -> Iterator[Race]:
    limit = f"rate 65536 {rig.seconds}"
    ours, theirs, relay = rig.repeat(*sides(rig, "--size 65536"), lambda: rig.relay(limit))
    share = median(rates(ours)) / median(rates(relay))
    words = f", and {RELAY_SHARE:.0%} of the relay ({share:.0%} of {spread(rates(relay))})"
    yield Race("the same, 64 KiB", 1, ours, theirs, (words, share >= RELAY_SHARE))


def backlog_phases(messages: int) -> list[str]:
    fill, drain = "--fill deep --persistent", "--drain deep --prefetch 1000 --ack-every 100"
    return [f"{phase} --messages {messages}" for phase in (fill, drain)]


def backlog(rig: Rig) -> Iterator[Race]:
    ours, theirs = [], []
    for _ in range(rig.rounds):
        ours.append(rig.leveret(*backlog_phases(BACKLOG)))
        theirs.append([rig.rabbitmq.bench(it) for it in backlog_phases(RABBITMQ_BACKLOG)])
    for phase, title in enumerate(["a persistent backlog of 10 million, filled", "and drained"]):
        yield Race(title, BACKLOG_TARGET, [it[phase] for it in ours], [it[phase] for it in theirs])


QUORUM = "--queue-type quorum"
MEASURES: dict[str, Measure] = {
    "small": small,
    "1k": race("the same, 1 KiB", 10, "--size 1024"),
    "64k": large,
    "acks": race("256 B, prefetch 1,000, one ack each", 15, "--size 256 --prefetch 1000"),
    "durable": race("1 KiB persistent, confirmed and acked; quorum queue", 10, DURABLE, QUORUM),
    "durable-100": race("the same, 100 queues", 10, f"{DURABLE} --queues 100", QUORUM),
    "fanout": race("fanout to 10 consumers", 20, "--exchange fanout --queues 10 --consumers 10"),
    "topic": race(
        "topic, 1,000 wildcard bindings, 10,000 keys",
        30,
        "--exchange topic --bindings 1000 --keys 10000 --backlog 10000",
    ),
    "backlog": backlog,
    "connections": race(
        "1,000 connections, each publishing and consuming",
        5,
        "--producers 1000 --consumers 1000 --queues 1000 --share-connections",
    ),
}
