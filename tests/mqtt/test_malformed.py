"""A wrong packet closes its own connection, with the specification's answer, and no other."""

import pytest
from client import PING
from packets import MALFORMED, PROTOCOL_ERROR, V3_1_1, V5, Kind, Will, Writer, packet, string
from statements import note_tested

BAD_TEXTS = {
    "invalid UTF-8": b"a\xc3\x28",
    "overlong UTF-8": b"a\xc0\xaf",
    "surrogate": b"a\xed\xa0\x80",
    "zero byte": b"a\0",
    "control character": b"a\x1f",
    "non-character": "a\uffff",
}
BAD_TOPIC, BAD_ALIAS = 0x90, 0x94


def case(name, make, code, v3=None, v5=None):
    """`make` takes a `Writer`. `code` is for version 5; `v3` and `v5` are as for `covers`."""
    names = {V3_1_1: "v3.1.1", V5: "v5"}
    return [
        pytest.param(it, make(Writer(it)), code, id=f"{name}-{names[it]}")
        for it in note_tested(v3, v5)
    ]


def with_flags(data, flags):
    return bytes([data[0] & 0xF0 | flags]) + data[1:]


def resized(data, change):
    """A short packet with bytes more or fewer at its end."""
    return packet(data[0], data[2:] + bytes(change) if change > 0 else data[2:change])


def connect(name, code=MALFORMED, v3=None, v5=None, id="id", **options):
    return case(name, lambda it: it.connect(id, **options), code, v3, v5)


def publish(name, code, v3=None, v5=None, topic="t", **options):
    return case(name, lambda it: it.publish(topic, **options), code, v3, v5)


def subscribe(name, code, v3=None, v5=None, filter="t", options=0, **more):
    return case(name, lambda it: it.subscribe((filter, options), **more), code, v3, v5)


def raw(name, data, code, v3=None, v5=None):
    return case(name, lambda _: data, code, v3, v5)


LOGIN, NUL = ("guest", "guest"), "a\0"
CONNECTS = [
    *connect("reserved flag", v3="3.1.2-3 3.1.4-1 3.2.2-6", v5="3.1.2-3 3.1.4-1", flip=0x01),
    *connect("level without a will", v3="3.1.2-11 3.1.2-13", v5="3.1.2-11", flip=0x08),
    *connect("retain without a will", v3="3.1.2-15", v5="3.1.2-13", flip=0x20),
    *connect("will of QoS 3", v3="3.1.2-14", v5="3.1.2-12", will=Will("t", qos=3)),
    *connect("missing will", v3="3.1.2-9", v5="3.1.2-9", flip=0x04),
    *connect("unflagged will", v3="3.1.2-11", v5="", will=Will("t"), flip=0x04),
    *connect("unflagged user", v3="3.1.2-18", v5="3.1.2-16", login=("guest", None), flip=0x80),
    *connect("missing user", v3="3.1.2-19", v5="3.1.2-17", flip=0x80),
    *connect("unflagged password", v3="3.1.2-20", v5="3.1.2-18", login=LOGIN, flip=0x40),
    *connect("missing password", v3="3.1.2-21", v5="3.1.2-19", login=("guest", None), flip=0x40),
    *connect("password without a user", v3="3.1.2-22", login=(None, "guest")),
    *case("no client id", lambda it: resized(it.connect(""), -2), MALFORMED, "3.1.3-3", "3.1.3-3"),
    *connect("bad client id", v3="3.1.3-4", v5="3.1.3-4", id=NUL),
    *connect("bad will topic", v3="3.1.3-10", v5="3.1.3-11", will=Will(NUL)),
    *connect("bad user name", v3="3.1.3-11", v5="3.1.3-12", login=(NUL, "guest")),
    *connect("wildcard in a will", BAD_TOPIC, "4.7.1-1", "4.7.0-1", will=Will("t/#")),
    *connect("empty will topic", BAD_TOPIC, "4.7.3-1", "4.7.3-1", will=Will("")),
    *connect("receive maximum 0", PROTOCOL_ERROR, v5="", receive_maximum=0),
    *connect("repeated property", PROTOCOL_ERROR, v5="", session_expiry=[1, 1]),
    *connect("flag of 2", PROTOCOL_ERROR, v5="", request_problem_information=2),
    *connect("data without a method", PROTOCOL_ERROR, v5="", authentication_data=b"x"),
    *connect("foreign property", v5="", topic_alias=1),
    *connect("foreign will property", v5="", will=Will("t", properties={"session_expiry": 1})),
]

SOUND = {
    "PUBACK": (lambda it: it.ack(Kind.PUBACK, 1), "2.2.2-1..2", "2.1.3-1"),
    "PUBREC": (lambda it: it.ack(Kind.PUBREC, 1), "", ""),
    "PUBREL": (lambda it: it.ack(Kind.PUBREL, 1), "3.6.1-1", "3.6.1-1"),
    "PUBCOMP": (lambda it: it.ack(Kind.PUBCOMP, 1), "", ""),
    "SUBSCRIBE": (lambda it: it.subscribe(("t", 0)), "3.8.1-1", "3.8.1-1"),
    "UNSUBSCRIBE": (lambda it: it.unsubscribe("t"), "3.10.1-1", "3.10.1-1"),
    "PINGREQ": (lambda _: PING, "", ""),
    "DISCONNECT": (lambda it: it.disconnect(), "3.14.1-1", "3.14.1-1"),
}
PACKETS = [
    *raw("type 0", b"\0\0", MALFORMED, "4.8.0-1", "4.13.1-1"),
    *raw("length of five bytes", b"\x30\x80\x80\x80\x80\x01", MALFORMED, "", ""),
    *raw("padded length", b"\xc0\x80\x00", MALFORMED, v5="1.5.5-1"),
    *case("second CONNECT", lambda it: it.connect("id"), PROTOCOL_ERROR, "3.1.0-2", "3.1.0-2"),
    *raw("AUTH", packet(Kind.AUTH), PROTOCOL_ERROR, "", "4.12.0-7"),
    *raw("AUTH with flags", packet(Kind.AUTH | 1), MALFORMED, v5="3.15.1-1"),
    *publish("QoS 3", MALFORMED, "3.3.1-4", "3.3.1-4", qos=3),
    *publish("duplicate of QoS 0", MALFORMED, "3.3.1-2", "3.3.1-2", dup=True),
    *publish("publish with id 0", PROTOCOL_ERROR, "2.3.1-1", "2.2.1-3", qos=1, id=0),
    *publish("topic with #", BAD_TOPIC, "3.3.2-2 4.7.1-1", "3.3.2-2 4.7.0-1", topic="t/#"),
    *publish("topic with +", BAD_TOPIC, "3.3.2-2", "3.3.2-2", topic="t+"),
    *publish("empty topic", PROTOCOL_ERROR, "4.7.3-1", "4.7.3-1", topic=""),
    *raw("topic beyond the packet", packet(Kind.PUBLISH, b"\0\x09t"), MALFORMED, "", ""),
    *raw("no properties", packet(Kind.PUBLISH, string("t")), MALFORMED, v5="2.2.2-1"),
    *raw("unknown property", packet(Kind.PUBLISH, string("t"), b"\2\x7f\0"), MALFORMED, v5=""),
    *raw("cut property", packet(Kind.PUBLISH, string("t"), b"\2\2\0\0\0\0"), MALFORMED, v5=""),
    *publish("alias 0", BAD_ALIAS, v5="3.3.2-8", topic_alias=0),
    *publish("alias 11", BAD_ALIAS, v5="3.2.2-17 3.3.2-9", topic_alias=11),
    *publish("unknown alias", PROTOCOL_ERROR, v5="", topic="", topic_alias=1),
    *publish("bad response topic", MALFORMED, v5="3.3.2-13", response_topic=NUL),
    *publish("wild response topic", PROTOCOL_ERROR, v5="3.3.2-14", response_topic="t/+"),
    *publish("bad content type", MALFORMED, v5="3.3.2-19", content_type=NUL),
    *publish("bad property name", MALFORMED, v5="1.5.7-1", user=[(NUL, "v")]),
    *publish("bad property value", MALFORMED, v5="1.5.7-1", user=[("n", NUL)]),
    *publish("publish with a subscription id", PROTOCOL_ERROR, v5="3.3.4-6", subscription_id=1),
    *publish("repeated content type", PROTOCOL_ERROR, v5="", content_type=["a", "a"]),
    *case("ack with id 0", lambda it: it.ack(Kind.PUBACK, 0), PROTOCOL_ERROR, "", ""),
    *raw("cut ack", packet(Kind.PUBACK, b"\1"), MALFORMED, "", ""),
    *case(
        "ack with a foreign code", lambda it: it.ack(Kind.PUBREL, 1, 0x80), PROTOCOL_ERROR, "", ""
    ),
    *subscribe("subscribe with id 0", PROTOCOL_ERROR, "2.3.1-1", "2.2.1-3", id=0),
    *case("empty SUBSCRIBE", lambda it: it.subscribe(), PROTOCOL_ERROR, "3.8.3-3", "3.8.3-2"),
    *case("no options", lambda it: resized(it.subscribe(("t", 0)), -1), MALFORMED, "", ""),
    *subscribe("bad filter", MALFORMED, "3.8.3-1 4.7.3-2", "3.8.3-1 4.7.3-2", filter=NUL),
    *subscribe("empty filter", MALFORMED, "4.7.3-1", "4.7.3-1", filter=""),
    *subscribe("# within a level", MALFORMED, "4.7.1-2", "4.7.1-1", filter="t#"),
    *subscribe("# before the end", MALFORMED, "4.7.1-2", "4.7.1-1", filter="#/t"),
    *subscribe("+ within a level", MALFORMED, "4.7.1-3", "4.7.1-2", filter="t/+t"),
    *subscribe("subscription of QoS 3", PROTOCOL_ERROR, "3.8.3-4", "", options=3),
    *subscribe("reserved option", MALFORMED, "3.8.3-4", "3.8.3-5", options=0x40),
    *subscribe("option of version 5", None, "3.8.3-4", options=0x04),
    *subscribe("retain handling 3", PROTOCOL_ERROR, v5="", options=0x30),
    *subscribe("subscription id 0", PROTOCOL_ERROR, v5="", subscription_id=0),
    *subscribe("shared and no-local", PROTOCOL_ERROR, v5="3.8.3-4", filter="$share/g/t", options=4),
    *subscribe("group without a name", MALFORMED, v5="4.8.2-1", filter="$share//t"),
    *subscribe("group with a wildcard", MALFORMED, v5="4.8.2-2", filter="$share/+/t"),
    *subscribe("group without a filter", MALFORMED, v5="4.8.2-2", filter="$share/g"),
    *subscribe("group with an empty filter", MALFORMED, v5="4.8.2-2", filter="$share/g/"),
    *case("unsubscribe with id 0", lambda it: it.unsubscribe("t", id=0), PROTOCOL_ERROR, "", ""),
    *case("empty UNSUBSCRIBE", lambda it: it.unsubscribe(), PROTOCOL_ERROR, "3.10.3-2", "3.10.3-2"),
    *case("bad unsubscription", lambda it: it.unsubscribe(NUL), MALFORMED, "3.10.3-1", "3.10.3-1"),
    *raw("PINGREQ with a body", resized(PING, 1), MALFORMED, "", ""),
    *case("DISCONNECT with a foreign code", lambda it: it.disconnect(1), PROTOCOL_ERROR, "", ""),
]
for name, text in BAD_TEXTS.items():
    PACKETS += publish(f"topic with {name}", MALFORMED, "1.5.3-1..2", "1.5.4-1..2", topic=text)
for name, (make, v3, v5) in SOUND.items():
    flagged = lambda it, make=make: with_flags(make(it), 1)  # noqa: E731
    PACKETS += case(f"flags of {name}", flagged, MALFORMED, v3, v5)
for kind in [Kind.CONNACK, Kind.SUBACK, Kind.UNSUBACK, Kind.PINGRESP]:
    PACKETS += raw(f"the server's {kind.name}", packet(kind), PROTOCOL_ERROR, "", "")


@pytest.fixture
def bystander(mqtt):
    return mqtt.subscriber().subscribe("t")


@pytest.mark.parametrize("version, data, code", CONNECTS)
def test_wrong_connect(mqtt, bystander, data, code):
    client = mqtt.open()
    client.send(data, mqtt.write.publish("t"), mqtt.write.disconnect())
    if mqtt.broker.gives_exact_reasons:
        client.expect_refused(code)
    assert all(it.code >= 0x80 for it in client.until_closed())
    assert bystander.messages() == []


@pytest.mark.parametrize("version, data, code", PACKETS)
def test_wrong_packet(mqtt, bystander, data, code):
    client = mqtt.connect(will=Will(mqtt.topic))
    client.send(data, PING, mqtt.write.disconnect())
    if mqtt.broker.gives_exact_reasons:
        client.expect_closed(code)
    assert all(it.kind == Kind.DISCONNECT for it in client.until_closed())
    assert bystander.message().payload == b"gone"
    assert bystander.messages() == []


@pytest.mark.versions(V3_1_1, V5)
@pytest.mark.parametrize("qos, kind", [(1, Kind.PUBREC), (2, Kind.PUBACK), (2, Kind.PUBCOMP)])
def test_wrong_kind_of_acknowledgement_loses_no_message(mqtt, qos, kind):
    client = mqtt.session().subscribe(mqtt.topic, qos)
    mqtt.publish("x", qos=qos)
    client.ack(kind, client.delivery().id)
    client.expect_closed(PROTOCOL_ERROR)
    assert mqtt.session(client.id).payloads() == ["x"]


@pytest.mark.versions(V3_1_1, V5)
def test_half_a_message_is_not_published(mqtt, bystander):
    for size in [100, 1 << 20]:
        client = mqtt.connect()
        client.send(mqtt.write.publish("t", bytes(size))[:-1])
        client.drop()
    assert bystander.messages() == []
