"""The release build of Leveret as a child process, for the measuring tools."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Self

LEVERET = Path(__file__).resolve().parent.parent / "target/release/leveret"

Report = dict[str, float]


def parse_report(text: bytes) -> Report:
    """Gives the fields of a nested object names such as `delivery_latency_seconds.p99`."""
    report: Report = {}
    for name, value in json.loads(text).items():
        if isinstance(value, dict):
            report |= {f"{name}.{part}": number for part, number in value.items()}
        elif value is not None:
            report[name] = value
    return report


def bench(address: str, workload: list[str]) -> Report:
    command = [str(LEVERET), "bench", "--json", "--url", f"amqp://{address}", *workload]
    result = subprocess.run(command, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(result.returncode)  # It has already said why.
    return parse_report(result.stdout)


class Broker:
    """Serves on a free loopback port, with its data under `directory`."""

    def __init__(self, directory: str, *options: str, program: Path = LEVERET) -> None:
        if not program.exists():
            sys.exit(f"error: {program} is missing; run cargo build --release -p leveret")
        self.directory = Path(directory)
        start = time.monotonic()
        command = [str(program), "--listen", "127.0.0.1:0", *options]
        self.process = subprocess.Popen(
            command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        assert self.process.stderr
        log = ""
        for line in self.process.stderr:
            log += line
            if "listening on " in line:
                self.address = line.split()[-1]
            if "Server startup complete" in line:
                self.start_seconds = time.monotonic() - start
                threading.Thread(target=self.process.stderr.read, daemon=True).start()
                return
        sys.exit(f"{log}error: Leveret did not start")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        if self.process.wait():
            sys.exit("error: Leveret did not stop cleanly")

    def resident_mib(self) -> float:
        return self._status_mib("VmRSS:")

    def peak_mib(self) -> float:
        return self._status_mib("VmHWM:")

    def _status_mib(self, field: str) -> float:
        words = Path(f"/proc/{self.process.pid}/status").read_text().split()
        return int(words[words.index(field) + 1]) / 1024
