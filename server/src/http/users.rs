//! Users.

use std::collections::HashSet;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{Setting, SettingKey, SettingKind, UserSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::list::View;
use crate::definitions::{Limited, read, write};

pub(super) async fn whoami(caller: Caller) -> Json<Value> {
    Json(json!({"name": caller.name, "tags": caller.tags, "is_internal_user": true}))
}

/// Those whose names `keep` wants, each with its limits.
async fn users(caller: &Caller, keep: impl Fn(&str) -> bool) -> Result<Vec<Value>> {
    let users = caller.settings(SettingKind::User, None).await?;
    let limits = write::limits(Limited::User, &caller.settings(SettingKind::Limit, None).await?);
    let users = users.iter().filter_map(|setting| match setting {
        Setting::User(user) if keep(&user.name) => {
            let mut answer = write::setting(setting);
            answer["limits"] = limits.get(&user.name).cloned().unwrap_or_else(|| json!({}));
            Some(answer)
        }
        _ => None,
    });
    Ok(users.collect())
}

pub(super) async fn list(caller: Caller, view: View) -> Result {
    view.values(users(&caller, |_| true).await?)
}

pub(super) async fn without_permissions(caller: Caller, view: View) -> Result {
    let permissions = caller.settings(SettingKind::Permission, None).await?;
    let permitted: HashSet<_> =
        permissions.iter().filter_map(|it| it.key().user().map(str::to_owned)).collect();
    view.values(users(&caller, |name| !permitted.contains(name)).await?)
}

pub(super) async fn find(caller: &Caller, name: &str) -> Result<Value> {
    users(caller, |it| it == name).await?.pop().ok_or_else(|| Error::no("user", name))
}

pub(super) async fn get(caller: Caller, Path(name): Path<String>, view: View) -> JsonResult {
    view.one(find(&caller, &name).await?)
}

pub(super) async fn put(
    caller: Caller,
    Path(name): Path<String>,
    JsonBody(user): JsonBody<read::User>,
) -> Result<StatusCode> {
    let password = user.password().map_err(|it| Error::invalid(format!("user '{name}': {it}")))?;
    let tags = user.tags.ok_or_else(|| Error::invalid("missing field `tags`; it may be empty"))?;
    caller.put(Setting::User(UserSpec { name, password, tags })).await
}

pub(super) async fn delete(caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    caller.delete(SettingKey::User { name }).await
}

#[derive(Deserialize)]
pub(super) struct Names {
    users: Vec<String>,
}

pub(super) async fn bulk_delete(
    caller: Caller,
    JsonBody(Names { mut users }): JsonBody<Names>,
) -> Result<StatusCode> {
    caller.must_be_administrator()?;
    // A caller who is among them can delete no one afterwards.
    users.sort_by_key(|name| *name == caller.name);
    for name in users {
        match caller.delete(SettingKey::User { name }).await {
            Err(error) if error.status != StatusCode::NOT_FOUND => return Err(error),
            _ => {}
        }
    }
    Ok(StatusCode::NO_CONTENT)
}
