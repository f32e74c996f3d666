"""A broker that is running, and the CPU time that it spends on a workload."""

import threading
import time
from bisect import bisect
from dataclasses import dataclass
from pathlib import Path

from broker import Report, bench, schedule_seconds


@dataclass
class RunningBroker:
    address: str
    pid: int
    # Given if `address` speaks TLS.
    certificate: Path | None = None

    def bench(self, workload: str) -> Report:
        """Adds `broker_cpu_seconds` and `main_thread_seconds`, for the timed part alone."""
        clock = ~self.pid << 3 | 2  # What clock_getcpuclockid gives on Linux.

        def now() -> tuple[float, ...]:
            return time.time(), time.clock_gettime(clock), schedule_seconds(self.pid)[0]

        samples, over = [now()], threading.Event()

        def sample() -> None:
            while not over.wait(0.02):
                samples.append(now())
            samples.append(now())

        def value_at(instant: float, column: int) -> float:
            index = bisect(samples, (instant,))
            before, after = samples[index - 1], samples[index]
            share = (instant - before[0]) / (after[0] - before[0])
            return before[column] + (after[column] - before[column]) * share

        sampler = threading.Thread(target=sample, daemon=True)
        sampler.start()
        report = bench(self.address, workload.split(), self.certificate)
        over.set()
        sampler.join()
        start = report["start_unix_seconds"]
        for column, name in enumerate(["broker_cpu_seconds", "main_thread_seconds"], 1):
            report[name] = value_at(start + report["seconds"], column) - value_at(start, column)
        return report
