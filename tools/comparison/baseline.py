"""Messages a second, beside another build of Leveret. The load generator is the same for both."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from broker import LEVERET, Report

from .rates import BACKLOG, WORKLOADS, backlog_phases, cpu_micros, rates
from .rig import Rig
from .tables import Row, figure, spread

COLUMNS = ["messages a second", "this build", "baseline", "ratio", "CPU µs a message", "baseline"]


def measure(name: str, baseline: Path, rig: Rig) -> Iterator[Row]:
    if name == "backlog":
        phases = dict(zip(["filled", "drained"], backlog_phases(BACKLOG), strict=True))
    else:
        phases = {"": f"--duration {rig.seconds} {WORKLOADS[name]}"}
    runs: list[list[list[Report]]] = [[], []]
    for number in range(rig.rounds):
        # Each goes first in turn, since a run leaves work for the kernel behind.
        for side in (number % 2, 1 - number % 2):
            program, is_tls = (LEVERET, baseline)[side], name.endswith("-tls")
            runs[side].append(rig.leveret(*phases.values(), is_tls=is_tls, program=program))
    for index, phase in enumerate(phases):
        ours, theirs = ([reports[index] for reports in side] for side in runs)
        # The machine's speed drifts, and least between the two runs of one round.
        ratios = [new / old for new, old in zip(rates(ours), rates(theirs), strict=True)]
        yield [
            f"{name} {phase}".strip(),
            spread(rates(ours)),
            spread(rates(theirs)),
            figure(median(ratios)),
            figure(cpu_micros(ours)),
            figure(cpu_micros(theirs)),
        ]


def measures(baseline: Path) -> dict[str, Callable[[Rig], Iterator[Row]]]:
    return {name: partial(measure, name, baseline) for name in [*WORKLOADS, "backlog"]}
