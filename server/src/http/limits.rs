//! The limits of vhosts and of users.

use axum::extract::{Extension, Path};
use axum::http::StatusCode;
use leveret_core::manage::{LimitSpec, Setting, SettingKey, SettingKind};
use serde::Deserialize;
use serde_json::json;

use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, Result};
use super::list::View;
use super::users;
use crate::definitions::{Limited, lenient, write};

pub(super) async fn list(
    caller: Caller,
    Extension(of): Extension<Limited>,
    owner: Option<Path<String>>,
    view: View,
) -> Result {
    if of == Limited::User {
        caller.must_be_administrator()?;
    }
    let owner = owner.map(|Path(owner)| owner);
    if let (Limited::User, Some(name)) = (of, &owner) {
        users::find(&caller, name).await?;
    }
    let (field, vhost) =
        if of == Limited::Vhost { ("vhost", owner.clone()) } else { ("user", None) };
    let mut limits = write::limits(of, &caller.settings(SettingKind::Limit, vhost).await?);
    limits.retain(|name, _| owner.as_ref().is_none_or(|owner| owner == name));
    view.values(limits.into_iter().map(|(owner, value)| json!({field: owner, "value": value})))
}

async fn check_owner(caller: &Caller, of: Limited, name: &str) -> Result<()> {
    caller.must_be_administrator()?;
    match of {
        Limited::User => users::find(caller, name).await.map(drop),
        Limited::Vhost => caller.settings(SettingKind::Vhost, Some(name.into())).await.map(drop),
    }
}

#[derive(Deserialize)]
pub(super) struct Limit {
    #[serde(deserialize_with = "lenient::scalar")]
    value: i64,
}

pub(super) async fn put(
    caller: Caller,
    Extension(of): Extension<Limited>,
    Path((owner, name)): Path<(String, String)>,
    JsonBody(Limit { value }): JsonBody<Limit>,
) -> Result<StatusCode> {
    let kind = of.kind(&name).map_err(Error::invalid)?;
    if of == Limited::Vhost {
        check_owner(&caller, of, &owner).await?;
    }
    caller.put(Setting::Limit(LimitSpec { kind, owner, value })).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// As in RabbitMQ, a limit that is not set can be cleared.
pub(super) async fn delete(
    caller: Caller,
    Extension(of): Extension<Limited>,
    Path((owner, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let kind = of.kind(&name).map_err(Error::invalid)?;
    check_owner(&caller, of, &owner).await?;
    match caller.delete(SettingKey::Limit { kind, owner }).await {
        Err(error) if error.status == StatusCode::NOT_FOUND => Ok(StatusCode::NO_CONTENT),
        outcome => outcome,
    }
}
