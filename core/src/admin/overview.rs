//! The broker's totals and its latest incidents, as far as a user may see them.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::job::Step;
use super::refusals::Result;
use super::rights::Rights;
use crate::context::Context;
use crate::engine::Engine;
use crate::host::manage::{Answer, Overview, Totals};
use crate::message::BCC_HEADER;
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

pub(super) fn incidents(rights: &Rights, vhost: Option<&str>, engine: &mut Engine) -> Result<Step> {
    let scope = rights.scope(vhost, engine)?;
    let names: BTreeSet<_> =
        scope.iter().map(|&id| engine.topology().vhost(id).name.clone()).collect();
    let mut report = engine.incidents().report(|name| names.contains(name));
    report.incidents.retain(|it| it.client.iter().all(|it| rights.sees_connections_of(&it.user)));
    for incident in &mut report.incidents {
        let Some((exchange, key)) = incident.kind.unroutable() else { continue };
        let is_own =
            incident.client.as_ref().is_some_and(|it| Some(&it.user) == rights.user.as_ref());
        if !is_own {
            let principal = rights.principal(&incident.vhost, engine);
            let may_read = principal.is_ok_and(|it| it.grant.may_read_key(exchange, key));
            let headers = incident.headers.take().filter(|_| may_read);
            incident.headers = headers.map(|it| it.view().replacing(BCC_HEADER, None));
        }
    }
    Ok(Step::Done(Answer::Incidents(report)))
}
