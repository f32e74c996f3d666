"""What takes seconds of real time. All of it starts at once, each case in a thread."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from client import Clients
from packets import Kind, Will
from statements import covers


def overlapped(case):
    def test(version, outcomes):
        outcomes[case, version].result()

    test.case = case
    return test


@pytest.fixture(scope="module")
def outcomes(request, broker):
    def run(case, version):
        with Clients(broker, version) as mqtt:
            case(mqtt)

    chosen = [it for it in request.session.items if it.module is request.module]
    keys = [(it.function.case, it.callspec.params["version"]) for it in chosen]
    with ThreadPoolExecutor(len(keys)) as pool:
        yield {key: pool.submit(run, *key) for key in keys}


@covers("3.1.2-24", "3.1.2-22 3.2.2-22")
@overlapped
def test_silent_client_is_closed_and_its_will_published(mqtt):
    watcher, start = mqtt.subscriber(), time.monotonic()
    mqtt.connect(keep_alive=1, will=Will(mqtt.topic)).expect_closed(0x8D)
    assert time.monotonic() - start > 1.2
    assert watcher.message().payload == b"gone"


@covers("3.1.2-24", "3.1.2-22", v3_1=False)
@overlapped
def test_any_packet_starts_the_keep_alive_anew(mqtt):
    client = mqtt.connect(keep_alive=2)
    mqtt.let_pass(1)
    last_sent = time.monotonic()
    client.publish(mqtt.topic)
    client.until_closed()
    assert time.monotonic() - last_sent > 2.5


@covers("4.1.0-2 4.4.0-1", "4.1.0-1 4.4.0-1")
@overlapped
def test_nothing_expires_or_is_sent_again_while_the_client_is_connected(mqtt):
    client = mqtt.session(session_expiry=1).subscribe(mqtt.topic, 1)
    mqtt.publish("unacknowledged")
    client.delivery()
    mqtt.let_pass(3)
    mqtt.publish("new")
    assert client.payloads() == ["new"]


@covers(v5="3.1.2-23 4.1.0-2")
@overlapped
def test_session_expires_by_its_latest_interval(mqtt):
    short, shortened = mqtt.session(session_expiry=1), mqtt.session()
    lengthened = mqtt.session(session_expiry=1)
    short.subscribe(mqtt.topic, 1).drop()
    shortened.disconnect(session_expiry=1)
    lengthened.disconnect(session_expiry=600)
    mqtt.publish("x")
    mqtt.let_pass(3)
    again = [mqtt.session(it.id) for it in [short, shortened, lengthened]]
    assert [it.connack.session_present for it in again] == [False, False, True]
    assert again[0].messages() == []


@covers(v5="3.1.2-8")
@overlapped
def test_will_waits_for_its_delay_or_the_end_of_its_session(mqtt):
    watcher, start = mqtt.subscriber(), time.monotonic()
    for delay, expiry in [(2, 600), (600, 2)]:
        will = Will(mqtt.topic, properties={"will_delay": delay})
        mqtt.session(will=will, session_expiry=expiry).drop()
    for _ in range(2):
        watcher.message()
        assert time.monotonic() - start > 1


@covers(v5="3.1.3-9")
@overlapped
def test_return_within_the_delay_cancels_the_will(mqtt):
    watcher = mqtt.subscriber()
    short, long = (
        mqtt.session(will=Will(mqtt.topic, properties={"will_delay": it})) for it in [1, 600]
    )
    long.drop()
    for it in [short, long]:
        mqtt.session(it.id).disconnect(session_expiry=1)
    mqtt.let_pass(3)
    assert watcher.messages() == []


@covers(v5="3.3.2-5..6")
@overlapped
def test_waiting_messages_age_and_expire(mqtt):
    away = mqtt.session().subscribe(f"{mqtt.topic}/#", 1)
    away.disconnect()
    publisher = mqtt.connect()
    for seconds in [600, 1, 601]:
        publisher.publish(f"{mqtt.topic}/{seconds}", retain=True, message_expiry=seconds)
    mqtt.let_pass(3)
    for client in [mqtt.session(away.id), mqtt.subscriber()]:
        left = {it.topic: it.properties["message_expiry"] for it in client.messages()}
        assert sorted(left) == [f"{mqtt.topic}/600", f"{mqtt.topic}/601"]
        assert 500 < left[f"{mqtt.topic}/600"] <= 598


@covers(v5="")
@overlapped
def test_exchange_of_qos_2_goes_on_after_its_message_has_expired(mqtt):
    present, away = (mqtt.session().subscribe(mqtt.topic, 2) for _ in range(2))
    mqtt.publish("x", qos=2, message_expiry=2)
    first, second = present.delivery(), away.delivery()
    away.drop()
    mqtt.let_pass(3)
    present.complete(first)
    back = mqtt.session(away.id)
    mqtt.publish("later")
    back.expect(Kind.PUBREL, second.id)
    assert back.payloads() == ["later"]


@covers(v5="4.3.3-13")
@overlapped
def test_publisher_may_release_a_message_that_has_expired(mqtt):
    publisher = mqtt.session()
    publisher.send(mqtt.write.publish(mqtt.topic, "x", 2, id=7, message_expiry=1))
    publisher.expect(Kind.PUBREC, 7)
    mqtt.let_pass(3)
    assert publisher.release(7).code == 0
