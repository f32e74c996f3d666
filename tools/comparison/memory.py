"""Resident memory at rest."""

import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing

from amqp import Client

from .rig import Rig
from .tables import Row, figure, verdict

COLUMNS = ["resident memory", "Leveret", "target", ""]
CONNECTIONS, QUEUES = 5_000, 100_000
SETTLE_SECONDS = 1.5
UNITS = {"KB": 1e3, "MB": 1e6}


def row(title: str, mib: float, target: int, unit: str) -> Row:
    value = mib * 2**20 / UNITS[unit]
    return [title, f"{figure(value)} {unit}", f"{target} {unit}", verdict(value <= target)]


def memory(rig: Rig) -> Iterator[Row]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with rig.new_leveret() as broker, ExitStack() as stack:

        def settled_mib() -> float:
            time.sleep(SETTLE_SECONDS)
            return broker.resident_mib()

        idle = settled_mib()
        clients = [stack.enter_context(closing(Client(broker.address))) for _ in range(CONNECTIONS)]
        connected = settled_mib()
        clients[0].declare_bound([f"queue-{number}" for number in range(QUEUES)])
        declared = settled_mib()
    yield row("idle", idle, 8, "MB")
    yield row("each idle connection with a channel", (connected - idle) / CONNECTIONS, 4, "KB")
    yield row("each empty queue with a binding", (declared - connected) / QUEUES, 2, "KB")


MEASURES = {"memory": memory}
