//! Which of a queue's messages a request is about: a filter, ids, and the token of an earlier answer.

use std::collections::BTreeMap;

use axum::extract::Path;
use leveret_core::manage::{MessageFilter, MessageId, MessageState, Progress, Selection, Spans};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::message_json::deserialize_text;

pub(super) type QueuePath = Path<(String, String)>;

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Id(pub MessageId);

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{}-{:08x}", self.0.position, self.0.checksum))
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = |(position, checksum): (&str, &str)| {
            let checksum =
                u32::from_str_radix(checksum, 16).ok().filter(|_| checksum.len() == 8)?;
            Some(Self(MessageId { position: position.parse().ok()?, checksum }))
        };
        text.split_once('-').and_then(parse).ok_or_else(|| {
            format!(
                "{text:.40} is not the id that a search or a peek shows, such as 17-9f3a61c0; a \
                 message_id is a property"
            )
        })
    }
}

/// An epoch and ranges of positions, such as `9c41s0-2f.100-11a`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Token {
    epoch: u64,
    spans: Spans,
}

impl Token {
    pub fn all(progress: &Progress) -> Self {
        Self { epoch: progress.epoch, spans: progress.all.clone() }
    }

    /// `None` at the end.
    pub fn next(Progress { epoch, rest, .. }: &Progress) -> Option<Self> {
        (!rest.is_empty()).then(|| Self { epoch: *epoch, spans: rest.clone() })
    }
}

impl Serialize for Token {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let spans: Vec<_> =
            self.spans.iter().map(|it| format!("{:x}-{:x}", it.start, it.end)).collect();
        to.collect_str(&format_args!("{:x}s{}", self.epoch, spans.join(".")))
    }
}

impl TryFrom<String> for Token {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = |text| u64::from_str_radix(text, 16).ok();
        let span =
            |text| str::split_once(text, '-').and_then(|it| Some(number(it.0)?..number(it.1)?));
        let token = text.split_once('s').and_then(|(epoch, spans)| {
            let spans = spans.split_terminator('.').map(span).collect::<Option<_>>()?;
            Some(Self { epoch: number(epoch)?, spans })
        });
        let is_in_order = |it: &Self| it.spans.iter().flat_map(|it| [it.start, it.end]).is_sorted();
        token.filter(is_in_order).ok_or("give the `next` or the `all` of an earlier answer")
    }
}

/// A misspelt condition must not match everything.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Filter {
    #[serde(deserialize_with = "deserialize_text")]
    text: Vec<u8>,
    #[serde(deserialize_with = "deserialize_text")]
    body: Vec<u8>,
    ignore_case: bool,
    exchange: Option<String>,
    routing_key: Option<String>,
    properties: BTreeMap<String, Scalar>,
    headers: BTreeMap<String, Option<Scalar>>,
    died_in: Option<String>,
    died_of: Option<String>,
    states: Vec<State>,
}

/// A string, or a number or a boolean as it was written.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
struct Scalar(String);

impl TryFrom<Box<RawValue>> for Scalar {
    type Error = &'static str;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        let text = match json.get().as_bytes().first() {
            Some(b'"') => serde_json::from_str(json.get()).ok(),
            Some(b'[' | b'{' | b'n') => None,
            _ => Some(json.get().into()),
        };
        text.map(Self).ok_or("give a string, a number, true or false")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct State(MessageState);

impl TryFrom<String> for State {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        MessageState::ALL.into_iter().find(|it| it.name() == name).map(Self).ok_or_else(|| {
            format!("the states are {}", MessageState::ALL.map(MessageState::name).join(", "))
        })
    }
}

/// `None` if none of the three is given.
pub(super) fn selection(
    filter: Option<Filter>,
    ids: Option<Vec<Id>>,
    within: Option<Token>,
) -> Option<Selection> {
    if filter.is_none() && ids.is_none() && within.is_none() {
        return None;
    }
    let it = filter.unwrap_or_default();
    let headers = it.headers.into_iter().map(|(name, value)| (name, value.map(|it| it.0)));
    let filter = MessageFilter {
        text: it.text,
        body: it.body,
        ignore_case: it.ignore_case,
        exchange: it.exchange,
        routing_key: it.routing_key,
        properties: it.properties.into_iter().map(|(name, value)| (name, value.0)).collect(),
        headers: headers.collect(),
        died_in: it.died_in,
        died_of: it.died_of,
        states: it.states.into_iter().map(|state| state.0).collect(),
    };
    let ids = ids.map(|ids| ids.into_iter().map(|id| id.0).collect());
    let (epoch, within) = within.map(|token| (token.epoch, token.spans)).unzip();
    Some(Selection { filter, ids, within, epoch })
}
