"""A light client's latency while another client makes Leveret do something big."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

from amqp import Client, message
from broker import Broker, Report, bench

from .rig import Rig
from .tables import Row, spread, verdict

COLUMNS = ["a light client's ms, while another", "99th percentile", "highest", "target", ""]
MESSAGES = 1_000_000
TARGET_MS = 5
QUEUE = "heavy"

# Prepares, yields when the light client should start, does the big thing, yields, and checks it.
Disturbance = Callable[[Broker, Client], Iterator[None]]


def fill(client: Client, frames: bytes) -> None:
    client.declare(QUEUE)
    client.socket.sendall(frames)
    assert client.declare(QUEUE) >= MESSAGES


def idle(_broker: Broker, _client: Client) -> Iterator[None]:
    yield
    yield


def purge(_: Broker, client: Client) -> Iterator[None]:
    fill(client, message(QUEUE) * MESSAGES)
    yield
    client.purge(QUEUE)
    yield
    assert client.declare(QUEUE) == 0


def expire(_: Broker, client: Client) -> Iterator[None]:
    """Messages expire only at the head, so one without a TTL holds back all the others."""
    fill(client, message(QUEUE) + message(QUEUE, expiration_ms=1) * MESSAGES)
    yield
    client.take(QUEUE)
    while client.declare(QUEUE):
        time.sleep(0.05)
    yield


def requeue(broker: Broker, client: Client) -> Iterator[None]:
    fill(client, message(QUEUE) * MESSAGES)
    with closing(Client(broker.address)) as consumer:
        consumer.consume(QUEUE)
        consumer.skip_deliveries(MESSAGES)
        yield
    yield
    assert client.declare(QUEUE) == MESSAGES


def compact(broker: Broker, client: Client) -> Iterator[None]:
    """Purges two thirds of each file, and publishes until checkpoints have compacted it."""
    persistent = "--persistent --size 1024 --confirm 100"
    bench(broker.address, f"--fill old --queues 3 --messages 150000 {persistent}".split())
    oldest = min(broker.directory.glob("*/*.pages"))
    yield
    client.purge("bench-old-0")
    client.purge("bench-old-1")
    bench(broker.address, f"--fill new --duration 1.5 {persistent}".split())
    yield
    assert not oldest.exists(), "no compaction took place"


def watch(rig: Rig, disturbance: Disturbance, seconds: int) -> Report:
    with (
        rig.new_leveret() as broker,
        closing(Client(broker.address)) as client,
        ThreadPoolExecutor() as pool,
    ):
        steps = disturbance(broker, client)
        next(steps)
        light = pool.submit(bench, broker.address, ["--rate", "1000", "--duration", str(seconds)])
        time.sleep(0.3)
        start = time.time()
        next(steps)
        end, report = time.time(), light.result()
        if not 0 < start - report["start_unix_seconds"] < seconds - (end - start):
            print("warning: the light client missed a part of that", file=sys.stderr)
        next(steps, None)
        return report


def beside(
    title: str, disturbance: Disturbance, seconds: int = 1
) -> Callable[[Rig], Iterator[Row]]:
    def measure(rig: Rig) -> Iterator[Row]:
        [reports] = rig.repeat(lambda: watch(rig, disturbance, seconds))
        p99, highest = (
            [1e3 * it[f"delivery_latency_seconds.{name}"] for it in reports]
            for name in ("p99", "max")
        )
        yield [
            title,
            spread(p99),
            spread(highest),
            str(TARGET_MS),
            verdict(median(p99) < TARGET_MS),
        ]

    return measure


MEASURES = {
    "beside-idle": beside("does nothing", idle),
    "beside-purge": beside("purges a million messages", purge),
    "beside-expiry": beside("has a million expire at once", expire),
    "beside-requeue": beside("disconnects with a million unacked", requeue),
    "beside-compaction": beside("causes checkpoints and compaction", compact, seconds=2),
}
