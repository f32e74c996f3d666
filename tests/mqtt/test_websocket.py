"""What the specifications say of MQTT over WebSocket."""

import base64
import http.client
import io
import itertools

import pytest
from client import PING, Closed, Stream, unique
from packets import Kind, Will
from statements import covers

CONTINUATION, TEXT, BINARY, CLOSE = 0, 1, 2, 8
MASK = b"\x12\x34\x56\x78"


class WebSocket:
    def __init__(self, broker, subprotocols):
        self.tcp, self.unread = Stream(broker.http_port, broker.timeout), io.BytesIO()
        self.tcp.send(
            f"GET /mqtt HTTP/1.1\r\nHost: 127.0.0.1:{broker.http_port}\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(bytes(16)).decode()}\r\n"
            f"Sec-WebSocket-Protocol: {subprotocols}\r\n\r\n".encode()
        )
        assert self.tcp.input.readline().split()[1] == b"101"
        self.subprotocol = http.client.parse_headers(self.tcp.input)["Sec-WebSocket-Protocol"]

    def send(self, data, opcode=BINARY):
        assert len(data) < 126
        masked = bytes(a ^ b for a, b in zip(data, itertools.cycle(MASK)))
        self.tcp.send(bytes([0x80 | opcode, 0x80 | len(data)]) + MASK + masked)

    def take(self, count):
        data = self.unread.read(count)
        while len(data) < count:
            first_byte, length = self.tcp.take(2)
            if first_byte & 15 == CLOSE:
                raise Closed
            assert first_byte & 15 in (BINARY, CONTINUATION)
            if length >= 126:
                length = int.from_bytes(self.tcp.take(2 if length == 126 else 8))
            self.unread = io.BytesIO(self.tcp.take(length))
            data += self.unread.read(count - len(data))
        return data

    def close(self):
        self.tcp.close()


def open_websocket(mqtt, subprotocols="mqtt"):
    return mqtt.open(stream=WebSocket(mqtt.broker, subprotocols))


@covers("6.0.0-4", "6.0.0-4", v3_1=False)
@pytest.mark.parametrize("offer", ["mqtt", "chat, mqtt"])
def test_subprotocol_is_mqtt(mqtt, offer):
    client = open_websocket(mqtt, offer)
    assert client.stream.subprotocol == "mqtt"
    client.send_connect().accepted()


@covers("6.0.0-1..2", "6.0.0-1..2")
@pytest.mark.parametrize("size", [1, 7, 125])
def test_packets_may_be_cut_anywhere_between_frames(mqtt, size):
    client, write = open_websocket(mqtt), mqtt.write
    data = write.connect(unique()) + write.subscribe((mqtt.topic, 0)) + PING
    data += write.publish(mqtt.topic, b"\xff" * 200)
    for start in range(0, len(data), size):
        client.send(data[start : start + size])
    client.expect(Kind.PINGRESP)
    assert client.delivery().payload == b"\xff" * 200


@covers("6.0.0-1", "6.0.0-1", v3_1=False)
def test_text_frame_closes_the_connection(mqtt):
    watcher = mqtt.subscriber()
    client = open_websocket(mqtt).send_connect(will=Will(mqtt.topic)).accepted()
    client.stream.send(mqtt.write.publish(mqtt.topic, "text"), TEXT)
    assert client.until_closed() == []
    client.stream.close()
    assert watcher.message().payload == b"gone"
    assert watcher.messages() == []
