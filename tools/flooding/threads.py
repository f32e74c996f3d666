"""What /proc says about the broker's threads."""

import time
from pathlib import Path

from broker import schedule_seconds

from .outcome import Failure


def wait_for_idle_loop(pid: int, most_seconds: float) -> None:
    """Work that goes in slices can outlast the reply to the request that caused it."""
    period, end = 0.05, time.monotonic() + most_seconds
    while time.monotonic() < end:
        before = sum(schedule_seconds(pid))
        time.sleep(period)
        is_runnable = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] == "R"
        if sum(schedule_seconds(pid)) - before < period / 4 and not is_runnable:
            return


def wait_for_idle_threads(pid: int, most_seconds: float) -> None:
    """For work that passes between the loop and the threads of the disk or of HTTP."""

    def busy_seconds() -> float:
        files = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(word) for it in files for word in it.read_bytes().split()[:2]) / 1e9

    period, end = 0.25, time.monotonic() + most_seconds
    while time.monotonic() < end:
        before = busy_seconds()
        time.sleep(period)
        if busy_seconds() - before < period / 4:
            return


def page_reads(pid: int) -> int:
    """The read calls of the thread that reads pages."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        if (thread / "comm").read_text() == "reader\n":
            words = (thread / "io").read_text().split()
            return int(words[words.index("syscr:") + 1])
    raise Failure("the broker has no thread called 'reader'")
