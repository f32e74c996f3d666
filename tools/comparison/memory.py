"""Memory at rest, beside LavinMQ's."""

import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing

from amqp import Client
from broker import status_mib

from .rates import backlog_phases
from .rig import LAVINMQ, OURS, Rig
from .tables import Row, figure, verdict

COLUMNS = ["memory", OURS, LAVINMQ, "target", ""]
CONNECTIONS, QUEUES, BACKLOG = 5_000, 100_000, 1_000_000
SETTLE_SECONDS = 1.5
UNITS = {"KB": 1e3, "MB": 1e6}


def settled_mib(pid: int, *fields: str) -> list[float]:
    time.sleep(SETTLE_SECONDS)
    return [status_mib(pid, it) for it in fields]


def row(title: str, mib: list[float], target: float | None, unit: str) -> Row:
    """`mib` has Leveret's figure, and LavinMQ's if there is one. No target means less than that."""
    values = [it * 2**20 / UNITS[unit] for it in mib]
    cells = [f"{figure(it)} {unit}" for it in values] + [""] * (2 - len(values))
    if target:
        return [title, *cells, f"{target} {unit}", verdict(values[0] <= target)]
    return [title, *cells, "less", verdict(values[0] < values[1]) if values[1:] else ""]


def at_rest(rig: Rig) -> Iterator[Row]:
    def measure(name: str) -> list[float]:
        with rig.running(name) as broker:
            idle = settled_mib(broker.pid, "VmRSS", "RssAnon")
            broker.bench(backlog_phases(BACKLOG)[0])
            return idle + settled_mib(broker.pid, "RssAnon")

    runs = [measure(it) for it in (OURS, LAVINMQ) if it in rig.brokers]
    resident, heap, backlog = map(list, zip(*runs, strict=True))
    yield row("idle, resident", resident, None, "MB")
    yield row("idle, heap", heap, 3, "MB")
    yield row("a million messages queued, heap", backlog, 8, "MB")


def for_each(rig: Rig) -> Iterator[Row]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with rig.new_leveret() as broker, ExitStack() as stack:
        [idle] = settled_mib(broker.process.pid, "VmRSS")
        clients = [stack.enter_context(closing(Client(broker.address))) for _ in range(CONNECTIONS)]
        [connected] = settled_mib(broker.process.pid, "VmRSS")
        clients[0].declare_bound([f"queue-{number}" for number in range(QUEUES)])
        [declared] = settled_mib(broker.process.pid, "VmRSS")
    yield row("each idle connection with a channel", [(connected - idle) / CONNECTIONS], 4, "KB")
    yield row("each empty queue with a binding", [(declared - connected) / QUEUES], 2, "KB")


MEASURES = {"memory": at_rest, "memory-each": for_each}
