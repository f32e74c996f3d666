"""Eclipse Paho's Python client."""

import queue

import pytest
from client import unique
from packets import V5
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from statements import every_version


def properties(kind, **values):
    it = Properties(kind)
    for name, value in values.items():
        setattr(it, name, value)
    return it


class Paho:
    """Runs the client's loop in the test's thread, until what the test waits for has happened."""

    def __init__(self, mqtt, id=None, is_persistent=False, will=None, transport="tcp"):
        self.events = {it: queue.SimpleQueue() for it in ["connect", "subscribe", "message"]}
        self.timeout, is_v5 = mqtt.broker.timeout, mqtt.version == V5
        self.client = Client(
            CallbackAPIVersion.VERSION2,
            id or unique(),
            clean_session=None if is_v5 else not is_persistent,
            protocol=MQTTProtocolVersion(mqtt.version),
            transport=transport,
        )
        for name, events in self.events.items():
            setattr(self.client, f"on_{name}", lambda _, __, *it, to=events: to.put(it))
        self.client.username_pw_set("guest", "guest")
        if will:
            self.client.will_set(will, "gone", qos=1)
        options = {}
        if is_v5 and is_persistent:
            expiry = properties(PacketTypes.CONNECT, SessionExpiryInterval=600)
            options = {"clean_start": False, "properties": expiry}
        port = mqtt.broker.port if transport == "tcp" else mqtt.broker.http_port
        self.client.connect("127.0.0.1", port, **options)
        _, reason, _ = self.next("connect")
        assert reason == 0

    def run_until(self, condition):
        for _ in range(self.timeout * 100):
            if condition():
                return
            assert self.client.loop(0.1) == 0
        pytest.fail("the client waits in vain")

    def next(self, event):
        self.run_until(lambda: not self.events[event].empty())
        return self.events[event].get()

    def subscribe(self, filter, qos):
        self.client.subscribe(filter, qos)
        assert self.next("subscribe")[1] == [qos]
        return self

    def publish(self, topic, payload, qos=1, **options):
        self.run_until(self.client.publish(topic, payload, qos, **options).is_published)

    def message(self):
        return self.next("message")[0]

    def disconnect(self):
        self.client.disconnect()


@every_version
@pytest.mark.parametrize("transport", ["tcp", "websockets"])
def test_publish_and_subscribe_at_each_level(mqtt, transport):
    subscriber = Paho(mqtt, transport=transport).subscribe(f"{mqtt.topic}/+", 2)
    publisher = Paho(mqtt, transport=transport)
    for qos in range(3):
        sent = f"{mqtt.topic}/a.{qos}", b"%d" % qos * 10 ** (2 * qos + 1), qos
        publisher.publish(*sent)
        it = subscriber.message()
        assert (it.topic, it.payload, it.qos) == sent


@every_version
def test_persistent_session_gets_its_backlog(mqtt):
    id = unique()
    Paho(mqtt, id, is_persistent=True).subscribe(mqtt.topic, 2).disconnect()
    publisher = Paho(mqtt)
    for payload in "abc":
        publisher.publish(mqtt.topic, payload, 2)
    back = Paho(mqtt, id, is_persistent=True)
    assert [back.message().payload for _ in range(3)] == [b"a", b"b", b"c"]


@every_version
def test_retained_status_and_will(mqtt):
    device = Paho(mqtt, will=mqtt.topic)
    device.publish(mqtt.topic, "here", retain=True)
    watcher = Paho(mqtt).subscribe(f"{mqtt.topic}/#", 1)
    device.client.socket().close()
    got = [watcher.message() for _ in range(2)]
    assert [(it.payload, it.retain) for it in got] == [(b"here", True), (b"gone", False)]


def test_request_and_response_with_a_shared_subscription(mqtt):
    worker = Paho(mqtt).subscribe(f"$share/workers/{mqtt.topic}", 1)
    caller = Paho(mqtt).subscribe(f"{mqtt.topic}/reply", 1)
    asked = {"ResponseTopic": f"{mqtt.topic}/reply", "CorrelationData": b"\0\1"}
    caller.publish(mqtt.topic, "2+2", properties=properties(PacketTypes.PUBLISH, **asked))
    request = worker.message().properties
    answer = properties(PacketTypes.PUBLISH, CorrelationData=request.CorrelationData)
    worker.publish(request.ResponseTopic, "4", properties=answer)
    reply = caller.message()
    assert (reply.payload, reply.properties.CorrelationData) == (b"4", b"\0\1")
