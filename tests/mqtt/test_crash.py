"""What has been acknowledged outlasts a killed broker."""

from brokers import ANONYMOUS
from packets import Kind, Will
from statements import only_leveret


@only_leveret
def test_sessions_wills_and_each_step_of_qos_2_outlast_a_crash(own_leveret):
    mqtt = own_leveret(ANONYMOUS)
    empty = mqtt.session(will=Will("wills/a", qos=1))
    subscriber = mqtt.session().subscribe("a.b", 2).subscribe("wills/+", 1)
    publisher = mqtt.session()
    publisher.publish("a.b", "released", 2)
    publisher.publish("a.b", "sent", 2, retain=True, user=[("n", "v")])
    released, sent = subscriber.delivery(), subscriber.delivery()
    subscriber.ack(Kind.PUBREC, released.id)
    subscriber.expect(Kind.PUBREL, released.id)
    subscriber.drop()
    publisher.send(mqtt.write.publish("a.b", "received", 2, id=7))
    publisher.expect(Kind.PUBREC, 7)

    mqtt.broker.crash_and_restart()

    publisher = mqtt.session(publisher.id)
    publisher.send(mqtt.write.publish("a.b", "received", 2, id=7, dup=True))
    publisher.expect(Kind.PUBREC, 7)
    assert publisher.release(7).code == 0
    assert mqtt.session(empty.id).connack.session_present
    subscriber = mqtt.session(subscriber.id)
    subscriber.expect(Kind.PUBREL, released.id)
    again, *rest = subscriber.messages()
    assert (again.id, again.payload, again.dup) == (sent.id, b"sent", True)
    assert [(it.payload, it.dup) for it in rest if it.qos == 2] == [(b"received", False)]
    assert [it.payload for it in rest if it.qos == 1] == [b"gone"]
    (retained,) = mqtt.connect().subscribe("a.b").messages()
    assert (retained.payload, retained.properties) == (b"sent", {"user": [("n", "v")]})
