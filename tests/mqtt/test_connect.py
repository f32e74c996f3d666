"""CONNECT, CONNACK, client ids and DISCONNECT."""

import pytest
from client import PING, unique
from packets import NOT_AUTHORIZED, PROTOCOL_ERROR, V3_1, V3_1_1, V5, Kind, Will, packet, string
from statements import covers, every_version


@covers(
    "3.1.4-4 3.2.0-1 3.2.2-1 3.12.4-1 7.0.0-2 7.1.1-1",
    "3.1.4-5 3.2.0-1..2 3.2.2-1..2 3.2.2-8 3.12.4-1 4.2.0-1",
)
def test_connack_comes_first_even_if_the_client_does_not_wait(mqtt):
    client = mqtt.open()
    client.send(mqtt.write.connect(unique()), PING, mqtt.write.subscribe((mqtt.topic, 0)), PING)
    answers = [client.receive() for _ in range(4)]
    assert [it.kind for it in answers] == [Kind.CONNACK, Kind.PINGRESP, Kind.SUBACK, Kind.PINGRESP]
    assert (answers[0].code, answers[0].session_present) == (0, False)


@every_version
def test_packets_may_arrive_a_byte_at_a_time(mqtt):
    client, write = mqtt.open(), mqtt.write
    data = write.connect(unique()) + write.subscribe((mqtt.topic, 1))
    for byte in data + write.publish(mqtt.topic, b"x" * 200, 1):
        client.send(bytes([byte]))
    assert client.message().payload == b"x" * 200


@covers("3.1.0-1", "3.1.0-1 3.14.0-1")
def test_first_packet_must_be_connect(mqtt):
    watcher, client = mqtt.subscriber(), mqtt.open()
    client.send(mqtt.write.publish(mqtt.topic))
    assert client.until_closed() == []
    assert watcher.messages() == []


@covers("3.1.2-1", "3.1.2-1", v3_1=False)
def test_other_protocol_gets_no_answer(mqtt):
    client = mqtt.open()
    client.send(mqtt.write.connect(unique()).replace(b"MQTT", b"MQTX"))
    assert client.until_closed() == []


@covers("3.1.2-2 3.2.2-5", "3.1.2-2", v3_1=False)
@pytest.mark.parametrize("name, level", [("MQTT", 6), ("MQTT", 2), ("MQIsdp", 4)])
def test_unknown_level_is_refused_in_the_oldest_form(mqtt, name, level):
    client = mqtt.open(V3_1_1)
    rest = bytes([level, 2, 0, 0]) + mqtt.write.properties({}) + string(unique())
    client.send(packet(Kind.CONNECT, string(name), rest))
    client.expect_refused(None, 1)


@covers("3.1.2-9 3.1.3-1 3.1.3-3", "3.1.2-9 3.1.3-1 3.1.3-3")
def test_connect_with_every_field(mqtt):
    watcher, will = mqtt.subscriber(1), Will(mqtt.topic, b"\0\xff", qos=1)
    mqtt.connect(will=will, login=("guest", "guest"), keep_alive=60, user=[("a", "b")]).drop()
    message = watcher.message()
    assert (message.topic, message.payload, message.qos) == (will.topic, will.payload, 1)


@covers("3.1.3-5", "3.1.3-5")
@pytest.mark.parametrize("id", ["7", "0123456789abcdefghijklm", "nopqrstuvwxyzABCDEFGHIJ"])
def test_plain_client_id_is_accepted(mqtt, id):
    mqtt.connect(id).ping()


@every_version
def test_long_client_ids_that_begin_alike_are_distinct(mqtt):
    prefix = unique() + "é/+#. " * 100
    first, second = (mqtt.session(prefix + it).subscribe(mqtt.topic, 1) for it in "ab")
    mqtt.publish("x")
    assert first.payloads() == second.payloads() == ["x"]


@covers("3.1.3-6", "3.1.3-6", v3_1=False)
def test_clients_without_an_id_do_not_displace_each_other(mqtt):
    first, second = (mqtt.connect("").subscribe(mqtt.topic) for _ in range(2))
    mqtt.publish("x")
    assert first.payloads() == second.payloads() == ["x"]


@covers(v5="3.1.3-7 3.2.2-16")
def test_assigned_id_resumes_its_session(mqtt):
    first, second = mqtt.session(""), mqtt.session("")
    id = first.connack.properties["assigned_client_id"]
    assert id != second.connack.properties["assigned_client_id"]
    first.subscribe(mqtt.topic, 1).disconnect()
    mqtt.publish("x")
    assert mqtt.session(id).payloads() == ["x"]


@covers("3.1.3-7..9")
def test_persistent_session_needs_an_id(mqtt):
    mqtt.attempt("", clean=False).expect_refused(None, 2)


@pytest.mark.versions(V3_1)
def test_oldest_version_always_needs_an_id(mqtt):
    mqtt.attempt("").expect_refused(None, 2)


@pytest.mark.versions(V3_1)
def test_oldest_version_may_flag_a_login_that_it_leaves_out(mqtt):
    mqtt.connect(flip=0xC0).ping()


@pytest.mark.versions(V3_1)
def test_oldest_version_may_mark_any_packet_as_sent_again(mqtt):
    client = mqtt.connect()
    subscribe = mqtt.write.subscribe((mqtt.topic, 1))
    client.send(bytes([subscribe[0] | 8]) + subscribe[1:])
    assert client.expect(Kind.SUBACK).codes == [1]


@covers("3.1.4-5 3.2.2-4..5", "3.1.4-2 3.1.4-6 3.2.2-6..7 3.14.0-1 4.13.2-1")
def test_refused_client_changes_nothing(mqtt):
    owner, client = mqtt.session().subscribe(mqtt.topic), mqtt.open()
    options = {"clean": False, "will": Will(mqtt.topic), "login": ("guest", "wrong")}
    client.send(mqtt.write.connect(owner.id, **options), mqtt.write.publish(mqtt.topic))
    client.expect_refused(NOT_AUTHORIZED, 5)
    assert owner.messages() == []


@covers("3.1.4-2", "3.1.4-3 3.14.2-1..2 3.14.4-1..2")
def test_second_connection_takes_over_a_client_id(mqtt):
    first = mqtt.connect()
    second = mqtt.connect(first.id)
    first.expect_closed(0x8E)
    second.ping()


@every_version
def test_one_of_many_simultaneous_connections_keeps_a_client_id(mqtt):
    id = unique()
    rivals = [mqtt.attempt(id, clean=False, session_expiry=600) for _ in range(8)]
    # All have been admitted before the last connection comes.
    for it in rivals:
        it.stream.input.peek(1)
    last = mqtt.session(id)
    for it in rivals:
        it.until_closed()
    assert last.messages() == []


@covers("3.14.4-2", "3.14.4-1")
def test_nothing_counts_after_disconnect(mqtt):
    watcher, client, write = mqtt.subscriber(), mqtt.connect(), mqtt.write
    before, after = write.publish(mqtt.topic, "before"), write.publish(mqtt.topic, "after")
    client.send(before, write.disconnect(), after)
    assert client.until_closed() == []
    assert watcher.payloads() == ["before"]


@every_version
def test_client_may_publish_and_hang_up_at_once(mqtt):
    watcher, client, write = mqtt.subscriber(), mqtt.open(), mqtt.write
    connect = write.connect(unique(), login=("guest", "guest"))
    client.send(connect, write.publish(mqtt.topic, "x"), write.disconnect())
    client.drop()
    assert watcher.payloads() == ["x"]


@covers(v5="3.1.2-28 3.2.2-9..10 3.2.2-12..13 4.12.0-6")
def test_connack_withholds_no_feature_and_adds_nothing_unasked(mqtt):
    client = mqtt.connect(will=Will(mqtt.topic, b"", qos=2, retain=True), keep_alive=60)
    told = client.connack.properties
    assert set(told) <= {"topic_alias_maximum", "receive_maximum", "maximum_packet_size"}
    assert told["topic_alias_maximum"] == 10
    assert client.try_subscribe(*((f"{mqtt.topic}/{qos}", qos) for qos in range(3))) == [0, 1, 2]


@covers(v5="4.12.0-1")
def test_authentication_method_is_refused(mqtt):
    mqtt.attempt(authentication_method="SCRAM-SHA-1").expect_refused(0x8C)


@covers(v5="")
def test_disconnect_cannot_make_a_session_persistent(mqtt):
    client = mqtt.connect()
    client.send(mqtt.write.disconnect(session_expiry=60))
    client.expect_closed(PROTOCOL_ERROR)
    assert not mqtt.session(client.id).connack.session_present


@pytest.mark.versions(V3_1, V3_1_1)
def test_versions_reach_each_other(mqtt):
    old, new = mqtt.subscriber(2), mqtt.connect(version=V5).subscribe(mqtt.topic, 2)
    new.publish(mqtt.topic, "new", 2, user=[("a", "b")], message_expiry=60)
    old.publish(mqtt.topic, "old", 2)
    assert old.payloads() == new.payloads() == ["new", "old"]
