"""An hour's wait and a lost acknowledgement, each tested at once."""

import pika
import pytest

from leveret import Broker


def test_unpaid_order_is_cancelled_after_an_hour(broker: Broker) -> None:
    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("cancelled")
        arguments = {
            "x-message-ttl": 3_600_000,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": "cancelled",
        }
        channel.queue_declare("unpaid", arguments=arguments)
        channel.basic_publish("", "unpaid", b"order 7")

        broker.advance_clock(59 * 60)
        assert channel.basic_get("cancelled") == (None, None, None)
        broker.advance_clock(61)
        assert channel.basic_get("cancelled")[2] == b"order 7"


def test_order_comes_again_when_its_ack_is_lost(broker: Broker) -> None:
    channel = pika.BlockingConnection(pika.URLParameters(broker.url)).channel()
    channel.queue_declare("orders")
    channel.basic_publish("", "orders", b"order 7")
    broker.wait_for_depth("orders", 1)

    broker.inject("redeliver", "orders")
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        for delivery, _, _ in channel.consume("orders"):
            channel.basic_ack(delivery.delivery_tag)

    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        delivery, _, body = connection.channel().basic_get("orders")
        assert (body, delivery.redelivered) == (b"order 7", True)
