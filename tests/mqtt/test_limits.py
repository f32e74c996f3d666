"""The limits in docs/mqtt.md, each from both sides."""

import itertools

from brokers import ANONYMOUS
from client import unique
from packets import MALFORMED, NO_LOCAL, QUOTA_EXCEEDED, TOO_LARGE, V3_1_1, V5, Kind, Will, variable
from statements import covers, every_version, only_leveret

pytestmark = only_leveret
SMALL_MEMORY = ANONYMOUS, "--memory-limit=32MiB"


@covers("3.1.3-9", "3.1.3-8")
def test_client_id(mqtt):
    id = unique().ljust(1024, "x")
    mqtt.session(id).subscribe(mqtt.topic)
    mqtt.attempt(id + "x").expect_refused(0x85, 2)


def test_levels(mqtt):
    topic = mqtt.topic + "/a" * 200
    client = mqtt.connect().subscribe(topic)
    client.publish(topic)
    assert client.message().topic == topic
    client.send(mqtt.write.publish(topic + "/"))
    client.expect_closed(0x90)
    client = mqtt.connect()
    client.send(mqtt.write.subscribe((topic + "/#", 0)))
    client.expect_closed(MALFORMED)


@covers(v5="3.2.2-15")
def test_publish_may_be_as_large_as_the_connack_says(own_leveret):
    mqtt = own_leveret(ANONYMOUS, "--max-message-size=1MiB")
    client = mqtt.subscriber(1)
    assert client.connack.properties["maximum_packet_size"] == 1 << 20
    payload = bytes((1 << 20) - len(mqtt.write.publish(mqtt.topic, qos=1)) - 2)
    client.publish(mqtt.topic, payload)
    assert len(client.message().payload) == len(payload)
    client.send(mqtt.write.publish(mqtt.topic, payload + b"x", 1)[:10])
    client.expect_closed(TOO_LARGE)


@every_version
def test_other_packets_are_refused_by_their_announced_length(mqtt):
    client = mqtt.connect()
    client.send(bytes([Kind.SUBSCRIBE]), variable(256 << 10))
    client.expect_closed(TOO_LARGE)
    client = mqtt.open()
    client.send(bytes([Kind.CONNECT]), variable(72 << 10))
    assert client.until_closed() == []


def test_largest_will(mqtt):
    watcher = mqtt.subscriber()
    mqtt.connect(will=Will(mqtt.topic, bytes(65_535))).drop()
    assert len(watcher.message().payload) == 65_535


def test_properties(mqtt):
    client, user = mqtt.subscriber(), [("n", "v" * ((64 << 10) - 6))]
    client.publish(mqtt.topic, user=user)
    assert len(client.message().properties["user"][0][1]) == len(user[0][1])
    client.send(mqtt.write.publish(mqtt.topic, user=[("nn", user[0][1])]))
    client.expect_closed(TOO_LARGE)


def test_subscriptions(mqtt):
    client, pairs = mqtt.connect(), [(f"{mqtt.topic}/{it}", 0) for it in range(10_001)]
    assert client.try_subscribe(*pairs) == [0] * 10_000 + [QUOTA_EXCEEDED]
    client.subscribe(pairs[0][0], 1).unsubscribe(pairs[1][0])
    client.subscribe(*pairs[-1])


def test_shared_subscriptions(mqtt):
    pairs = [(f"$share/{it}/{mqtt.topic}", 0) for it in range(257)]
    codes = mqtt.connect().try_subscribe(*pairs, (mqtt.topic, 0))
    assert codes == [0] * 256 + [QUOTA_EXCEEDED, 0]


def test_bytes_of_filters(mqtt):
    client, filters = mqtt.connect(), [f"{mqtt.topic}/{it}".ljust(1 << 15, "x") for it in range(33)]
    assert [client.try_subscribe((it, 0)) for it in filters] == [[0]] * 32 + [[QUOTA_EXCEEDED]]
    client.unsubscribe(filters[0])
    client.subscribe(filters[-1])


def test_retained_messages_that_take_long_to_find_survive_a_take_over(own_leveret):
    mqtt = own_leveret(ANONYMOUS)
    publisher = mqtt.connect()
    publisher.send(*[mqtt.write.publish(f"r/{it}", "x", retain=True) for it in range(2000)])
    publisher.ping()
    client = mqtt.session()
    client.try_subscribe(*[(f"+/none{it}", 1) for it in range(200)], ("r/0", 1))
    assert mqtt.session(client.id).message().topic == "r/0"


def test_messages_in_flight(mqtt):
    client, publisher = mqtt.subscriber(1), mqtt.connect()
    publisher.send(*[mqtt.write.publish(mqtt.topic, qos=1)] * 256)
    publisher.ping()
    mqtt.publish("last")
    first, *_ = (client.delivery() for _ in range(256))
    client.ping()
    assert client.unread == []
    client.complete(first)
    assert client.delivery().payload == b"last"


@covers(v5="2.2.1-4")
def test_id_in_flight_is_not_used_again_when_the_ids_wrap_around(mqtt):
    client = mqtt.connect().subscribe(mqtt.topic, 1 | NO_LOCAL)
    mqtt.publish("first")
    first = client.delivery()
    # Each takes a position in the queue, and with it an id, though it is not sent.
    client.send(mqtt.write.publish(mqtt.topic) * 65_534)
    client.ping()
    mqtt.publish("second")
    client.ping()
    assert first.id not in [it.id for it in client.unread]
    client.complete(first)
    assert client.payloads() == ["second"]


@covers(v3="4.8.0-2", v3_1=False)
def test_retained_messages_take_an_eighth_of_the_memory(own_leveret):
    mqtt, payload = own_leveret(*SMALL_MEMORY), bytes(1_000_000)
    client = mqtt.connect(version=V5)
    codes = [client.try_publish(it, payload, retain=True) for it in "abcdea"]
    assert codes == [0x10] * 4 + [QUOTA_EXCEEDED, 0x10]
    old = mqtt.connect()
    old.send(mqtt.write.publish("e", payload, 1, retain=True))
    old.expect_closed()
    member = mqtt.connect().subscribe("$share/g/e")
    client.publish("e", payload, qos=0, retain=True)
    assert len(member.message().payload) == len(payload)
    client.publish("a", "", retain=True)
    client.publish("e", payload, retain=True)


def test_sessions_take_an_eighth_of_the_memory(own_leveret):
    mqtt, will = own_leveret(*SMALL_MEMORY), Will("t", bytes(65_000))
    for count in itertools.count():
        if mqtt.attempt(str(count), will=will).expect(Kind.CONNACK).code == QUOTA_EXCEEDED:
            break
        assert count < 64
    assert count > 60
    mqtt.attempt(will=will, version=V3_1_1).expect_refused(None, 3)
    mqtt.connect("0", will=will)
    mqtt.connect().ping()


def test_sessions_whose_queues_are_gone_give_their_memory_back(own_leveret):
    mqtt = own_leveret(*SMALL_MEMORY)
    will = Will("t", bytes(65_000), properties={"will_delay": 600})
    for _ in range(100):
        client = mqtt.session(will=will).subscribe("a")
        client.disconnect(0x04)
        mqtt.broker.api("DELETE", f"queues/%2F/mqtt-subscription-{client.id}")


def test_full_queue_refuses_a_message_for_all_subscribers(mqtt):
    away, present = mqtt.session().subscribe(mqtt.topic, 1), mqtt.subscriber()
    away.disconnect()
    policy = {"max-length": 1, "overflow": "reject-publish"}
    mqtt.broker.api("PUT", f"policies/%2F/{away.id}", pattern=away.id, definition=policy)
    assert [present.try_publish(mqtt.topic, it) for it in "ab"] == [0, QUOTA_EXCEEDED]
    assert present.payloads() == mqtt.session(away.id).payloads() == ["a"]
    mqtt.session(away.id).disconnect()
    # An older client is closed, but only after the ack of what was taken.
    old = mqtt.connect(version=V3_1_1)
    old.send(*[old.write.publish(mqtt.topic, qos=1, id=it) for it in [1, 2]])
    assert [(it.kind, it.id) for it in old.until_closed()] == [(Kind.PUBACK, 1)]
