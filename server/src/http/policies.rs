//! Policies and operator policies.

use axum::Json;
use axum::extract::{Extension, Path, Query};
use axum::http::StatusCode;
use leveret_core::manage::*;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::body::{self, JsonBody};
use super::caller::Caller;
use super::conditions::{self, Conditions, Etags};
use super::error::{Error, JsonResult, Result};
use super::list::View;
use super::policy_effects::Preview;
use super::scope::MaybeVhost;
use crate::definitions::{read, syntax};

/// Which of the two kinds a route is about.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub is_operator: bool,
}

pub(super) async fn list(
    caller: Caller,
    Extension(Kind { is_operator }): Extension<Kind>,
    vhost: MaybeVhost,
    etags: Etags,
    view: View,
) -> Result {
    let mut policies = caller.settings(SettingKind::Policy, vhost.map(|Path(it)| it)).await?;
    policies.retain(|it| matches!(it, Setting::Policy(it) if it.is_operator == is_operator));
    view.list(policies, move |policy, _| etags.render(policy))
}

pub(super) async fn get(
    caller: Caller,
    Extension(Kind { is_operator }): Extension<Kind>,
    Path((vhost, name)): Path<(String, String)>,
    etags: Etags,
    view: View,
) -> Result {
    let missing = Error::no_such("policy", &name, &vhost);
    let policies = caller.settings(SettingKind::Policy, Some(vhost.clone())).await?;
    let key = SettingKey::Policy { vhost, is_operator, name };
    let policy = policies.iter().find(|policy| policy.key() == key).ok_or(missing)?;
    conditions::show_one(view, policy, etags.render(policy))
}

pub(super) async fn put(
    caller: Caller,
    Extension(Kind { is_operator }): Extension<Kind>,
    Path((vhost, name)): Path<(String, String)>,
    conditions: Conditions,
    JsonBody(policy): JsonBody<read::Policy>,
) -> Result<StatusCode> {
    caller
        .ask::<Answer>(Request::Authorize { vhost: vhost.clone(), need: Need::Policymaker })
        .await?;
    conditions.put(&caller, policy.setting(vhost, name, is_operator)).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Change {
    delete: bool,
}

/// What a PUT of the same body would do, or with `delete=true` a DELETE.
pub(super) async fn preview(
    caller: Caller,
    Extension(Kind { is_operator }): Extension<Kind>,
    Path((vhost, name)): Path<(String, String)>,
    Query(Change { delete: is_deletion }): Query<Change>,
    JsonBody(json): JsonBody<Box<RawValue>>,
) -> JsonResult {
    let key = SettingKey::Policy { vhost: vhost.clone(), is_operator, name: name.clone() };
    let old = caller.ask::<Vec<Setting>>(Request::Setting(key)).await?.pop();
    let setting = if is_deletion {
        old.ok_or_else(|| Error::no_such("policy", &name, &vhost))?
    } else {
        let policy: read::Policy = body::parse(json.get().as_bytes())?;
        let mut new = policy.setting(vhost, name, is_operator);
        syntax::inherit(&mut new, old.as_ref());
        new
    };
    let Setting::Policy(policy) = setting else { unreachable!("the key is a policy's") };
    let effects: Vec<PolicyEffect> =
        caller.ask(Request::PreviewPolicy { policy: policy.clone(), is_deletion }).await?;
    Ok(Json(Preview::render(&policy, is_deletion, &effects)))
}

pub(super) async fn delete(
    caller: Caller,
    Extension(Kind { is_operator }): Extension<Kind>,
    Path((vhost, name)): Path<(String, String)>,
    conditions: Conditions,
) -> Result<StatusCode> {
    conditions.delete(&caller, SettingKey::Policy { vhost, is_operator, name }).await
}
