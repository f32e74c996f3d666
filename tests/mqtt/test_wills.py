"""Wills that have no delay. test_timers.py has the others."""

import pytest
from packets import Will
from statements import covers

ENDINGS = {
    "lost": lambda mqtt, client: client.drop(),
    "malformed packet": lambda mqtt, client: client.send(b"\0\0"),
    "clean take-over": lambda mqtt, client: mqtt.connect(client.id),
    "resuming take-over": lambda mqtt, client: mqtt.session(client.id),
}


@covers("3.1.2-8 3.1.2-10 3.1.2-12", "3.1.2-7..8 3.1.2-10")
@pytest.mark.parametrize("ending", ENDINGS)
def test_will_is_published_once(mqtt, ending):
    watcher, client = mqtt.subscriber(), mqtt.session(will=Will(mqtt.topic))
    assert watcher.messages() == []
    ENDINGS[ending](mqtt, client)
    assert watcher.message().payload == b"gone"
    mqtt.session(client.id).drop()
    mqtt.connect(client.id)
    assert watcher.messages() == []


@covers("3.1.2-10 3.14.4-3", "3.1.2-10 3.14.4-3")
@pytest.mark.parametrize("is_clean", [False, True])
def test_disconnect_discards_it(mqtt, is_clean):
    watcher = mqtt.subscriber()
    client = (mqtt.connect if is_clean else mqtt.session)(will=Will(mqtt.topic))
    client.disconnect()
    mqtt.connect(client.id)
    assert watcher.messages() == []


@covers(v5="3.1.2-8")
@pytest.mark.parametrize("code", [0x04, 0x80])
def test_disconnect_with_another_reason_keeps_it(mqtt, code):
    watcher = mqtt.subscriber()
    mqtt.connect(will=Will(mqtt.topic)).disconnect(code)
    assert watcher.message().payload == b"gone"


@covers("3.1.2-9 3.1.2-14 3.1.2-16..17", "3.1.2-9 3.1.2-12 3.1.2-14..15")
@pytest.mark.parametrize("qos, retain", [(0, True), (1, False), (2, True)])
def test_will_has_its_level_and_may_be_retained(mqtt, qos, retain):
    watcher = mqtt.subscriber(2)
    mqtt.connect(will=Will(mqtt.topic, qos=qos, retain=retain)).drop()
    assert watcher.message().qos == qos
    later = mqtt.subscriber(2).messages()
    assert [(it.qos, it.retain) for it in later] == [(qos, True)] * retain


@covers(v5="3.1.2-8")
@pytest.mark.parametrize("expiry", [0, 600])
def test_end_of_the_session_cuts_the_delay_short(mqtt, expiry):
    watcher, will = mqtt.subscriber(), Will(mqtt.topic, properties={"will_delay": 600})
    client = mqtt.connect(will=will, session_expiry=expiry)
    client.drop()
    if expiry:
        assert watcher.messages() == []
        mqtt.connect(client.id)
    assert watcher.message().payload == b"gone"
