"""The shovel with a RabbitMQ or a LavinMQ at one end, which CI does not have.

OTHER_URL=amqp://127.0.0.1:5701/empty-vhost OTHER_API=http://127.0.0.1:15701 pytest ...
"""

import os
import signal
import subprocess
import time
import uuid
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import pika
import pytest

from leveret import PROGRAM, Broker

URL, API = os.environ.get("OTHER_URL", ""), os.environ.get("OTHER_API", "")
QUORUM = {"x-queue-type": "quorum"}
REFUSING = {"x-max-length": 5, "x-overflow": "reject-publish"}

pytestmark = pytest.mark.skipif(not URL, reason="OTHER_URL names no broker")


class End:
    """One broker's copy of a queue."""

    def __init__(self, url: str, queue: str) -> None:
        self.url, self.queue = url, queue
        self.channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
        self.channel.confirm_delivery()

    def declare(self, arguments: dict[str, Any], auto_delete: bool = False) -> None:
        self.channel.queue_declare(self.queue, False, True, False, auto_delete, arguments)
        self.channel.queue_bind(self.queue, "amq.topic", f"{self.queue}.*")

    def fill(self, numbers: range) -> None:
        persistent = pika.BasicProperties(delivery_mode=2)
        for it in numbers:
            self.channel.basic_publish("amq.topic", f"{self.queue}.{it}", str(it), persistent)

    def depth(self) -> int:
        return int(self.channel.queue_declare(self.queue, passive=True).method.message_count)

    def drain(self) -> list[int]:
        numbers = []
        for got, _, body in self.channel.consume(self.queue, auto_ack=True, inactivity_timeout=1):
            if not got:
                break
            assert got.routing_key == f"{self.queue}.{int(body)}"
            numbers.append(int(body))
        return numbers


@pytest.fixture
def ends() -> Iterator[tuple[End, End]]:
    """The other broker's, and Leveret's."""
    queue = f"shovel-{uuid.uuid4()}"
    with Broker("--in-memory") as broker:
        other, own = End(URL, queue), End(broker.url, queue)
        yield other, own
        other.channel.queue_delete(queue)
        other.channel.connection.close()
        own.channel.connection.close()


def start(source: End, target: End, *flags: str) -> "subprocess.Popen[str]":
    command = [PROGRAM, "shovel", "--from", source.url, "--to", target.url, *flags]
    return subprocess.Popen([*command, "--queue", source.queue], stderr=subprocess.PIPE, text=True)


def fails(source: End, target: End, *flags: str) -> str:
    shovel = start(source, target, *flags)
    error = shovel.communicate()[1]
    assert shovel.returncode == 1 and "warning" not in error, error
    return error


@pytest.mark.parametrize("prefetch", ["7", "1000"])
@pytest.mark.parametrize(
    ("arguments", "auto_delete"),
    [
        ({}, False),
        ({}, True),
        ({"x-message-ttl": 600_000}, True),
        ({**QUORUM, "x-delivery-limit": 2}, False),
        ({**QUORUM, "x-delivery-limit": 0, "x-single-active-consumer": True}, False),
    ],
)
def test_refusals_leave_the_rest_at_the_source(
    ends: tuple[End, End], arguments: dict[str, Any], auto_delete: bool, prefetch: str
) -> None:
    other, own = ends
    other.declare(arguments, auto_delete)
    own.declare(REFUSING)
    other.fill(range(100))
    for _ in range(3):
        assert "still at the source" in fails(other, own, "--prefetch", prefetch)
    assert own.drain() + other.drain() == list(range(100))


@pytest.mark.parametrize("kind", [{}, QUORUM])
@pytest.mark.parametrize("is_policy", [False, True])
def test_nothing_is_pushed_out(
    ends: tuple[End, End], kind: dict[str, Any], is_policy: bool
) -> None:
    other, own = ends
    policy = [PROGRAM, "policies", f"--api={API}", f"--vhost={urlsplit(URL).path[1:] or '/'}"]
    if is_policy:
        subprocess.run([*policy, "set", other.queue, other.queue, "max-length=10"], check=True)
    other.declare(kind if is_policy else {**kind, "x-max-length": 10})
    own.declare({})
    other.fill(range(3))
    own.fill(range(3, 30))
    is_rabbitmq = other.channel.connection._impl.server_properties["product"] == "RabbitMQ"
    flags = ["--assume-no-policy"] if is_rabbitmq and not is_policy else ["--to-api", API]
    assert "max-length" in fails(own, other, *flags)
    assert other.drain() + own.drain() == list(range(30))
    if is_policy:
        subprocess.run([*policy, "delete", other.queue], check=True)


@pytest.mark.parametrize("is_outward", [False, True])
def test_interruptions_lose_and_repeat_nothing(ends: tuple[End, End], is_outward: bool) -> None:
    source, target = reversed(ends) if is_outward else ends
    source.declare({**QUORUM, "x-delivery-limit": 0})
    target.declare({})
    source.fill(range(1500))
    for least in [1, 400, 800]:
        shovel = start(source, target, "--prefetch", "5", "--assume-no-policy")
        while target.depth() < least and shovel.poll() is None:
            time.sleep(0.001)
        shovel.send_signal(signal.SIGINT)
        shovel.wait()
    assert start(source, target, "--assume-no-policy").wait() == 0
    assert (target.drain(), source.drain()) == (list(range(1500)), [])
