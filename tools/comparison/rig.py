"""The test rig: it runs the two brokers, and the bare relay and sync that set the limits."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

from broker import LEVERET, Broker, Report, bench, parse_report

TOOLS = Path(__file__).resolve().parent.parent


@dataclass
class RunningBroker:
    address: str
    pid: int

    def bench(self, workload: str) -> Report:
        """Adds `broker_cpu_seconds`, for the timed part of the run alone, to the report."""
        clock = ~self.pid << 3 | 2  # What clock_getcpuclockid gives on Linux.
        samples = [(time.time(), time.clock_gettime(clock))]
        over = threading.Event()

        def sample() -> None:
            while True:
                is_last = over.wait(0.02)
                samples.append((time.time(), time.clock_gettime(clock)))
                if is_last:
                    return

        def cpu_at(instant: float) -> float:
            index = bisect(samples, (instant, 0))
            (before, low), (after, high) = samples[index - 1], samples[index]
            return low + (high - low) * (instant - before) / (after - before)

        sampler = threading.Thread(target=sample, daemon=True)
        sampler.start()
        report = bench(self.address, workload.split())
        over.set()
        sampler.join()
        start = report["start_unix_seconds"]
        report["broker_cpu_seconds"] = cpu_at(start + report["seconds"]) - cpu_at(start)
        return report


class Rig(ExitStack):
    """Starts each thing when it is first needed, and stops them all at its exit."""

    def __init__(self, rounds: int, seconds: int, rabbitmq_port: int) -> None:
        super().__init__()
        self.rounds, self.seconds, self.rabbitmq_port = rounds, seconds, rabbitmq_port
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def repeat(self, *runs: Callable[[], Report]) -> list[list[Report]]:
        """Interleaves the runs, so that a busy period of the machine affects all alike."""
        rounds = [[run() for run in runs] for _ in range(self.rounds)]
        return [list(reports) for reports in zip(*rounds, strict=True)]

    @contextmanager
    def new_leveret(self, program: Path = LEVERET) -> Iterator[Broker]:
        with tempfile.TemporaryDirectory() as path, Broker(path, program=program) as broker:
            yield broker

    def leveret(self, *workloads: str, program: Path = LEVERET) -> list[Report]:
        with self.new_leveret(program) as broker:
            return [RunningBroker(broker.address, broker.process.pid).bench(it) for it in workloads]

    @cached_property
    def rabbitmq(self) -> RunningBroker:
        port = self.rabbitmq_port
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            sys.exit(f"error: cannot use port {port}: {error.strerror}; set --rabbitmq-port")
        self.callback(subprocess.check_call, [TOOLS / "rabbitmq", "stop", str(port)])
        pid = subprocess.check_output([TOOLS / "rabbitmq", "start", str(port)])
        broker = RunningBroker(f"127.0.0.1:{port}", int(pid))
        broker.bench("--duration 2")  # Lets it load its code.
        return broker

    @cached_property
    def relay_program(self) -> Path:
        program = self.directory / "relay"
        subprocess.check_call(["rustc", "--edition=2024", "-O", TOOLS / "relay.rs", "-o", program])
        return program

    def relay(self, arguments: str) -> Report:
        return parse_report(subprocess.check_output([self.relay_program, *arguments.split()]))

    def sync_seconds(self, size: int, rate: int) -> float:
        """The median time to append to a file and sync it."""
        times = []
        with tempfile.TemporaryFile(buffering=0) as file:
            for _ in range(rate * self.seconds):
                start = time.perf_counter()
                file.write(bytes(size))
                os.fdatasync(file)
                times.append(time.perf_counter() - start)
                time.sleep(max(0, 1 / rate - times[-1]))
        return median(times)
