"""What the I/O threads take off the core's thread, with clients that do not batch."""

from collections.abc import Callable, Iterator
from functools import partial

from .rates import WORKLOADS, cpu_micros, rates
from .rig import Rig
from .tables import Row, figure, spread, verdict

COLUMNS = [
    "1,000 connections, one message each at a time",
    "I/O threads",
    "messages a second",
    "CPU µs a message: all threads",
    "the core's thread",
    "target",
    "",
]
MAX_CORE_MICROS, MAX_TOTAL_RATIO = 2.5, 1.2


def measure(title: str, is_tls: bool, rig: Rig) -> Iterator[Row]:
    workload = f"--duration {rig.seconds} {WORKLOADS['unbatched']}"
    run = partial(rig.leveret, workload, is_tls=is_tls)
    alone, pooled = rig.repeat(lambda: run(io_threads=0)[0], lambda: run(io_threads=1)[0])
    core, ratio = cpu_micros(pooled, "main_thread_seconds"), cpu_micros(pooled) / cpu_micros(alone)
    target = f"{MAX_CORE_MICROS} µs, and {MAX_TOTAL_RATIO} times in all ({ratio:.2f})"
    judged = [target, verdict(core < MAX_CORE_MICROS and ratio <= MAX_TOTAL_RATIO)]
    for count, (reports, last) in enumerate([(alone, ["", ""]), (pooled, judged)]):
        micros = [cpu_micros(reports), cpu_micros(reports, "main_thread_seconds")]
        yield [title, str(count), spread(rates(reports)), *map(figure, micros), *last]


MEASURES: dict[str, Callable[[Rig], Iterator[Row]]] = {
    "threads": partial(measure, "plain", False),
    "threads-tls": partial(measure, "TLS", True),
}
