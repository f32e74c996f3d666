//! A client of MQTT 5 that sends only what it is told to, so a test can stop halfway through an exchange.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::TIMEOUT;

pub const LISTEN: &str = "--mqtt-listen=127.0.0.1:0";

/// The first bytes of packets.
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
/// The flags of a PUBLISH.
pub const RETAIN: u8 = 1;
pub const QOS_1: u8 = 2;
pub const QOS_2: u8 = 4;
pub const DUP: u8 = 8;
/// Reason codes.
pub const NO_SUBSCRIBERS: u8 = 0x10;
pub const NOT_AUTHORIZED: u8 = 0x87;
pub const QUOTA_EXCEEDED: u8 = 0x97;

#[derive(Clone, Copy)]
pub struct Connect<'a> {
    id: &'a str,
    login: Option<[&'a str; 2]>,
    is_persistent: bool,
    /// Its topic and its delay in seconds.
    will: Option<(&'a str, u32)>,
}

impl<'a> Connect<'a> {
    /// As `guest`, with a session that ends with the connection.
    pub fn new(id: &'a str) -> Self {
        Self { id, login: Some(["guest"; 2]), is_persistent: false, will: None }
    }

    pub fn user(self, name: &'a str, password: &'a str) -> Self {
        Self { login: Some([name, password]), ..self }
    }

    pub fn anonymous(self) -> Self {
        Self { login: None, ..self }
    }

    pub fn persistent(self) -> Self {
        Self { is_persistent: true, ..self }
    }

    /// It is retained, and says `gone`.
    pub fn will(self, topic: &'a str, delay_s: u32) -> Self {
        Self { will: Some((topic, delay_s)), ..self }
    }

    pub fn packet(self) -> Vec<u8> {
        let flags = if self.is_persistent { 0 } else { 0x02 }
            | self.will.map_or(0, |_| 0x2C)
            | self.login.map_or(0, |_| 0xC0);
        let expiry = [5, 0x11].into_iter().chain([if self.is_persistent { 0xFF } else { 0 }; 4]);
        let mut rest = [&string("MQTT")[..], &[5, flags, 0, 0]].concat();
        rest.extend(expiry.chain(string(self.id)));
        if let Some((topic, delay_s)) = self.will {
            rest.extend([5, 0x18].into_iter().chain(delay_s.to_be_bytes()));
            rest.extend([topic, "gone"].into_iter().flat_map(string));
        }
        rest.extend(self.login.into_iter().flatten().flat_map(string));
        packet(0x10, &rest)
    }

    /// Fails with the reason code.
    pub fn over<S: Read + Write>(self, mut stream: S) -> Result<Mqtt<S>, u8> {
        stream.write_all(&self.packet()).unwrap();
        Mqtt::awaiting_connack(stream)
    }

    #[track_caller]
    pub fn open(self, address: SocketAddr) -> Mqtt {
        self.over(socket(address)).unwrap()
    }

    /// The reason code of the CONNACK.
    pub fn outcome(self, address: SocketAddr) -> u8 {
        self.over(socket(address)).err().unwrap_or(0)
    }
}

pub fn socket(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn packet(first: u8, rest: &[u8]) -> Vec<u8> {
    let (mut bytes, mut len) = (vec![first], rest.len());
    while len >= 0x80 {
        bytes.push(len as u8 | 0x80);
        len >>= 7;
    }
    [&bytes, &[len as u8][..], rest].concat()
}

#[derive(Debug)]
pub struct Message {
    pub flags: u8,
    pub topic: String,
    pub id: u16,
    pub payload: Vec<u8>,
}

pub struct Mqtt<S = TcpStream> {
    pub stream: S,
    pub has_session: bool,
}

impl<S: Read + Write> Mqtt<S> {
    pub fn awaiting_connack(stream: S) -> Result<Self, u8> {
        let mut client = Self { stream, has_session: false };
        match client.expect(0x20)[..] {
            [flags, 0, ..] => Ok(Self { has_session: flags == 1, ..client }),
            [_, reason, ..] => Err(reason),
            _ => panic!("a CONNACK is too short"),
        }
    }

    fn send(&mut self, first: u8, parts: &[&[u8]]) {
        self.stream.write_all(&packet(first, &parts.concat())).unwrap();
    }

    fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes).unwrap();
        bytes
    }

    fn receive(&mut self) -> (u8, Vec<u8>) {
        let (first, mut len) = (self.take(1)[0], 0);
        for shift in (0..).step_by(7) {
            let byte = self.take(1)[0];
            len |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                break;
            }
        }
        (first, self.take(len))
    }

    #[track_caller]
    fn expect(&mut self, first: u8) -> Vec<u8> {
        let (found, rest) = self.receive();
        assert_eq!(found, first, "{}", rest.escape_ascii());
        rest
    }

    /// Returns the QoS that is granted, or the reason code.
    pub fn subscribe(&mut self, filter: &str, qos: u8) -> u8 {
        self.send(0x82, &[&[0xFF, 0xFF, 0], &string(filter), &[qos]]);
        self.expect(0x90).pop().unwrap()
    }

    /// Its flags must have a QoS.
    pub fn send_publish(&mut self, flags: u8, id: u16, topic: &str, payload: &[u8]) {
        self.send(0x30 | flags, &[&string(topic), &id.to_be_bytes(), &[0], payload]);
    }

    /// At QoS 1, with more `flags`. Returns the reason code.
    pub fn publish(&mut self, flags: u8, topic: &str, payload: &[u8]) -> u8 {
        self.send_publish(QOS_1 | flags, 9, topic, payload);
        self.await_ack(PUBACK, 9)
    }

    pub fn send_ack(&mut self, first: u8, id: u16) {
        self.send(first, &[&id.to_be_bytes()]);
    }

    /// Returns the reason code.
    #[track_caller]
    pub fn await_ack(&mut self, first: u8, id: u16) -> u8 {
        let rest = self.expect(first);
        assert_eq!(rest[..2], id.to_be_bytes());
        rest.get(2).copied().unwrap_or(0)
    }

    /// It must have a QoS, and under 128 bytes of properties.
    #[track_caller]
    pub fn message(&mut self) -> Message {
        let (first, rest) = self.receive();
        assert!(first >> 4 == 3 && first & (QOS_1 | QOS_2) != 0, "{first:#x}: {rest:?}");
        let (topic, rest) = rest[2..].split_at(u16::from_be_bytes([rest[0], rest[1]]).into());
        Message {
            flags: first & 0x0F,
            topic: String::from_utf8(topic.into()).unwrap(),
            id: u16::from_be_bytes([rest[0], rest[1]]),
            payload: rest[3 + usize::from(rest[2])..].into(),
        }
    }

    /// Returns once the broker has closed the connection.
    pub fn disconnect(mut self) {
        self.send(0xE0, &[]);
        self.stream.read_to_end(&mut Vec::new()).unwrap();
    }

    /// The reason code of the broker's DISCONNECT.
    #[track_caller]
    pub fn await_disconnect(&mut self) -> u8 {
        self.expect(0xE0)[0]
    }
}
