"""The command line: selects cases, runs them in parallel, and compares or records."""

import argparse
import difflib
import inspect
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from .corpus import Case, load_cases, read_expected, write_expected
from .fields import Malformed
from .scenario import Scenario
from .transcript import PROBLEM, Stop, compared

TIER_1 = "handshake framing channel exchange queue routing basic confirm tx".split()


@dataclass(frozen=True)
class Result:
    case: Case
    lines: list[str]
    wire: list[str]
    seconds: float


def execute(case: Case, address: tuple[str, int]) -> Result:
    started = time.monotonic()
    scenario = Scenario(address)
    providers: dict[str, Callable[[], object]] = {"t": lambda: scenario, "ch": scenario.channel}
    try:
        case.function(*(providers[name]() for name in inspect.signature(case.function).parameters))
        scenario.finish()
    except (Stop, Malformed) as error:
        scenario.log.problem(f"stopped: {error}")
    except Exception as error:  # A socket error, or an answer that the case's code cannot use.
        scenario.log.problem(f"stopped: {error!r}")
    lines, wire = scenario.log.lines.copy(), scenario.log.wire.copy()
    scenario.clean_up()
    return Result(case, lines, wire, time.monotonic() - started)


def differences(expected: list[str] | None, actual: list[str]) -> list[str]:
    """A whole-transcript diff (`-` expected, `+` actual), or nothing if the two agree."""
    if expected is None:
        return ["no expected transcript is recorded for this case"]
    left, right = list(map(compared, expected)), list(map(compared, actual))
    if left == right:
        return []
    report = []
    for change, a, b, c, d in difflib.SequenceMatcher(None, left, right, False).get_opcodes():
        if change == "equal":
            report += [f"  {line}" for line in left[a:b]]
        else:
            report += [f"- {line}" for line in expected[a:b]]
            report += [f"+ {line}" for line in actual[c:d]]
    return report


def unfit_to_record(lines: list[str]) -> list[str]:
    if any(line.startswith(PROBLEM) or " 541 " in compared(line) for line in lines):
        return lines
    return [] if lines else ["the case observes nothing"]


def parse_arguments() -> tuple[argparse.Namespace, list[Case], list[Case]]:
    """Returns the options, all the cases and the selected cases."""
    parser = argparse.ArgumentParser(prog="run", description="AMQP 0-9-1 conformance cases")
    add = parser.add_argument
    add("--port", type=int, required=True)
    add("--host", default="127.0.0.1")
    add("--only", metavar="GLOB", action="append", help="match a case's name or group/name")
    add("--skip", metavar="GLOB", action="append", default=[], help="leave out what matches")
    add("--group", metavar="G", action="append", help="a group, or tier1, or tier2")
    here = Path(__file__).resolve().parent.parent
    add("--cases", metavar="DIR", type=Path, default=here, help="holds cases/ and expected/")
    add("--record", action="store_true", help="write expected/ from this broker's answers")
    add("--jobs", metavar="N", type=int, default=16, help="cases run at once (default 16)")
    add("-v", "--verbose", action="store_true", help="list passes; trace the wire on failure")
    options = parser.parse_args()
    cases = load_cases(options.cases)
    selected = [case for case in cases if is_selected(case, options)]
    if not selected:
        parser.error("no case matches")
    return options, cases, selected


def is_selected(case: Case, options: argparse.Namespace) -> bool:
    groups = {case.group, "tier1" if case.group in TIER_1 else "tier2"}

    def matches(globs: list[str]) -> bool:
        return any(fnmatchcase(name, glob) for glob in globs for name in (case.id, case.name))

    named = matches(options.only or ["*"]) and not matches(options.skip)
    return named and bool(groups.intersection(options.group or groups))


def run_all(cases: list[Case], address: tuple[str, int], jobs: int) -> Iterator[Result]:
    pool = ThreadPoolExecutor(jobs)
    try:
        yield from pool.map(lambda case: execute(case, address), cases)
    finally:
        pool.shutdown(cancel_futures=True)


def main() -> int:
    options, cases, selected = parse_arguments()
    expected = {g: read_expected(options.cases, g) for g in {case.group for case in selected}}
    failed = 0
    for result in run_all(selected, (options.host, options.port), options.jobs):
        case = result.case
        if not options.record:
            report = differences(expected[case.group].get(case.name), result.lines)
        elif not (report := unfit_to_record(result.lines)):
            expected[case.group][case.name] = result.lines
        failed += bool(report)
        if report and options.verbose:
            report = [*report, "wire:", *(f"  {line}" for line in result.wire)]
        if report or options.verbose:
            title = f"{'FAIL' if report else 'ok  '} {case.id} ({result.seconds:.1f} s)"
            print(title, *report, sep="\n    ", flush=True)
    if options.record:
        for group, known in expected.items():
            names = (case.name for case in cases if case.group == group and case.name in known)
            write_expected(options.cases, group, {name: known[name] for name in names})
    print(f"{len(selected) - failed} passed, {failed} failed")
    return 1 if failed else 0
