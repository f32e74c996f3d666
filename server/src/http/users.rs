//! Users.

use std::collections::HashSet;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{Request, Setting, SettingKey, SettingKind, UserSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::caller::Caller;
use super::conditions::{self, Conditions, Etags};
use super::error::{Error, Result};
use super::list::View;
use crate::definitions::{Limited, read, write};

pub(super) async fn whoami(caller: Caller) -> Json<Value> {
    Json(json!({"name": caller.name, "tags": caller.tags, "is_internal_user": !caller.has_token()}))
}

/// Those whose names `keep` wants, each with its limits.
async fn users(
    caller: &Caller,
    etags: Etags,
    keep: impl Fn(&str) -> bool,
) -> Result<Vec<(Setting, Value)>> {
    let users = caller.settings(SettingKind::User, None).await?;
    let limits = write::limits(Limited::User, &caller.settings(SettingKind::Limit, None).await?);
    let users = users.into_iter().filter_map(|setting| match &setting {
        Setting::User(user) if keep(&user.name) => {
            let mut answer = etags.render(&setting);
            answer["limits"] = limits.get(&user.name).cloned().unwrap_or_else(|| json!({}));
            Some((setting, answer))
        }
        _ => None,
    });
    Ok(users.collect())
}

pub(super) async fn list(caller: Caller, etags: Etags, view: View) -> Result {
    view.values(users(&caller, etags, |_| true).await?.into_iter().map(|(_, user)| user))
}

pub(super) async fn without_permissions(caller: Caller, etags: Etags, view: View) -> Result {
    let permissions = caller.settings(SettingKind::Permission, None).await?;
    let permitted: HashSet<_> =
        permissions.iter().filter_map(|it| it.key().user().map(str::to_owned)).collect();
    let users = users(&caller, etags, |name| !permitted.contains(name)).await?;
    view.values(users.into_iter().map(|(_, user)| user))
}

pub(super) async fn find(caller: &Caller, name: &str) -> Result<Setting> {
    let key = SettingKey::User { name: name.into() };
    let mut found: Vec<Setting> = caller.ask(Request::Setting(key)).await?;
    found.pop().ok_or_else(|| Error::no("user", name))
}

pub(super) async fn get(
    caller: Caller,
    Path(name): Path<String>,
    etags: Etags,
    view: View,
) -> Result {
    let found = users(&caller, etags, |it| it == name).await?.pop();
    let (setting, user) = found.ok_or_else(|| Error::no("user", &name))?;
    conditions::show_one(view, &setting, user)
}

pub(super) async fn put(
    caller: Caller,
    Path(name): Path<String>,
    conditions: Conditions,
    JsonBody(user): JsonBody<read::User>,
) -> Result<StatusCode> {
    let refuse = |cause: String| Error::invalid(format!("user '{name}': {cause}"));
    let password = user.password().map_err(|it| refuse(it.to_string()))?;
    let (limits, permissions) = (user.limits(&name).map_err(refuse)?, user.permissions(&name));
    let tags = user.tags.ok_or_else(|| Error::invalid("missing field `tags`; it may be empty"))?;
    let user = Setting::User(UserSpec { name, password, tags });
    // As in RabbitMQ, `permissions` are those that a new user starts with.
    let make = |old: Option<&Setting>| {
        let permissions = permissions.iter().filter(|_| old.is_none());
        Ok([&user].into_iter().chain(&limits).chain(permissions).cloned().collect())
    };
    conditions.change(&caller, user.key(), make).await
}

pub(super) async fn delete(
    caller: Caller,
    Path(name): Path<String>,
    conditions: Conditions,
) -> Result<StatusCode> {
    conditions.delete(&caller, SettingKey::User { name }).await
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
