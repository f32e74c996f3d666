"""Starts and stops the program."""

import contextlib
import json
import os
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

CARRIED = Path(__file__).with_name("bin") / "leveret"
STDERR = 2
QUOTED_LINES = 20


class StartError(RuntimeError):
    """The broker did not start. The message has its own words."""


def find_program() -> str:
    return os.environ.get("LEVERET") or (str(CARRIED) if CARRIED.exists() else "leveret")


class Process:
    """The program, once it has printed its ready line."""

    def __init__(self, flags: Sequence[str], log: IO[str] | None) -> None:
        command = [find_program(), "--listen", "127.0.0.1:0", "--test-controls", *flags]
        log_descriptor = log.fileno() if log else STDERR
        self.child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self._last_lines: deque[bytes] = deque(maxlen=QUOTED_LINES)
        # The duplicate stays valid when the caller closes the log, or pytest swaps standard error.
        self._copier = threading.Thread(
            target=self._copy_log, args=[os.dup(log_descriptor)], daemon=True
        )
        self._copier.start()
        try:
            self.ready = self._read_ready_line()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self.child.terminate()
        self.child.wait()
        self._copier.join()

    def _read_ready_line(self) -> dict[str, Any]:
        assert self.child.stdout
        with self.child.stdout as output:
            line = output.readline()
        if not line:
            status = self.child.wait()
            self._copier.join()
            words = b"".join(self._last_lines).decode(errors="replace").strip()
            # The log before the error would push it out of pytest's summary.
            error = words[words.rfind("\nerror: ") + 1 :]
            raise StartError(f"Leveret exited with status {status}: {error}")
        ready: dict[str, Any] = json.loads(line)
        return ready

    def _copy_log(self, descriptor: int) -> None:
        assert self.child.stderr
        with self.child.stderr as lines, open(descriptor, "wb", buffering=0) as log:
            for line in lines:
                self._last_lines.append(line)
                # A log that cannot be written must not stop the broker.
                with contextlib.suppress(OSError):
                    log.write(line)
