"""The properties of version 5, topic aliases, and the largest packet that a client takes."""

import pytest
from packets import NOT_AUTHORIZED, PROTOCOL_ERROR, TOO_LARGE, Kind, Will
from statements import covers

FORWARDED = {
    "payload_format": 1,
    "content_type": "text/plain; é",
    "response_topic": "replies/a.b",
    "correlation_data": b"\0\xff",
    "user": [("z", "1"), ("a", "2"), ("z", "3"), ("", ""), ("CC", "x"), ("n" * 300, "é")],
}


@covers(v5="3.1.3-10 3.3.2-4 3.3.2-15..18 3.3.2-20")
@pytest.mark.parametrize("way", ["live", "queued", "retained", "will"])
def test_properties_arrive_unchanged(mqtt, way):
    client = mqtt.session()
    if way != "retained":
        client.subscribe(mqtt.topic, 1)
    if way == "queued":
        client.disconnect()
    if way == "will":
        mqtt.connect(will=Will(mqtt.topic, properties={**FORWARDED, "will_delay": 0})).drop()
    else:
        mqtt.publish("x", retain=way == "retained", **FORWARDED)
    if way == "queued":
        client = mqtt.session(client.id)
    if way == "retained":
        client.subscribe(mqtt.topic, 1)
    assert client.message().properties == FORWARDED


@covers(v5="3.3.2-6")
@pytest.mark.parametrize("seconds", [3600, 2**32 - 1])
def test_expiry_goes_along(mqtt, seconds):
    subscriber = mqtt.subscriber()
    mqtt.publish("x", message_expiry=seconds)
    assert seconds - 60 < subscriber.message().properties["message_expiry"] <= seconds


@covers(v5="3.3.2-12")
def test_each_alias_stands_for_its_latest_topic(mqtt):
    subscriber, publisher = mqtt.subscriber(), mqtt.connect()
    aliases, due = range(1, publisher.connack.properties["topic_alias_maximum"] + 1), []
    for name in ["old", "new"]:
        topics = {alias: f"{mqtt.topic}/{name}/{alias}" for alias in aliases}
        for alias, topic in [*topics.items(), *((alias, "") for alias in aliases)]:
            publisher.publish(topic, qos=0, topic_alias=alias)
        due += [*topics.values()] * 2
    assert [(it.topic, it.properties) for it in subscriber.messages()] == [(it, {}) for it in due]


@covers(v5="3.3.2-7")
def test_alias_ends_with_its_connection(mqtt):
    old = mqtt.session()
    old.publish(mqtt.topic, topic_alias=1)
    new = mqtt.session(old.id)
    new.send(mqtt.write.publish("", topic_alias=1))
    new.expect_closed(PROTOCOL_ERROR)


@covers(v5="3.1.2-26..27 3.3.2-8 3.3.2-11")
@pytest.mark.parametrize("offer", [{}, {"topic_alias_maximum": 0}, {"topic_alias_maximum": 1}])
def test_server_makes_no_aliases(mqtt, offer):
    subscriber = mqtt.connect(**offer).subscribe(mqtt.topic)
    mqtt.publish(*"abc", topic_alias=2)
    assert [it.properties for it in subscriber.messages()] == [{}] * 3


@covers(v5="3.1.2-24..25")
@pytest.mark.parametrize("qos", range(3))
def test_message_beyond_the_clients_maximum_is_skipped_for_good(mqtt, qos):
    fitting = "x" * (100 - len(mqtt.write.publish(mqtt.topic, qos=qos)))
    small = mqtt.session(maximum_packet_size=100, receive_maximum=1).subscribe(mqtt.topic, qos)
    large = mqtt.subscriber(qos)
    mqtt.publish(fitting + "x", fitting, qos=qos)
    assert small.payloads() == [fitting]
    assert large.payloads() == [fitting + "x", fitting]
    small.disconnect()
    assert mqtt.session(small.id).messages() == []


@covers(
    v5="3.1.2-29 3.4.2-2..3 3.5.2-2..3 3.6.2-2..3 3.7.2-2..3 3.9.2-1..2 3.11.2-1..2",
)
@pytest.mark.parametrize("wish", [{"maximum_packet_size": 16}, {"request_problem_information": 0}])
def test_answers_carry_no_explanation_that_the_client_does_not_take(mqtt, wish):
    client, write = mqtt.connect(**wish), mqtt.write
    client.send(
        write.publish("$SYS/x", qos=1, id=1),
        write.publish("$SYS/x", qos=2, id=2),
        write.ack(Kind.PUBREC, 3),
        write.ack(Kind.PUBREL, 4),
        write.subscribe((mqtt.topic, 0), id=5, user=[("a", "b" * 20)]),
        write.unsubscribe("unknown", id=6, user=[("a", "b" * 20)]),
    )
    answers = [client.receive() for _ in range(6)]
    assert [(it.id, it.properties) for it in answers] == [(id, {}) for id in range(1, 7)]


@covers(v5="3.2.2-19..20 3.14.2-3..4")
def test_refusals_fit_the_clients_maximum(mqtt):
    mqtt.attempt(maximum_packet_size=16, login=("guest", "no")).expect_refused(NOT_AUTHORIZED)
    mqtt.attempt(maximum_packet_size=16, authentication_method="x").expect_refused(0x8C)
    client = mqtt.connect(maximum_packet_size=16)
    client.send(mqtt.write.connect(client.id))
    client.expect_closed(PROTOCOL_ERROR)


@covers(v5="3.1.2-24")
def test_client_that_cannot_take_its_connack_is_refused(mqtt):
    owner = mqtt.connect()
    mqtt.attempt(owner.id, maximum_packet_size=8).expect_refused(TOO_LARGE)
    owner.ping()


@covers(v5="3.1.2-24")
def test_client_that_cannot_take_its_suback_is_disconnected(mqtt):
    filters = [f"{mqtt.topic}/{it}" for it in range(16)]
    pairs = [(it, 0) for it in filters]
    for request in [mqtt.write.subscribe(*pairs), mqtt.write.unsubscribe(*filters)]:
        client = mqtt.connect(maximum_packet_size=20)
        assert client.try_subscribe(*pairs[1:]) == [0] * 15
        client.send(request)
        client.expect_closed(TOO_LARGE)
