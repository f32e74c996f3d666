"""MQTT's packets. What a client sends can be made wrong; what a server sends is checked."""

from dataclasses import dataclass, field
from enum import IntEnum

V3_1, V3_1_1, V5 = 3, 4, 5


class Kind(IntEnum):
    """The first byte of a packet. A PUBLISH adds its flags."""

    CONNECT = 0x10
    CONNACK = 0x20
    PUBLISH = 0x30
    PUBACK = 0x40
    PUBREC = 0x50
    PUBREL = 0x62
    PUBCOMP = 0x70
    SUBSCRIBE = 0x82
    SUBACK = 0x90
    UNSUBSCRIBE = 0xA2
    UNSUBACK = 0xB0
    PINGREQ = 0xC0
    PINGRESP = 0xD0
    DISCONNECT = 0xE0
    AUTH = 0xF0


NO_LOCAL, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW, NO_RETAINED = 0x04, 0x08, 0x10, 0x20
MALFORMED, PROTOCOL_ERROR, NOT_AUTHORIZED, TOO_LARGE, QUOTA_EXCEEDED = 0x81, 0x82, 0x87, 0x95, 0x97

# By name: the identifier, and the type or the width of a number.
PROPERTIES = {
    "payload_format": (0x01, 1),
    "message_expiry": (0x02, 4),
    "content_type": (0x03, "text"),
    "response_topic": (0x08, "text"),
    "correlation_data": (0x09, "binary"),
    "subscription_id": (0x0B, "variable"),
    "session_expiry": (0x11, 4),
    "assigned_client_id": (0x12, "text"),
    "server_keep_alive": (0x13, 2),
    "authentication_method": (0x15, "text"),
    "authentication_data": (0x16, "binary"),
    "request_problem_information": (0x17, 1),
    "will_delay": (0x18, 4),
    "request_response_information": (0x19, 1),
    "response_information": (0x1A, "text"),
    "reason_string": (0x1F, "text"),
    "receive_maximum": (0x21, 2),
    "topic_alias_maximum": (0x22, 2),
    "topic_alias": (0x23, 2),
    "maximum_qos": (0x24, 1),
    "retain_available": (0x25, 1),
    "user": (0x26, "pair"),
    "maximum_packet_size": (0x27, 4),
    "wildcards_available": (0x28, 1),
    "subscription_ids_available": (0x29, 1),
    "shared_available": (0x2A, 1),
}
NAMES = {number: name for name, (number, _) in PROPERTIES.items()}
REPEATABLE = ("user", "subscription_id")

# The reason codes that a server of version 5 may put in each kind of packet.
REASON_CODES = {
    Kind.CONNACK: bytes.fromhex("00 808182838485868788898a8c 90959799 9a9b9c9d9f"),
    Kind.PUBACK: bytes.fromhex("00 10 808387 90919799"),
    Kind.PUBREC: bytes.fromhex("00 10 808387 90919799"),
    Kind.PUBREL: bytes.fromhex("00 92"),
    Kind.PUBCOMP: bytes.fromhex("00 92"),
    Kind.SUBACK: bytes.fromhex("000102 8083878f 91979e a1a2"),
    Kind.UNSUBACK: bytes.fromhex("00 11 8083878f 91"),
    Kind.DISCONNECT: bytes.fromhex("00 80818283 87898b8d8e8f 90939495969798999a9b9c9d9e9f a0a1a2"),
}
RETURN_CODES = {Kind.CONNACK: bytes(range(6)), Kind.SUBACK: bytes([0, 1, 2, 0x80])}


def variable(number):
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + variable(rest) if rest else bytes([low])


def as_bytes(value):
    return value.encode() if isinstance(value, str) else value


def string(value):
    return len(as_bytes(value)).to_bytes(2) + as_bytes(value)


def packet(first_byte, *parts):
    rest = b"".join(parts)
    return bytes([first_byte]) + variable(len(rest)) + rest


@dataclass
class Will:
    topic: str
    payload: bytes = b"gone"
    qos: int = 0
    retain: bool = False
    properties: dict = field(default_factory=dict)


@dataclass
class Writer:
    """Makes the packets of one version. Other keywords are properties; a list repeats one."""

    version: int

    def properties(self, values):
        if self.version < V5:
            return b""
        out = b""
        for name, given in values.items():
            number, kind = PROPERTIES[name]
            for value in given if isinstance(given, list) else [given]:
                out += bytes([number])
                match kind:
                    case "text" | "binary":
                        out += string(value)
                    case "pair":
                        out += string(value[0]) + string(value[1])
                    case "variable":
                        out += variable(value)
                    case width:
                        out += value.to_bytes(width)
        return variable(len(out)) + out

    def connect(
        self, id, *, clean=True, keep_alive=0, will=None, login=(None, None), flip=0, **properties
    ):
        """`flip` inverts bits of the flags."""
        flags, payload = clean << 1, string(id)
        if will:
            flags |= 4 | will.qos << 3 | will.retain << 5
            payload += self.properties(will.properties) + string(will.topic) + string(will.payload)
        for flag, value in zip([0x80, 0x40], login, strict=True):
            if value is not None:
                flags, payload = flags | flag, payload + string(value)
        name = string("MQIsdp" if self.version == V3_1 else "MQTT")
        head = bytes([self.version, flags ^ flip]) + keep_alive.to_bytes(2)
        return packet(Kind.CONNECT, name, head, self.properties(properties), payload)

    def publish(self, topic, payload=b"", qos=0, *, id=1, retain=False, dup=False, **properties):
        first_byte = Kind.PUBLISH | dup << 3 | qos << 1 | retain
        id = id.to_bytes(2) if qos else b""
        return packet(first_byte, string(topic), id, self.properties(properties), as_bytes(payload))

    def ack(self, kind, id, code=0):
        return packet(kind, id.to_bytes(2), bytes([code]) if code else b"")

    def subscribe(self, *pairs, id=1, **properties):
        """Each pair is a filter and its options."""
        entries = [string(text) + bytes([options]) for text, options in pairs]
        return packet(Kind.SUBSCRIBE, id.to_bytes(2), self.properties(properties), *entries)

    def unsubscribe(self, *filters, id=1, **properties):
        head = id.to_bytes(2) + self.properties(properties)
        return packet(Kind.UNSUBSCRIBE, head, *map(string, filters))

    def disconnect(self, code=0, **properties):
        rest = bytes([code]) + self.properties(properties) if code or properties else b""
        return packet(Kind.DISCONNECT, rest)


@dataclass
class Packet:
    kind: Kind
    id: int = 0
    codes: list = field(default_factory=list)
    properties: dict = field(default_factory=dict)
    session_present: bool = False
    topic: str = ""
    payload: bytes = b""
    qos: int = 0
    retain: bool = False
    dup: bool = False

    @property
    def code(self):
        (code,) = self.codes or [0]
        return code


class Reader:
    def __init__(self, data):
        self.rest = bytearray(data)

    def take(self, count):
        assert count <= len(self.rest), "the packet ends within a field"
        taken = bytes(self.rest[:count])
        del self.rest[:count]
        return taken

    def value(self, kind):
        match kind:
            case "binary":
                return self.take(self.value(2))
            case "text":
                text = self.value("binary").decode()
                assert "\0" not in text
                return text
            case "pair":
                return self.value("text"), self.value("text")
            case "variable":
                return read_variable(self.take)
            case width:
                return int.from_bytes(self.take(width))

    def properties(self):
        reader, found = Reader(self.take(self.value("variable"))), {}
        while reader.rest:
            name = NAMES[reader.value(1)]
            value = reader.value(PROPERTIES[name][1])
            if name in REPEATABLE:
                found.setdefault(name, []).append(value)
            else:
                assert name not in found, f"{name} is repeated"
                found[name] = value
        return found


def read_variable(take):
    data = take(1)
    while data[-1] >= 128:
        data += take(1)
    number = sum((byte & 127) << 7 * index for index, byte in enumerate(data))
    assert len(data) <= 4 and data == variable(number), "a number has more bytes than it needs"
    return number


def parse(first_byte, rest, version):
    """Fails unless a server may send this."""
    reader, is_v5 = Reader(rest), version == V5
    it = Packet(Kind.PUBLISH if first_byte >> 4 == 3 else Kind(first_byte))
    match it.kind:
        case Kind.CONNACK:
            flags, it.codes = reader.value(1), [reader.value(1)]
            assert flags == 0 or (flags == 1 and it.code == 0 and version > V3_1)
            it.session_present = bool(flags)
            it.properties = reader.properties() if is_v5 else {}
        case Kind.PUBLISH:
            it.dup, it.retain = bool(first_byte & 8), bool(first_byte & 1)
            it.qos, it.topic = first_byte >> 1 & 3, reader.value("text")
            it.id = reader.value(2) if it.qos else 0
            assert it.qos < 3 and (it.id > 0 if it.qos else not it.dup)
            assert it.topic and not {"+", "#"} & set(it.topic)
            it.properties = reader.properties() if is_v5 else {}
            it.payload = reader.take(len(reader.rest))
        case Kind.SUBACK | Kind.UNSUBACK:
            it.id, it.properties = reader.value(2), reader.properties() if is_v5 else {}
            it.codes = list(reader.take(len(reader.rest)))
        case Kind.PUBACK | Kind.PUBREC | Kind.PUBREL | Kind.PUBCOMP | Kind.DISCONNECT:
            assert is_v5 or it.kind != Kind.DISCONNECT
            it.id = 0 if it.kind == Kind.DISCONNECT else reader.value(2)
            it.codes = [reader.value(1)] if reader.rest else []
            it.properties = reader.properties() if reader.rest else {}
            assert "session_expiry" not in it.properties
        case other:
            assert other == Kind.PINGRESP
    assert not reader.rest, "the packet goes on after its last field"
    assert set(it.codes) <= set((REASON_CODES if is_v5 else RETURN_CODES).get(it.kind, b"")), it
    return it
