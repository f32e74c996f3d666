//! Parameters, of a vhost or global: values that the broker keeps for others to read.

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{ParameterSpec, Setting, SettingKey, SettingKind};
use serde::Deserialize;

use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::list::View;
use crate::definitions::{OPERATOR_POLICY, VHOST_LIMITS, read, write};

/// The parts that a route lacks are empty, as those of a global parameter are.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Place {
    component: String,
    vhost: String,
    name: String,
}

impl Place {
    fn key(self) -> SettingKey {
        SettingKey::Parameter { vhost: self.vhost, component: self.component, name: self.name }
    }
}

/// The core leaves out what the caller may not see, where RabbitMQ's clients expect a refusal.
async fn visible(caller: &Caller, vhost: Option<String>) -> Result<Vec<Setting>> {
    if vhost.is_some() && !caller.has_tag(&["policymaker", "administrator"]) {
        return Err(Error::denied("Not policymaker user"));
    }
    caller.settings(SettingKind::Parameter, vhost).await
}

fn show(view: View, mut all: Vec<Setting>, keep: impl Fn(&ParameterSpec) -> bool) -> Result {
    all.retain(|it| matches!(it, Setting::Parameter(it) if keep(it)));
    view.list(all, |parameter, _| write::setting(parameter))
}

pub(super) async fn list(caller: Caller, Path(place): Path<Place>, view: View) -> Result {
    let Place { component, vhost, .. } = place;
    let vhost = Some(vhost).filter(|vhost| !vhost.is_empty());
    let all = visible(&caller, vhost).await?;
    show(view, all, |it| {
        !it.vhost.is_empty() && (component.is_empty() || it.component == component)
    })
}

pub(super) async fn list_global(caller: Caller, view: View) -> Result {
    caller.must_be_administrator()?;
    show(view, visible(&caller, None).await?, |it| it.vhost.is_empty())
}

pub(super) async fn get(caller: Caller, Path(place): Path<Place>, view: View) -> JsonResult {
    let missing = Error::no("parameter", &place.name);
    let key = place.key();
    if key.vhost().is_none() {
        caller.must_be_administrator()?;
    }
    let all = visible(&caller, key.vhost().map(str::to_owned)).await?;
    let parameter = all.into_iter().find(|parameter| parameter.key() == key);
    view.one(write::setting(&parameter.ok_or(missing)?))
}

pub(super) async fn put(
    caller: Caller,
    Path(Place { component, vhost, name }): Path<Place>,
    JsonBody(parameter): JsonBody<read::Parameter>,
) -> Result<StatusCode> {
    match &*component {
        VHOST_LIMITS => Err(Error::invalid("set limits at /api/vhost-limits")),
        OPERATOR_POLICY => Err(Error::invalid("set operator policies at /api/operator-policies")),
        _ => caller.put(parameter.setting(vhost, component, name)).await,
    }
}

pub(super) async fn delete(caller: Caller, Path(place): Path<Place>) -> Result<StatusCode> {
    caller.delete(place.key()).await
}
