"""Just enough of an AMQP client for what `leveret bench` does not do: idling and misbehaving."""

import socket
import struct
from collections.abc import Iterable, Mapping

NO_TABLE = b"\0\0\0\0"
FRAME_BYTES = 131_072
HEARTBEAT = 8
BLOCKED, UNBLOCKED = struct.pack(">HH", 10, 60), struct.pack(">HH", 10, 61)
ACK, DELIVER = struct.pack(">HH", 60, 80), struct.pack(">HH", 60, 60)
CLOSES = struct.pack(">HH", 10, 50), struct.pack(">HH", 20, 40)
# The flags of queue.declare.
PASSIVE, DURABLE, EXCLUSIVE, NO_WAIT = 1, 2, 4, 16

Table = Mapping[str, "str | int | float | Table"]


class UnexpectedReply(Exception):
    pass


def short(text: str) -> bytes:
    return bytes([len(text.encode())]) + text.encode()


def long(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def table(fields: Table | None) -> bytes:
    def encode(value: str | int | float | Table) -> bytes:
        match value:
            case bool():
                return b"t" + bytes([value])
            case int():
                return b"l" + struct.pack(">q", value)
            case float():
                return b"d" + struct.pack(">d", value)
            case str():
                return b"S" + long(value.encode())
        return b"F" + table(value)

    return long(b"".join(short(name) + encode(it) for name, it in (fields or {}).items()))


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method(class_id: int, method_id: int, fields: bytes, channel: int = 1) -> bytes:
    payload = struct.pack(">HH", class_id, method_id) + fields
    return frame(1, 0 if class_id == 10 else channel, payload)


def message(
    key: str,
    expiration_ms: int | None = None,
    *,
    exchange: str = "",
    size: int = 16,
    persistent: bool = False,
    priority: int | None = None,
    headers: Table | None = None,
    message_id: str | None = None,
) -> bytes:
    """The frames that publish `size` zero bytes."""
    properties = {
        0x2000: b"" if headers is None else table(headers),
        0x1000: b"\2" * persistent,
        0x0800: b"" if priority is None else bytes([priority]),
        0x0100: b"" if expiration_ms is None else short(str(expiration_ms)),
        0x0080: b"" if message_id is None else short(message_id),
    }
    flags = sum(flag for flag, value in properties.items() if value)
    header = frame(2, 1, struct.pack(">HHQH", 60, 0, size, flags) + b"".join(properties.values()))
    most = FRAME_BYTES - 8
    body = (frame(3, 1, bytes(min(most, size - at))) for at in range(0, size, most))
    publish = method(60, 40, b"\0\0" + short(exchange) + short(key) + b"\0")
    return b"".join([publish, header, *body])


def declaration(queue: str, flags: int = DURABLE, arguments: Table | None = None) -> bytes:
    """Like `binding` and `subscription`, this gives a frame that has no reply."""
    return method(50, 10, b"\0\0" + short(queue) + bytes([flags | NO_WAIT]) + table(arguments))


def binding(queue: str, exchange: str, key: str = "", arguments: Table | None = None) -> bytes:
    names = short(queue) + short(exchange) + short(key)
    return method(50, 20, b"\0\0" + names + b"\1" + table(arguments))


def subscription(queue: str, acks: bool = True, channel: int = 1) -> bytes:
    """The consumer's tag is the queue's name."""
    flags = b"\x08" if acks else b"\x0a"
    return method(60, 20, b"\0\0" + short(queue) * 2 + flags + NO_TABLE, channel)


def ack_up_to(tag: int) -> bytes:
    return method(60, 80, struct.pack(">QB", tag, 1))


def nack_up_to(tag: int, requeue: bool) -> bytes:
    return method(60, 120, struct.pack(">QB", tag, 1 | requeue << 1))


class Client:
    """A connection with one channel. Its user's password is the user's name.

    `timeout` bounds each wait for progress. `narrow` keeps the socket buffers of both ends small.
    """

    def __init__(
        self,
        address: str,
        *,
        vhost: str = "/",
        user: str = "guest",
        timeout: float | None = None,
        narrow: bool = False,
    ) -> None:
        self.unread = bytearray()
        self.is_blocked = False
        self.published = 0
        host, port = address.split(":")
        self.socket = socket.socket()
        self.socket.settimeout(timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if narrow:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
        self.socket.connect((host, int(port)))
        self.send(b"AMQP\0\0\x09\x01")
        self.read_frame()
        properties = table({"capabilities": {"connection.blocked": True}})
        login = short("PLAIN") + long(f"\0{user}\0{user}".encode())
        self.send(method(10, 11, properties + login + short("en_US")))
        self.read_frame()
        self.send(method(10, 31, struct.pack(">HIH", 8, FRAME_BYTES, 0)))
        self.call(10, 40, short(vhost) + b"\0\0")
        self.call(20, 10, b"\0")

    def close(self) -> None:
        self.socket.close()

    def send(self, frames: bytes | bytearray) -> None:
        # The timeout of `sendall` would bound the whole, and not each step.
        left = memoryview(frames)
        while left:
            left = left[self.socket.send(left) :]

    def read_more(self) -> None:
        data = self.socket.recv(1 << 18)
        if not data:
            raise UnexpectedReply("the broker hung up")
        self.unread += data

    def read_any_frame(self) -> tuple[int, bytes]:
        """The type and the payload. After a timeout, the call can be repeated."""
        while len(self.unread) < (end := 8 + int.from_bytes(self.unread[3:7])):
            self.read_more()
        kind, payload = self.unread[0], bytes(self.unread[7 : end - 1])
        del self.unread[:end]
        if kind == 1 and payload[:4] in CLOSES:
            text = payload[7 : 7 + payload[6]].decode(errors="replace")
            raise UnexpectedReply(f"closed with {int.from_bytes(payload[4:6])} {text}")
        if kind == 1 and payload[:4] in (BLOCKED, UNBLOCKED):
            self.is_blocked = payload[:4] == BLOCKED
        return kind, payload

    def read_frame(self) -> bytes:
        """The next payload that is neither a heartbeat nor a notice about blocking."""
        while True:
            kind, payload = self.read_any_frame()
            if kind != HEARTBEAT and not (kind == 1 and payload[:4] in (BLOCKED, UNBLOCKED)):
                return payload

    def expect(self, prefix: bytes) -> bytes:
        """Returns the fields of the next method, whose class and id must be `prefix`."""
        reply = self.read_frame()
        if reply[:4] != prefix:
            raise UnexpectedReply(f"expected the method {prefix.hex()}, and got {reply[:16].hex()}")
        return reply[4:]

    def call(self, class_id: int, method_id: int, fields: bytes, channel: int = 1) -> bytes:
        """Returns the fields of the reply."""
        self.send(method(class_id, method_id, fields, channel))
        return self.expect(struct.pack(">HH", class_id, method_id + 1))

    def send_and_wait(self, frames: Iterable[bytes]) -> None:
        """Sends methods that have no reply, and waits until the broker has handled them."""
        self.send(b"".join(frames))
        self.declare_exchange("amq.direct", "direct")

    def declare(self, queue: str, flags: int = DURABLE, arguments: Table | None = None) -> int:
        """Returns how many messages are ready in the queue."""
        reply = self.call(50, 10, b"\0\0" + short(queue) + bytes([flags]) + table(arguments))
        return int.from_bytes(reply[-8:-4])

    def depth(self, queue: str) -> int:
        return self.declare(queue, PASSIVE)

    def declare_exchange(self, name: str, kind: str, arguments: Table | None = None) -> None:
        self.call(40, 10, b"\0\0" + short(name) + short(kind) + b"\2" + table(arguments))

    def declare_bound(self, queues: list[str], exchange: str = "amq.direct") -> None:
        """Declares durable queues, each bound by its name."""
        self.send_and_wait(declaration(it) + binding(it, exchange, it) for it in queues)

    def purge(self, queue: str) -> int:
        return int.from_bytes(self.call(50, 30, b"\0\0" + short(queue) + b"\0"))

    def prefetch(self, count: int, is_global: bool = False) -> None:
        self.call(60, 10, struct.pack(">IHB", 0, count, is_global))

    def select_confirms(self) -> None:
        self.call(85, 10, b"\0")

    def publish(self, frames: bytes | bytearray, count: int) -> None:
        """Sends `count` messages, and waits for their confirms. Call `select_confirms` first."""
        self.send(frames)
        confirmed, ahead = self.published, set[int]()
        self.published += count
        while confirmed < self.published:
            tag, is_multiple = struct.unpack(">QB", self.expect(ACK))
            confirmed = max(confirmed, tag) if is_multiple else confirmed
            ahead.add(tag)
            while confirmed + 1 in ahead:
                confirmed += 1

    def consume(self, queue: str) -> None:
        """Subscribes with acks."""
        self.call(60, 20, b"\0\0" + short(queue) + b"\0\0" + NO_TABLE)

    def take(self, queue: str, acks: bool = False) -> None:
        """Gets one small message, and drops it. With `acks`, it stays unacked."""
        self.call(60, 70, b"\0\0" + short(queue) + bytes([not acks]))
        self.read_frame()
        self.read_frame()

    def skip_deliveries(self, count: int) -> None:
        self.read_deliveries(count)

    def read_deliveries(self, count: int) -> bytearray:
        """Returns the last four bytes of each body. Those of one size are read in bulk."""
        endings = bytearray()
        while len(endings) < 4 * count:
            size = 12 + len(self.expect(DELIVER))
            header = self.read_frame()
            size += 8 + len(header)
            left_bytes, ending = int.from_bytes(header[4:12]), b""
            while left_bytes:
                part = self.read_frame()
                ending = (ending + part[-4:])[-4:]
                size, left_bytes = size + 8 + len(part), left_bytes - len(part)
            endings += ending
            endings += self._take_alike(size, count - len(endings) // 4)
        return endings

    def _take_alike(self, size: int, most: int) -> bytearray:
        """Takes the deliveries of `size` bytes that have arrived, up to any other frame."""
        count = min(most, len(self.unread) // size)
        for offset, byte in ((0, b"\1"), (size - 1, b"\xce")):
            count -= len(self.unread[offset : count * size : size].lstrip(byte))
        endings = bytearray(4 * count)
        for index in range(4):
            endings[index::4] = self.unread[size - 5 + index : count * size : size]
        del self.unread[: count * size]
        return endings
