"""A disk on which a sync never returns."""

import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from amqp import ACK, Client, message

from .numbered import fill, numbered, take_all
from .trial import Flood, Trial

QUEUE = "work"
CONFIRMED = 1_000
# The broker raises the alarm after 10 s.
ALARM_SECONDS = 15
EXIT_SECONDS = 3
METRIC = re.compile(r"^leveret_alarms_slow_disk(\{.*\})? 1$", re.MULTILINE)


def start_with_shim(trial: Trial, switch: Path) -> None:
    shim = trial.shared / "hang.so"
    if not shim.exists():
        command = ["cc", "-shared", "-fPIC", "-o", str(shim), str(Path(__file__).parent / "hang.c")]
        subprocess.run(command, check=True, timeout=trial.seconds_left())
    trial.start(variables={"LD_PRELOAD": str(shim), "HANG_WHILE": str(switch)})


def is_told(trial: Trial, publisher: Client) -> bool:
    """Whether `connection.blocked` has arrived."""
    publisher.socket.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            trial.check(publisher.read_any_frame()[1][:4] != ACK, "a confirm came without a sync")
    return publisher.is_blocked


def stop_with_two_signals(trial: Trial) -> None:
    process, log = trial.broker.process, trial.broker.log
    trial.note_peak()
    process.terminate()
    # Two signals that are pending together count as one.
    trial.wait(lambda: any("SIGTERM" in it for it in log), EXIT_SECONDS)
    process.terminate()
    has_exited = trial.wait(lambda: process.poll() is not None, EXIT_SECONDS)
    trial.check(has_exited, "no exit at a second SIGTERM")


def hung_sync(trial: Trial, count: int) -> None:
    """Each publisher sends one message, and then only waits for its confirm."""
    switch, one = trial.directory / "hang", message(QUEUE, persistent=True)
    start_with_shim(trial, switch)
    publishers = [trial.publisher() for _ in range(count)]
    publishers[0].declare(QUEUE)
    fill(publishers[0], one, CONFIRMED)
    log, old_lines = trial.broker.log, len(trial.broker.log)
    signs: dict[str, Callable[[], bool]] = {
        "log line": lambda: any("slow" in it for it in log[old_lines:]),
        "failed health check": lambda: (
            trial.api.request("GET", "/api/health/checks/alarms")[0] == 503
        ),
        "metric": lambda: bool(METRIC.search(trial.api.request("GET", "/metrics")[1])),
        "connection.blocked": lambda: all(is_told(trial, it) for it in publishers),
    }
    with trial.watch(publishes=False):
        switch.touch()
        start = time.monotonic()
        for publisher in publishers:
            publisher.send(numbered(one, [CONFIRMED]))
        if trial.wait(lambda: all(it() for it in signs.values()), ALARM_SECONDS):
            trial.outcome.notes.append(f"alarm in {time.monotonic() - start:.0f} s")
        for name, is_there in signs.items():
            trial.check(is_there(), f"no {name}")
    stop_with_two_signals(trial)
    trial.restart()
    client = trial.client()
    numbers = take_all(client, QUEUE, client.depth(QUEUE))
    trial.check(list(numbers[:CONFIRMED]) == list(range(CONFIRMED)), "confirmed messages were lost")


FLOODS = [Flood("hung disk", 100, "publishers", 64, hung_sync)]
