"""Workloads for the growth table that `leveret bench` cannot make."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from amqp import Client, Table, ack_up_to, binding, declaration, message, subscription
from broker import Broker, Report

from .rig import Rig

SECONDS = 0.5
BATCH = 1_000
QUEUE = "shape"


@contextmanager
def connected(rig: Rig) -> Iterator[tuple[Broker, Client]]:
    with rig.new_leveret() as broker, closing(Client(broker.address, timeout=60)) as client:
        yield broker, client


def repeat(broker: Broker, step: Callable[[], int], most: int = 1_000_000) -> Report:
    """Repeats `step`, which returns its count of messages, for `SECONDS` or up to `most`."""
    clock = ~broker.process.pid << 3 | 2  # What clock_getcpuclockid gives on Linux.
    end, before, messages = time.monotonic() + SECONDS, time.clock_gettime(clock), 0
    while time.monotonic() < end and messages < most:
        messages += step()
    return {"messages": messages, "broker_cpu_seconds": time.clock_gettime(clock) - before}


def publish(broker: Broker, client: Client, messages: list[bytes]) -> Report:
    """Each message must reach `QUEUE`."""
    frames = b"".join(messages)

    def step() -> int:
        client.send_and_wait([frames])
        return len(messages)

    report = repeat(broker, step)
    assert client.depth(QUEUE) == report["messages"]
    return report


def headers(rig: Rig, bindings: int, tenant: Callable[[int], str | float] = str) -> Report:
    """Each message matches one binding, but every single value is in 40 bindings or more."""
    tables: list[Table] = [
        {"app": f"app-{it % 2}", "kind": f"kind-{it // 2 % 20}", "tenant": tenant(it // 40)}
        for it in range(bindings)
    ]
    with connected(rig) as (broker, client):
        client.declare(QUEUE)
        client.send_and_wait(binding(QUEUE, "amq.headers", "", it) for it in tables)
        chosen = random.Random(0).choices(tables, k=BATCH)
        messages = [message("", exchange="amq.headers", headers=it) for it in chosen]
        return publish(broker, client, messages)


def headers_with_float(rig: Rig, bindings: int) -> Report:
    return headers(rig, bindings, lambda number: number + 0.5)


def priorities_with_ttl(rig: Rig, priorities: int) -> Report:
    with connected(rig) as (broker, client):
        client.declare(QUEUE, arguments={"x-max-priority": priorities, "x-message-ttl": 3_600_000})
        messages = [message(QUEUE, priority=1 + it % priorities) for it in range(BATCH)]
        return publish(broker, client, messages)


def global_prefetch(rig: Rig, consumers: int) -> Report:
    """Each consumer has a queue with messages. They share a channel, and a prefetch of one."""
    queues, backlog = [f"{QUEUE}-{it}" for it in range(consumers)], 100_000
    with connected(rig) as (broker, client):
        client.send_and_wait(
            declaration(it) + message(it) * (backlog // consumers) for it in queues
        )
        client.prefetch(1, is_global=True)
        client.send(b"".join(map(subscription, queues)))
        tags = iter(range(1, backlog))

        def step() -> int:
            client.send(ack_up_to(next(tags)))
            client.skip_deliveries(1)
            return 1

        client.skip_deliveries(1)
        step()  # The broker has then handled every subscription.
        return repeat(broker, step, backlog // 2)
