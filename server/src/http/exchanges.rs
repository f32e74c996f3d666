//! Exchanges.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{Definition, ExchangeReport, Request};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::caller::Caller;
use super::delete_options::DeleteOptions;
use super::error::{Error, JsonResult, Result};
use super::list::{Columns, View, object};
use super::rates::Subject;
use super::scope::{MaybeVhost, in_vhost, only};
use super::{Api, discards, placeholders};
use crate::definitions::lenient::ShortString;
use crate::definitions::read;
use crate::definitions::table::to_json;

/// The name of an exchange in a path, where that of the default exchange cannot be empty.
#[derive(Deserialize)]
#[serde(from = "ShortString")]
pub(super) struct ExchangeName(pub String);

impl ExchangeName {
    pub fn new(name: String) -> Self {
        Self(if name == "amq.default" { String::new() } else { name })
    }
}

impl From<ShortString> for ExchangeName {
    fn from(ShortString(name): ShortString) -> Self {
        Self::new(name)
    }
}

pub(super) type ExchangePath = Path<(String, ExchangeName)>;

pub(super) async fn list(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    let mut exchanges: Vec<ExchangeReport> =
        caller.ask(Request::Exchanges(in_vhost(vhost))).await?;
    exchanges
        .sort_unstable_by(|a, b| (&a.spec.vhost, &a.spec.name).cmp(&(&b.spec.vhost, &b.spec.name)));
    view.list(exchanges, renderer(&caller.api))
}

pub(super) async fn get(
    caller: Caller,
    Path((vhost, name)): ExchangePath,
    view: View,
) -> JsonResult {
    let found: Vec<ExchangeReport> = caller.ask(Request::Exchanges(only(&vhost, &name.0))).await?;
    let exchange = found.first().ok_or_else(|| Error::no_such("exchange", &name.0, &vhost))?;
    let mut answer = renderer(&caller.api)(exchange, &view.columns);
    placeholders::extend(&mut answer, json!({"incoming": [], "outgoing": []}));
    view.one(answer)
}

fn renderer(api: &Arc<Api>) -> impl Fn(&ExchangeReport, &Columns) -> Value + use<> {
    let rates = api.samples.objects();
    move |exchange, columns| {
        let ExchangeReport { spec, policies, published, delayed_messages, .. } = exchange;
        let subject = Subject::Exchange(&spec.vhost, &spec.name);
        let mut answer = object!(columns, {
            "vhost": spec.vhost,
            "name": spec.name,
            "type": spec.kind,
            "durable": spec.durable,
            "auto_delete": spec.auto_delete,
            "internal": spec.internal,
            "arguments": to_json(spec.arguments.view()),
            "policy": policies.policy,
            "operator_policy": policies.operator_policy,
            "effective_policy_definition": to_json(policies.effective_definition.view()),
            "user_who_performed_action": "",
            "messages_delayed": delayed_messages,
            "message_stats": rates.stats(subject, &[("publish_in", *published)]),
        });
        discards::add(&mut answer, columns, &exchange.discards);
        discards::add_keys(&mut answer, columns, exchange.deduplication_keys);
        answer
    }
}

pub(super) async fn put(
    caller: Caller,
    Path((vhost, name)): ExchangePath,
    JsonBody(exchange): JsonBody<read::Exchange>,
) -> Result<StatusCode> {
    caller
        .change(Request::Put(Definition::Exchange(exchange.spec(vhost, ShortString(name.0)))))
        .await
}

pub(super) async fn delete(
    caller: Caller,
    Path((vhost, name)): ExchangePath,
    DeleteOptions { if_unused, .. }: DeleteOptions,
) -> Result<StatusCode> {
    caller.change(Request::DeleteExchange { vhost, name: name.0, if_unused }).await
}
