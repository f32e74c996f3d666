//! A whole message as one line of JSON, and its body.

use std::borrow::Cow;

use base64::alphabet;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::NewMessage;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::read;
use super::write::{ExactProperties, ExactText};
use crate::parse_error;

/// Like RabbitMQ, it ignores the unused bits of the last character.
const LENIENT_BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
/// For all but the payload, which is copied more than once.
const MAX_PROPERTIES_BYTES: usize = 1024 * 1024;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    /// Text, wherever the bytes are UTF-8.
    #[default]
    #[serde(alias = "string")]
    Auto,
    Base64,
}

impl Encoding {
    pub fn decode(self, payload: String) -> Result<Vec<u8>, String> {
        let mut body = payload.into_bytes();
        if self == Self::Auto {
            return Ok(body);
        }
        let decoded = LENIENT_BASE64.decode(&body).or_else(|_| {
            body.retain(|byte| !byte.is_ascii_whitespace());
            LENIENT_BASE64.decode(body)
        });
        decoded.map_err(|error| format!("payload is not base64: {error}"))
    }
}

#[derive(Serialize)]
pub(crate) struct Payload<'a> {
    payload: Cow<'a, str>,
    payload_encoding: &'static str,
}

impl<'a> Payload<'a> {
    /// A text that `is_cut` in the middle of a character is still a text.
    pub fn new(body: &'a [u8], is_cut: bool, encoding: Encoding) -> Self {
        let text = match str::from_utf8(body) {
            Err(error) if is_cut && error.error_len().is_none() => {
                str::from_utf8(&body[..error.valid_up_to()]).ok()
            }
            text => text.ok(),
        };
        match text.filter(|_| encoding == Encoding::Auto) {
            Some(text) => Self { payload: text.into(), payload_encoding: "string" },
            None => {
                Self { payload: BASE64_STANDARD.encode(body).into(), payload_encoding: "base64" }
            }
        }
    }
}

/// A message in the exact form.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Line<'a> {
    #[serde(borrow)]
    exchange: Option<&'a RawValue>,
    #[serde(borrow)]
    routing_key: Option<&'a RawValue>,
    #[serde(borrow)]
    properties: Option<&'a RawValue>,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
    payload_bytes: Option<usize>,

    // What else the API shows of a message, and the options of a publish.
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
    #[serde(rename = "state")]
    _state: Option<IgnoredAny>,
    #[serde(rename = "death")]
    _death: Option<IgnoredAny>,
    #[serde(rename = "held")]
    _held: Option<IgnoredAny>,
    #[serde(rename = "redelivered")]
    _redelivered: Option<IgnoredAny>,
    #[serde(rename = "message_count")]
    _message_count: Option<IgnoredAny>,
    #[serde(rename = "due_in_ms")]
    _due_in_ms: Option<IgnoredAny>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    #[serde(rename = "arrived_at")]
    _arrived_at: Option<IgnoredAny>,
    #[serde(rename = "exact")]
    _exact: Option<IgnoredAny>,
    #[serde(rename = "details")]
    _details: Option<IgnoredAny>,
}

impl Line<'_> {
    pub fn has_routing_key(&self) -> bool {
        self.routing_key.is_some()
    }

    pub fn into_message(self) -> Result<NewMessage, String> {
        let text = |name: &str, json: Option<&RawValue>| {
            let text = json.map(read::short_text).transpose();
            text.map(Option::unwrap_or_default).map_err(|cause| format!("{name}: {cause}"))
        };
        let exchange = String::from_utf8(text("exchange", self.exchange)?);
        let exchange = exchange.map_err(|_| "exchange: a name must be UTF-8")?;
        let routing_key = text("routing_key", self.routing_key)?;

        let properties = self.properties.unwrap_or(RawValue::NULL);
        if properties.get().len() > MAX_PROPERTIES_BYTES {
            return Err("the properties and headers of a message are larger than 1 MiB".into());
        }
        crate::json::check_size(properties.get().as_bytes())?;
        let properties = read::properties(properties).map_err(|it| format!("properties: {it}"))?;

        let body = self.payload_encoding.decode(self.payload)?;
        if let Some(whole) = self.payload_bytes.filter(|it| *it > body.len()) {
            return Err(format!(
                "the payload was cut to {} of its {whole} bytes; if you have edited it, remove \
                 payload_bytes",
                body.len()
            ));
        }
        Ok(NewMessage { exchange, routing_key, properties, body })
    }
}

/// `None` for a blank line. Files that were joined have a byte-order mark in the middle.
pub(crate) fn read_line(line: &[u8]) -> Result<Option<NewMessage>, String> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let text =
        str::from_utf8(line).map_err(|_| "it is not UTF-8; save the file in that encoding")?;
    if text.is_empty() {
        return Ok(None);
    } else if !text.starts_with('{') || text == "{" {
        return Err("each line must be one whole JSON object, as `jq -c` writes them".into());
    }
    serde_json::from_str::<Line>(text)
        .map_err(|error| describe(text, &error))?
        .into_message()
        .map(Some)
}

/// The parser has seen only one line, so its own line number would mislead.
fn describe(line: &str, error: &serde_json::Error) -> String {
    // To follow the path to each field would slow down the lines that are right.
    let again = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(line));
    let cause = again.map_or_else(parse_error::of_field, |_: Line| parse_error::of_json(error));
    match cause.split_once("; it can be 'exchange'") {
        _ if error.is_eof() => "it ends in the middle of a message".into(),
        _ if line.contains('\r') => "its lines end in a bare CR; save it with LF or CRLF".into(),
        Some((unknown, _)) => format!(
            "{unknown}; a message has exchange, routing_key, properties, payload and payload_encoding"
        ),
        None => cause.replacen("at line 1, column", "at column", 1),
    }
}

/// Appends a line with the message's properties and route, and this body.
pub(crate) fn write_line(out: &mut Vec<u8>, message: &NewMessage, body: &[u8], encoding: Encoding) {
    #[derive(Serialize)]
    struct Written<'a> {
        exchange: &'a str,
        routing_key: ExactText<'a>,
        properties: ExactProperties<'a>,
        #[serde(flatten)]
        payload: Payload<'a>,
    }
    let line = Written {
        exchange: &message.exchange,
        routing_key: ExactText(&message.routing_key),
        properties: ExactProperties(&message.properties),
        payload: Payload::new(body, false, encoding),
    };
    serde_json::to_writer(&mut *out, &line).expect("every key is a string");
    out.push(b'\n');
}
