"""MQTT to AMQP and back, through amq.topic. RabbitMQ passes those that are not `only_leveret`."""

from datetime import datetime

import pika
import pytest
from packets import Will
from statements import every_version, only_leveret

pytestmark = pytest.mark.only_on("leveret", "rabbitmq")


class Amqp:
    """A channel with a queue for all under the test's topic."""

    def __init__(self, channel, prefix):
        self.channel, self.prefix = channel, prefix
        channel.confirm_delivery()
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, "amq.topic", f"{prefix}.#")
        self.deliveries = channel.consume(queue, auto_ack=True, inactivity_timeout=60)

    def publish(self, key, body=b"x", **properties):
        properties = pika.BasicProperties(**properties)
        self.channel.basic_publish("amq.topic", f"{self.prefix}.{key}", body, properties)

    def get(self):
        """The routing key, the body, and the properties that are set."""
        method, properties, body = next(self.deliveries)
        given = {name: it for name, it in vars(properties).items() if it is not None}
        return method.routing_key, body, given


@pytest.fixture
def amqp(broker, mqtt):
    parameters = pika.ConnectionParameters("127.0.0.1", broker.amqp_port)
    with pika.BlockingConnection(parameters) as connection:
        yield Amqp(connection.channel(), mqtt.topic)


@every_version
def test_topic_becomes_the_routing_key_and_qos_the_delivery_mode(mqtt, amqp):
    publisher = mqtt.connect()
    for qos, mode in [(0, 1), (1, 2)]:
        publisher.publish(f"{mqtt.topic}/a.b//é", b"\0\xff", qos)
        assert amqp.get() == (f"{mqtt.topic}.a.b..é", b"\0\xff", {"delivery_mode": mode})


@every_version
def test_routing_key_becomes_the_topic_and_delivery_mode_the_qos(mqtt, amqp):
    subscriber = mqtt.connect().subscribe(f"{mqtt.topic}/+/b", 1)
    for mode, qos in [(None, 0), (1, 0), (2, 1)]:
        amqp.publish("a.c", b"other", delivery_mode=mode)
        amqp.publish("a.b", b"\0\xff", delivery_mode=mode)
        it = subscriber.message()
        assert (it.topic, it.payload, it.qos) == (f"{mqtt.topic}/a/b", b"\0\xff", qos)


TO_AMQP = {
    "content type": ({"content_type": "text/plain"}, {"content_type": "text/plain"}),
    "format": ({"payload_format": 1}, {}),
    "response topic": ({"response_topic": "a/b"}, {"headers": {"x-reply-to-topic": "a.b"}}),
    "text as correlation": ({"correlation_data": "é\1"}, {"correlation_id": "é\1"}),
    "bytes as correlation": (
        {"correlation_data": b"\0\xff"},
        {"headers": {"x-correlation-id": b"\0\xff"}},
    ),
    "long correlation": (
        {"correlation_data": "c" * 256},
        {"headers": {"x-correlation-id": "c" * 256}},
    ),
    "user properties": (
        {"user": [("z", "1"), ("x-a", "é"), ("z", "2"), ("n" * 256, "v")]},
        {"headers": {"z": "1", "x-a": "é"}},
    ),
}


@pytest.mark.parametrize("given, due", TO_AMQP.values(), ids=TO_AMQP)
def test_properties_to_amqp(mqtt, amqp, given, due):
    mqtt.publish("x", **given)
    assert amqp.get()[2] == {"delivery_mode": 2, **due}


def test_expiry_becomes_the_expiration(mqtt, amqp):
    mqtt.publish("x", message_expiry=600)
    assert amqp.get()[2]["expiration"] == "600000"


TO_MQTT = {
    "content type": ({"content_type": "text/plain"}, {"content_type": "text/plain"}),
    "correlation id": ({"correlation_id": "c"}, {"correlation_data": b"c"}),
    "long correlation": (
        {"headers": {"x-correlation-id": "c" * 256}},
        {"correlation_data": b"c" * 256},
    ),
    "reply topic": ({"headers": {"x-reply-to-topic": "a.b"}}, {"response_topic": "a/b"}),
    "headers": (
        {
            "headers": {
                "a": "é",
                "b": -5,
                "c": True,
                "d": datetime(1970, 1, 2),
                "e": None,
                "x-f": "",
            }
        },
        {"user": [*zip("abcde", ["é", "-5", "true", "86400", ""], strict=True), ("x-f", "")]},
    ),
    "nested headers": ({"headers": {"a": [1], "b": {"c": 1}, "d": b"\0"}}, {}),
    "the others": ({"reply_to": "q", "message_id": "m", "type": "t", "app_id": "a"}, {}),
}


@pytest.mark.parametrize("given, due", TO_MQTT.values(), ids=TO_MQTT)
def test_properties_to_mqtt(mqtt, amqp, given, due):
    subscriber = mqtt.subscriber(1)
    amqp.publish("a", **given)
    assert subscriber.message().properties == due


def test_will_reaches_amqp(mqtt, amqp):
    mqtt.connect(will=Will(f"{mqtt.topic}/a")).drop()
    assert amqp.get()[:2] == (f"{mqtt.topic}.a", b"gone")


def test_offline_session_collects_from_amqp(mqtt, amqp):
    away = mqtt.session().subscribe(f"{mqtt.topic}/#", 1)
    away.disconnect()
    amqp.publish("a", delivery_mode=2)
    assert mqtt.session(away.id).message().topic == f"{mqtt.topic}/a"


@only_leveret
def test_expiration_becomes_the_expiry(mqtt, amqp):
    subscriber = mqtt.subscriber()
    amqp.publish("a", expiration="599001")
    assert subscriber.message().properties == {"message_expiry": 600}


@only_leveret
def test_what_mqtt_cannot_say_is_not_sent(mqtt, amqp):
    subscriber = mqtt.subscriber()
    for key in ["a+", "#", "\0"]:
        amqp.publish(key)
    headers = {"a": "\0", "\1": "b", "long": "v" * 65_536, "x-reply-to-topic": "#"}
    amqp.publish("*", content_type="\0", headers=headers)
    assert [(it.topic, it.properties) for it in subscriber.messages()] == [(f"{mqtt.topic}/*", {})]


@only_leveret
def test_user_property_adds_no_routing_key(mqtt, amqp):
    mqtt.connect().publish("elsewhere", "copied", user=[("CC", mqtt.topic), ("BCC", mqtt.topic)])
    mqtt.publish("x", qos=2, user=[("CC", "a")])
    assert amqp.get() == (mqtt.topic, b"x", {"delivery_mode": 2})


@only_leveret
def test_long_topic_is_cut_to_a_routing_key(mqtt, amqp):
    topic = f"{mqtt.topic}/".ljust(254, "a") + "é/b"
    mqtt.connect().publish(topic)
    assert amqp.get()[0] == topic[:254].replace("/", ".")


@only_leveret
def test_amqp_can_neither_read_nor_forge_a_session_queue(mqtt, amqp):
    queue = f"mqtt-subscription-{mqtt.session().subscribe(mqtt.topic, 1).id}"
    forged = {"x-internal-purpose": "mqtt", "x-queue-type": "stream"}
    for code, attempt in [
        (405, lambda it: it.basic_get(queue)),
        (405, lambda it: it.basic_consume(queue, print)),
        (405, lambda it: it.queue_purge(queue)),
        (403, lambda it: it.queue_declare(f"{queue}-2", durable=True, arguments=forged)),
    ]:
        with pytest.raises(pika.exceptions.ChannelClosedByBroker) as refusal:
            attempt(amqp.channel.connection.channel())
        assert refusal.value.reply_code == code
