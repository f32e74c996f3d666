"""A client on a bare socket, which sends only what a test tells it to."""

import itertools
import socket
import uuid
from contextlib import suppress

from packets import V5, Kind, Will, Writer, packet, parse, read_variable, variable

PING = packet(Kind.PINGREQ)


def unique():
    return uuid.uuid4().hex[:12]


class Closed(AssertionError):
    """The server has closed the connection."""


class Stream:
    """TCP."""

    def __init__(self, port, timeout):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")

    def send(self, data):
        # What the server has said before it closed is still to be read.
        with suppress(ConnectionError):
            self.socket.sendall(data)

    def take(self, count):
        with suppress(ConnectionError):
            if len(data := self.input.read(count)) == count:
                return data
        raise Closed

    def close(self):
        self.input.close()
        self.socket.close()


class Client:
    def __init__(self, stream, version):
        self.stream, self.version, self.write = stream, version, Writer(version)
        self.id = self.connack = None
        self.max_packet_size = float("inf")
        self.packet_ids = itertools.count(1000)
        # Packets that have come while another kind was awaited.
        self.unread = []

    def send(self, *packets):
        self.stream.send(b"".join(packets))

    def receive(self):
        take = self.stream.take
        (first_byte,), length = take(1), read_variable(take)
        it = parse(first_byte, take(length), self.version)
        assert 1 + len(variable(length)) + length <= self.max_packet_size
        assert (it.kind == Kind.CONNACK) == (self.connack is None), "one CONNACK comes, and first"
        if it.kind == Kind.CONNACK:
            self.connack = it
        return it

    def expect(self, kind, id=None):
        while not (found := next((it for it in self.unread if it.kind == kind), None)):
            self.unread.append(self.receive())
            assert kind == Kind.DISCONNECT or self.unread[-1].kind != Kind.DISCONNECT, self.unread
        self.unread.remove(found)
        assert id in (None, found.id), found
        return found

    def until_closed(self):
        """Returns the packets that came first."""
        with suppress(Closed):
            while True:
                self.unread.append(self.receive())
        return self.unread

    def expect_closed(self, *codes):
        """Version 5 must be told one of these reason codes, and any other nothing."""
        told = [(it.kind, it.code) for it in self.until_closed()]
        assert told in ([[(Kind.DISCONNECT, it)] for it in codes] if self.version == V5 else [[]])

    def expect_refused(self, code, old_code=None):
        """Without an `old_code`, the versions before 5 get no answer."""
        told = [(it.kind, it.code) for it in self.until_closed()]
        due = code if self.version == V5 else old_code
        assert told == ([] if due is None else [(Kind.CONNACK, due)])

    def send_connect(self, id=None, **options):
        self.id = unique() if id is None else id
        if self.version == V5:
            self.max_packet_size = options.get("maximum_packet_size", float("inf"))
        self.send(self.write.connect(self.id, **options))
        return self

    def accepted(self):
        assert self.expect(Kind.CONNACK).code == 0, self.connack
        return self

    def ping(self):
        self.send(PING)
        self.expect(Kind.PINGRESP)

    def exchange(self, kind, make, *arguments, **options):
        """Sends a packet with a new id, and returns the answer of this kind."""
        id = next(self.packet_ids)
        self.send(make(*arguments, id=id, **options))
        return self.expect(kind, id)

    def try_subscribe(self, *pairs, **properties):
        return self.exchange(Kind.SUBACK, self.write.subscribe, *pairs, **properties).codes

    def subscribe(self, filter, options=0, **properties):
        assert self.try_subscribe((filter, options), **properties) == [options & 3]
        return self

    def unsubscribe(self, *filters):
        return self.exchange(Kind.UNSUBACK, self.write.unsubscribe, *filters).codes

    def ack(self, kind, id, code=0):
        self.send(self.write.ack(kind, id, code))

    def release(self, id):
        self.ack(Kind.PUBREL, id)
        return self.expect(Kind.PUBCOMP, id)

    def try_publish(self, topic, payload=b"x", qos=1, **options):
        """Returns the reason code once the server has handled the message."""
        if qos == 0:
            self.send(self.write.publish(topic, payload, **options), PING)
            return self.expect(Kind.PINGRESP).code
        kind = Kind.PUBACK if qos == 1 else Kind.PUBREC
        answer = self.exchange(kind, self.write.publish, topic, payload, qos, **options)
        if qos == 2 and answer.code < 0x80:
            assert self.release(answer.id).code == 0
        return answer.code

    def publish(self, *arguments, **options):
        assert self.try_publish(*arguments, **options) < 0x80

    def delivery(self):
        """The next message, which is left unacknowledged."""
        return self.expect(Kind.PUBLISH)

    def complete(self, message):
        if message.qos == 1:
            self.ack(Kind.PUBACK, message.id)
        elif message.qos == 2:
            self.ack(Kind.PUBREC, message.id)
            self.expect(Kind.PUBREL, message.id)
            self.ack(Kind.PUBCOMP, message.id)
        return message

    def message(self):
        return self.complete(self.delivery())

    def messages(self):
        """All that the server has for this client, which it sends before a new marker."""
        marker, found = f"$marker/{unique()}", []
        self.send(self.write.subscribe((marker, 1)), self.write.publish(marker, qos=1))
        while (it := self.message()).topic != marker:
            found.append(it)
        self.expect(Kind.SUBACK, 1)
        self.expect(Kind.PUBACK, 1)
        self.ping()
        assert not self.unread
        return found

    def payloads(self):
        return [it.payload.decode() for it in self.messages()]

    def disconnect(self, code=0, **properties):
        self.send(self.write.disconnect(code, **properties))
        self.until_closed()

    def drop(self):
        """Leaves without a DISCONNECT, and waits until the server has noticed."""
        self.stream.socket.shutdown(socket.SHUT_WR)
        self.until_closed()


class Clients:
    """Those of one test, with a topic that no other test has."""

    def __init__(self, broker, version):
        self.broker, self.version, self.write = broker, version, Writer(version)
        self.topic, self.all = unique(), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for it in self.all:
            it.stream.close()

    def open(self, version=None, stream=None):
        stream = stream or Stream(self.broker.port, self.broker.timeout)
        self.all.append(Client(stream, version or self.version))
        return self.all[-1]

    def attempt(self, id=None, *, version=None, **options):
        return self.open(version).send_connect(id, **options)

    def connect(self, id=None, **options):
        return self.attempt(id, **options).accepted()

    def session(self, id=None, **options):
        """Makes or resumes a session that outlasts its connection."""
        return self.connect(id, **{"clean": False, "session_expiry": 600, **options})

    def subscriber(self, options=0, **properties):
        """To the test's topic and all below it."""
        return self.connect().subscribe(f"{self.topic}/#", options, **properties)

    def publish(self, *payloads, qos=1, **options):
        """To the test's topic."""
        publisher = self.connect()
        for payload in payloads:
            publisher.publish(self.topic, payload, qos, **options)

    def let_pass(self, seconds):
        """Waits by the broker's clock, for a will with that delay."""
        will = Will(unique(), properties={"will_delay": seconds})
        watcher = self.connect().subscribe(will.topic)
        self.session(version=V5, will=will).drop()
        watcher.message()
