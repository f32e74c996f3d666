//! What only a test may ask. The core refuses all of it unless it was started for that.

use axum::Json;
use axum::http::StatusCode;
use leveret_core::manage::{Request, TestControl};
use serde::Deserialize;
use serde_json::json;

use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::transport::LIFETIME;
use crate::definitions;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Clock {
    advance_ms: u64,
}

pub(super) async fn clock(caller: Caller, JsonBody(clock): JsonBody<Clock>) -> Result<StatusCode> {
    caller.change(Request::Test(TestControl::AdvanceClock { by_ms: clock.advance_ms })).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    #[serde(default)]
    empty: bool,
}

pub(super) async fn reset(caller: Caller, JsonBody(reset): JsonBody<Reset>) -> Result<StatusCode> {
    let initial = &caller.api.initial_definitions;
    let definitions = if reset.empty { definitions::logins(initial) } else { initial.clone() };
    let definitions = caller.api.sealer.seal_all(definitions).map_err(Error::internal)?;
    let status = caller.change(Request::Test(TestControl::Reset { definitions })).await?;
    caller.api.samples.forget_history();
    Ok(status)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    vhost: Option<String>,
    queue: String,
    depth: u64,
    timeout_ms: Option<u64>,
}

pub(super) async fn wait(caller: Caller, JsonBody(wait): JsonBody<Wait>) -> JsonResult {
    let Wait { vhost, queue, depth, timeout_ms } = wait;
    let (vhost, timeout_ms) = (vhost.unwrap_or_else(|| "/".into()), timeout_ms.unwrap_or(5000));
    if u128::from(timeout_ms) > LIFETIME.as_millis() {
        return Err(Error::invalid(format!("timeout_ms is {} at most", LIFETIME.as_millis())));
    }
    let control = TestControl::AwaitDepth { vhost, queue, depth, timeout_ms };
    let found: u64 = caller.ask(Request::Test(control)).await?;
    Ok(Json(json!({"reached": found == depth, "depth": found})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Inject {
    fault: String,
    queue: Option<String>,
}

pub(super) async fn fault(caller: Caller, JsonBody(inject): JsonBody<Inject>) -> JsonResult {
    let Inject { fault: name, queue } = inject;
    let fault = crate::chaos::fault(&name).map_err(Error::invalid)?;
    let struck: u64 = caller.ask(Request::Test(TestControl::Inject { fault, queue })).await?;
    Ok(Json(json!({"struck": struck})))
}
