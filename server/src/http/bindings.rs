//! Bindings. One has no name, so a path picks it by its ends and its `properties_key`.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use leveret_core::manage::{BindingSpec, Definition, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::body::JsonBody;
use super::caller::Caller;
use super::erlang_hash;
use super::error::{Error, JsonResult, Result};
use super::exchanges::{ExchangeName, ExchangePath};
use super::list::View;
use super::scope::{MaybeVhost, in_vhost, only};
use crate::definitions::read::{self, DestinationType};
use crate::definitions::write;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'~');

#[derive(Deserialize)]
pub(super) struct BindingPath {
    vhost: String,
    source: ExchangeName,
    kind: DestinationType,
    destination: String,
    #[serde(default)]
    key: String,
}

pub(super) fn render(binding: &BindingSpec) -> Value {
    let mut answer = write::binding(binding);
    answer["properties_key"] = properties_key(binding).into();
    answer
}

/// As RabbitMQ makes it: the routing key, escaped as in a form, and after a `~` the digest of any
/// arguments. Never empty, and never `.` or `..`, which a browser takes out of a path.
fn properties_key(binding: &BindingSpec) -> String {
    let key = percent_encode(&binding.routing_key, ESCAPED).to_string().replace("%20", "+");
    let digest = digest(binding);
    let has_tilde = matches!(&*key, "" | "." | "..") || !digest.is_empty();
    format!("{key}{}{digest}", if has_tilde { "~" } else { "" })
}

fn digest(binding: &BindingSpec) -> String {
    if binding.arguments.view().is_empty() {
        return String::new();
    }
    BASE64_URL_SAFE_NO_PAD.encode(erlang_hash::of_table(binding.arguments.view()).to_be_bytes())
}

fn show(view: View, mut bindings: Vec<BindingSpec>) -> Result {
    bindings.sort_by(|a, b| {
        (&a.vhost, &a.source, &a.destination).cmp(&(&b.vhost, &b.source, &b.destination))
    });
    view.list(bindings, |binding, _| render(binding))
}

/// The bindings that have `name` at either end, and that `keep` wants.
async fn find(
    caller: &Caller,
    (vhost, name): (&str, &str),
    keep: impl Fn(&BindingSpec) -> bool,
) -> Result<Vec<BindingSpec>> {
    let mut bindings: Vec<BindingSpec> = caller.ask(Request::Bindings(only(vhost, name))).await?;
    bindings.retain(keep);
    Ok(bindings)
}

async fn find_between(caller: &Caller, path: &BindingPath) -> Result<Vec<BindingSpec>> {
    let (source, to_queue) = (&path.source.0, path.kind == DestinationType::Queue);
    find(caller, (&path.vhost, &path.destination), |it| {
        (&it.source, &it.destination, it.to_queue) == (source, &path.destination, to_queue)
    })
    .await
}

async fn find_one(caller: &Caller, path: &BindingPath) -> Result<BindingSpec> {
    let (key, arguments) = path.key.split_once('~').unwrap_or((&path.key, ""));
    let key: Vec<u8> = percent_decode_str(&key.replace('+', " ")).collect();
    let mut bindings = find_between(caller, path).await?.into_iter();
    let found = bindings.find(|it| it.routing_key == key && digest(it) == arguments);
    found.ok_or_else(|| Error::no_such("binding", &path.key, &path.vhost))
}

pub(super) async fn list(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    show(view, caller.ask(Request::Bindings(in_vhost(vhost))).await?)
}

pub(super) async fn to_queue(
    caller: Caller,
    Path((vhost, name)): Path<(String, String)>,
    view: View,
) -> Result {
    show(view, find(&caller, (&vhost, &name), |it| it.to_queue && it.destination == name).await?)
}

pub(super) async fn from_exchange(
    caller: Caller,
    Path((vhost, ExchangeName(name))): ExchangePath,
    view: View,
) -> Result {
    show(view, find(&caller, (&vhost, &name), |it| it.source == name).await?)
}

pub(super) async fn to_exchange(
    caller: Caller,
    Path((vhost, ExchangeName(name))): ExchangePath,
    view: View,
) -> Result {
    show(view, find(&caller, (&vhost, &name), |it| !it.to_queue && it.destination == name).await?)
}

pub(super) async fn between(caller: Caller, Path(path): Path<BindingPath>, view: View) -> Result {
    show(view, find_between(&caller, &path).await?)
}

pub(super) async fn post(
    caller: Caller,
    Path(BindingPath { vhost, source, kind, destination, .. }): Path<BindingPath>,
    JsonBody(binding): JsonBody<read::Binding>,
) -> Result {
    let ends = read::BindingEndpoints { source: source.0, destination_type: kind, destination };
    let binding = binding.spec(vhost, ends);
    let key = percent_encode(properties_key(&binding).as_bytes(), ESCAPED_IN_PATH).to_string();
    let location = format!("{}/{key}", percent_encode(binding.destination.as_bytes(), ESCAPED));
    caller.change(Request::Put(Definition::Binding(binding))).await?;
    Ok((StatusCode::CREATED, [(LOCATION, location)]).into_response())
}

pub(super) async fn get(caller: Caller, Path(path): Path<BindingPath>, view: View) -> JsonResult {
    view.one(render(&find_one(&caller, &path).await?))
}

pub(super) async fn delete(caller: Caller, Path(path): Path<BindingPath>) -> Result<StatusCode> {
    caller.change(Request::Unbind(find_one(&caller, &path).await?)).await
}
