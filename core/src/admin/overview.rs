//! The broker's totals and its latest incidents, as far as a user may see them.

use alloc::vec::Vec;
use core::cmp::Reverse;

use super::job::Step;
use super::refusals::Result;
use super::rights::Rights;
use crate::context::Context;
use crate::engine::Engine;
use crate::host::manage::{Answer, Overview, Totals};
use crate::session::Sessions;

/// The totals are only for a user who sees every vhost.
pub(super) fn overview(rights: &Rights, sessions: &Sessions, cx: &Context) -> Overview {
    let engine = &cx.engine;
    let (mut reports, mut history) = (engine.vhost_reports(), engine.history());
    sessions.count_into(&mut reports);
    for report in reports.values() {
        history.traffic += report.traffic;
        history.discards += report.discards;
    }
    let visible = engine.topology().vhosts().filter(|(name, _)| rights.sees(name, engine));
    let visible: Vec<_> = visible.filter_map(|(_, id)| reports.remove(id)).collect();
    let (totals, history) =
        if reports.is_empty() { (cx.totals, history) } else { Default::default() };
    Overview {
        vhosts: visible,
        totals: Totals { blocked_ms: sessions.blocked_ms(cx.now.monotonic_ms), ..totals },
        queue_churn: history.churn,
        traffic: history.traffic,
        discards: history.discards,
        memory_bytes: engine.memory().meter.used_bytes(),
        memory_limit_bytes: cx.config.memory_limit_bytes,
        disk_free_bytes: engine.log().store().map(|it| it.free_bytes()),
        disk_free_limit_bytes: cx.config.storage.as_ref().map(|it| it.free_limit_bytes),
        shortage: sessions.shortage(engine),
    }
}

pub(super) fn incidents(
    rights: &Rights,
    vhost: Option<&str>,
    sessions: &Sessions,
    engine: &Engine,
) -> Result<Step> {
    let scope = rights.scope(vhost, engine)?;
    let is_wanted =
        |name: &str| engine.topology().find_vhost(name).is_some_and(|id| scope.contains(&id));
    let mut found = sessions.incidents(is_wanted);
    found.retain(|it| it.client.iter().all(|it| rights.sees_connections_of(&it.user)));
    found.extend(engine.losses(is_wanted));
    found.sort_by_key(|it| Reverse(it.at_ms));
    Ok(Step::Done(Answer::Incidents(found)))
}
