//! Virtual hosts.

use std::collections::HashMap;

use axum::extract::Path;
use axum::http::{Method, StatusCode};
use leveret_core::manage::*;
use serde_json::Value;

use super::Api;
use super::body::JsonBody;
use super::caller::Caller;
use super::conditions::{self, Conditions, Etags};
use super::error::{Error, Result};
use super::list::{Columns, View};
use super::node_info::Member;
use super::past::Past;
use super::ranges::Ranges;
use super::rates::{self, Subject};
use crate::definitions::read;

/// Each with the setting that defines it.
async fn find(caller: &Caller, only: Option<String>) -> Result<Vec<(Setting, VhostReport)>> {
    let settings = caller.settings(SettingKind::Vhost, only).await?;
    let overview: Overview = caller.ask(Request::Overview).await?;
    let mut reports: HashMap<_, _> =
        overview.vhosts.into_iter().map(|it| (it.name.clone(), it)).collect();
    let vhosts = settings.into_iter().filter_map(|setting| {
        let report = reports.remove(&spec(Some(&setting))?.name)?;
        Some((setting, report))
    });
    Ok(vhosts.collect())
}

fn renderer(
    api: &Api,
    etags: Etags,
) -> impl Fn(&(Setting, VhostReport), &Columns) -> Value + use<> {
    let rates = api.samples.totals();
    let state = |it: Member| (it.name, if it.is_up { "running" } else { "nodedown" });
    let states = Value::from_iter(api.node.members().into_iter().map(state));
    move |(setting, report), columns| {
        let spec = spec(Some(setting)).expect("it is a vhost");
        let subject = Subject::Vhost(&report.name);
        let mut answer = etags.render(setting);
        answer["protected_from_deletion"] = spec.is_protected.into();
        answer["tracing"] = spec.tracing.into();
        answer["lavinmq_rules"] = spec.lavinmq_rules.into();
        answer["cluster_state"] = states.clone();
        answer["message_stats"] = rates.stats(subject, &rates::traffic(&report.traffic));
        let depth = rates::depth(report.ready_messages, report.unacked_messages);
        rates.add(&mut answer, columns, subject, &depth);
        if let Some(ranges) = &columns.ranges {
            Past::new(&rates, ranges, [rates::vhost(report)]).add_to(&mut answer, columns);
        }
        answer
    }
}

fn spec(setting: Option<&Setting>) -> Option<&VhostSpec> {
    if let Setting::Vhost(spec) = setting? { Some(spec) } else { None }
}

pub(super) async fn list(caller: Caller, etags: Etags, ranges: Ranges, view: View) -> Result {
    view.with(ranges).list(find(&caller, None).await?, renderer(&caller.api, etags))
}

pub(super) async fn get(
    caller: Caller,
    Path(name): Path<String>,
    etags: Etags,
    ranges: Ranges,
    view: View,
) -> Result {
    let found = find(&caller, Some(name.clone())).await?.pop();
    let (found, view) = (found.ok_or_else(|| Error::no("vhost", &name))?, view.with(ranges));
    let vhost = renderer(&caller.api, etags)(&found, &view.columns);
    conditions::show_one(view, &found.0, vhost)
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
