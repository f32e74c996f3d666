use bytes::Bytes;

use super::frame::{Decoder, encode};
use super::{Fetch, Message};

fn decode(pieces: &[&[u8]]) -> Result<Vec<(Message, Bytes)>, &'static str> {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
    for mut piece in pieces.iter().copied() {
        while let Some(frame) = decoder.next(&mut piece)? {
            frames.push(frame);
        }
    }
    Ok(frames)
}

#[test]
fn frames_may_be_cut_anywhere() {
    let frames = [
        (Message::Chunk { token: 1, outcome: Ok(()) }, Bytes::from("data")),
        (Message::Fetch(Fetch { token: 2, file_id: 3, offset: 4, len: 5 }), Bytes::new()),
    ];
    let bytes = frames.iter().flat_map(|(message, data)| encode(message, vec![data.clone()]));
    let bytes = bytes.collect::<Vec<_>>().concat();
    for cut in 0..=bytes.len() {
        assert_eq!(decode(&[&bytes[..cut], &bytes[cut..]]).unwrap(), frames);
    }
}

#[test]
fn bad_frame_is_refused_with_its_cause() {
    let changed = |offset: usize, byte| {
        let mut bytes = encode(&Message::Credit(1), Vec::new()).concat();
        bytes[offset] = byte;
        decode(&[&bytes]).unwrap_err()
    };
    assert_eq!(changed(0, 2), "its release speaks another protocol");
    assert_eq!(changed(1, 255), "a message is too large");
    assert_eq!(changed(13, 99), "a message is malformed");
}
