//! WebSocket on the HTTP port, through tungstenite's client. Browsers are in `console/`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use leveret_core::wire::PROTOCOL_HEADER;
use serde_json::json;
use tungstenite::client::IntoClientRequest;
use tungstenite::{Error, HandshakeError, Message, WebSocket};

use crate::harness::{Server, TIMEOUT, body, failure};
use crate::http::{Api, column};

type Headers<'a> = &'a [(&'static str, &'a str)];

const BROWSER: (&str, &str) = ("user-agent", "Mozilla/5.0");
const MQTT_CONNECT: &[u8] = b"\x10\x1a\0\x04MQTT\x04\xc2\0\0\0\0\0\x05guest\0\x05guest";
const MQTT_SUBSCRIBE: &[u8] = b"\x82\x06\0\x01\0\x01t\0";
const AMQP_START_OK: &[u8] =
    b"\x01\0\0\0\0\0\x24\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x0c\0guest\0guest\x05en_US\xce";

pub struct Socket<S = TcpStream>(WebSocket<S>);

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

impl Socket {
    pub fn open(server: &Server, path: &str, headers: Headers) -> Result<Self, String> {
        Self::over(connect(server.http_address()), path, headers)
    }
}

impl<S: Read + Write> Socket<S> {
    /// A refusal is its status.
    pub fn over(stream: S, path: &str, headers: Headers) -> Result<Self, String> {
        let mut request = format!("ws://localhost:1{path}").into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(HandshakeError::Failure(Error::Http(reply))) => Err(reply.status().as_str().into()),
            Err(error) => panic!("{error}"),
        }
    }

    fn call(&mut self, bytes: &[u8]) -> Message {
        self.0.send(bytes.to_vec().into()).unwrap();
        self.0.read().unwrap()
    }

    pub fn admits_guest_to_mqtt(&mut self) -> bool {
        let answer = self.call(MQTT_CONNECT).into_data();
        assert_eq!(answer[..3], [0x20, 2, 0]);
        answer[3] == 0
    }

    pub fn admits_guest_to_amqp(&mut self) -> bool {
        assert_eq!(self.call(&PROTOCOL_HEADER[..]).into_data()[7..11], [0, 10, 0, 10]);
        self.call(AMQP_START_OK).into_data().get(7..11) == Some(&[0, 10, 0, 30])
    }

    /// Publishes 8 MiB to itself before it reads any, in messages that end within packets.
    pub fn echo_over_mqtt(&mut self) {
        assert!(self.admits_guest_to_mqtt());
        assert_eq!(self.call(MQTT_SUBSCRIBE).into_data()[0], 0x90);
        let publish = |it| [&b"\x30\x80\x80\x20\0\x01t"[..], &body(it, (1 << 19) - 3)].concat();
        let sent = (0..16).map(publish).collect::<Vec<_>>().concat();
        sent.chunks(300_001).for_each(|it| self.0.send(it.to_vec().into()).unwrap());
        self.0.send(Message::Ping("there?".into())).unwrap();
        let (mut received, mut pong) = (Vec::new(), None);
        while received.len() < sent.len() || pong.is_none() {
            match self.0.read().unwrap() {
                Message::Pong(payload) => pong = Some(payload),
                other => received.extend_from_slice(&other.into_data()),
            }
        }
        assert!(received == sent && pong.unwrap() == "there?");
        self.0.close(None).unwrap();
        assert_eq!(self.close_code(), 1000);
    }

    fn close_code(&mut self) -> u16 {
        match self.0.read().unwrap() {
            Message::Close(Some(frame)) => frame.code.into(),
            other => panic!("{other:?} is no close frame"),
        }
    }
}

#[test]
fn the_subprotocol_outranks_the_path() {
    let server = Server::with_args(&["--mqtt-websocket"]);
    let offering = |path, it| Socket::open(&server, path, &[("sec-websocket-protocol", it)]);
    assert!(offering("/ws", "stomp, mqttv3.1").unwrap().admits_guest_to_mqtt());
    assert!(offering("/mqtt", "amqp").unwrap().admits_guest_to_amqp());
    assert_eq!(offering("/ws", "stomp").err().unwrap(), "400");
    for path in ["/", "/ws"] {
        assert!(Socket::open(&server, path, &[]).unwrap().admits_guest_to_amqp());
    }
    for path in ["/mqtt", "/ws/mqtt?a=b"] {
        assert!(Socket::open(&server, path, &[]).unwrap().admits_guest_to_mqtt());
    }
}

#[test]
fn a_handshake_that_cannot_be_served_is_refused_with_its_cause() {
    let server = Server::start();
    for (path, headers, status, cause) in [
        ("/mqtt", &[][..], "404", "--mqtt-websocket"),
        ("/ws", &[("sec-websocket-version", "8")], "426", "must be 13"),
        ("/ws", &[("sec-websocket-key", "c2hvcnQ=")], "400", "16 bytes"),
        ("/ws", &[("connection", "keep-alive")], "400", "Connection: upgrade"),
    ] {
        assert_eq!(Socket::open(&server, path, headers).err().unwrap(), status);
        server.log_line(cause);
    }
    assert!(failure(&["--websocket-origins", "example.com"]).contains("give a scheme"));
}

#[test]
fn other_origins_are_refused_and_guest_is_judged_as_in_the_api() {
    let listed = "--websocket-origins=HTTPS://App.example:443/,http://localhost:3000";
    let server = Server::with_args(&["--mqtt-websocket", listed]);
    let (named, origin) = (("host", "mq.example:1"), |it| ("origin", it));
    let (refused, remote, local) = (None, Some(false), Some(true));
    for (headers, expected) in [
        (&[][..], local),
        (&[BROWSER, origin("http://localhost:1")], local),
        (&[BROWSER, origin("http://localhost:3000")], local),
        (&[BROWSER, origin("https://app.example")], remote),
        (&[BROWSER, origin("http://localhost:3001")], refused),
        (&[BROWSER, origin("http://app.example")], refused),
        (&[BROWSER, origin("https://app.example.test")], refused),
        (&[BROWSER, origin("null")], refused),
        // DNS rebinding, and then Paho, which looks the same but for its user agent.
        (&[BROWSER, named, origin("http://mq.example:1")], refused),
        (&[named, origin("http://mq.example:1")], remote),
        (&[BROWSER, ("host", "192.0.2.7:1"), origin("http://192.0.2.7:1")], remote),
        // Proxies on loopback.
        (&[BROWSER, ("x-forwarded-host", "mq.example"), origin("https://mq.example")], remote),
        (&[("x-forwarded-for", "192.0.2.7")], remote),
    ] {
        let amqp = Socket::open(&server, "/ws", headers).map(|mut it| it.admits_guest_to_amqp());
        let mqtt = Socket::open(&server, "/mqtt", headers).map(|mut it| it.admits_guest_to_mqtt());
        let expected = expected.ok_or("403".to_owned());
        assert_eq!((&amqp, &mqtt), (&expected, &expected), "{headers:?}");
    }
    server.log_line("list it in --websocket-origins");
}

#[test]
fn bad_frames_harm_nobody_else_and_leave_nothing_behind() {
    for threads in ["--io-threads=0", "--io-threads=1"] {
        let server = Server::with_args(&["--mqtt-websocket", threads]);
        let before = server.open_descriptors();
        let mut good = Socket::open(&server, "/mqtt", &[]).unwrap();
        for (frame, code) in [(&b"\x81\x80mask"[..], 1003), (b"\x82\x00", 1002)] {
            let mut bad = Socket::open(&server, "/mqtt", &[]).unwrap();
            assert!(bad.admits_guest_to_mqtt());
            bad.0.get_mut().write_all(frame).unwrap();
            assert_eq!(bad.close_code(), code);
        }
        server.log_line("failed in WebSocket: messages must be binary");
        // It announces an exabyte, and takes no memory for that.
        let mut huge = Socket::open(&server, "/ws", &[]).unwrap();
        huge.0.get_mut().write_all(b"\x82\xff\x10\0\0\0\0\0\0\0mask").unwrap();
        good.echo_over_mqtt();
        drop(huge);
        server.wait_for_descriptors(before);
    }
}

#[test]
fn upgraded_sockets_leave_the_api_its_connections_and_are_closed_at_a_stop() {
    let server = Server::with_args(&["--mqtt-websocket"]);
    let mut all: Vec<_> = (0..130).map(|_| Socket::open(&server, "/mqtt", &[]).unwrap()).collect();
    assert!(all[0].admits_guest_to_mqtt());
    assert_eq!(column(&Api::guest(&server).get("connections"), "websocket"), json!([true]));
    server.signal("TERM");
    assert!(all.iter_mut().all(|it| it.close_code() == 1000));
}

/// The client does not wait for the answer to its handshake.
pub fn assert_early_frames_count(server: &Server) {
    let mut stream = connect(server.http_address());
    let request = "GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: keep-alive, Upgrade\r\n\
        Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    stream.write_all(&[request.as_bytes(), b"\x82\x88\0\0\0\0AMQP\0\0\0\0"].concat()).unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    let end = [b"\r\n\r\n\x82\x08", &PROTOCOL_HEADER[..], b"\x88\x02\x03\xe8"].concat();
    assert!(reply.ends_with(&end), "{}", reply.escape_ascii());
}

#[test]
fn frames_right_behind_the_handshake_are_not_lost() {
    assert_early_frames_count(&Server::start());
}
