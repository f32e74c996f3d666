//! Permissions and topic permissions.

use axum::extract::{Extension, Path};
use axum::http::StatusCode;
use leveret_core::manage::{Setting, SettingKey, SettingKind};

use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::list::View;
use super::queues::MaybeVhost;
use super::users;
use crate::definitions::{read, write};

/// Which of the two kinds a route is about.
type Kind = Extension<SettingKind>;
type VhostAndUser = Path<(String, String)>;

fn show(view: View, settings: Vec<Setting>) -> Result {
    view.list(settings, |setting, _| write::setting(setting))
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

pub(super) async fn list(caller: Caller, kind: Kind, vhost: MaybeVhost, view: View) -> Result {
    show(view, caller.settings(*kind, vhost.map(|Path(vhost)| vhost)).await?)
}

pub(super) async fn of_user(caller: Caller, kind: Kind, user: Path<String>, view: View) -> Result {
    users::find(&caller, &user).await?;
    show(view, find(&caller, *kind, None, &user).await?)
}

pub(super) async fn get(caller: Caller, Path(path): VhostAndUser, view: View) -> JsonResult {
    view.one(write::setting(&find_some(&caller, SettingKind::Permission, path).await?[0]))
}

pub(super) async fn get_topics(caller: Caller, Path(path): VhostAndUser, view: View) -> Result {
    show(view, find_some(&caller, SettingKind::TopicPermission, path).await?)
}

pub(super) async fn put(
    caller: Caller,
    Path((vhost, user)): VhostAndUser,
    JsonBody(permission): JsonBody<read::Permission>,
) -> Result<StatusCode> {
    caller.put(permission.setting(vhost, user)).await.map_err(Error::missing_is_invalid)
}

pub(super) async fn put_topic(
    caller: Caller,
    Path((vhost, user)): VhostAndUser,
    JsonBody(permission): JsonBody<read::TopicPermission>,
) -> Result<StatusCode> {
    caller.put(permission.setting(vhost, user)).await.map_err(Error::missing_is_invalid)
}

pub(super) async fn delete(
    caller: Caller,
    kind: Kind,
    Path(path): VhostAndUser,
) -> Result<StatusCode> {
    for setting in find_some(&caller, *kind, path).await? {
        caller.delete(setting.key()).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn delete_topic(
    caller: Caller,
    Path((vhost, user, exchange)): Path<(String, String, String)>,
) -> Result<StatusCode> {
    caller.delete(SettingKey::TopicPermission { user, vhost, exchange }).await
}
