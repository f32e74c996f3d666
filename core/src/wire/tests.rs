//! What is encoded decodes to itself, and what is not well formed is refused.

use alloc::vec;
use alloc::vec::Vec;

use proptest::collection::vec as vec_of;
use proptest::option;
use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

/// A value that owns what it holds.
#[derive(Debug, Clone)]
enum Tree {
    Scalar(Value<'static>),
    String(Vec<u8>),
    Array(Vec<Tree>),
    Table(Vec<(Vec<u8>, Tree)>),
}

impl Tree {
    fn with_value<T>(&self, f: impl FnOnce(Value) -> T) -> T {
        match self {
            Self::Scalar(value) => f(*value),
            Self::String(bytes) => f(Value::String(bytes)),
            Self::Array(items) => {
                let holder =
                    table(&items.iter().map(|it| (vec![], it.clone())).collect::<Vec<_>>());
                let array: OwnedArray = holder.view().iter().map(|(_, value)| value).collect();
                f(Value::Array(array.view()))
            }
            Self::Table(entries) => f(Value::Table(table(entries).view())),
        }
    }

    fn is(&self, value: Value) -> bool {
        match (self, value) {
            (Self::Scalar(expected), _) => *expected == value,
            (Self::String(expected), Value::String(bytes)) => expected == bytes,
            (Self::Array(items), Value::Array(array)) => {
                items.len() == array.iter().count()
                    && items.iter().zip(array.iter()).all(|(item, value)| item.is(value))
            }
            (Self::Table(entries), Value::Table(table)) => {
                entries.len() == table.iter().count()
                    && entries.iter().zip(table.iter()).all(|(a, b)| a.0 == b.0 && a.1.is(b.1))
            }
            _ => false,
        }
    }
}

fn table(entries: &[(Vec<u8>, Tree)]) -> OwnedTable {
    let mut table = OwnedTable::new();
    entries.iter().for_each(|(key, tree)| tree.with_value(|value| table.push(key, value)));
    table
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec_of(any::<u8>(), 0..12)
}

fn entries() -> impl Strategy<Value = Vec<(Vec<u8>, Tree)>> {
    let scalar = (any::<i64>(), 0..13usize).prop_map(|(n, kind)| {
        Tree::Scalar(
            [
                Value::I8(n as i8),
                Value::U8(n as u8),
                Value::I16(n as i16),
                Value::U16(n as u16),
                Value::I32(n as i32),
                Value::U32(n as u32),
                Value::I64(n),
                Value::F32(n as f32),
                Value::F64(n as f64),
                Value::Timestamp(n as u64),
                Value::Bool(n < 0),
                Value::Decimal { scale: n as u8, digits: n as u32 },
                Value::Void,
            ][kind],
        )
    });
    let tree =
        prop_oneof![scalar, bytes().prop_map(Tree::String)].prop_recursive(3, 16, 4, |inner| {
            prop_oneof![
                vec_of(inner.clone(), 0..4).prop_map(Tree::Array),
                vec_of((bytes(), inner), 0..4).prop_map(Tree::Table),
            ]
        });
    vec_of((bytes(), tree), 0..4)
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_table_survives_a_round_trip(entries in entries()) {
        let encoded = table(&entries);
        let decoded = Table::parse(encoded.view().as_bytes()).unwrap();
        prop_assert!(Tree::Table(entries).is(Value::Table(decoded)));
    }

    #[test]
    fn properties_survive_a_round_trip(
        headers in option::of(entries()),
        text in option::of(bytes()),
        priority: Option<u8>,
        timestamp: Option<u64>,
    ) {
        let headers = headers.as_deref().map(table);
        let properties = Properties {
            headers: headers.as_ref().map(OwnedTable::view),
            content_type: text.as_deref(),
            cluster_id: text.as_deref(),
            priority,
            timestamp,
            ..Properties::default()
        };
        let encoded = properties.encode();
        prop_assert_eq!(Properties::decode(&encoded), Ok(properties));
    }

    #[test]
    fn a_method_survives_a_round_trip_and_no_prefix_is_a_frame(
        queue in ".{0,20}", arguments in entries(), bits: [bool; 5], channel: u16,
    ) {
        let ([passive, durable, exclusive, auto_delete, no_wait], arguments) = (bits, table(&arguments));
        let method = Method::from(QueueDeclare {
            ticket: 0, queue: &queue, passive, durable, exclusive, auto_delete, no_wait,
            arguments: arguments.view(),
        });
        let mut out = Vec::new();
        method.write(&mut out, channel);
        let frame = Frame::parse(&out, usize::MAX).unwrap().unwrap();
        prop_assert_eq!((frame.channel, frame.size_bytes()), (channel, out.len()));
        prop_assert_eq!(Method::decode(frame.payload), Ok(method));
        for cut in 0..out.len() {
            prop_assert_eq!(Frame::parse(&out[..cut], usize::MAX), Ok(None));
        }
    }
}

#[test]
fn every_method_encodes_as_it_decodes() {
    let mut found = 0;
    for (class, index) in (0..100u8).flat_map(|class| (0..130u8).map(move |index| (class, index))) {
        // Zeros are a valid value of every field, so exactly one length is right.
        let payload = |len| [&[0, class, 0, index][..], &vec![0; len]].concat();
        for payload in (0..24).map(payload) {
            if let Ok(method) = Method::decode(&payload) {
                let mut out = Vec::new();
                method.write(&mut out, 1);
                assert_eq!(out[FRAME_HEADER_BYTES..out.len() - 1], payload, "{}", method.name());
                found += 1;
            }
        }
    }
    assert_eq!(found, 66);
}

#[test]
fn tables_nest_as_deep_as_the_limit_and_no_deeper() {
    let wrap = |inner: OwnedTable, _| OwnedTable::new().with("k", Value::Table(inner.view()));
    let deepest = (1..MAX_TABLE_DEPTH).fold(OwnedTable::new(), wrap);
    assert!(Table::parse(deepest.view().as_bytes()).is_ok());
    assert_eq!(Table::parse(wrap(deepest, 0).view().as_bytes()), Err(DecodeError::TooDeep));
}

#[test]
fn an_oversize_frame_is_refused_at_its_header() {
    let error = FrameError::TooLarge { size_bytes: 0x100_0000, limit_bytes: 8192 };
    assert_eq!(Frame::parse(&[3, 0, 1, 1, 0, 0, 0], 8192), Err(error));
}
