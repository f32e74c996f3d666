use leveret_core::manage::NewMessage;
use leveret_core::wire::{MAX_TABLE_DEPTH, Properties, Table};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{Encoding, read_line, write_line};

fn line_of(message: &NewMessage) -> Vec<u8> {
    let mut line = Vec::new();
    write_line(&mut line, message, &message.body, Encoding::Auto);
    line
}

fn with_properties(properties: &str) -> Result<NewMessage, String> {
    let line = format!(r#"{{"payload": "", "properties": {properties}}}"#);
    read_line(line.as_bytes()).map(Option::unwrap)
}

/// Among them are the words and the digits that mean something to the form.
fn text() -> impl Strategy<Value = Vec<u8>> {
    let words = ["type", "value", "base64", "table", "", "1", "0", "a", "\"\n\u{0}é"];
    prop_oneof![prop::sample::select(words.to_vec()).prop_map(Vec::from), vec(any::<u8>(), 0..5)]
}

fn long(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag][..], &(content.len() as u32).to_be_bytes(), content].concat()
}

fn entries(value: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let entry =
        (text(), value).prop_map(|(key, value)| [vec![key.len() as u8], key, value].concat());
    vec(entry, 0..5).prop_map(|all| all.concat())
}

/// A value as a client may spell it on the wire, made without the broker's encoder.
fn field() -> impl Strategy<Value = Vec<u8>> {
    let sizes = b"VtbBsuIifDlLdT".iter().zip([0, 1, 1, 1, 2, 2, 4, 4, 4, 5, 8, 8, 8, 8]);
    let byte = prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0x7f), Just(0x80), Just(0xf0)];
    let fixed = (prop::sample::select(Vec::from_iter(sizes)), vec(byte, 8))
        .prop_map(|((tag, size), bytes)| [&[*tag], &bytes[..size]].concat());
    let tagged = |tag: u8, bytes: &[u8]| [&[tag], bytes].concat();
    let leaf = prop_oneof![
        8 => fixed,
        1 => prop::num::f64::ANY.prop_map(move |it| tagged(b'd', &it.to_be_bytes())),
        1 => prop::num::f32::ANY.prop_map(move |it| tagged(b'f', &it.to_be_bytes())),
        1 => (-2..3_i64, -2..3_i64).prop_map(move |(a, b)| tagged(b'l', &((a << 53) + b).to_be_bytes())),
        1 => text().prop_map(|it| long(b'S', &it)),
        1 => text().prop_map(|it| long(b'x', &it)),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|it| long(b'A', &it.concat())),
            entries(inner).prop_map(|it| long(b'F', &it)),
        ]
    })
}

fn message() -> impl Strategy<Value = NewMessage> {
    let (texts, headers) = (vec(prop::option::of(text()), 10), prop::option::of(entries(field())));
    let numbers = any::<(Option<u8>, Option<u8>, Option<u64>, u8)>();
    (texts, headers, numbers, text(), text()).prop_map(|(texts, headers, numbers, key, body)| {
        let text = |index: usize| texts[index].as_deref();
        let properties = Properties {
            content_type: text(0),
            content_encoding: text(1),
            headers: headers.as_deref().map(|it| Table::parse(it).unwrap()),
            delivery_mode: numbers.0,
            priority: numbers.1,
            correlation_id: text(2),
            reply_to: text(3),
            expiration: text(4),
            message_id: text(5),
            timestamp: numbers.2.map(|it| it >> (numbers.3 % 64)),
            kind: text(6),
            user_id: text(7),
            app_id: text(8),
            cluster_id: text(9),
        };
        NewMessage {
            exchange: "é".into(), routing_key: key, properties: properties.encode(), body
        }
    })
}

/// JavaScript would change any other number, or its type.
fn has_only_safe_numbers(json: &Value) -> bool {
    match json {
        Value::Number(it) if it.is_f64() => it.as_f64().is_some_and(|it| it.fract() != 0.0),
        Value::Number(it) => it.as_i64().is_some_and(|it| it.unsigned_abs() < 1 << 53),
        Value::Array(items) => items.iter().all(has_only_safe_numbers),
        Value::Object(entries) => entries.values().all(has_only_safe_numbers),
        _ => true,
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_message_comes_back_byte_for_byte(message in message()) {
        let line = line_of(&message);
        prop_assert_eq!(line.iter().position(|it| *it == b'\n'), Some(line.len() - 1));
        prop_assert!(has_only_safe_numbers(&serde_json::from_slice(&line).unwrap()));
        prop_assert_eq!(read_line(&line), Ok(Some(message)), "{}", line.escape_ascii());
    }
}

#[test]
fn the_form_is_plain_wherever_that_loses_nothing() {
    let properties = concat!(
        r#"{"priority":3,"timestamp":4,"headers":{"z":-1,"type":"order","half":0.5,"no":null,"#,
        r#""list":[true,{"b":"é","a":{}}],"short":{"type":"i16","value":"7"},"#,
        r#""big":{"type":"i64","value":"9007199254740993"},"two":{"type":"f64","value":"2.0"},"#,
        r#""nan":{"type":"f32","value":"NaN"},"price":{"type":"decimal","value":"0.050"},"#,
        r#""raw":{"type":"bytes","base64":"/w=="},"inner":{"type":"table","value":{"type":1}},"#,
        r#""twice":{"type":"table","value":[["a",1],["a",2]]}}}"#,
    );
    let line = String::from_utf8(line_of(&with_properties(properties).unwrap())).unwrap();
    assert!(line.contains(properties), "{line}");
}

#[test]
fn a_whole_property_may_have_a_point() {
    assert_eq!(with_properties(r#"{"priority": 2.0}"#), with_properties(r#"{"priority": 2}"#));
}

#[test]
fn headers_that_were_edited_outrank_their_bytes() {
    let headers = Some(Table::parse(b"\x01nL\0\0\0\0\0\0\0\x07").unwrap());
    let properties = Properties { headers, ..Properties::default() }.encode();
    let line = line_of(&NewMessage { properties, ..NewMessage::default() });
    let mut properties = serde_json::from_slice::<Value>(&line).unwrap()["properties"].take();
    assert!(properties["headers_base64"].is_string());
    properties["headers"]["n"] = 8.into();
    assert_eq!(with_properties(&properties.to_string()), with_properties(r#"{"headers":{"n":8}}"#));
}

#[test]
fn bad_properties_are_refused_with_their_place() {
    let header = |value: Value| json!({"headers": {"h": value}}).to_string();
    let typed = |kind: &str, value: &str| header(json!({"type": kind, "value": value}));
    let nested = |depth| header((1..depth).fold(json!(0), |inner, _| json!([inner])));
    for (properties, says) in [
        (r#"{"content-type": "a"}"#.into(), r#""content-type" is no property"#),
        (r#"{"type": "a", "type": "b"}"#.into(), r#""type" is given twice"#),
        (r#"{"headers": {"a": 1, "a": 1}}"#.into(), r#"headers: the key "a" is given twice"#),
        (r#"{"priority": 256}"#.into(), "priority: expected a whole number from 0 to 255"),
        (r#"{"message_id": 7}"#.into(), "message_id: expected a string, not 7"),
        (r#"{"headers": {"h": 1e999}}"#.into(), "in range"),
        (r#"{"headers": [["a"]]}"#.into(), "[key, value]"),
        (json!({"app_id": "a".repeat(256)}).to_string(), "at most 255"),
        (json!({"headers": {"k".repeat(256): 1}}).to_string(), "a key is too long"),
        (header(json!(u64::MAX)), r#""h": expected a whole number that fits 64 bits"#),
        (header(json!({"type": "order", "id": 7})), r#"write a table with that key as"#),
        (header(json!({"type": "bytes", "base64": "?"})), "expected base64"),
        (header(json!(vec![0; 70_000])), "more than 65536 values"),
        (typed("i8", "128"), "in the range of i8"),
        (typed("f32", "1e39"), "in range"),
        (typed("decimal", "-1.5"), "a decimal such as"),
        (nested(MAX_TABLE_DEPTH + 1), "nest 32 deep"),
    ] {
        let error = with_properties(&properties).unwrap_err();
        assert!(error.contains(says), "{properties:.80}: {error}");
    }
    let deepest = with_properties(&nested(MAX_TABLE_DEPTH)).unwrap();
    assert!(Properties::decode(&deepest.properties).is_ok());
}

#[test]
fn a_bad_line_is_explained() {
    for (line, says) in [
        (&br#"{"payload": "ab"#[..], "ends in the middle"),
        (b"[", "one whole JSON object"),
        (br#"{"payload": ""} {"payload": ""}"#, "at column 17: there is more"),
        (b"{\"payload\": \"\"}\r{\"payload\": \"\"}", "bare CR"),
        (br#"{"payload": null}"#, "payload: expected text"),
        (br#"{"body": ""}"#, "no field 'body'; a message has"),
        (br#"{"payload": "?", "payload_encoding": "base64"}"#, "not base64"),
        (br#"{"payload": "ab", "payload_bytes": 9}"#, "cut to 2 of its 9 bytes"),
        (b"{\"payload\": \"\xe9\"}", "not UTF-8"),
    ] {
        let error = read_line(line).unwrap_err();
        assert!(error.contains(says), "{}: {error}", line.escape_ascii());
    }
}
