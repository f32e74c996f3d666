use std::io::{Cursor, ErrorKind, IoSlice};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tungstenite::Message;
use tungstenite::protocol::Role;

use super::WebSocket;

const FINAL: u8 = 0x80;
const BINARY: u8 = 2;
const CLOSE: u8 = FINAL | 8;
const PING: u8 = FINAL | 9;

fn open() -> WebSocket {
    WebSocket::new(([127, 0, 0, 1], 1).into())
}

/// As a client sends it.
fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let (mask, len) = ([1, 22, 133, 244], payload.len());
    let length = match len {
        ..126 => vec![0x80 | len as u8],
        _ => vec![0x80 | 126, (len >> 8) as u8, len as u8],
    };
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first].into_iter().chain(length).chain(mask).chain(masked).collect()
}

/// What a client makes of `sent` and of all that is still to be flushed.
fn messages(socket: &mut WebSocket, mut sent: Vec<u8>) -> Vec<Message> {
    socket.flush(|slices| std::io::Write::write_vectored(&mut sent, slices)).unwrap();
    let mut client = tungstenite::WebSocket::from_partially_read(
        Cursor::new(Vec::new()),
        sent,
        Role::Client,
        None,
    );
    std::iter::from_fn(|| client.read().ok()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn fragments_and_pings_may_be_cut_anywhere(
        fragments in vec(vec(any::<u8>(), 0..300), 1..6),
        piece_bytes in 1..40usize,
    ) {
        let mut input = Vec::new();
        for (index, payload) in fragments.iter().enumerate() {
            let opcode = if index == 0 { BINARY } else { 0 };
            let last = if index + 1 == fragments.len() { FINAL } else { 0 };
            input.extend([frame(last | opcode, payload), frame(PING, &[index as u8; 5])].concat());
        }
        let (mut socket, mut payload) = (open(), Vec::new());
        for piece in input.chunks_mut(piece_bytes) {
            let count = socket.decode(piece);
            payload.extend_from_slice(&piece[..count]);
        }
        assert_eq!(payload, fragments.concat());
        let pong = Message::Pong(vec![fragments.len() as u8 - 1; 5].into());
        assert_eq!(messages(&mut socket, Vec::new()), [pong]);
    }

    #[test]
    fn a_pong_never_lands_within_a_frame_however_little_the_socket_takes(
        payload in vec(any::<u8>(), 1..600),
        turns in vec((1..200usize, 0..20usize), 1..8),
    ) {
        let (mut socket, mut sent, mut rest) = (open(), Vec::new(), &payload[..]);
        let mut turns = turns.into_iter().chain([(1, 1)]).cycle();
        while !rest.is_empty() {
            let (offered_bytes, room_bytes) = turns.next().unwrap();
            socket.decode(&mut frame(PING, b"ping"));
            let offered = rest[..offered_bytes.min(rest.len())].chunks(7).map(IoSlice::new);
            let outcome = socket.write(&offered.collect::<Vec<_>>(), |slices| {
                let before = sent.len();
                sent.extend(slices.iter().flat_map(|it| it.iter()).take(room_bytes));
                if room_bytes == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(sent.len() - before) }
            });
            rest = &rest[outcome.unwrap_or(0)..];
        }
        let (data, pongs): (Vec<_>, Vec<_>) =
            messages(&mut socket, sent).into_iter().partition(Message::is_binary);
        assert_eq!(data.into_iter().flat_map(Message::into_data).collect::<Vec<_>>(), payload);
        assert!(!pongs.is_empty() && pongs.iter().all(|it| *it == Message::Pong("ping".into())));
    }
}

#[test]
fn a_close_or_a_bad_frame_ends_the_input_and_is_answered_with_its_code() {
    let too_long = [&[FINAL | BINARY, 0xff][..], &[0xff; 12]].concat();
    for (bytes, code, says) in [
        (frame(CLOSE, b""), 1000, ""),
        (frame(CLOSE, b"\x0f\xa0bye"), 4000, ""),
        (frame(CLOSE, b"\x03"), 1002, "half a status code"),
        (frame(CLOSE, b"\x03\xed"), 1002, "may not be sent"),
        (frame(CLOSE, b"\x03\xe8\xff"), 1007, "UTF-8"),
        (frame(FINAL | 1, b"text"), 1003, "must be binary"),
        (vec![FINAL | BINARY, 1, 0], 1002, "masked"),
        (frame(FINAL | 0x40 | BINARY, b"x"), 1002, "reserved bit"),
        (frame(FINAL | 3, b"x"), 1002, "unknown opcode"),
        (frame(FINAL, b"x"), 1002, "continues no message"),
        (frame(BINARY, b"").repeat(2), 1002, "within another"),
        (frame(PING & !FINAL, b""), 1002, "must be whole"),
        (frame(PING, &[0; 126]), 1002, "at most 125"),
        (too_long, 1002, "63 bits"),
    ] {
        let (mut socket, data) = (open(), |payload| frame(FINAL | BINARY, payload));
        let mut input = [data(b"before"), bytes, data(b"behind")].concat();
        let count = socket.decode(&mut input);
        assert_eq!((&input[..count], socket.has_ended()), (&b"before"[..], true), "{says}");
        socket.close();
        socket.close();
        let [Message::Close(Some(close))] = &messages(&mut socket, Vec::new())[..] else {
            panic!("no single close frame for {says:?}");
        };
        assert!(u16::from(close.code) == code && close.reason.contains(says), "{close}");
    }
}
