"""LavinMQ as a child process, on loopback, with its defaults but for the listeners."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .running import RunningBroker

START_SECONDS = 10
OTHER_LISTENERS = ["amqp", "amqps", "mqtt", "mqtts", "http", "https", "metrics-http"]


@contextmanager
def new_lavinmq(program: Path, tls: tuple[Path, Path] | None) -> Iterator[RunningBroker]:
    """`tls` is a certificate and its key."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ports = dict.fromkeys(OTHER_LISTENERS, -1) | {"amqps" if tls else "amqp": port}
    options = [f"--{name}-port={number}" for name, number in ports.items()]
    options += ["--cert", str(tls[0]), "--key", str(tls[1])] if tls else []
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as log:
        options += [f"--data-dir={directory}", f"--control-unix-path={directory}/control"]
        # Without a file of its own, it would read the machine's.
        (config := Path(directory, "empty.ini")).touch()
        command = [str(program), f"--config={config}", "--bind=127.0.0.1", *options]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                if not accepts_soon(port):
                    log.seek(0)
                    sys.exit(f"{log.read()}error: LavinMQ did not start")
                yield RunningBroker(f"127.0.0.1:{port}", process.pid, tls[0] if tls else None)
            finally:
                process.kill()


def accepts_soon(port: int) -> bool:
    end = time.monotonic() + START_SECONDS
    while time.monotonic() < end:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True
        time.sleep(0.02)
    return False
