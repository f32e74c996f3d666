//! Policies and operator policies.

use axum::extract::{Extension, Path};
use axum::http::StatusCode;
use leveret_core::manage::{Answer, Need, Request, Setting, SettingKey, SettingKind};

use super::body::JsonBody;
use super::caller::Caller;
use super::conditions::{self, Conditions, Etags};
use super::error::{Error, Result};
use super::list::View;
use super::scope::MaybeVhost;
use crate::definitions::read;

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

pub(super) async fn delete(
    caller: Caller,
    Extension(Kind { is_operator }): Extension<Kind>,
    Path((vhost, name)): Path<(String, String)>,
    conditions: Conditions,
) -> Result<StatusCode> {
    conditions.delete(&caller, SettingKey::Policy { vhost, is_operator, name }).await
}
