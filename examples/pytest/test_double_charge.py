"""A consumer that passes every ordinary test, and charges a customer twice in production."""

import contextlib
from collections import Counter
from collections.abc import Callable

import pika

from leveret import Broker

ORDERS = [f"order {number}" for number in range(20)]
CHAOS = ["--chaos", "1", "--chaos-faults", "redeliver=10"]

Charges = Counter[str]


def naive(order: str, charges: Charges) -> None:
    charges[order] += 1


def idempotent(order: str, charges: Charges) -> None:
    if order not in charges:
        charges[order] += 1


def run_shop(handle: Callable[[str, Charges], None], *flags: str) -> Charges:
    charges = Charges()
    with Broker("--in-memory", *flags) as broker:
        address = pika.URLParameters(broker.url)
        with pika.BlockingConnection(address) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.queue_declare("orders")
            for order in ORDERS:
                channel.basic_publish("", "orders", order.encode())

        while True:  # The worker reconnects, as it must in production.
            with (
                contextlib.suppress(pika.exceptions.AMQPConnectionError),
                pika.BlockingConnection(address) as connection,
            ):
                channel = connection.channel()
                while True:
                    delivery, _, body = channel.basic_get("orders")
                    if delivery is None:
                        return charges
                    handle(body.decode(), charges)
                    channel.basic_ack(delivery.delivery_tag)


def test_naive_consumer_looks_right_on_a_good_day() -> None:
    assert run_shop(naive) == Counter(ORDERS)


def test_naive_consumer_charges_twice_under_chaos() -> None:
    assert max(run_shop(naive, *CHAOS).values()) > 1


def test_idempotent_consumer_charges_once_under_the_same_chaos() -> None:
    assert run_shop(idempotent, *CHAOS) == Counter(ORDERS)
