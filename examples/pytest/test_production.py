"""The application's own user, with the rights and queues that were exported from production."""

from pathlib import Path

import pika
import pytest

from leveret import Broker

DEFINITIONS = Path(__file__).with_name("definitions.json")

pytestmark = pytest.mark.leveret(definitions=DEFINITIONS, user="checkout", vhost="shop")


def test_checkout_places_an_order(broker: Broker) -> None:
    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        connection.channel().basic_publish("", "orders", b"order 7")
        broker.wait_for_depth("orders", 1)


def test_checkout_may_not_declare_queues(broker: Broker) -> None:
    with (
        pika.BlockingConnection(pika.URLParameters(broker.url)) as connection,
        pytest.raises(pika.exceptions.ChannelClosedByBroker, match="ACCESS_REFUSED"),
    ):
        connection.channel().queue_declare("refunds")
