"""Subscribing, matching and unsubscribing."""

import pytest
from packets import NO_LOCAL, V5, Kind
from statements import covers, every_version, only_leveret

# Under the test's own topic: each filter, and the topics that it matches.
MATCHES = {
    "a": ["a"],
    "A": ["A"],
    "a/": ["a/"],
    "a/b": ["a/b"],
    "a.b": ["a.b"],
    "*": ["*"],
    "a/*": ["a/*"],
    "a/#": ["a", "a/", "a/b", "a/*", "a/b/c", "a//c"],
    "a/+": ["a/", "a/b", "a/*"],
    "a/+/c": ["a/b/c", "a//c"],
    "a/+/#": ["a/", "a/b", "a/*", "a/b/c", "a//c"],
    "+/a": ["/a"],
    "+": ["a", "A", "a.b", "*", " a", "$a", "\u00e9", "e\u0301", "\ufeffa", "\U0001f407"],
    "\u00e9": ["\u00e9"],
    "\ufeffa": ["\ufeffa"],
}
TOPICS = sorted({topic for topics in MATCHES.values() for topic in topics})


@covers("1.5.3-3 3.3.2-1 3.3.2-3 3.8.3-2 4.7.3-4", "1.5.4-3 3.3.2-1 3.3.2-3 4.7.3-4")
@pytest.mark.parametrize("is_retained", [False, True])
def test_filters_match_by_levels_and_by_bytes(mqtt, is_retained):
    def publish_all():
        publisher = mqtt.connect()
        for topic in TOPICS:
            publisher.publish(f"{mqtt.topic}/{topic}", topic, qos=0, retain=is_retained)

    if is_retained:
        publish_all()
    subscribers = {it: mqtt.connect().subscribe(f"{mqtt.topic}/{it}") for it in MATCHES}
    if not is_retained:
        publish_all()
    for filter, subscriber in subscribers.items():
        got = sorted((it.topic, it.payload.decode()) for it in subscriber.messages())
        assert got == [(f"{mqtt.topic}/{it}", it) for it in sorted(MATCHES[filter])], filter


@covers("1.5.3-3", "1.5.4-3")
def test_byte_order_mark_at_the_start_is_kept(mqtt):
    marked, plain = mqtt.connect().subscribe("\ufeff" + mqtt.topic), mqtt.subscriber()
    plain.publish("\ufeff" + mqtt.topic)
    assert marked.message().topic == "\ufeff" + mqtt.topic
    assert plain.messages() == []


@covers("4.7.2-1", "4.7.2-1")
@pytest.mark.parametrize("filter", ["#", "+/{}", "+/#"])
def test_leading_wildcard_does_not_match_a_dollar(mqtt, filter):
    topic, publisher = f"$app/{mqtt.topic}", mqtt.connect()
    publisher.publish(topic, "retained", retain=True)
    wild, exact = (mqtt.connect().subscribe(it.format(mqtt.topic)) for it in [filter, "$app/{}/#"])
    publisher.publish(topic, "live")
    publisher.publish(f"/{mqtt.topic}")
    assert [it.topic for it in wild.messages() if mqtt.topic in it.topic] == [f"/{mqtt.topic}"]
    assert exact.payloads() == ["retained", "live"]


@covers("4.7.3-3", "4.7.3-3")
def test_longest_topics_are_told_apart_by_their_last_byte(mqtt):
    first, second = (mqtt.topic.ljust(65_534, "x") + it for it in "ab")
    subscriber = mqtt.session().subscribe(first, 1)
    for topic in [first, second]:
        subscriber.publish(topic, topic[-1])
    assert [(it.topic == first, it.payload) for it in subscriber.messages()] == [(True, b"a")]


@covers("2.3.1-7 3.8.4-1..2 3.8.4-4..5 3.9.3-1..2", "2.2.1-6 3.8.4-1..2 3.8.4-5..7 3.9.3-1..2")
def test_one_suback_answers_each_filter_in_order(mqtt):
    client = mqtt.connect()
    pairs = [(f"{mqtt.topic}/{name}", qos) for name, qos in zip("abca", [2, 0, 2, 1], strict=True)]
    assert client.try_subscribe(*pairs) == [2, 0, 2, 1]
    for name in "abc":
        client.publish(f"{mqtt.topic}/{name}", qos=2)
    assert [it.qos for it in client.messages()] == [1, 0, 2]


@covers("3.8.4-3", "3.8.4-3..4")
def test_same_filter_replaces_its_subscription_and_loses_nothing(mqtt):
    client = mqtt.connect(receive_maximum=1).subscribe(mqtt.topic, 2)
    mqtt.publish(*"abc", qos=2)
    client.subscribe(mqtt.topic, 1)
    mqtt.publish("d", qos=2)
    got = [client.message() for _ in range(4)]
    assert ([it.payload for it in got], got[-1].qos) == ([b"a", b"b", b"c", b"d"], 1)
    assert client.messages() == []


@covers("3.3.5-1", "3.3.4-2")
@pytest.mark.parametrize("levels", [(0, 2), (2, 0)])
def test_overlapping_subscriptions_give_one_copy_at_the_higher_level(mqtt, levels):
    client = mqtt.subscriber(levels[0]).subscribe(mqtt.topic, levels[1])
    mqtt.publish("x", qos=2)
    assert [it.qos for it in client.messages()] == [2]


@covers(v5="3.3.4-3..4")
def test_message_has_the_ids_of_all_matching_subscriptions(mqtt):
    client = mqtt.subscriber(subscription_id=268_435_455).subscribe(mqtt.topic, subscription_id=1)
    client.subscribe(f"{mqtt.topic}/other", subscription_id=2)
    mqtt.publish("x")
    ids = [id for it in client.messages() for id in it.properties["subscription_id"]]
    assert sorted(ids) == [1, 268_435_455]


@covers(v5="3.8.4-3")
def test_new_subscription_replaces_the_id(mqtt):
    client = mqtt.connect().subscribe(mqtt.topic, subscription_id=1)
    for properties in [{"subscription_id": [2]}, {}]:
        client.subscribe(mqtt.topic, **properties).publish(mqtt.topic)
        assert client.message().properties == properties


@covers(v5="3.8.3-3")
def test_no_local_keeps_only_the_clients_own_messages_from_it(mqtt):
    client, other = mqtt.session().subscribe(mqtt.topic, 1 | NO_LOCAL), mqtt.subscriber()
    client = mqtt.session(client.id)
    client.publish(mqtt.topic, "own")
    other.publish(mqtt.topic, "other's")
    assert client.payloads() == ["other's"]
    assert other.payloads() == ["own", "other's"]
    client.subscribe(f"{mqtt.topic}/#").publish(mqtt.topic, "wanted")
    assert [(it.payload, it.qos) for it in client.messages()] == [(b"wanted", 0)]


@covers("2.3.1-7 3.10.4-1..2 3.10.4-4..6", "2.2.1-6 3.10.4-1..2 3.10.4-4..6 3.11.3-1..2")
def test_unsubscribe_removes_exactly_the_named_filters(mqtt):
    client, under = mqtt.connect(), f"{mqtt.topic}/{{}}".format
    assert client.unsubscribe(mqtt.topic) == ([0x11] if mqtt.version == V5 else [])
    client.try_subscribe(*((under(it), 1) for it in ["a", "b/+", "c/d", "e/f"]))
    codes = client.unsubscribe(*map(under, ["a", "c/+", "b/+", "e.f", "a"]))
    assert codes == ([0, 0x11, 0, 0x11, 0x11] if mqtt.version == V5 else [])
    for topic in ["a", "b/x", "c/d", "e/f"]:
        client.publish(under(topic), topic)
    assert client.payloads() == ["c/d", "e/f"]


@covers("3.10.4-3", "3.10.4-3")
@pytest.mark.parametrize("qos", [1, 2])
def test_delivery_that_has_begun_ends_after_unsubscribe(mqtt, qos):
    client = mqtt.session().subscribe(mqtt.topic, qos)
    mqtt.publish("x", qos=qos)
    first = client.delivery()
    client.unsubscribe(mqtt.topic)
    client.drop()
    assert [(it.id, it.qos) for it in mqtt.session(client.id).messages()] == [(first.id, qos)]


@every_version
def test_unsubscribe_outlasts_the_connection(mqtt):
    client = mqtt.session().subscribe(mqtt.topic, 2).subscribe(mqtt.topic, 1)
    client = mqtt.session(client.id)
    client.unsubscribe(mqtt.topic)
    client.disconnect()
    mqtt.publish("x")
    assert mqtt.session(client.id).messages() == []


@every_version
def test_each_group_shares_its_messages_in_turn(mqtt):
    members = [mqtt.connect().subscribe(f"$share/{it}/{mqtt.topic}/#", 1) for it in "aaab"]
    plain = mqtt.subscriber()
    mqtt.publish(*"012345")
    *shares, alone = (it.payloads() for it in members)
    assert sorted(shares) == [["0", "3"], ["1", "4"], ["2", "5"]]
    assert alone == plain.payloads() == list("012345")


@covers(v5="4.8.2-3")
def test_each_member_gets_its_own_level(mqtt):
    members = [mqtt.connect().subscribe(f"$share/g/{mqtt.topic}", qos) for qos in range(3)]
    mqtt.publish(*"abc", qos=2)
    assert [[it.qos for it in member.messages()] for member in members] == [[0], [1], [2]]


@pytest.fixture
def served(mqtt):
    """A member that has been sent a message of QoS 2, that message, and another member."""
    first = mqtt.session().subscribe(f"$share/g/{mqtt.topic}", 2)
    mqtt.publish("x", qos=2)
    return first, first.delivery(), mqtt.connect().subscribe(f"$share/g/{mqtt.topic}", 2)


@covers(v5="4.8.2-4")
def test_shared_message_waits_for_its_member(mqtt, served):
    member, message, other = served
    member.drop()
    assert other.messages() == []
    assert [it.id for it in mqtt.session(member.id).messages()] == [message.id]


@covers(v5="4.8.2-5")
def test_shared_message_ends_with_its_members_session(mqtt, served):
    member, _, other = served
    mqtt.connect(member.id)
    mqtt.publish("y", "z")
    assert other.payloads() == ["y", "z"]


@covers(v5="4.8.2-6")
def test_refused_shared_message_goes_to_no_other_member(served):
    member, message, other = served
    member.ack(Kind.PUBREC, message.id, 0x80)
    assert member.messages() == other.messages() == []


def test_offline_member_keeps_its_turn(mqtt):
    filter = f"$share/g/{mqtt.topic}"
    away = mqtt.session().subscribe(filter, 1)
    away.disconnect()
    present = mqtt.connect().subscribe(filter, 1)
    mqtt.publish(*"abcd")
    assert sorted([present.payloads(), mqtt.session(away.id).payloads()]) == [
        ["a", "c"],
        ["b", "d"],
    ]


def test_offline_member_is_passed_over_for_qos_0(mqtt):
    filter = f"$share/g/{mqtt.topic}"
    mqtt.session().subscribe(filter, 1).disconnect()
    present = mqtt.connect().subscribe(filter, 1)
    mqtt.publish(*"abcd", qos=0)
    assert present.payloads() == list("abcd")


def test_members_other_subscription_does_not_give_it_the_groups_messages(mqtt):
    members = [
        mqtt.connect()
        .subscribe(f"$share/g/{mqtt.topic}", 1, subscription_id=1)
        .subscribe(mqtt.topic, 0, subscription_id=2)
        for _ in range(2)
    ]
    mqtt.publish(*"abcd")
    by_group = [
        [it.payload for it in member.messages() if 1 in it.properties["subscription_id"] or it.qos]
        for member in members
    ]
    assert sorted(by_group) == [[b"a", b"c"], [b"b", b"d"]]


def test_no_local_member_gets_its_own_message_only_in_its_turn(mqtt):
    filter = f"$share/g/{mqtt.topic}"
    author = mqtt.connect().subscribe(filter, 1).subscribe(mqtt.topic, 1 | NO_LOCAL)
    other = mqtt.connect().subscribe(filter, 1)
    for payload in "abcd":
        author.publish(mqtt.topic, payload)
    assert sorted([author.payloads(), other.payloads()]) == [["a", "c"], ["b", "d"]]


@only_leveret
def test_backlog_that_is_moved_to_another_member_keeps_its_level(mqtt):
    gone, heir = (mqtt.session().subscribe(f"$share/g/{mqtt.topic}", 2) for _ in range(2))
    gone.disconnect()
    heir.disconnect()
    mqtt.publish(*"ab", qos=2)
    path = f"queues/%2F/mqtt-subscription-{gone.id}/move"
    mqtt.broker.api("POST", path, to=f"mqtt-subscription-{heir.id}")
    assert [it.qos for it in mqtt.session(heir.id).messages()] == [2, 2]
