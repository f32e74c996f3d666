"""One run of a flood: its broker, its clients, its time limit and its measurements."""

import math
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from amqp import Client, UnexpectedReply
from broker import Broker, Report, StartFailure, parse_report

from .api import Api
from .outcome import Failure, Outcome
from .probe import Probe
from .threads import wait_for_idle_loop, wait_for_idle_threads

# A client that makes no progress for this long gives up.
PATIENCE_SECONDS = 10
TENTH, FULL = 10, 1


@dataclass
class Flood:
    name: str
    size: int
    unit: str
    limit_mib: int
    steps: Callable[["Trial", int], None]
    # The broker is killed after this long.
    seconds: int = 180
    # The sizes at which it runs unless one is asked for.
    divisors: tuple[int, ...] = (TENTH, FULL)


@dataclass
class Period:
    """The round trips that overlap it count. Times are those of Unix."""

    start: float = 0
    end: float = math.inf


class Trial(ExitStack):
    """Closes every client and kills the broker at its exit."""

    broker: Broker
    api: Api

    def __init__(self, outcome: Outcome, program: Path, shared: Path, seconds: int) -> None:
        super().__init__()
        self.outcome, self.program = outcome, program
        # Keeps what several floods can use.
        self.shared = shared
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.data = self.directory / "leveret-data"
        self.deadline = time.monotonic() + seconds
        self.is_running = False
        self.lock = threading.Lock()
        self.callback(self.kill)
        watchdog = threading.Timer(seconds, self.kill)
        watchdog.start()
        self.callback(watchdog.cancel)

    def seconds_left(self) -> float:
        return max(0.001, self.deadline - time.monotonic())

    def start(self, *options: str, variables: Mapping[str, str] | None = None) -> None:
        with self.lock:
            self.broker = Broker(
                str(self.directory),
                *("--memory-limit", f"{self.outcome.limit_mib}MiB", *options),
                program=self.program,
                variables=variables,
                timeout=self.seconds_left(),
            )
            self.is_running = True
            self.outcome.peaks_mib.append(0)
        self.api = Api(self.broker.ready["http_port"], self.seconds_left())

    def note_peak(self) -> None:
        with suppress(OSError, ValueError):  # A process that has ended has no figures.
            self.outcome.peaks_mib[-1] = self.broker.peak_mib()

    def kill(self) -> None:
        with self.lock:
            if self.is_running:
                self.note_peak()
                self.broker.kill()
                self.is_running = False

    def restart(self, *options: str) -> None:
        """As after `kill -9`."""
        self.kill()
        self.start(*options)

    def client(self, vhost: str = "/", user: str = "guest", narrow: bool = False) -> Client:
        address = self.broker.address
        client = Client(address, vhost=vhost, user=user, timeout=PATIENCE_SECONDS, narrow=narrow)
        self.callback(client.close)
        return client

    def publisher(self) -> Client:
        client = self.client()
        client.select_confirms()
        return client

    def bench(self, workload: str) -> Report:
        command = [str(self.program), "bench", "--json", "--url", f"amqp://{self.broker.address}"]
        command += ["--timeout", str(PATIENCE_SECONDS), *workload.split()]
        result = subprocess.run(command, capture_output=True, timeout=self.seconds_left())
        if result.returncode:
            errors = [it for it in result.stderr.decode().splitlines() if it.startswith("error: ")]
            reason = errors[0].removeprefix("error: ") if errors else "bench failed"
            raise Failure(f"{workload.split()[0].removeprefix('--')}: {reason}")
        return parse_report(result.stdout)

    def settle(self) -> None:
        wait_for_idle_loop(self.broker.process.pid, PATIENCE_SECONDS)

    def wait_for_rest(self) -> None:
        wait_for_idle_threads(self.broker.process.pid, 3 * PATIENCE_SECONDS)

    @contextmanager
    def watch(self, publishes: bool = True) -> Iterator[Period]:
        """Measures the stalls within the block, and those of the work that it leaves behind."""
        self.settle()
        probe, period = Probe(self.broker.address, self.broker.process.pid, publishes), Period()
        try:
            yield period
            self.settle()
        finally:
            trips, stayed_connected = probe.stop()
            self.check(stayed_connected or not self.is_running, "the probe lost its connection")
            outcome = self.outcome
            for start, end, stall_seconds in trips:
                if start < period.end and end > period.start:
                    outcome.stall_ms = max(outcome.stall_ms or 0, 1e3 * stall_seconds)
                    outcome.silence_seconds = max(outcome.silence_seconds, end - start)

    def watch_bench(self, workload: str) -> None:
        """Leaves out the declaring and deleting around the timed part."""
        with self.watch() as period:
            report = self.bench(workload)
            period.start = report["start_unix_seconds"]
            period.end = period.start + report["seconds"]

    def wait(self, is_done: Callable[[], object], seconds: float) -> bool:
        end = time.monotonic() + min(seconds, self.seconds_left())
        while not is_done():
            if time.monotonic() > end:
                return False
            time.sleep(0.02)
        return True

    def wait_for_count(self, what: str, count: Callable[[], int], goal: int) -> None:
        """Fails if the count stays the same for `PATIENCE_SECONDS`."""
        while (last := count()) != goal:
            if not self.wait(lambda: count() != last, PATIENCE_SECONDS):
                raise Failure(f"{last:,} {what}, and not {goal:,}")

    def wait_for_disk(self) -> None:
        """Acks have no reply, but a durable declaration that follows them is stored after them."""
        self.client().declare(f"stored-{time.monotonic_ns()}")

    def check(self, holds: object, fault: str) -> None:
        """The flood goes on after such a fault."""
        if not holds:
            self.outcome.faults.append(fault)

    def describe_block(self) -> str:
        with suppress(Failure, OSError, HTTPException):
            if blocked := Api(self.api.port, 1).call("GET", "overview")["leveret"]["blocked"]:
                return f", with publishers blocked: {blocked['reason']}"
        return ""

    def note_disk(self, copies: int) -> None:
        total_bytes = 0
        for file in self.data.iterdir():
            with suppress(FileNotFoundError):  # A checkpoint has just deleted it.
                total_bytes += file.stat().st_size
        self.outcome.disk_bytes_a_copy = total_bytes / copies


def run(flood: Flood, size: int, limit_mib: int, program: Path, shared: Path) -> Outcome:
    outcome, start = Outcome(flood.name, f"{size:,} {flood.unit}", limit_mib), time.monotonic()
    with Trial(outcome, program, shared, flood.seconds) as trial:
        try:
            flood.steps(trial, size)
        except TimeoutError:
            outcome.faults.append(f"no progress for {PATIENCE_SECONDS} s{trial.describe_block()}")
        except StartFailure as error:
            outcome.faults.append(f"no start: {' '.join(str(error).splitlines()[-2:-1])}")
        except (
            Failure,
            UnexpectedReply,
            OSError,
            HTTPException,
            subprocess.SubprocessError,
        ) as error:
            outcome.faults.append(str(error))
        if outcome.faults and trial.is_running and (status := trial.broker.process.poll()):
            outcome.faults.append(f"the broker ended with status {status}")
        outcome.seconds = time.monotonic() - start
        if outcome.seconds >= flood.seconds:
            outcome.faults.insert(0, f"not finished in {flood.seconds} s, and killed")
    return outcome
