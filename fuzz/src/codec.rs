//! Whatever decodes as a frame, a method, properties or a table encodes to the same again.

use leveret_core::wire::*;

use crate::{output, samples};

pub fn check(input: &[u8]) {
    check_payload(input);
    let mut rest = input;
    for frame in output::frames(input) {
        let bytes = rest.split_off(..frame.size_bytes()).expect("a frame lies within its input");
        check_frame(frame, bytes);
        check_payload(frame.payload);
    }
}

fn check_frame(frame: Frame, bytes: &[u8]) {
    let mut encoded = Vec::new();
    write_frame(&mut encoded, frame.kind, frame.channel, |out| out.extend(frame.payload));
    assert_eq!(encoded, bytes);
    let size_bytes = frame.payload.len();
    for cut in [0, 6, 7, bytes.len() - 1] {
        assert_eq!(Frame::parse(&bytes[..cut], size_bytes), Ok(None), "a prefix is incomplete");
    }
    if let Some(limit_bytes) = size_bytes.checked_sub(1) {
        let refusal = Err(FrameError::TooLarge { size_bytes, limit_bytes });
        assert_eq!(Frame::parse(&bytes[..7], limit_bytes), refusal);
    }
}

/// Reads the bytes as each thing that they might be.
fn check_payload(payload: &[u8]) {
    if let Ok(method) = Method::decode(payload) {
        let encoded = payload_of(|out| method.write(out, 0));
        assert_eq!(Method::decode(&encoded), Ok(method));
        assert_only_spare_bits_differ(payload, &encoded);
        assert!(method.to_string().starts_with(method.name()));
    }
    if let Ok(header) = ContentHeader::decode(payload) {
        assert_eq!(ContentHeader::decode(&payload_of(|out| header.write(out, 0))), Ok(header));
        check_properties(header.properties);
    }
    check_properties(payload);
    Table::parse(payload).into_iter().for_each(check_table);
}

fn check_properties(bytes: &[u8]) {
    if let Ok(properties) = Properties::decode(bytes) {
        let encoded = properties.encode();
        assert_eq!(Properties::decode(&encoded), Ok(properties));
        assert_only_spare_bits_differ(bytes, &encoded);
        properties.headers.into_iter().for_each(check_table);
    }
}

/// Booleans and the two tags of a long have more than one encoding, so values are compared.
fn check_table(table: Table) {
    let rebuilt: OwnedTable = table.iter().collect();
    let again = Table::parse(rebuilt.view().as_bytes()).expect("an encoded table is well formed");
    assert_eq!(again.as_bytes().len(), table.as_bytes().len());
    let describe = |table: Table| table.iter().map(|it| format!("{it:?}")).collect::<Vec<_>>();
    assert_eq!(describe(again), describe(table));
    table.iter().for_each(|(_, value)| check_nested(value));
}

fn check_nested(value: Value) {
    match value {
        Value::Table(table) => check_table(table),
        Value::Array(array) => {
            let rebuilt: OwnedArray = array.iter().collect();
            assert_eq!(format!("{:?}", rebuilt.view()), format!("{array:?}"));
            array.iter().for_each(check_nested);
        }
        _ => {}
    }
}

fn payload_of(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    let frame = Frame::parse(&bytes, usize::MAX).ok().flatten().expect("a whole frame is written");
    frame.payload.to_vec()
}

/// A decoder ignores the unused bits of one octet of flags, and an encoder clears them.
fn assert_only_spare_bits_differ(original: &[u8], encoded: &[u8]) {
    assert_eq!(original.len(), encoded.len());
    let changes: Vec<_> = original.iter().zip(encoded).filter(|(old, new)| old != new).collect();
    match changes[..] {
        [] => {}
        [(old, new)] if new & !old == 0 => {}
        _ => panic!("{original:?} came back as {encoded:?}"),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let logins = samples::logins().map(|it| it.bytes()[PROTOCOL_HEADER.len()..].to_vec());
    let streams: Vec<_> =
        samples::conversations().into_iter().map(|it| it.bytes().to_vec()).chain(logins).collect();
    let frames = streams.iter().flat_map(|bytes| output::frames(bytes));
    let mut seeds: Vec<_> = frames.map(|frame| frame.payload.to_vec()).collect();
    seeds.push(samples::every_value().view().as_bytes().to_vec());
    seeds.extend(streams);
    seeds.sort();
    seeds.dedup();
    seeds
}
