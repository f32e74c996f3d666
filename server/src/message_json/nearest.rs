//! Properties in RabbitMQ's form.

use leveret_core::wire::{OwnedTable, Properties};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::definitions::lenient::{self, ShortString};
use crate::definitions::table;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct GivenProperties {
    content_type: Option<ShortString>,
    content_encoding: Option<ShortString>,
    headers: Option<Headers>,
    #[serde(deserialize_with = "lenient::optional")]
    delivery_mode: Option<u8>,
    #[serde(deserialize_with = "lenient::optional")]
    priority: Option<u8>,
    correlation_id: Option<ShortString>,
    reply_to: Option<ShortString>,
    expiration: Option<ShortString>,
    message_id: Option<ShortString>,
    #[serde(deserialize_with = "lenient::optional")]
    timestamp: Option<u64>,
    r#type: Option<ShortString>,
    user_id: Option<ShortString>,
    app_id: Option<ShortString>,
    cluster_id: Option<ShortString>,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Headers(#[serde(deserialize_with = "table::deserialize")] OwnedTable);

impl GivenProperties {
    pub fn encode(&self) -> Vec<u8> {
        fn bytes(text: &Option<ShortString>) -> Option<&[u8]> {
            text.as_ref().map(|text| text.0.as_bytes())
        }
        let properties = Properties {
            content_type: bytes(&self.content_type),
            content_encoding: bytes(&self.content_encoding),
            headers: self.headers.as_ref().map(|headers| headers.0.view()),
            delivery_mode: self.delivery_mode,
            priority: self.priority,
            correlation_id: bytes(&self.correlation_id),
            reply_to: bytes(&self.reply_to),
            expiration: bytes(&self.expiration),
            message_id: bytes(&self.message_id),
            timestamp: self.timestamp,
            kind: bytes(&self.r#type),
            user_id: bytes(&self.user_id),
            app_id: bytes(&self.app_id),
            cluster_id: bytes(&self.cluster_id),
        };
        properties.encode()
    }
}

pub(crate) fn render_properties(encoded: &[u8]) -> Value {
    let properties = Properties::decode(encoded).unwrap_or_default();
    let named = properties.named().into_iter().filter_map(|(name, value)| Some((name, value?)));
    let mut object = table::to_json(named.collect::<OwnedTable>().view());
    if let Some(headers) = properties.headers {
        object["headers"] = table::to_json(headers);
    }
    if object == json!({}) { json!([]) } else { object }
}
