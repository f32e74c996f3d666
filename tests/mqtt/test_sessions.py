"""What a session keeps between connections."""

import pytest
from client import unique
from packets import V3_1, V3_1_1, V5, Kind
from statements import covers, every_version


@covers("3.2.2-2..3", "3.1.2-6 3.2.2-3", v3_1=False)
def test_session_without_a_subscription_is_remembered(mqtt):
    first = mqtt.session()
    assert not first.connack.session_present
    first.disconnect()
    assert mqtt.session(first.id).connack.session_present


@covers("3.1.2-4..5 3.1.3-2 4.1.0-1 4.5.0-1", "3.1.2-5 3.1.2-23 3.1.3-2 4.5.0-1")
def test_offline_session_collects_all_but_qos_0(mqtt):
    away = mqtt.session().subscribe(mqtt.topic, 2)
    away.disconnect()
    for qos in range(3):
        mqtt.publish(str(qos), qos=qos)
    assert mqtt.session().messages() == []
    back = mqtt.session(away.id)
    assert [(it.payload, it.qos, it.dup) for it in back.messages()] == [
        (b"1", 1, False),
        (b"2", 2, False),
    ]
    mqtt.publish("live", qos=0)
    assert back.payloads() == ["live"]


@covers("3.1.2-6 3.1.4-3 3.2.2-1", "3.1.2-4 3.1.4-4 3.2.2-2")
def test_clean_start_discards_the_session(mqtt):
    old = mqtt.session().subscribe(mqtt.topic, 1)
    mqtt.publish("unacknowledged")
    old.delivery()
    old.drop()
    mqtt.publish("queued")
    clean = mqtt.connect(old.id)
    mqtt.publish("live")
    assert not clean.connack.session_present
    assert clean.messages() == []


@covers("3.1.2-6", "4.1.0-2")
@pytest.mark.parametrize("is_taken_over", [False, True])
def test_clean_session_ends_with_its_connection(mqtt, is_taken_over):
    old = mqtt.connect().subscribe(mqtt.topic, 1)
    if not is_taken_over:
        old.drop()
    new = mqtt.session(old.id)
    mqtt.publish("x")
    assert not new.connack.session_present
    assert new.messages() == []


@every_version
def test_take_over_keeps_a_persistent_session(mqtt):
    old = mqtt.session().subscribe(mqtt.topic, 1)
    mqtt.publish("in flight")
    old.delivery()
    new = mqtt.session(old.id)
    mqtt.publish("live")
    assert new.payloads() == ["in flight", "live"]


@covers(v5="4.1.0-2")
@pytest.mark.parametrize("when", ["connect", "disconnect"])
def test_expiry_of_0_ends_a_persistent_session(mqtt, when):
    first = mqtt.session().subscribe(mqtt.topic, 1)
    if when == "connect":
        first = mqtt.session(first.id, session_expiry=0)
        mqtt.publish("x")
        assert first.payloads() == ["x"]
        first.disconnect()
    else:
        first.disconnect(session_expiry=0)
    assert not mqtt.session(first.id).connack.session_present


@covers(v5="3.1.2-23")
def test_clean_start_may_begin_a_persistent_session(mqtt):
    first = mqtt.session(clean=True).subscribe(mqtt.topic, 1, subscription_id=9)
    first.disconnect()
    mqtt.publish("x")
    (message,) = mqtt.session(first.id).messages()
    assert message.properties == {"subscription_id": [9]}


@pytest.mark.parametrize("first, second", [(V3_1, V5), (V5, V3_1_1)])
def test_session_passes_between_versions(mqtt, first, second):
    away = mqtt.session(version=first).subscribe(mqtt.topic, 1)
    away.disconnect()
    mqtt.publish("x", user=[("a", "b")])
    assert mqtt.session(away.id, version=second).payloads() == ["x"]


@covers("3.3.1-1 4.3.2-1 4.3.3-1 4.4.0-1 4.6.0-6", "3.3.1-1 4.3.2-3 4.3.3-3 4.4.0-1")
@pytest.mark.parametrize("qos", [1, 2])
def test_unacknowledged_messages_come_again_in_order_with_their_ids(mqtt, qos):
    client = mqtt.session().subscribe(mqtt.topic, qos)
    mqtt.publish(*"abcd", qos=qos)
    sent = [client.delivery() for _ in range(4)]
    client.complete(sent.pop(0))
    for _ in range(2):
        client.ping()
        client.drop()
        client = mqtt.session(client.id)
        again = [client.delivery() for _ in sent]
        assert [(it.id, it.payload, it.qos, it.dup) for it in again] == [
            (it.id, it.payload, qos, True) for it in sent
        ]
    for it in sent:
        client.complete(it)
    assert client.messages() == []
    client.drop()
    assert mqtt.session(client.id).messages() == []


@covers("4.3.3-1 4.4.0-1", "4.3.3-5..6 4.4.0-1")
def test_release_comes_again_and_its_message_does_not(mqtt):
    client = mqtt.session().subscribe(mqtt.topic, 2)
    mqtt.publish("x", qos=2)
    id = client.delivery().id
    client.ack(Kind.PUBREC, id)
    for _ in range(2):
        client.expect(Kind.PUBREL, id)
        client.drop()
        client = mqtt.session(client.id)
    client.expect(Kind.PUBREL, id)
    client.ack(Kind.PUBCOMP, id)
    assert client.messages() == []
    client.drop()
    assert mqtt.session(client.id).messages() == []


@covers("4.3.3-2", "4.3.3-10")
def test_publish_of_qos_2_counts_once_across_connections(mqtt):
    watcher, id = mqtt.subscriber(), unique()
    for dup in [False, True]:
        client = mqtt.session(id)
        client.send(mqtt.write.publish(mqtt.topic, "x", 2, id=7, dup=dup))
        client.expect(Kind.PUBREC, 7)
        client.drop()
    assert mqtt.session(id).release(7).code == 0
    assert watcher.payloads() == ["x"]


@covers(v5="4.4.0-2")
@pytest.mark.parametrize("qos, kind", [(1, Kind.PUBACK), (2, Kind.PUBREC)])
def test_refused_delivery_does_not_come_again(mqtt, qos, kind):
    client = mqtt.session().subscribe(mqtt.topic, qos)
    mqtt.publish("x", qos=qos)
    client.ack(kind, client.delivery().id, 0x80)
    assert client.messages() == []
    client.drop()
    assert mqtt.session(client.id).messages() == []
