"""The test rig: it runs the brokers, and the bare relay and sync that set the limits."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from statistics import median

from broker import LEVERET, Broker, Report, parse_report

from .lavinmq import new_lavinmq
from .running import RunningBroker

TOOLS = Path(__file__).resolve().parent.parent
OURS, LAVINMQ, RABBITMQ = "Leveret", "LavinMQ", "RabbitMQ"
RIVALS = [LAVINMQ, RABBITMQ]


class Rig(ExitStack):
    """Starts each thing when it is first needed, and stops them all at its exit."""

    def __init__(
        self, rounds: int, seconds: int, rabbitmq_port: int | None, lavinmq: Path | None
    ) -> None:
        super().__init__()
        self.rounds, self.seconds = rounds, seconds
        self.rabbitmq_port, self.lavinmq = rabbitmq_port, lavinmq
        self.brokers = [OURS] + [LAVINMQ] * bool(lavinmq) + [RABBITMQ] * bool(rabbitmq_port)
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def repeat(self, *runs: Callable[[], Report]) -> list[list[Report]]:
        """Interleaves the runs, so that a busy period of the machine affects all alike."""
        rounds = [[run() for run in runs] for _ in range(self.rounds)]
        return [list(reports) for reports in zip(*rounds, strict=True)]

    @contextmanager
    def new_leveret(self, *options: str, program: Path = LEVERET) -> Iterator[Broker]:
        with tempfile.TemporaryDirectory() as path, Broker(path, *options, program=program) as it:
            yield it

    def leveret(
        self,
        *workloads: str,
        is_tls: bool = False,
        io_threads: int | None = None,
        program: Path = LEVERET,
    ) -> list[Report]:
        options = [] if io_threads is None else [f"--io-threads={io_threads}"]
        with self.running_leveret(is_tls, *options, program=program) as broker:
            return [broker.bench(it) for it in workloads]

    @contextmanager
    def running_leveret(
        self, is_tls: bool, *options: str, program: Path = LEVERET
    ) -> Iterator[RunningBroker]:
        certificate, key = self.tls_files
        tls = ["--tls-listen=127.0.0.1:0", f"--tls-cert={certificate}", f"--tls-key={key}"]
        with self.new_leveret(*options, *(tls if is_tls else []), program=program) as it:
            address = f"127.0.0.1:{it.ready['amqps_port' if is_tls else 'amqp_port']}"
            yield RunningBroker(address, it.process.pid, certificate if is_tls else None)

    @contextmanager
    def running(self, name: str, is_tls: bool = False) -> Iterator[RunningBroker]:
        """A new broker, except that RabbitMQ takes too long to start for that."""
        if name == OURS:
            with self.running_leveret(is_tls) as broker:
                yield broker
        elif name == LAVINMQ and self.lavinmq:
            with new_lavinmq(self.lavinmq, self.tls_files if is_tls else None) as broker:
                yield broker
        else:
            yield self.rabbitmq[is_tls]

    def bench(self, name: str, *workloads: str, is_tls: bool = False) -> list[Report]:
        with self.running(name, is_tls) as broker:
            return [broker.bench(it) for it in workloads]

    @cached_property
    def tls_files(self) -> tuple[Path, Path]:
        """A certificate for loopback that is its own authority, and its key."""
        certificate, key = self.directory / "certificate.pem", self.directory / "key.pem"
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench "
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        )
        files = ["-keyout", str(key), "-out", str(certificate)]
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
        return certificate, key

    @cached_property
    def rabbitmq(self) -> tuple[RunningBroker, RunningBroker]:
        """Without TLS, and with it on the next port."""
        assert self.rabbitmq_port
        port, (certificate, key) = self.rabbitmq_port, self.tls_files
        for it in port, port + 1:
            try:
                socket.create_server(("127.0.0.1", it)).close()
            except OSError as error:
                sys.exit(f"error: cannot use port {it}: {error.strerror}; set --rabbitmq-port")
        tls = f"listeners.ssl.1 = 127.0.0.1:{port + 1}\n"
        tls += f"ssl_options.certfile = {certificate}\nssl_options.keyfile = {key}"
        self.callback(subprocess.check_call, [TOOLS / "rabbitmq", "stop", str(port)])
        start = [str(TOOLS / "rabbitmq"), "start", str(port)]
        pid = int(subprocess.check_output(start, env=os.environ | {"EXTRA_CONF": tls}))
        plain = RunningBroker(f"127.0.0.1:{port}", pid)
        plain.bench("--duration 2")  # Lets it load its code.
        return plain, RunningBroker(f"127.0.0.1:{port + 1}", pid, certificate)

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

    def disk(self, size: int, batch: int) -> Report:
        """The rate of appending messages to a file, with a sync after each batch."""
        data, messages, start = os.urandom(size * batch), 0, time.perf_counter()
        with tempfile.TemporaryFile(buffering=0) as file:
            while (seconds := time.perf_counter() - start) < self.seconds:
                file.write(data)
                os.fdatasync(file)
                messages += batch
        return {"messages_per_second": messages / seconds}
