//! The memory of the process, in the shape of RabbitMQ's breakdown.

use axum::Json;
use axum::extract::Path;
use leveret_core::manage::{Overview, Request};
use serde::Deserialize;
use serde_json::{Value, json};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::caller::Caller;
use super::error::{JsonResult, Result};
use super::placeholders::MEMORY_PARTS;

#[derive(Deserialize)]
pub(super) struct PathParts {
    node: String,
    filter: Option<String>,
}

pub(super) fn resident_bytes() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    system.process(pid).map(|process| process.memory())
}

/// In RabbitMQ `binary` holds the bodies of messages. Here it is all that counts against the limit.
fn parts(messages: u64, total: u64) -> Value {
    let mut parts: Value = MEMORY_PARTS.into_iter().map(|name| (name, 0)).collect();
    parts["binary"] = messages.into();
    parts["other_system"] = (total - messages).into();
    parts
}

/// The bytes of messages and buffers, and those of the whole process, which are never fewer.
fn sizes(overview: &Overview) -> (u64, u64) {
    let messages = overview.memory_bytes as u64;
    (messages, resident_bytes().unwrap_or(0).max(messages))
}

pub(super) fn breakdown(overview: &Overview) -> Value {
    let (messages, total) = sizes(overview);
    let mut memory = parts(messages, total);
    memory["strategy"] = "rss".into();
    memory["total"] = json!({"rss": total, "allocated": total, "erlang": total});
    memory
}

fn check(caller: &Caller, path: &PathParts) -> Result<()> {
    caller.must_be_monitor()?;
    caller.api.node.must_be(&path.node)
}

pub(super) async fn absolute(caller: Caller, Path(path): Path<PathParts>) -> JsonResult {
    check(&caller, &path)?;
    Ok(Json(json!({"memory": breakdown(&caller.ask(Request::Overview).await?)})))
}

pub(super) async fn relative(caller: Caller, Path(path): Path<PathParts>) -> JsonResult {
    check(&caller, &path)?;
    let (messages, total) = sizes(&caller.ask(Request::Overview).await?);
    let mut memory = parts((messages * 100).div_ceil(total.max(1)), 100);
    memory["total"] = 100.into();
    Ok(Json(json!({"memory": memory})))
}

/// There are no Erlang tables.
pub(super) async fn tables(caller: Caller, Path(path): Path<PathParts>) -> JsonResult {
    check(&caller, &path)?;
    let tables = if path.filter.is_some() { json!("no_tables") } else { json!({"total": 0}) };
    Ok(Json(json!({"ets_tables_memory": tables})))
}
