//! Packets that no client may send, each with the codes that the specifications allow in answer. The fuzz
//! target uses this file too.

use super::codec::{self, Body, Connect, Publish, V3_1, V5, Value};

const MALFORMED: u8 = 0x81;
const PROTOCOL_ERROR: u8 = 0x82;
const EITHER: &[u8] = &[MALFORMED, PROTOCOL_ERROR];
const BAD_TOPIC: &[u8] = &[MALFORMED, PROTOCOL_ERROR, 0x90];

pub const PACKETS: u32 = 24;
pub const CONNECTS: u32 = 8;

/// For a connection that is open. The codes are those of version 5, and earlier ones just close.
pub fn packet(nth: u32, version: u8) -> (Vec<u8>, &'static [u8]) {
    let on = |topic: &str| Publish { topic: topic.into(), qos: 1, id: 999, ..Publish::default() };
    let with = |topic, numbers: &[(u8, u32)]| {
        let properties = numbers.iter().map(|&(id, it)| (id, Value::Number(it))).collect();
        Publish { properties, ..on(topic) }.encode(version)
    };
    let subscribe = |filter, options| codec::subscribe(version, 999, filter, options, 0);
    let no_filters = || Body::default().short(999).properties(version, &[]);
    match (nth, version) {
        (1, _) => (Connect::default().encode(version), &[PROTOCOL_ERROR]),
        (2, _) => (Publish { qos: 3, ..on("a") }.encode(version), &[MALFORMED]),
        (3, _) => (Publish { id: 0, ..on("a") }.encode(version), EITHER),
        (4, _) => (on("a/+").encode(version), BAD_TOPIC),
        (5, _) => (on("").encode(version), BAD_TOPIC),
        (6, _) => (on("a\0").encode(version), &[MALFORMED]),
        (7, _) => (Body::default().field([0xED, 0xA0, 0x80]).raw(&[0]).packet(0x30), &[MALFORMED]),
        (8, _) => (vec![0x30, 0xFF, 0xFF, 0xFF, 0xFF, 1], &[MALFORMED]),
        (9, _) => (vec![0x30, 0xFF, 0xFF, 0xFF, 0x7F], &[0x95]),
        (10, _) => (vec![0x30, 3, 0, 9, b'a'], &[MALFORMED]),
        (11, _) => (subscribe("a/#/b", 0), &[MALFORMED, PROTOCOL_ERROR, 0x8F]),
        (12, _) => (subscribe("a", 3), EITHER),
        (13, _) => (subscribe("a", 0x80), &[MALFORMED]),
        (14, _) => (no_filters().packet(0x82), EITHER),
        (15, _) => (no_filters().packet(0xA2), EITHER),
        (16, _) => (vec![0x60, 2, 0, 1], &[MALFORMED]),
        (17, _) => (vec![0xD0, 0], &[PROTOCOL_ERROR]),
        (18, V5) => (with("a", &[(codec::TOPIC_ALIAS, 0)]), &[PROTOCOL_ERROR, 0x94]),
        (19, V5) => (with("a", &[(codec::TOPIC_ALIAS, 60_000)]), &[0x94]),
        (20, V5) => (with("", &[(codec::TOPIC_ALIAS, 9)]), &[PROTOCOL_ERROR, 0x94]),
        (21, V5) => (with("a", &[(codec::MESSAGE_EXPIRY, 1); 2]), &[PROTOCOL_ERROR]),
        (22, V5) => (with("a", &[(codec::SUBSCRIPTION_ID, 1)]), EITHER),
        (23, V5) => (subscribe("$share/g/a", 4), &[PROTOCOL_ERROR]),
        _ => (vec![0, 0], EITHER),
    }
}

/// A first packet, the codes that a CONNACK may have, and whether there must be one.
pub fn connect(nth: u32, version: u8, client_id: &str) -> (Vec<u8>, &'static [u8], bool) {
    let right = Connect { client_id, password: "guest", is_clean: true, ..Connect::default() };
    let changed = |at: usize, bits: u8| {
        let mut bytes = right.encode(version);
        // The name of the protocol is the first field, and has the first letter.
        let name = bytes.windows(2).position(|it| it == b"MQ").expect("it has the name");
        bytes[name + if version == V3_1 { 6 } else { 4 } + at] |= bits;
        bytes
    };
    let of_version_5 = |codes| if version == V5 { codes } else { &[][..] };
    match (nth, version) {
        (1, V5) => (Connect { password: "x", ..right }.encode(V5), &[0x86, 0x87], true),
        (1, _) => (Connect { password: "x", ..right }.encode(version), &[4, 5], true),
        (2, ..V5) => (changed(0, 0x40), &[1], true),
        (3, ..V5) => {
            (Connect { client_id: "", is_clean: false, ..right }.encode(version), &[2], true)
        }
        (2 | 3, V5) => {
            let property =
                if nth == 2 { codec::RECEIVE_MAXIMUM } else { codec::MAXIMUM_PACKET_SIZE };
            let properties = vec![(property, Value::Number(0))];
            (Connect { properties, ..right }.encode(V5), &[PROTOCOL_ERROR], false)
        }
        (4, _) if version > V3_1 => (changed(1, 1), of_version_5(&[MALFORMED]), false),
        (5, _) => (changed(1, 0x1C), of_version_5(&[MALFORMED]), false),
        (6, _) => {
            let will = Some(Publish { topic: "#".into(), ..Publish::default() });
            (Connect { will, ..right }.encode(version), of_version_5(BAD_TOPIC), false)
        }
        (7, _) => (right.encode(version)[..9].into(), &[], false),
        _ => (codec::PINGREQ.into(), &[], false),
    }
}
