//! Showing and deleting MQTT sessions.

use alloc::vec::Vec;

use super::job::Step;
use super::listing::list;
use super::refusals::{Result, not_found};
use super::rights::Rights;
use crate::context::Context;
use crate::engine::Engine;
use crate::host::manage::{Answer, MqttCounts, Scope};
use crate::session::{Sessions, mqtt_sessions};

pub(super) fn sessions(
    rights: &Rights,
    scope: &Scope,
    sessions: &Sessions,
    engine: &Engine,
) -> Result<Step> {
    let vhosts = rights.scope(scope.vhost.as_deref(), engine)?;
    let ids = vhosts.into_iter().flat_map(|vhost| {
        let ids = match &scope.name {
            Some(id) => [(**id).into()].into(),
            None => mqtt_sessions::client_ids(sessions, vhost, engine),
        };
        ids.into_iter().map(move |id| (vhost, id))
    });
    let only_user = rights.user.clone().filter(|_| !rights.sees_all_connections());
    list(Answer::MqttSessions, Vec::new(), ids.collect(), move |cx, (vhost, id), found| {
        let report = mqtt_sessions::report(cx.sessions, vhost, id, cx.engine);
        found.extend(report.filter(|it| only_user.as_ref().is_none_or(|user| it.user == *user)));
    })
}

pub(super) fn counts(rights: &Rights, sessions: &Sessions, engine: &Engine) -> Result<Step> {
    let all = rights
        .scope(None, engine)?
        .into_iter()
        .map(|it| mqtt_sessions::counts(sessions, it, engine));
    let has_any = |it: &MqttCounts| it.connections + it.offline_sessions + it.retained_messages > 0;
    Ok(Step::Done(Answer::MqttCounts(all.filter(has_any).collect())))
}

pub(super) fn delete(
    rights: &Rights,
    vhost: &str,
    client_id: &str,
    sessions: &mut Sessions,
    cx: &mut Context,
) -> Result<Step> {
    let id = rights.visible_vhost(vhost, &cx.engine)?;
    let report = mqtt_sessions::report(sessions, id, client_id.into(), &cx.engine);
    let report = report.filter(|it| rights.sees_connection(&it.user, vhost));
    if !rights
        .owns_connection(&report.ok_or_else(|| not_found("there is no such session"))?.user, vhost)
    {
        rights.need_administrator()?;
    }
    mqtt_sessions::delete(sessions, id, client_id.into(), cx);
    Ok(Step::Durable(Answer::Done))
}
