//! A message in an answer.

use std::borrow::Cow;

use leveret_core::manage::{Death, MessageReport};
use serde::Serialize;
use serde_json::Value;

use super::selection::Id;
use crate::message_json::{Encoding, ExactProperties, ExactText, Payload, nearest};

pub(super) const USUAL_COUNT: usize = 20;
pub(super) const USUAL_BODY_BYTES: usize = 50_000;

#[derive(Clone, Copy)]
pub(super) struct Form {
    pub encoding: Encoding,
    pub is_exact: bool,
}

#[derive(Serialize)]
pub(super) struct Shown<'a> {
    id: Id,
    state: &'static str,
    death: Option<ShownDeath<'a>>,
    exchange: Cow<'a, str>,
    #[serde(flatten)]
    details: Details<'a>,
    redelivered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    due_in_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arrived_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<&'static str>,
    payload_bytes: usize,
    #[serde(flatten)]
    payload: Payload<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Details<'a> {
    Nearest { routing_key: Cow<'a, str>, properties: Value },
    Exact { routing_key: ExactText<'a>, properties: ExactProperties<'a> },
}

#[derive(Serialize)]
pub(super) struct ShownDeath<'a> {
    queue: &'a str,
    reason: &'a str,
}

impl<'a> ShownDeath<'a> {
    pub fn new(Death { queue, reason }: &'a Death) -> Self {
        Self { queue, reason }
    }
}

impl Form {
    pub fn show(self, message: &MessageReport) -> Shown<'_> {
        let MessageReport { routing_key, properties, body, stream, .. } = message;
        let details = match self.is_exact {
            true => Details::Exact {
                routing_key: ExactText(routing_key),
                properties: ExactProperties(properties),
            },
            false => Details::Nearest {
                routing_key: String::from_utf8_lossy(routing_key),
                properties: nearest::render_properties(properties),
            },
        };
        Shown {
            id: Id(message.id),
            state: message.state.name(),
            death: message.death.as_ref().map(ShownDeath::new),
            exchange: String::from_utf8_lossy(&message.exchange),
            details,
            redelivered: message.redelivered,
            message_count: None,
            due_in_ms: message.due_in_ms,
            offset: stream.as_ref().map(|it| it.offset),
            arrived_at: stream.as_ref().map(|it| it.arrived_at_ms),
            held: message.held_as.map(|reason| reason.name()),
            payload_bytes: message.body_bytes,
            payload: Payload::new(body, body.len() < message.body_bytes, self.encoding),
        }
    }
}

impl Shown<'_> {
    pub fn with_count_behind(self, count: u64) -> Self {
        Self { message_count: Some(count), ..self }
    }
}
