//! Permissions and topic permissions.

use axum::extract::{Extension, Path};
use axum::http::StatusCode;
use leveret_core::manage::{Setting, SettingKey, SettingKind};
use serde::Deserialize;

use super::body::JsonBody;
use super::caller::Caller;
use super::conditions::{self, Conditions, Etags};
use super::error::{Error, Result};
use super::list::View;
use super::scope::MaybeVhost;
use super::users;
use crate::definitions::read;

/// Which of the two kinds a route is about.
type Kind = Extension<SettingKind>;
type VhostAndUser = Path<(String, String)>;

fn show(view: View, etags: Etags, settings: Vec<Setting>) -> Result {
    view.list(settings, move |setting, _| etags.render(setting))
}

async fn find(
    caller: &Caller,
    kind: SettingKind,
    vhost: Option<String>,
    user: &str,
) -> Result<Vec<Setting>> {
    let mut settings = caller.settings(kind, vhost).await?;
    settings.retain(|setting| setting.key().user() == Some(user));
    Ok(settings)
}

async fn find_some(
    caller: &Caller,
    kind: SettingKind,
    (vhost, user): (String, String),
) -> Result<Vec<Setting>> {
    let settings = find(caller, kind, Some(vhost.clone()), &user).await?;
    if settings.is_empty() {
        return Err(Error::no_such("such permission for user", &user, &vhost));
    }
    Ok(settings)
}

pub(super) async fn list(
    caller: Caller,
    kind: Kind,
    vhost: MaybeVhost,
    etags: Etags,
    view: View,
) -> Result {
    show(view, etags, caller.settings(*kind, vhost.map(|Path(vhost)| vhost)).await?)
}

pub(super) async fn of_user(
    caller: Caller,
    kind: Kind,
    user: Path<String>,
    etags: Etags,
    view: View,
) -> Result {
    users::find(&caller, &user).await?;
    show(view, etags, find(&caller, *kind, None, &user).await?)
}

pub(super) async fn get(
    caller: Caller,
    Path(path): VhostAndUser,
    etags: Etags,
    view: View,
) -> Result {
    let permission = &find_some(&caller, SettingKind::Permission, path).await?[0];
    conditions::show_one(view, permission, etags.render(permission))
}

/// As in RabbitMQ, an exchange at the end of the path counts only for a DELETE.
#[derive(Deserialize)]
pub(super) struct TopicPath {
    vhost: String,
    user: String,
}

pub(super) async fn get_topics(
    caller: Caller,
    Path(TopicPath { vhost, user }): Path<TopicPath>,
    etags: Etags,
    view: View,
) -> Result {
    show(view, etags, find_some(&caller, SettingKind::TopicPermission, (vhost, user)).await?)
}

pub(super) async fn put(
    caller: Caller,
    Path((vhost, user)): VhostAndUser,
    conditions: Conditions,
    JsonBody(permission): JsonBody<read::Permission>,
) -> Result<StatusCode> {
    conditions
        .put(&caller, permission.setting(vhost, user))
        .await
        .map_err(Error::missing_is_invalid)
}

pub(super) async fn put_topic(
    caller: Caller,
    Path(TopicPath { vhost, user }): Path<TopicPath>,
    conditions: Conditions,
    JsonBody(permission): JsonBody<read::TopicPermission>,
) -> Result<StatusCode> {
    conditions
        .put(&caller, permission.setting(vhost, user))
        .await
        .map_err(Error::missing_is_invalid)
}

pub(super) async fn delete(
    caller: Caller,
    kind: Kind,
    Path(path): VhostAndUser,
    conditions: Conditions,
) -> Result<StatusCode> {
    for setting in find_some(&caller, *kind, path).await? {
        conditions.delete(&caller, setting.key()).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn delete_topic(
    caller: Caller,
    Path((vhost, user, exchange)): Path<(String, String, String)>,
    conditions: Conditions,
) -> Result<StatusCode> {
    conditions.delete(&caller, SettingKey::TopicPermission { user, vhost, exchange }).await
}
