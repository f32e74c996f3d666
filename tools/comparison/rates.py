"""Messages a second, and the CPU time for each, beside LavinMQ and RabbitMQ."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median

from broker import Report

from .rig import LAVINMQ, OURS, RABBITMQ, RIVALS, Rig
from .tables import Bars, Row, figure, spread, verdict

COLUMNS = ["messages a second", OURS, LAVINMQ, "ratio", RABBITMQ, "ratio", "target", ""]
CPU_COLUMNS = ["CPU µs a message", OURS, "its core's thread", *RIVALS]
DURABLE = "--size 1024 --persistent --confirm 1000 --prefetch 1000"
CONNECTIONS = "--producers 1000 --consumers 1000 --queues 1000 --share-connections"
WORKLOADS = {
    "small": "",
    "1k": "--size 1024",
    "64k": "--size 65536",
    "acks": "--size 256 --prefetch 1000",
    "durable": DURABLE,
    "durable-100": f"{DURABLE} --queues 100",
    "fanout": "--exchange fanout --queues 10 --consumers 10",
    "topic": "--exchange topic --bindings 1000 --keys 10000 --backlog 10000",
    "connections": CONNECTIONS,
    "unbatched": f"{CONNECTIONS} --confirm 1",
    "unbatched-tls": f"{CONNECTIONS} --confirm 1",
}
BACKLOG, RABBITMQ_BACKLOG = 10_000_000, 500_000
# RabbitMQ's classic queues confirm before they sync.
QUORUM = "--queue-type quorum"


def rates(reports: list[Report]) -> list[float]:
    return [it["messages_per_second"] for it in reports]


def cpu_micros(reports: list[Report], field: str = "broker_cpu_seconds") -> float:
    return median(1e6 * it[field] / it["messages"] for it in reports)


@dataclass
class RateComparison:
    title: str
    # Both by the name of a broker or of a limit. A target is a multiple of that one's rate.
    runs: dict[str, list[Report]]
    targets: dict[str, float]

    def ratio(self, name: str) -> float:
        return median(rates(self.runs[OURS])) / median(rates(self.runs[name]))

    def bars(self) -> Bars:
        return Bars(self.title, {it: self.ratio(it) for it in RIVALS if it in self.runs})

    def describe_target(self, name: str) -> str:
        if name in RIVALS:
            return f"{self.targets[name]} times {name}"
        found = f"{self.ratio(name):.0%} of {spread(rates(self.runs[name]))}"
        return f"{self.targets[name]:.0%} of {name} ({found})"

    def row(self) -> Row:
        cells = [self.title, spread(rates(self.runs[OURS]))]
        for it in RIVALS:
            has_run = it in self.runs
            cells += [spread(rates(self.runs[it])), figure(self.ratio(it))] if has_run else ["", ""]
        judged = [it for it in self.targets if it in self.runs]
        is_met = all(self.ratio(it) >= self.targets[it] for it in judged)
        words = ", ".join(map(self.describe_target, judged))
        return [*cells, words, verdict(is_met) if judged else ""]

    def cpu_row(self) -> Row:
        ours = cpu_micros(self.runs[OURS]), cpu_micros(self.runs[OURS], "main_thread_seconds")
        theirs = (figure(cpu_micros(self.runs[it])) if it in self.runs else "" for it in RIVALS)
        return [self.title, *map(figure, ours), *theirs]


Measure = Callable[[Rig], Iterator[RateComparison]]
Limits = dict[str, Callable[[], Report]]


def side_by_side(
    rig: Rig, workload: str, limits: Limits, is_tls: bool = False
) -> dict[str, list[Report]]:
    def run(name: str) -> Report:
        kind = QUORUM if name == RABBITMQ and "--persistent" in workload else ""
        return rig.bench(name, f"--duration {rig.seconds} {workload} {kind}", is_tls=is_tls)[0]

    runs: Limits = {it: partial(run, it) for it in rig.brokers}
    runs |= limits
    return dict(zip(runs, rig.repeat(*runs.values()), strict=True))


def compare(name: str, title: str, targets: dict[str, float], size: int = 0) -> dict[str, Measure]:
    """`size` is that of the messages for the relay or the disk, if a target names one."""

    def measure(rig: Rig) -> Iterator[RateComparison]:
        limits: Limits = {
            "the relay": lambda: rig.relay(f"rate {size} {rig.seconds}"),
            "the disk": lambda: rig.disk(size, batch=1000),
        }
        limits = {it: run for it, run in limits.items() if it in targets}
        runs = side_by_side(rig, WORKLOADS[name], limits, is_tls=name.endswith("-tls"))
        yield RateComparison(title, runs, targets)

    return {name: measure}


def backlog_phases(messages: int) -> list[str]:
    fill, drain = "--fill deep --persistent", "--drain deep --prefetch 1000 --ack-every 100"
    return [f"{phase} --messages {messages}" for phase in (fill, drain)]


def backlog(rig: Rig) -> Iterator[RateComparison]:
    runs: dict[str, list[list[Report]]] = {it: [] for it in rig.brokers}
    for name in rig.brokers * rig.rounds:
        messages = RABBITMQ_BACKLOG if name == RABBITMQ else BACKLOG
        runs[name].append(rig.bench(name, *backlog_phases(messages)))
    filled, drained = ({it: [run[phase] for run in runs[it]] for it in runs} for phase in (0, 1))
    title = "a persistent backlog of 10 million, filled"
    yield RateComparison(title, filled, {LAVINMQ: 3, RABBITMQ: 15})
    yield RateComparison("and drained", drained, {RABBITMQ: 15})


MEASURES: dict[str, Measure] = {
    **compare("small", "one producer, one queue, one consumer", {LAVINMQ: 5, RABBITMQ: 15}),
    **compare("1k", "the same, 1 KiB", {RABBITMQ: 10, "the relay": 0.7}, 1024),
    **compare("64k", "the same, 64 KiB", {RABBITMQ: 1, "the relay": 0.7}, 65536),
    **compare("acks", "256 B, prefetch 1,000, one ack each", {LAVINMQ: 4.5, RABBITMQ: 15}),
    **compare(
        "durable", "1 KiB persistent, confirmed and acked", {RABBITMQ: 10, "the disk": 0.85}, 1024
    ),
    **compare("durable-100", "the same, 100 queues", {RABBITMQ: 10}),
    **compare("fanout", "fanout to 10 consumers", {RABBITMQ: 20}),
    **compare("topic", "topic, 1,000 wildcard bindings, 10,000 keys", {RABBITMQ: 30}),
    "backlog": backlog,
    **compare("connections", "1,000 connections, each publishing and consuming", {RABBITMQ: 5}),
    **compare("unbatched", "the same, one message each at a time, confirmed", {}),
    **compare("unbatched-tls", "the same, over TLS", {}),
}
