use alloc::vec::Vec;
use alloc::{format, vec};

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::wire::*;

const NO_PROPERTIES: &[u8] = &[0, 0];

/// A client that has sent its handshake.
fn client(options: Options) -> Client {
    let mut client = Client::pipelined(Options { channel_max: 2, ..options }, 0);
    sent(&mut client);
    client
}

fn frame<'a>(channel: u16, method: impl Into<Method<'a>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    method.into().write(&mut bytes, channel);
    bytes
}

fn delivery(channel: u16, delivery_tag: u64, body: &[u8]) -> Vec<u8> {
    let method = BasicDeliver { consumer_tag: "12", delivery_tag, ..Default::default() };
    let mut bytes = frame(channel, method);
    write_content(&mut bytes, channel, NO_PROPERTIES, body, 16);
    bytes
}

fn split(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut frames = Vec::new();
    while let Some(frame) = Frame::parse(bytes, usize::MAX).unwrap() {
        frames.push(bytes.split_off(..frame.size_bytes()).unwrap());
    }
    frames
}

fn sent(client: &mut Client) -> Vec<u8> {
    let bytes = client.poll_transmit().to_vec();
    client.handle_written(bytes.len());
    bytes
}

/// A method's name, or a message's channel and body.
fn receive(client: &mut Client, bytes: &[u8]) -> Result<Vec<String>, Error> {
    client.handle_input(bytes);
    let mut events = Vec::new();
    while let Some(event) = client.poll_event()? {
        events.push(match event {
            Event::Method { method, .. } => method.name().into(),
            Event::Message(it) => format!("{}: {}", it.channel, it.body.escape_ascii()),
            Event::Heartbeat => "heartbeat".into(),
        });
    }
    Ok(events)
}

#[test]
fn tuning_takes_the_lower_limit_and_zero_is_no_limit() {
    for (offered, agreed) in [((0, 0), (9, 8192)), ((3, 5000), (3, 5000)), ((99, 1), (9, 4096))] {
        let options = Options { channel_max: 9, frame_max_bytes: 8192, ..Options::default() };
        let mut client = Client::new(options, 0);
        assert_eq!(sent(&mut client), PROTOCOL_HEADER);
        receive(&mut client, &frame(0, ConnectionStart::default())).unwrap();
        assert!(sent(&mut client).windows(12).any(|it| it == b"\0guest\0guest"));
        let offer = ConnectionTune { channel_max: offered.0, frame_max: offered.1, heartbeat: 60 };
        receive(&mut client, &frame(0, offer)).unwrap();
        let tune_ok = ConnectionTuneOk { channel_max: agreed.0, frame_max: agreed.1, heartbeat: 0 };
        let open = ConnectionOpen { vhost: "/", ..Default::default() };
        assert_eq!(sent(&mut client), [frame(0, tune_ok), frame(0, open)].concat());
    }
}

#[test]
fn messages_of_two_channels_may_interleave() {
    let (first, second) = (delivery(1, 1, b"0123456789"), delivery(2, 1, b"abcdefghij"));
    let frames = split(&first).into_iter().zip(split(&second)).flat_map(<[_; 2]>::from);
    let events = receive(&mut client(Options::default()), &frames.collect::<Vec<_>>().concat());
    assert_eq!(events.unwrap(), ["1: 0123456789", "2: abcdefghij"]);
}

#[test]
fn broken_content_is_an_error() {
    let (short, long) = (delivery(1, 1, b"ab"), delivery(1, 1, b"abc"));
    let (short, long) = (split(&short), split(&long));
    let too_large = Error::MessageTooLarge { body_bytes: 4, limit_bytes: 3 };
    for (bytes, error) in [
        (short[1].to_vec(), Error::UnexpectedContent),
        ([short[0], short[2]].concat(), Error::UnexpectedContent),
        ([short[0], short[1], short[0]].concat(), Error::InterruptedContent),
        ([short[0], short[1], long[2]].concat(), Error::BodyTooLong),
        (delivery(1, 1, b"abcd"), too_large),
        (delivery(3, 1, b""), Error::UnknownChannel(3)),
        (b"HTTP/1.1 400".to_vec(), Error::Frame(FrameError::UnknownKind(b'H'))),
    ] {
        let mut client = client(Options { max_body_bytes: 3, ..Options::default() });
        assert_eq!(receive(&mut client, &bytes), Err(error));
    }
}

#[test]
fn a_similar_delivery_differs_only_in_its_tag_and_its_body() {
    let is_similar = |bytes: &[u8]| {
        let mut client = client(Options::default());
        receive(&mut client, &delivery(1, 1, b"last")).unwrap();
        client.handle_input(bytes);
        client.poll_similar_delivery(1).map(|(tag, body)| (tag, body.to_vec()))
    };
    let bytes = delivery(1, 7, b"body");
    assert_eq!(is_similar(&bytes), Some((7, b"body".to_vec())));
    let mut free_bytes = 0;
    for at in 0..bytes.len() {
        assert_eq!(is_similar(&bytes[..at]), None);
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        free_bytes += usize::from(is_similar(&changed).is_some());
    }
    assert_eq!(free_bytes, size_of::<u64>() + b"body".len());
}

#[test]
fn a_closed_channel_is_answered_and_its_number_is_used_again() {
    let mut client = client(Options::default());
    let opened = [(); 3].map(|()| client.open_channel());
    assert_eq!(opened, [Ok(1), Ok(2), Err(Error::NoFreeChannel)]);
    sent(&mut client);
    let unfinished = [split(&delivery(1, 1, b"a"))[0], &frame(1, ChannelClose::default())].concat();
    assert_eq!(receive(&mut client, &unfinished).unwrap(), ["channel.close"]);
    assert_eq!(sent(&mut client), frame(1, ChannelCloseOk {}));
    assert_eq!(client.open_channel(), Ok(1));
}

#[test]
fn a_closed_connection_is_answered_and_sends_no_heartbeat() {
    let heartbeats = Heartbeats::Both { timeout_s: 1 };
    let mut client = client(Options { heartbeats, ..Options::default() });
    receive(&mut client, &frame(0, ConnectionClose::default())).unwrap();
    assert_eq!(sent(&mut client), frame(0, ConnectionCloseOk {}));
    assert_eq!((client.is_closed(), client.poll_timeout()), (true, None));
}

#[test]
fn notices_take_effect_and_are_events_only_on_request() {
    let mut bytes = frame(0, ConnectionBlocked { reason: "low on disk" });
    write_heartbeat(&mut bytes);
    for (reports_notices, events) in
        [(false, vec![]), (true, vec!["connection.blocked", "heartbeat"])]
    {
        let mut client = client(Options { reports_notices, ..Options::default() });
        assert_eq!(receive(&mut client, &bytes).unwrap(), events);
        assert_eq!(client.blocked(), Some("low on disk"));
        receive(&mut client, &frame(1, ChannelFlow { active: true })).unwrap();
        assert_eq!(client.blocked(), None);
        assert_eq!(sent(&mut client), frame(1, ChannelFlowOk { active: true }));
    }
}

#[test]
fn a_silent_broker_is_given_up_only_if_it_owes_heartbeats() {
    let fails_at = |heartbeats| {
        let mut client = client(Options { heartbeats, ..Options::default() });
        (1..100).map(|step| step * 500).find(|&now_ms| {
            assert_eq!(client.poll_timeout(), Some(now_ms));
            if now_ms == 2_000 {
                client.handle_input(&frame(1, BasicQosOk {}));
            }
            let has_failed = client.handle_timeout(now_ms).is_err();
            assert_eq!(sent(&mut client).len(), if has_failed { 0 } else { FRAME_OVERHEAD_BYTES });
            has_failed
        })
    };
    assert_eq!(fails_at(Heartbeats::Both { timeout_s: 1 }), Some(4_000));
    assert_eq!(fails_at(Heartbeats::SendOnly { timeout_ms: 1_000 }), None);
}

#[test]
fn a_prepared_publish_has_the_bytes_of_an_ordinary_one() {
    let mut client = client(Options { frame_max_bytes: 4096, ..Options::default() });
    let method = BasicPublish { routing_key: b"q", ..Default::default() };
    for size in [0, 1, 4088, 4089, 10_000] {
        let body: Vec<u8> = (0..size).map(|it| it as u8).collect();
        client.publish(1, method, NO_PROPERTIES, &body);
        let ordinary = sent(&mut client);
        let prepared = PreparedPublish::new(1, method, NO_PROPERTIES, size);
        client.publish_prepared(&prepared, |part, out| out.extend(&body[part]));
        assert_eq!(sent(&mut client), ordinary);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn events_do_not_depend_on_how_the_bytes_are_cut(piece_bytes in 1..90_usize, reads: bool) {
        let ack = frame(1, BasicAck::default());
        let bytes = [delivery(1, 1, b""), ack, delivery(1, 2, b"one"), delivery(1, 3, b"two frames")];
        let (mut client, mut events) = (client(Options::default()), Vec::new());
        for piece in bytes.concat().chunks(piece_bytes) {
            // An event that has been found must stay valid while more arrives.
            client.has_event().unwrap();
            if reads {
                client.read_buffer()[..piece.len()].copy_from_slice(piece);
                client.handle_read(piece.len());
            } else {
                client.handle_input(piece);
            }
            if piece[0] % 2 == 1 {
                events.extend(receive(&mut client, &[]).unwrap());
            }
        }
        events.extend(receive(&mut client, &[]).unwrap());
        prop_assert_eq!(events, ["1: ", "basic.ack", "1: one", "1: two frames"]);
    }

    #[test]
    fn damaged_input_never_panics(at: prop::sample::Index, byte: u8) {
        let mut bytes = [delivery(1, 1, b"one"), delivery(1, 2, b"two frames")].concat();
        *at.get_mut(&mut bytes) = byte;
        let events = receive(&mut client(Options::default()), &bytes);
        prop_assert!(events.is_err() || events.is_ok_and(|it| it.len() <= 2));
    }
}
