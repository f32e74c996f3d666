"""One message at a time, beside what the kernel and the disk allow."""

from collections.abc import Iterator
from statistics import median

from broker import Report

from .rates import side_by_side
from .rig import OURS, RIVALS, Rig
from .tables import Row, spread, verdict

LIMIT = "the limit"
COLUMNS = ["µs", OURS, *RIVALS, LIMIT, "ratio to the limit", "target", ""]
DELIVERIES_PER_SECOND, CONFIRMS_PER_SECOND = 1000, 200
WIRE_BYTES = 80  # A 16-byte message with its frames.


def row(title: str, target: float, field: str, runs: dict[str, list[Report]]) -> Row:
    micros = {name: [1e6 * it[field] for it in reports] for name, reports in runs.items()}
    ratio = median(micros[OURS]) / median(micros[LIMIT])
    cells = (spread(micros[it]) if it in micros else "" for it in [OURS, *RIVALS, LIMIT])
    return [title, *cells, f"{ratio:.2f}", str(target), verdict(ratio <= target)]


def deliver(rig: Rig) -> Iterator[Row]:
    limit = f"latency {WIRE_BYTES} {rig.seconds} {DELIVERIES_PER_SECOND}"
    runs = side_by_side(rig, f"--rate {DELIVERIES_PER_SECOND}", {LIMIT: lambda: rig.relay(limit)})
    yield row("publish to deliver, median", 1.2, "delivery_latency_seconds.p50", runs)
    yield row("the same, 99th percentile", 2, "delivery_latency_seconds.p99", runs)


def confirm(rig: Rig) -> Iterator[Row]:
    field = "confirm_latency_seconds.p50"

    def limit() -> Report:
        round_trip = rig.relay(f"latency {WIRE_BYTES} 1 {CONFIRMS_PER_SECOND}")
        sync_seconds = rig.sync_seconds(WIRE_BYTES, CONFIRMS_PER_SECOND)
        return {field: sync_seconds + round_trip["delivery_latency_seconds.p50"]}

    workload = f"--rate {CONFIRMS_PER_SECOND} --persistent --confirm 1"
    runs = side_by_side(rig, workload, {LIMIT: limit})
    yield row("persistent, publish to confirm, median", 1.1, field, runs)


MEASURES = {"deliver": deliver, "confirm": confirm}
