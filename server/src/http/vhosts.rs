//! Virtual hosts.

use std::collections::HashMap;

use axum::extract::Path;
use axum::http::{Method, StatusCode};
use leveret_core::manage::*;
use serde_json::Value;

use super::body::JsonBody;
use super::caller::Caller;
use super::conditions::{self, Conditions, Etags};
use super::error::{Error, Result};
use super::list::{Columns, View};
use super::node_info::Member;
use super::rates::{self, Subject};
use crate::definitions::read;

async fn vhosts(
    caller: &Caller,
    only: Option<String>,
    etags: Etags,
) -> Result<Vec<(Setting, Value)>> {
    let settings = caller.settings(SettingKind::Vhost, only).await?;
    let overview: Overview = caller.ask(Request::Overview).await?;
    let reports: HashMap<_, _> = overview.vhosts.iter().map(|it| (&*it.name, it)).collect();
    let rates = caller.api.samples.totals();
    let state = |it: Member| (it.name, if it.is_up { "running" } else { "nodedown" });
    let states = Value::from_iter(caller.api.node.members().into_iter().map(state));
    let vhosts = settings.into_iter().filter_map(|setting| {
        let spec = spec(Some(&setting))?;
        let report = reports.get(&*spec.name)?;
        let subject = Subject::Vhost(&report.name);
        let mut answer = etags.render(&setting);
        answer["protected_from_deletion"] = spec.is_protected.into();
        answer["tracing"] = spec.tracing.into();
        answer["lavinmq_rules"] = spec.lavinmq_rules.into();
        answer["cluster_state"] = states.clone();
        answer["message_stats"] = rates.stats(subject, &rates::traffic(&report.traffic));
        let depth = rates::depth(report.ready_messages, report.unacked_messages);
        rates.add(&mut answer, &Columns::default(), subject, &depth);
        Some((setting, answer))
    });
    Ok(vhosts.collect())
}

fn spec(setting: Option<&Setting>) -> Option<&VhostSpec> {
    if let Setting::Vhost(spec) = setting? { Some(spec) } else { None }
}

pub(super) async fn list(caller: Caller, etags: Etags, view: View) -> Result {
    view.values(vhosts(&caller, None, etags).await?.into_iter().map(|(_, vhost)| vhost))
}

pub(super) async fn get(
    caller: Caller,
    Path(name): Path<String>,
    etags: Etags,
    view: View,
) -> Result {
    let found = vhosts(&caller, Some(name.clone()), etags).await?.pop();
    let (setting, vhost) = found.ok_or_else(|| Error::no("vhost", &name))?;
    conditions::show_one(view, &setting, vhost)
}

pub(super) async fn put(
    caller: Caller,
    Path(name): Path<String>,
    conditions: Conditions,
    JsonBody(vhost): JsonBody<read::Vhost>,
) -> Result<StatusCode> {
    let mut vhost_flags = vhost.vhost_flags();
    // As in RabbitMQ, only its own route lifts the protection.
    vhost_flags.is_protected.take_if(|is_on| !*is_on);
    let given = vhost.spec(name.clone());
    let make = |old: Option<&Setting>| {
        let mut new = given.clone();
        vhost_flags.set(&mut new, spec(old));
        Ok(vec![Setting::Vhost(new)])
    };
    conditions.change(&caller, SettingKey::Vhost { name }, make).await
}

/// POST protects a vhost from deletion, and DELETE lifts that.
pub(super) async fn protect(
    caller: Caller,
    method: Method,
    Path(name): Path<String>,
    conditions: Conditions,
) -> Result<StatusCode> {
    let make = |old: Option<&Setting>| {
        let old = spec(old).ok_or_else(|| Error::no("vhost", &name))?.clone();
        Ok(vec![Setting::Vhost(VhostSpec { is_protected: method == Method::POST, ..old })])
    };
    conditions.change(&caller, SettingKey::Vhost { name: name.clone() }, make).await
}

pub(super) async fn delete(
    caller: Caller,
    Path(name): Path<String>,
    conditions: Conditions,
) -> Result<StatusCode> {
    conditions.delete(&caller, SettingKey::Vhost { name }).await
}
