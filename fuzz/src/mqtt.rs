//! Any bytes into an MQTT connection, cut anywhere: the broker answers with legal packets, can resume the
//! session, and keeps nothing of it once it is cleaned.
//!
//! ```text
//! options u8 | the sizes of the pieces in which the bytes arrive, in turn, 4 × u8 | the bytes
//! ```

// The simulator's clients read parts of a packet that do not matter here.
#[allow(dead_code)]
#[path = "../../sim/mqtt/src/codec.rs"]
mod codec;
#[path = "../../sim/mqtt/src/wrong.rs"]
mod wrong;

use leveret_core::Usage;

use self::codec::*;
use crate::connection::{config, pieces};
use crate::disk::Directory;
use crate::host::Host;

/// With 1 to 3, the bytes follow a CONNECT of version 3.1, 3.1.1 or 5.
const LOGIN: u8 = 3;
/// A packet has no length, and ends at a [`SEPARATOR`], so that a mutation may change its size.
const SEPARATED: u8 = 4;
const TINY_LIMITS: u8 = 8;
const STORAGE: u8 = 16;
/// The client reads nothing until it has sent all.
const LATE_READER: u8 = 32;
/// Time passes after each piece.
const SLOW_SENDER: u8 = 64;
/// The client falls silent, and the broker must hang up.
const SILENT_END: u8 = 128;

const SEPARATOR: u8 = 0xFE;
const CLIENT_ID: &str = "c";

pub fn check(input: &[u8]) {
    let Some((&[options, ref sizes @ ..], bytes)) = input.split_first_chunk::<5>() else { return };
    let has = |option| options & option != 0;
    let bytes = if has(SEPARATED) { add_lengths(bytes) } else { bytes.to_vec() };
    let mut host = Host::start(config(has(TINY_LIMITS), has(STORAGE)), Directory::new());
    let version = has(LOGIN).then_some(V3_1 - 1 + (options & LOGIN));
    host.connect_mqtt();
    version.into_iter().for_each(|it| host.send(&connect(it, false)));

    host.set_reading(!has(LATE_READER));
    for piece in pieces(&bytes, sizes) {
        host.send(piece);
        host.wait(if has(SLOW_SENDER) { 700 } else { 0 });
    }
    host.set_reading(true);
    if has(SILENT_END) && has(LOGIN) {
        host.wait_until("a silent client's end", |host| !host.is_connected);
    }
    // Only version 5 has a CONNACK of more than four bytes.
    let answered = if host.received.get(1) > Some(&2) { V5 } else { V3_1_1 };
    end_connection(version.unwrap_or(answered), &mut host);

    if has(LOGIN) {
        for is_clean in [false, true] {
            host.connect_mqtt();
            host.send(&connect(V3_1_1, is_clean));
            host.wait(2_000);
            end_connection(V3_1_1, &mut host);
        }
        let Usage { queues, bindings, ready_messages, .. } = host.usage();
        assert_eq!((queues, bindings, ready_messages), (0, 0, 0), "a cleaned session is gone");
    }
    host.stop();
}

fn end_connection(version: u8, host: &mut Host) {
    host.hang_up();
    host.wait(0);
    let (mut rest, mut is_first) = (&*host.received, true);
    while !rest.is_empty() {
        let decoded = decode(rest, version).expect("a packet is legal");
        let (packet, size_bytes) = decoded.expect("a packet is whole");
        rest = &rest[size_bytes..];
        assert_eq!(matches!(packet, Packet::Connack { .. }), is_first, "one CONNACK comes first");
        let is_last =
            matches!(packet, Packet::Disconnect { .. } | Packet::Connack { code: 1.., .. });
        assert!(!is_last || rest.is_empty(), "nothing follows {packet:?}");
        is_first = false;
    }
    let Usage { connections, consumers, unacked_messages, .. } = host.usage();
    assert_eq!(
        (connections, consumers, unacked_messages),
        (0, 0, 0),
        "a connection leaves nothing"
    );
}

fn add_lengths(bytes: &[u8]) -> Vec<u8> {
    let packets = bytes.split(|&it| it == SEPARATOR).filter_map(<[u8]>::split_first);
    packets.flat_map(|(&first, rest)| Body::default().raw(rest).packet(first)).collect()
}

fn without_length(packet: &[u8]) -> Vec<u8> {
    let length_bytes = packet[1..].iter().take_while(|&&it| it >= 0x80).count() + 1;
    [&packet[..1], packet.get(1 + length_bytes..).unwrap_or_default(), &[SEPARATOR]].concat()
}

fn message(topic: &str, qos: u8, id: u16) -> Publish {
    Publish { topic: topic.into(), qos, id, payload: b"payload".into(), ..Publish::default() }
}

fn connect(version: u8, is_clean: bool) -> Vec<u8> {
    let properties = unless_zero(&[(WILL_DELAY, 1)]);
    let packet = Connect {
        client_id: CLIENT_ID,
        password: "guest",
        is_clean,
        keep_alive_s: 5,
        properties: unless_zero(&[(SESSION_EXPIRY, 60), (RECEIVE_MAXIMUM, 3)]),
        will: Some(Publish { properties, ..message("a/will", 1, 0) }),
    };
    packet.encode(version)
}

/// The client subscribes to what it publishes, so it has deliveries to ack.
fn conversations(version: u8) -> [Vec<Vec<u8>>; 3] {
    let mut properties = unless_zero(&[(MESSAGE_EXPIRY, 2), (TOPIC_ALIAS, 1), (PAYLOAD_FORMAT, 1)]);
    properties.extend(
        [CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA].map(|it| (it, Value::Bytes(b"r".into()))),
    );
    properties.push((USER_PROPERTY, Value::Pair("name".into(), "value".into())));
    let retained = Publish { retain: true, properties, ..message("a/b.c", 1, 7) };
    let options = if version == V5 { 0x1D } else { 1 };
    [
        vec![
            subscribe(version, 1, "a/#", 2, 9),
            message("a", 2, 5).encode(version),
            Publish { is_duplicate: true, ..message("a", 2, 5) }.encode(version),
            ack(PUBREL, 5, 0),
            ack(PUBREC, 1, 0),
            ack(PUBCOMP, 1, 0),
            message("a/b", 1, 6).encode(version),
            ack(PUBACK, 2, 0),
            message("a/c", 2, 8).encode(version),
            PINGREQ.into(),
        ],
        vec![
            retained.encode(version),
            subscribe(version, 1, "+/+", options, 0),
            Publish { payload: Vec::new(), ..retained }.encode(version),
            unsubscribe(version, 2, "+/+"),
            disconnect(version, 4, Some(1)),
        ],
        vec![
            subscribe(version, 1, "$share/g/a", 1, 0),
            message("a", 0, 0).encode(version),
            message("$SYS/a", 1, 3).encode(version),
            disconnect(version, 0, None),
        ],
    ]
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for version in [V3_1, V3_1_1, V5] {
        let login = version - V3_1 + 1;
        for packets in conversations(version) {
            let separated = Vec::from_iter(packets.iter().flat_map(|it| without_length(it)));
            seeds.extend([
                [&[0; 5][..], &connect(version, true), &packets.concat()].concat(),
                [&[login | SILENT_END | SLOW_SENDER, 3, 50, 1, 90][..], &packets.concat()].concat(),
                [&[login | SEPARATED | TINY_LIMITS | LATE_READER, 40, 1, 7, 0][..], &separated]
                    .concat(),
                [&[login | SEPARATED | TINY_LIMITS | STORAGE, 9, 30, 0, 0][..], &separated]
                    .concat(),
            ]);
        }
    }
    let packets = (0..wrong::PACKETS).map(|nth| (LOGIN, wrong::packet(nth, V5).0));
    let connects = (0..wrong::CONNECTS).map(|nth| (0, wrong::connect(nth, V5, CLIENT_ID).0));
    seeds.extend(
        packets.chain(connects).map(|(login, it)| [&[login, 0, 0, 0, 0][..], &it].concat()),
    );
    seeds
}
