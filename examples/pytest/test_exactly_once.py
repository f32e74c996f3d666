"""A publisher that retries until it has a confirm, and still leaves each message exactly once.

`CHAOS_SEEDS=100 pytest test_exactly_once.py` tries more seeds than the usual few.
"""

import contextlib
import os
from pathlib import Path

import pika
import pytest
from pika.exceptions import AMQPConnectionError, NackError

from leveret import Broker

ORDERS = [f"order {number}" for number in range(40)]
FAULTS = "drop-before-publish=15,drop-before-confirm=8,drop-after-confirm=15,nack=15,crash=15"
SEEDS = range(int(os.environ.get("CHAOS_SEEDS", "3")))
DEDUPLICATION = {"x-message-deduplication": True, "x-deduplication-property": "message-id"}


def publish(url: str, arguments: dict[str, object]) -> None:
    """A lost connection does not say whether the last message arrived, so it is sent again."""
    unconfirmed = ORDERS.copy()
    while unconfirmed:
        with (
            contextlib.suppress(AMQPConnectionError, NackError),
            pika.BlockingConnection(pika.URLParameters(url)) as connection,
        ):
            channel = connection.channel()
            channel.queue_declare("orders", durable=True, arguments=arguments)
            channel.confirm_delivery()
            while unconfirmed:
                order = unconfirmed[0]
                # The id names the order and not the attempt, so a retry has the same one.
                properties = pika.BasicProperties(delivery_mode=2, message_id=order)
                channel.basic_publish("", "orders", order.encode(), properties)
                unconfirmed.pop(0)


def queued_under_chaos(seed: int, arguments: dict[str, object], directory: Path) -> list[str]:
    with Broker(f"--data-dir={directory}", f"--chaos={seed}", f"--chaos-faults={FAULTS}") as broker:
        publish(broker.url, arguments)
        messages = broker.api("GET", "queues/%2F/orders/messages?count=1000")
    return [message["payload"] for message in messages]


def test_retries_alone_leave_duplicates(tmp_path: Path) -> None:
    queued = queued_under_chaos(0, {}, tmp_path)
    assert set(queued) == set(ORDERS) and len(queued) > len(ORDERS)


@pytest.mark.parametrize("seed", SEEDS)
def test_deduplication_leaves_each_order_once_and_in_order(seed: int, tmp_path: Path) -> None:
    assert queued_under_chaos(seed, DEDUPLICATION, tmp_path) == ORDERS
