use alloc::boxed::Box;
use alloc::vec;

use proptest::prelude::*;

use super::*;
use crate::manage::*;
use crate::wire::*;
use crate::{ConnectionId, DiskReply, FileName, RequestId};

const CONNECTION: ConnectionId = ConnectionId(300);

/// What a client sends, with `secret` wherever a password may stand.
fn logins(secret: &str) -> Vec<Vec<u8>> {
    let stream = |mechanism, response: &[u8]| {
        let mut bytes = PROTOCOL_HEADER.to_vec();
        let properties = OwnedTable::new().with("product", Value::text("a\0b\0c"));
        let (client_properties, response) = (properties.view(), LongBytes(response));
        write_heartbeat(&mut bytes);
        let start_ok = ConnectionStartOk { client_properties, mechanism, response, locale: "en" };
        Method::from(start_ok).write(&mut bytes, 0);
        Method::from(QueueDeclare { queue: "stays", ..Default::default() }).write(&mut bytes, 1);
        let secret = LongBytes(secret.as_bytes());
        Method::from(ConnectionUpdateSecret { secret, reason: b"old" }).write(&mut bytes, 0);
        bytes
    };
    let table =
        OwnedTable::new().with("PASSWORD", Value::text(secret)).with("LOGIN", Value::text("me"));
    vec![
        stream("PLAIN", &[b"\0me\0", secret.as_bytes()].concat()),
        stream("AMQPLAIN", table.view().as_bytes()),
        stream("RABBIT-CR-DEMO", secret.as_bytes()),
        [b"GET / HT", secret.as_bytes()].concat(),
    ]
}

fn mqtt_string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// Its length takes two bytes, whether or not it needs them.
fn mqtt_packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    let rest = parts.concat();
    [&[first, rest.len() as u8 | 0x80, (rest.len() >> 7) as u8], &rest[..]].concat()
}

/// The same as [`logins`] for an MQTT listener.
fn mqtt_logins(secret: &str) -> Vec<Vec<u8>> {
    let [mqtt, old, id, user, password] = ["MQTT", "MQIsdp", "id", "me", secret].map(mqtt_string);
    let connect = |parts: &[&[u8]]| {
        let publish = mqtt_packet(0x32, &[&id, &[0, 1, 0], &[7; 200]]);
        [mqtt_packet(0x10, parts), publish, vec![0xC0, 0]].concat()
    };
    let properties = [&[0x11, 0, 0, 0, 0x16, 0x26][..], &id, &id, &[0x16], &password].concat();
    let properties = [&[properties.len() as u8], &properties[..]].concat();
    let usual = connect(&[&mqtt, &[4, 0xC2, 0, 9], &id, &user, &password]);
    vec![
        connect(&[&old, &[3, 0xC6, 0, 9], &id, &id, &id, &user, &password]),
        connect(&[
            &mqtt,
            &[5, 0xC6, 0, 9],
            &properties,
            &id,
            &[2, 1, 1],
            &id,
            &id,
            &user,
            &password,
        ]),
        connect(&[&mqtt, &[5, 0x42, 0, 9, 0], &id, &password]),
        // The rest are refused: no flag announces it, an id is too long, and there is no such version.
        connect(&[&mqtt, &[4, 0x82, 0, 9], &id, &user, secret.as_bytes()]),
        mqtt_packet(0x10, &[&mqtt, &[4, 0xC2, 0, 9, 1, 0], secret.as_bytes()]),
        mqtt_packet(0x10, &[&mqtt, &[6], secret.as_bytes()]),
        [&usual[..], &mqtt_packet(0x10, &[secret.as_bytes()])].concat(),
        [&usual[..], &mqtt_packet(0xF0, &[secret.as_bytes()])].concat(),
        [b"G", secret.as_bytes()].concat(),
    ]
}

fn mqtt_opened() -> Input<'static> {
    Input::MqttOpened { connection: CONNECTION, peer: ([127, 0, 0, 1], 7).into() }
}

fn blanked(opened: &Input, bytes: Vec<u8>, piece_bytes: usize) -> Vec<u8> {
    let mut passwords = Passwords::new(&Config { frame_max_bytes: 4096, ..Config::default() });
    passwords.note_input(opened, drop);
    let blank = |bytes| {
        let blanked =
            passwords.note_input(&Input::Received { connection: CONNECTION, bytes }, drop);
        blanked.unwrap_or_else(|| bytes.to_vec())
    };
    bytes.chunks(piece_bytes).flat_map(blank).collect()
}

#[test]
fn passwords_and_nothing_else_are_blanked_however_the_bytes_are_cut() {
    let protocols: [(_, fn(&str) -> _); 2] =
        [(inputs().remove(0), logins), (mqtt_opened(), mqtt_logins)];
    for (opened, logins) in protocols {
        for (sent, expected) in logins("sword\0fish").into_iter().zip(logins("**********")) {
            for piece_bytes in 1..=sent.len() {
                let found = blanked(&opened, sent.clone(), piece_bytes);
                assert_eq!(found, expected, "in pieces of {piece_bytes}");
            }
        }
    }
}

#[test]
fn mqtt_payloads_may_be_left_out_after_their_start_however_the_bytes_are_cut() {
    // Before version 5, the byte that counts the properties belongs to the payload.
    for (login, spare_bytes) in [(0, 201 - 32), (1, 200 - 32)] {
        let sent = mqtt_logins("swordfish").remove(login);
        let end = sent.len() - 2;
        for piece_bytes in 1..=sent.len() {
            let (mut passwords, mut spare) = (Passwords::new(&Config::default()), Vec::new());
            passwords.note_input(&mqtt_opened(), drop);
            for (nth, bytes) in sent.chunks(piece_bytes).enumerate() {
                let input = Input::Received { connection: CONNECTION, bytes };
                passwords
                    .note_input(&input, |it| spare.extend(it.map(|at| nth * piece_bytes + at)));
            }
            assert_eq!(spare, Vec::from_iter(end - spare_bytes..end));
        }
    }
}

#[test]
fn bodies_read_back_as_zeros_after_their_start_however_the_bytes_are_cut() {
    let stream = |fill: u8| {
        let mut bytes = PROTOCOL_HEADER.to_vec();
        for len in [0_usize, 32, 33, 100] {
            let body: Vec<_> = (0..len).map(|at| if at < 32 { 7 } else { fill }).collect();
            write_content(&mut bytes, 1, &[9; 50], &body, 4096);
        }
        bytes
    };
    for piece_bytes in 1..=stream(7).len() {
        let (mut passwords, mut read) = (
            Passwords::new(&Config { frame_max_bytes: 4096, ..Config::default() }),
            Vec::<u8>::new(),
        );
        passwords.note_input(&inputs()[0], drop);
        for bytes in stream(7).chunks(piece_bytes) {
            let (mut cuts, mut pieces) = (Vec::new(), Vec::new());
            let input = Input::Received { connection: CONNECTION, bytes };
            passwords.note_input(&input, |it| cuts.push(it));
            if shortened::cut(bytes, &cuts, &mut pieces).is_none() {
                read.extend(bytes);
                continue;
            }
            let payload = expanded(&pieces).unwrap();
            let entries = Entry::parse_all(&payload).unwrap();
            let [Entry::Input { input: Input::Received { bytes, .. }, .. }] = entries[..] else {
                panic!("{entries:?}");
            };
            read.extend(bytes);
        }
        assert_eq!(read, stream(0), "in pieces of {piece_bytes}");
    }
}

fn expanded(pieces: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let (now, connection, mut payload) = (Now::default(), CONNECTION, Vec::new());
    encode(&shortened::Shortened::Shortened { now, connection, pieces }, &mut payload);
    Format(VERSION).upgrade(payload, false)
}

#[test]
fn shortened_entry_that_is_cut_off_or_claims_too_much_is_malformed() {
    for pieces in [&[1, 0][..], &[9, 0, 0, 0, 1], &[0, 0, 0, 0], &[0, 0, 0, 0, 0, 0, 0, 1]] {
        assert_eq!(expanded(pieces), Err(Unreadable::Malformed), "{pieces:?}");
    }
}

fn inputs() -> Vec<Input<'static>> {
    let policy = PolicySpec {
        name: "Очередь".into(),
        priority: -3,
        definition: OwnedTable::new().with("max-length", Value::Bool(true)),
        ..Default::default()
    };
    let request = Box::new(Request::Import(vec![Definition::Setting(Setting::Policy(policy))]));
    let files = vec![(FileName::parse("00000007.journal").unwrap(), u64::MAX)];
    vec![
        Input::Opened { connection: CONNECTION, peer: "[fe80::1%2]:9".parse().unwrap() },
        Input::Identified { connection: CONNECTION, user: "me" },
        Input::Received { connection: CONNECTION, bytes: PROTOCOL_HEADER },
        Input::Manage { id: RequestId(1), actor: Actor::User("me".into()), from: None, request },
        Input::Disk { id: RequestId(2), reply: DiskReply::Files(files) },
        Input::Tick,
    ]
}

fn payloads() -> [Vec<u8>; 2] {
    let broker = Broker::new(Config::default(), [1; 32]);
    let (mut recorder, header) = Recorder::new(&Config::default(), [1; 32]);
    inputs().iter().for_each(|input| recorder.note_input(&broker, Now::default(), input));
    [header, recorder.into_rest()]
}

#[test]
fn what_is_recorded_reads_back() {
    let [header, entries] = payloads();
    let expected = Header { build: BUILD.into(), seed: [1; 32], config: Config::default() };
    assert_eq!(Header::parse(&header), Ok(expected));
    let expected = inputs().into_iter().map(|input| Entry::Input { now: Now::default(), input });
    assert_eq!(Entry::parse_all(&entries), Ok(expected.collect()));
}

#[test]
fn fields_may_be_added_and_missing() {
    #[derive(Serialize)]
    struct OtherHeader {
        build: &'static str,
        seed: serde_bytes::ByteArray<32>,
        config: OtherConfig,
    }
    #[derive(Serialize)]
    struct OtherConfig {
        added: Vec<(&'static str, Option<i64>)>,
        heartbeat_s: u16,
    }
    let config = OtherConfig { added: vec![("a", Some(-1)), ("b", None)], heartbeat_s: 7 };
    let mut payload = Vec::new();
    encode(&OtherHeader { build: "9.0", seed: [1; 32].into(), config }, &mut payload);
    assert_eq!(
        Header::parse(&payload).unwrap().config,
        Config { heartbeat_s: 7, ..Config::default() }
    );
}

#[test]
fn every_flipped_bit_of_a_block_is_noticed() {
    let head = BlockHead::of(b"payload");
    assert_eq!((head.payload_bytes(), head.check(b"payload")), (Ok(7), Ok(())));
    assert_eq!(head.check(b"paylaod"), Err(Unreadable::Checksum));
    for bit in 0..8 * BLOCK_HEAD_BYTES {
        let mut head = head;
        head.0[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(head.payload_bytes().is_err(), bit < 64);
        assert!(head.check(b"payload").is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn blanking_damaged_logins_does_not_depend_on_the_cuts(
        login in 0..3_usize, is_mqtt: bool, at: prop::sample::Index, byte: u8, piece_bytes in 1..20_usize,
    ) {
        let (opened, mut sent) = match is_mqtt {
            true => (mqtt_opened(), mqtt_logins("swordfish").remove(login)),
            false => (inputs().remove(0), logins("swordfish").remove(login)),
        };
        *at.get_mut(&mut sent) = byte;
        prop_assert_eq!(blanked(&opened, sent.clone(), piece_bytes), blanked(&opened, sent, usize::MAX));
    }

    #[test]
    fn payloads_cut_short_never_read_as_the_whole(at: prop::sample::Index) {
        let [header, entries] = payloads();
        prop_assert!(Header::parse(&header[..at.index(header.len())]).is_err());
        prop_assert_ne!(Entry::parse_all(&entries[..at.index(entries.len())]), Entry::parse_all(&entries));
    }
}
