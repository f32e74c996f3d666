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
WORKLOADS = {
    "small": "",
    "1k": "--size 1024",
    "64k": "--size 65536",
    "acks": "--size 256 --prefetch 1000",
    "durable": DURABLE,
    "durable-100": f"{DURABLE} --queues 100",
    "fanout": "--exchange fanout --queues 10 --consumers 10",
    "topic": "--exchange topic --bindings 1000 --keys 10000 --backlog 10000",
    "connections": "--producers 1000 --consumers 1000 --queues 1000 --share-connections",
}
RELAY_SHARE = 0.7
BACKLOG, RABBITMQ_BACKLOG, BACKLOG_TARGET = 10_000_000, 500_000, 15


def rates(reports: list[Report]) -> list[float]:
    return [it["messages_per_second"] for it in reports]


def cpu_micros(reports: list[Report]) -> float:
    return median(1e6 * it["broker_cpu_seconds"] / it["messages"] for it in reports)


@dataclass
class RateComparison:
    title: str
    target: float
    ours: list[Report]
    theirs: list[Report]
    # A further target in words, with its figure, and whether it is met.
    extra_target: tuple[str, bool] = ("", True)

    def bar(self) -> Bar:
        return Bar(self.title, median(rates(self.ours)) / median(rates(self.theirs)), self.target)

    def row(self) -> Row:
        ratio, both_brokers = self.bar().ratio, (self.ours, self.theirs)
        return [
            self.title,
            *(spread(rates(side)) for side in both_brokers),
            figure(ratio),
            *(figure(cpu_micros(side)) for side in both_brokers),
            f"{self.target}{self.extra_target[0]}",
            verdict(ratio >= self.target and self.extra_target[1]),
        ]


Measure = Callable[[Rig], Iterator[RateComparison]]


def both_brokers(rig: Rig, name: str, theirs: str = "") -> list[Callable[[], Report]]:
    timed = f"--duration {rig.seconds} {WORKLOADS[name]}"
    rabbitmq = rig.rabbitmq
    return [lambda: rig.leveret(timed)[0], lambda: rabbitmq.bench(f"{timed} {theirs}")]


def compare(title: str, target: float, name: str, theirs: str = "") -> Measure:
    def measure(rig: Rig) -> Iterator[RateComparison]:
        ours, others = rig.repeat(*both_brokers(rig, name, theirs))
        yield RateComparison(title, target, ours, others)

    return measure


def small(rig: Rig) -> Iterator[RateComparison]:
    ours, theirs = rig.repeat(*both_brokers(rig, "small"))
    cpu_ratio = cpu_micros(theirs) / cpu_micros(ours)
    extra_target = (f", on 1/30 of the CPU (1/{cpu_ratio:.0f})", cpu_ratio >= 30)
    yield RateComparison("one producer, one queue, one consumer", 15, ours, theirs, extra_target)


def large(rig: Rig) -> Iterator[RateComparison]:
    limit = f"rate 65536 {rig.seconds}"
    ours, theirs, relay = rig.repeat(*both_brokers(rig, "64k"), lambda: rig.relay(limit))
    share = median(rates(ours)) / median(rates(relay))
    words = f", and {RELAY_SHARE:.0%} of the relay ({share:.0%} of {spread(rates(relay))})"
    yield RateComparison("the same, 64 KiB", 1, ours, theirs, (words, share >= RELAY_SHARE))


def backlog_phases(messages: int) -> list[str]:
    fill, drain = "--fill deep --persistent", "--drain deep --prefetch 1000 --ack-every 100"
    return [f"{phase} --messages {messages}" for phase in (fill, drain)]


def backlog(rig: Rig) -> Iterator[RateComparison]:
    ours, theirs = [], []
    for _ in range(rig.rounds):
        ours.append(rig.leveret(*backlog_phases(BACKLOG)))
        theirs.append([rig.rabbitmq.bench(it) for it in backlog_phases(RABBITMQ_BACKLOG)])
    for phase, title in enumerate(["a persistent backlog of 10 million, filled", "and drained"]):
        yield RateComparison(
            title, BACKLOG_TARGET, [it[phase] for it in ours], [it[phase] for it in theirs]
        )


QUORUM = "--queue-type quorum"
MEASURES: dict[str, Measure] = {
    "small": small,
    "1k": compare("the same, 1 KiB", 10, "1k"),
    "64k": large,
    "acks": compare("256 B, prefetch 1,000, one ack each", 15, "acks"),
    "durable": compare(
        "1 KiB persistent, confirmed and acked; quorum queue", 10, "durable", QUORUM
    ),
    "durable-100": compare("the same, 100 queues", 10, "durable-100", QUORUM),
    "fanout": compare("fanout to 10 consumers", 20, "fanout"),
    "topic": compare("topic, 1,000 wildcard bindings, 10,000 keys", 30, "topic"),
    "backlog": backlog,
    "connections": compare("1,000 connections, each publishing and consuming", 5, "connections"),
}
