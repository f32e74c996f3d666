"""Just enough of an AMQP client for what `leveret bench` does not do: idling and misbehaving."""

import socket
import struct

NO_TABLE = b"\0\0\0\0"


def short(text: str) -> bytes:
    return bytes([len(text.encode())]) + text.encode()


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method(class_id: int, method_id: int, fields: bytes) -> bytes:
    return frame(1, int(class_id != 10), struct.pack(">HH", class_id, method_id) + fields)


def message(queue: str, expiration_ms: int | None = None) -> bytes:
    """The frames that publish 16 bytes."""
    properties = b"\0\0" if expiration_ms is None else b"\1\0" + short(str(expiration_ms))
    header = frame(2, 1, struct.pack(">HHQ", 60, 0, 16) + properties)
    return method(60, 40, b"\0\0\0" + short(queue) + b"\0") + header + frame(3, 1, bytes(16))


class Client:
    """A connection as `guest`, with one channel."""

    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(b"AMQP\0\0\x09\x01")
        self.read_frame()
        login = NO_TABLE + short("PLAIN") + b"\0\0\0\x0c\0guest\0guest" + short("en_US")
        self.socket.sendall(method(10, 11, login))
        self.read_frame()
        self.socket.sendall(method(10, 31, struct.pack(">HIH", 1, 131_072, 0)))
        self.call(10, 40, short("/") + b"\0\0")
        self.call(20, 10, b"\0")

    def close(self) -> None:
        self.socket.close()

    def read_frame(self) -> bytes:
        size = int.from_bytes(self.socket.recv(7, socket.MSG_WAITALL)[3:])
        return self.socket.recv(size + 1, socket.MSG_WAITALL)

    def call(self, class_id: int, method_id: int, fields: bytes) -> bytes:
        """Returns the fields of the reply."""
        self.socket.sendall(method(class_id, method_id, fields))
        reply = self.read_frame()
        assert reply[:4] == struct.pack(">HH", class_id, method_id + 1), reply
        return reply[4:-1]

    def declare(self, queue: str) -> int:
        """Declares a durable queue, and returns how many messages are ready in it."""
        reply = self.call(50, 10, b"\0\0" + short(queue) + b"\x02" + NO_TABLE)
        return int.from_bytes(reply[-8:-4])

    def declare_bound(self, queues: list[str]) -> None:
        """Declares durable queues, each bound to amq.direct by its name."""
        for name in map(short, queues):
            declare = method(50, 10, b"\0\0" + name + b"\x12" + NO_TABLE)
            bind = method(50, 20, b"\0\0" + name + short("amq.direct") + name + b"\1" + NO_TABLE)
            self.socket.sendall(declare + bind)
        self.declare(queues[-1])

    def purge(self, queue: str) -> None:
        self.call(50, 30, b"\0\0" + short(queue) + b"\0")

    def consume(self, queue: str) -> None:
        """Subscribes with acks and no prefetch limit."""
        self.call(60, 20, b"\0\0" + short(queue) + b"\0\0" + NO_TABLE)

    def take(self, queue: str) -> None:
        """Gets one message, and drops it."""
        self.call(60, 70, b"\0\0" + short(queue) + b"\1")
        self.read_frame()
        self.read_frame()

    def skip_deliveries(self, count: int) -> None:
        """Reads so many deliveries, which must be all of one size and have one body frame."""
        left_bytes = sum(7 + len(self.read_frame()) for _ in range(3)) * (count - 1)
        while left_bytes:
            left_bytes -= len(self.socket.recv(min(left_bytes, 1 << 20), socket.MSG_WAITALL))
