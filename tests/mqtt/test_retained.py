"""Retained messages."""

import pytest
from packets import NO_RETAINED, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW
from statements import covers, every_version


def retained(mqtt, qos=2):
    return [(it.payload, it.qos, it.retain) for it in mqtt.subscriber(qos).messages()]


@covers("3.3.1-5..8", "3.3.1-5 3.3.1-9")
def test_new_subscription_gets_the_last_one_at_the_lower_level(mqtt):
    for qos in [1, 2, 0]:
        mqtt.publish(str(qos), qos=qos, retain=True)
        assert retained(mqtt) == [(b"%d" % qos, qos, True)]
        assert retained(mqtt, 1) == [(b"%d" % qos, min(qos, 1), True)]


@covers("3.3.1-9", "3.3.1-12")
def test_flag_is_cleared_for_a_subscription_that_was_there(mqtt):
    subscriber = mqtt.subscriber()
    mqtt.publish("x", retain=True)
    assert [it.retain for it in subscriber.messages()] == [False]


@covers(v5="3.3.1-13")
def test_flag_is_kept_on_request(mqtt):
    subscriber = mqtt.subscriber(RETAIN_AS_PUBLISHED)
    for retain in [True, False]:
        mqtt.publish("x", retain=retain)
        assert subscriber.message().retain == retain


@covers("3.3.1-10..11", "3.3.1-6..7")
def test_empty_payload_is_delivered_and_removes_it(mqtt):
    subscriber = mqtt.subscriber()
    mqtt.publish("x", "", retain=True)
    assert subscriber.payloads() == ["x", ""]
    assert retained(mqtt) == []


@covers("3.3.1-12", "3.3.1-8")
def test_other_messages_leave_it_alone(mqtt):
    mqtt.publish("kept", retain=True)
    mqtt.publish("other", "")
    assert retained(mqtt) == [(b"kept", 1, True)]


@covers("3.1.2-7", "")
def test_it_outlasts_the_session_of_its_publisher(mqtt):
    publisher = mqtt.session()
    publisher.publish(mqtt.topic, "x", retain=True)
    mqtt.connect(publisher.id).disconnect()
    assert retained(mqtt) == [(b"x", 1, True)]


@covers("3.8.4-3", "3.8.4-4")
def test_it_comes_again_for_the_same_filter_but_not_for_a_resumed_session(mqtt):
    mqtt.publish("x", retain=True)
    client = mqtt.session()
    for _ in range(2):
        assert client.subscribe(mqtt.topic, 1).payloads() == ["x"]
    assert mqtt.session(client.id).messages() == []


@covers(v5="3.3.1-10..11")
@pytest.mark.parametrize("options, counts", [(RETAINED_IF_NEW, [1, 0]), (NO_RETAINED, [0, 0])])
def test_retain_handling(mqtt, options, counts):
    mqtt.publish("x", retain=True)
    client = mqtt.connect()
    assert [len(client.subscribe(mqtt.topic, options).messages()) for _ in counts] == counts


@covers(v5="3.3.4-3")
def test_it_has_the_id_of_the_new_subscription_alone(mqtt):
    mqtt.publish("x", retain=True)
    client = mqtt.subscriber(NO_RETAINED, subscription_id=1)
    (message,) = client.subscribe(mqtt.topic, subscription_id=2).messages()
    assert message.properties == {"subscription_id": [2]}


@every_version
def test_shared_subscription_gets_none(mqtt):
    mqtt.publish("x", retain=True)
    assert mqtt.connect().subscribe(f"$share/g/{mqtt.topic}").messages() == []


def test_more_of_them_than_may_be_in_flight_all_come(mqtt):
    publisher, topics = mqtt.connect(), [f"{mqtt.topic}/{it:03}" for it in range(600)]
    publisher.send(*(mqtt.write.publish(it, "x", 1, retain=True) for it in topics))
    assert [publisher.receive().code for _ in topics] == [0x10] * len(topics)
    subscriber = mqtt.subscriber(1)
    assert sorted(subscriber.message().topic for _ in topics) == topics
    publisher.send(*(mqtt.write.publish(it, retain=True) for it in topics))
    publisher.ping()
