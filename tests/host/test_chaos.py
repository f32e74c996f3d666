"""What `--chaos` promises: the same faults for the same client, and none that AMQP forbids."""

import contextlib
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPConnectionError, NackError

from leveret import Broker

ORDERS = [b"%d" % number for number in range(30)]
PERSISTENT = pika.BasicProperties(delivery_mode=2)
# Those that make a client wait are rarer, which keeps the tests short.
FAULTS = {
    "drop-before-publish": 25,
    "drop-before-confirm": 25,
    "drop-after-confirm": 25,
    "redeliver": 15,
    "nack": 25,
    "delay-confirm": 60,
    "block": 60,
    "cancel-consumer": 25,
    "crash": 25,
}


@contextlib.contextmanager
def attempt(url: str) -> Iterator[BlockingChannel | None]:
    """One connection's life. It gives nothing if the broker is in the midst of a crash."""
    try:
        connection = pika.BlockingConnection(pika.URLParameters(url))
        channel = connection.channel()
        channel.queue_declare("orders", durable=True)
    except AMQPConnectionError:
        yield None
        return
    with contextlib.suppress(AMQPConnectionError, NackError), connection:
        yield channel


def publish(url: str) -> None:
    unconfirmed = ORDERS.copy()
    while unconfirmed:
        with attempt(url) as channel:
            if channel:
                channel.confirm_delivery()
                while unconfirmed:
                    channel.basic_publish("", "orders", unconfirmed[0], PERSISTENT)
                    unconfirmed.pop(0)


def consume(url: str) -> set[bytes]:
    """Takes messages until the broker says that it has no more."""
    received: set[bytes] = set()
    while True:
        with attempt(url) as channel:
            if channel:
                depth = channel.queue_declare("orders", passive=True).method.message_count
                if depth == 0:
                    return received
                channel.basic_qos(prefetch_count=1)
                for _, (delivery, _, body) in zip(
                    range(depth), channel.consume("orders"), strict=False
                ):
                    received.add(body)
                    channel.basic_ack(delivery.delivery_tag)


def run(seed: int, directory: Path, faults: dict[str, int]) -> tuple[set[bytes], list[str], str]:
    """Returns what was received, the faults in the log, and its summary."""
    directory.mkdir()
    rates = ",".join(f"{kind}={one_in}" for kind, one_in in faults.items())
    flags = [f"--data-dir={directory}/data", f"--chaos={seed}", f"--chaos-faults={rates}"]
    with (directory / "log").open("w") as log, Broker(*flags, log=log) as broker:
        publish(broker.url)
        received = consume(broker.url)
    text = (directory / "log").read_text()
    [summary] = re.findall("chaos summary.*", text)
    return received, re.findall("chaos: (.*)", text), summary


def test_one_seed_gives_the_same_faults_twice(tmp_path: Path) -> None:
    # Which acks a crash forgets depends on when the disk was last synced.
    faults = {kind: one_in for kind, one_in in FAULTS.items() if kind != "crash"}
    first, again, other = (run(s, tmp_path / str(n), faults) for n, s in enumerate([7, 7, 8]))
    assert first == again
    assert first[1] != other[1]
    assert f"{len(first[1])} faults" in first[2] and len(first[1]) > 3


def test_at_least_once_client_loses_nothing_under_100_seeds(tmp_path: Path) -> None:
    with ThreadPoolExecutor(10) as pool:
        runs = list(pool.map(lambda seed: run(seed, tmp_path / str(seed), FAULTS), range(100)))
    assert [seed for seed, (received, _, _) in enumerate(runs) if received != set(ORDERS)] == []
    assert {line.split()[0] for _, lines, _ in runs for line in lines} == set(FAULTS)
