"""One message at a time, beside what the kernel and the disk allow."""

from collections.abc import Iterator
from statistics import median

from broker import Report

from .rates import QUORUM, both_brokers
from .rig import Rig
from .tables import Row, spread, verdict

COLUMNS = ["µs", "Leveret", "RabbitMQ", "the limit", "ratio to the limit", "target", ""]
DELIVERIES_PER_SECOND, CONFIRMS_PER_SECOND = 1000, 200
WIRE_BYTES = 80  # A 16-byte message with its frames.


def row(title: str, target: float, field: str, runs: list[list[Report]]) -> Row:
    micros = [[1e6 * report[field] for report in reports] for reports in runs]
    ratio = median(micros[0]) / median(micros[-1])
    return [title, *map(spread, micros), f"{ratio:.2f}", str(target), verdict(ratio <= target)]


def deliver(rig: Rig) -> Iterator[Row]:
    limit = f"latency {WIRE_BYTES} {rig.seconds} {DELIVERIES_PER_SECOND}"
    runs = rig.repeat(
        *both_brokers(rig, f"--rate {DELIVERIES_PER_SECOND}"), lambda: rig.relay(limit)
    )
    yield row("publish to deliver, median", 1.3, "delivery_latency_seconds.p50", runs)
    yield row("the same, 99th percentile", 2, "delivery_latency_seconds.p99", runs)


def confirm(rig: Rig) -> Iterator[Row]:
    field = "confirm_latency_seconds.p50"

    def limit() -> Report:
        round_trip = rig.relay(f"latency {WIRE_BYTES} 1 {CONFIRMS_PER_SECOND}")
        sync_seconds = rig.sync_seconds(WIRE_BYTES, CONFIRMS_PER_SECOND)
        return {field: sync_seconds + round_trip["delivery_latency_seconds.p50"]}

    workload = f"--rate {CONFIRMS_PER_SECOND} --persistent --confirm 1"
    runs = rig.repeat(*both_brokers(rig, workload, QUORUM), limit)
    yield row("persistent, publish to confirm, median; quorum queue", 1.5, field, runs)


MEASURES = {"deliver": deliver, "confirm": confirm}
