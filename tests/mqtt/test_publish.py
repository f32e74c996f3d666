"""The three levels of QoS, order, and flow control."""

import pytest
from packets import NOT_AUTHORIZED, V5, Kind
from statements import covers, every_version


@covers(
    "2.3.1-5..6 3.3.1-2 3.3.4-1 3.8.4-6 4.3.1-1 4.3.2-1..2 4.3.3-1..2",
    "2.2.1-2 2.2.1-5 2.2.2-1 3.3.1-2 3.3.4-1 3.8.4-8 4.3.1-1 4.3.2-2 4.3.2-4 4.3.3-2 4.3.3-4"
    " 4.3.3-8 4.3.3-11",
)
@pytest.mark.parametrize("granted", range(3))
def test_message_arrives_at_the_lower_of_the_two_levels(mqtt, granted):
    subscriber = mqtt.subscriber(granted)
    for qos in range(3):
        mqtt.publish(str(qos), qos=qos)
        it = subscriber.message()
        assert (it.topic, it.payload, it.qos) == (mqtt.topic, b"%d" % qos, min(qos, granted))
        assert (it.dup, it.retain, it.properties) == (False, False, {})
    assert subscriber.messages() == []


@covers("", "1.5.5-1", v3_1=False)
def test_payloads_on_both_sides_of_each_length_arrive_whole(mqtt):
    subscriber, publisher = mqtt.subscriber(1), mqtt.connect()
    head_size = len(mqtt.write.publish(mqtt.topic, qos=1)) - 2
    for length in [head_size, 127, 128, 16_383, 16_384, 2_097_151, 2_097_152]:
        payload = (bytes(range(251)) * (length // 251 + 1))[: length - head_size]
        publisher.publish(mqtt.topic, payload)
        is_whole = subscriber.message().payload == payload
        assert is_whole, length


@covers("3.3.1-3 4.3.2-2", "3.3.1-3 4.3.2-5")
def test_acknowledged_id_of_qos_1_starts_a_new_message(mqtt):
    subscriber, publisher = mqtt.subscriber(1), mqtt.connect()
    for payload in "ab":
        publisher.send(mqtt.write.publish(mqtt.topic, payload, 1, id=65535, dup=True))
        publisher.expect(Kind.PUBACK, 65535)
    assert [(it.payload, it.dup) for it in subscriber.messages()] == [(b"a", False), (b"b", False)]


@covers("4.3.3-2", "4.3.3-10 4.3.3-12")
def test_id_of_qos_2_is_one_message_until_it_is_released(mqtt):
    subscriber, publisher = mqtt.subscriber(2), mqtt.connect()
    for payload in "ab":
        for dup in [False, True, True]:
            publisher.send(mqtt.write.publish(mqtt.topic, payload, 2, id=7, dup=dup))
            publisher.expect(Kind.PUBREC, 7)
        publisher.release(7)
    assert subscriber.payloads() == ["a", "b"]


@covers("4.3.3-2", "3.7.2-1 4.3.3-11")
def test_unknown_release_is_completed(mqtt):
    assert mqtt.connect().release(7).id == 7


@covers("", "3.6.2-1")
def test_unknown_acknowledgements_do_no_harm(mqtt):
    client = mqtt.connect()
    for kind in [Kind.PUBACK, Kind.PUBCOMP, Kind.PUBREC]:
        client.ack(kind, 7)
    client.expect(Kind.PUBREL, 7)
    assert client.messages() == []


@covers("2.3.1-4 4.3.2-1 4.3.3-1", "2.2.1-4 4.3.2-1 4.3.3-1")
def test_messages_in_flight_have_distinct_ids(mqtt):
    subscriber = mqtt.subscriber(2)
    for qos in [1, 2]:
        mqtt.publish(*"abcde", qos=qos)
    sent = [subscriber.delivery() for _ in range(10)]
    assert len({it.id for it in sent}) == 10


@covers("4.6.0-5..6", "4.6.0-5..6", v3_1=False)
@pytest.mark.parametrize("qos", range(3))
def test_messages_and_their_acknowledgements_keep_their_order(mqtt, qos):
    subscriber, publisher = mqtt.session().subscribe(mqtt.topic, qos), mqtt.connect()
    for ids in [range(1, 16), range(16, 31)]:
        publisher.send(*(mqtt.write.publish(mqtt.topic, str(id), qos, id=id) for id in ids))
        if qos > 0:
            assert [publisher.receive().id for _ in ids] == list(ids)
        for id in ids if qos == 2 else []:
            publisher.release(id)
        assert [int(subscriber.message().payload) for _ in ids] == list(ids)


@covers(v5="3.4.2-1")
def test_puback_tells_whether_anyone_subscribes(mqtt):
    publisher = mqtt.connect()
    assert publisher.try_publish(mqtt.topic) == 0x10
    mqtt.subscriber()
    assert publisher.try_publish(mqtt.topic) == 0


@covers("3.3.5-2")
@pytest.mark.parametrize("qos", [1, 2])
def test_forbidden_publish_of_an_old_version_is_acknowledged_and_dropped(mqtt, qos):
    client = mqtt.connect().subscribe(f"$SYS/{mqtt.topic}")
    client.publish(f"$SYS/{mqtt.topic}", qos=qos)
    assert client.messages() == []


@every_version
def test_refused_publish_of_qos_0_is_dropped(mqtt):
    client = mqtt.connect().subscribe(f"$SYS/{mqtt.topic}")
    client.publish(f"$SYS/{mqtt.topic}", qos=0)
    assert client.messages() == []


@covers(v5="3.4.2-1 3.5.2-1 4.3.3-9")
@pytest.mark.parametrize("qos, kind", [(1, Kind.PUBACK), (2, Kind.PUBREC)])
def test_refused_publish_frees_its_id(mqtt, qos, kind):
    subscriber, publisher = mqtt.subscriber(), mqtt.session()
    for topic, code in [("$SYS/x", NOT_AUTHORIZED), (mqtt.topic, 0)]:
        publisher.send(mqtt.write.publish(topic, "x", qos, id=7))
        assert publisher.expect(kind, 7).code == code
    publisher.release(7)
    assert subscriber.payloads() == ["x"]


@covers(v5="3.3.4-9..10 4.9.0-1..3")
@pytest.mark.parametrize("qos", [1, 2])
def test_receive_maximum_holds_back_messages_and_nothing_else(mqtt, qos):
    client = mqtt.connect(receive_maximum=2).subscribe(mqtt.topic, qos)
    mqtt.publish(*"abcd", qos=qos)
    in_flight = [client.delivery(), client.delivery()]
    for payload in [b"c", b"d"]:
        oldest = in_flight.pop(0)
        if qos == 2:
            client.ack(Kind.PUBREC, oldest.id)
            client.expect(Kind.PUBREL, oldest.id)
        client.subscribe(f"{mqtt.topic}/other").unsubscribe(f"{mqtt.topic}/other")
        client.publish(f"{mqtt.topic}/other", qos=2)
        client.ping()
        assert client.unread == []
        client.ack(Kind.PUBACK if qos == 1 else Kind.PUBCOMP, oldest.id)
        in_flight.append(client.delivery())
        assert in_flight[-1].payload == payload


@covers(v5="4.9.0-1")
def test_lower_receive_maximum_holds_for_what_comes_again(mqtt):
    old = mqtt.session().subscribe(mqtt.topic, 1)
    mqtt.publish(*"abc")
    sent = [old.delivery() for _ in range(3)]
    old.drop()
    new = mqtt.session(old.id, version=V5, receive_maximum=1)
    for it in sent:
        assert new.delivery().id == it.id
        new.ping()
        assert new.unread == []
        new.complete(it)
