//! Parameters, of a vhost or global: values that the broker keeps for others to read.

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{ParameterSpec, Setting, SettingKey, SettingKind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::caller::Caller;
use super::conditions::Conditions;
use super::error::{Error, JsonResult, Result};
use super::list::View;
use crate::definitions::{
    self, Limited, OPERATOR_POLICY, VHOST_LIMITS, lenient, link, read, write,
};

/// The parts that a route lacks are empty, as those of a global parameter are.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PathParts {
    component: String,
    vhost: String,
    name: String,
}

impl PathParts {
    /// A component without a vhost would name what the broker keeps for itself.
    fn checked(self) -> Result<Self> {
        match self.vhost.is_empty() && !self.component.is_empty() {
            true => Err(Error::no("vhost", "")),
            false => Ok(self),
        }
    }
}

/// The core leaves out what the caller may not see, where RabbitMQ's clients expect a refusal.
async fn visible(caller: &Caller, vhost: Option<String>) -> Result<Vec<Setting>> {
    if vhost.is_some() && !caller.has_tag(&["policymaker", "administrator"]) {
        return Err(Error::denied("Not policymaker user"));
    }
    caller.settings(SettingKind::Parameter, vhost).await
}

/// Those of vhosts. RabbitMQ keeps operator policies and the limits of vhosts among them.
async fn of_vhosts(caller: &Caller, path: &PathParts) -> Result<Vec<Value>> {
    let vhost = Some(path.vhost.clone()).filter(|vhost| !vhost.is_empty());
    let mut settings = visible(caller, vhost.clone()).await?;
    if caller.has_tag(&["policymaker", "administrator"]) {
        settings.extend(caller.settings(SettingKind::Policy, vhost.clone()).await?);
        settings.extend(caller.settings(SettingKind::Limit, vhost).await?);
    }
    let (mut all, mut others) = (Vec::new(), Vec::new());
    for setting in settings {
        match setting {
            Setting::Parameter(it) if link::is_link(&it) => all.push(of_link(it)),
            other => others.push(other),
        }
    }
    all.extend(definitions::parameters(others));
    all.retain(|it| path.component.is_empty() || it["component"] == path.component);
    Ok(all)
}

/// It has no password, not even a sealed one.
pub(super) fn of_link(mut parameter: ParameterSpec) -> Value {
    link::hide_passwords(&mut parameter);
    let link = parameter.link.take();
    let mut shown = write::setting(&Setting::Parameter(parameter));
    shown["paused"] = link.as_ref().is_none_or(|it| it.is_paused).into();
    shown["author"] = json!(link.and_then(|it| it.author).map(|it| it.name));
    shown
}

async fn global(caller: &Caller) -> Result<Vec<Value>> {
    caller.must_be_administrator()?;
    let is_global = |it: &ParameterSpec| it.vhost.is_empty() && it.component.is_empty();
    let all = visible(caller, None).await?;
    let all = all.iter().filter(|it| matches!(it, Setting::Parameter(it) if is_global(it)));
    Ok(all.map(write::setting).collect())
}

pub(super) async fn list(caller: Caller, Path(path): Path<PathParts>, view: View) -> Result {
    view.values(of_vhosts(&caller, &path).await?)
}

pub(super) async fn list_global(caller: Caller, view: View) -> Result {
    view.values(global(&caller).await?)
}

pub(super) async fn get(caller: Caller, Path(path): Path<PathParts>, view: View) -> JsonResult {
    let path = path.checked()?;
    let all = match path.vhost.is_empty() {
        true => global(&caller).await?,
        false => of_vhosts(&caller, &path).await?,
    };
    let found = all.into_iter().find(|it| it["name"] == path.name);
    view.one(found.ok_or_else(|| Error::no("parameter", &path.name))?)
}

pub(super) async fn put(
    caller: Caller,
    Path(path): Path<PathParts>,
    conditions: Conditions,
    JsonBody(parameter): JsonBody<read::Parameter>,
) -> Result<StatusCode> {
    let PathParts { component, vhost, name } = path.checked()?;
    match &*component {
        VHOST_LIMITS => {
            let limits = lenient::object(parameter.value).map_err(Error::invalid)?;
            let limits = read::limits(Limited::Vhost, &vhost, &limits).map_err(Error::invalid)?;
            replace_limits(&caller, vhost, limits).await
        }
        OPERATOR_POLICY => {
            caller.settings(SettingKind::Vhost, Some(vhost.clone())).await?;
            let policy = read::Policy::deserialize(parameter.value).map_err(Error::invalid)?;
            caller.put(policy.setting(vhost, name, true)).await
        }
        _ => {
            let key = SettingKey::parameter(&vhost, &component, &name);
            let new = parameter.spec(vhost, component, name);
            let make = |old: Option<&Setting>| Ok(vec![sealed(&caller, new.clone(), old)?]);
            conditions.change(&caller, key, make).await
        }
    }
}

/// A link's parameter may have `****` for a password that `old` has.
fn sealed(caller: &Caller, mut new: ParameterSpec, old: Option<&Setting>) -> Result<Setting> {
    if link::is_link(&new) {
        if let Some(Setting::Parameter(mut old)) = old.cloned() {
            caller.api.sealer.open(&mut old);
            link::keep_passwords(&mut new, &old);
        }
        link::check(&new).map_err(Error::invalid)?;
        caller.api.sealer.seal(&mut new).map_err(Error::internal)?;
    }
    Ok(Setting::Parameter(new))
}

pub(super) async fn delete(caller: Caller, Path(path): Path<PathParts>) -> Result<StatusCode> {
    let PathParts { component, vhost, name } = path.checked()?;
    match &*component {
        VHOST_LIMITS => match replace_limits(&caller, vhost, Vec::new()).await? {
            StatusCode::CREATED => Err(Error::no("parameter", &name)),
            status => Ok(status),
        },
        OPERATOR_POLICY => {
            caller.delete(SettingKey::Policy { vhost, is_operator: true, name }).await
        }
        _ => caller.delete(SettingKey::Parameter { vhost, component, name }).await,
    }
}

/// The status is 201 if the vhost had none.
async fn replace_limits(caller: &Caller, vhost: String, new: Vec<Setting>) -> Result<StatusCode> {
    caller.must_be_administrator()?;
    let old = caller.settings(SettingKind::Limit, Some(vhost)).await?;
    let kept: Vec<_> = new.iter().map(Setting::key).collect();
    for limit in new {
        caller.put(limit).await?;
    }
    for key in old.iter().map(Setting::key).filter(|key| !kept.contains(key)) {
        caller.delete(key).await?;
    }
    Ok(if old.is_empty() { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
}
