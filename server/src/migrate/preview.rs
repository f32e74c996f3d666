//! What a migration will do and what to beware of, said before anything changes.

use anyhow::{Context, Result};
use serde_json::Value;

use super::broker::Broker;
use super::import::Plan;
use super::queue::Queue;
use super::report::Report;
use super::source::Source;
use super::table::Table;
use crate::ctl::text::{items, messages};
use crate::ctl::{route, try_import};

/// How many queues a sentence names.
const MAX_NAMED: usize = 3;

pub(super) fn definitions(leveret: &Broker, plan: &Plan, report: &mut Report) -> Result<()> {
    report.skip(&plan.conflicts);
    if plan.is_empty() {
        report.say("The definitions have nothing new to import.");
        return Ok(());
    }
    let preview = leveret.api.post(route(&["definitions-preview"]), plan.file.clone());
    report.add_import(&preview.context("the import")?);
    let user = &leveret.login.user;
    if items(&plan.file["users"]).iter().any(|it| it["name"] == **user) {
        report.note(&format!("after the import, {user:?} logs in to Leveret as to the source"));
    }
    Ok(())
}

/// Only an import shows all that is left out, so this makes one into a broker in this process. That
/// broker is empty, so it gets the whole `export`, of which `plan` may be a part.
pub(super) fn rehearse(
    leveret: &Broker,
    export: &Value,
    plan: &Plan,
    report: &mut Report,
) -> Result<()> {
    let has_events = leveret.api.get(route(&["exchanges", "/", "amq.rabbitmq.event"])).is_ok();
    let rehearsal = try_import(export.to_string().as_bytes(), None, has_events);
    let mut rehearsal = rehearsal.context("the import would fail")?;
    if plan.file != *export {
        let counts =
            plan.file.as_object().into_iter().flatten().map(|(list, it)| (list, items(it).len()));
        rehearsal["imported"] = counts.filter(|it| it.1 > 0).collect();
    }
    report.add_import(&rehearsal);
    Ok(())
}

pub(super) fn risks(
    source: &Source,
    leveret: &Broker,
    export: &Value,
    queues: &[Queue],
    report: &mut Report,
) {
    if leveret.overview["leveret"]["in_memory"] == true {
        report
            .warn("Leveret runs with --in-memory, so its restart loses what is moved there".into());
    }
    for link in source.running_links(export) {
        report.warn(format!("the source's {link} still moves messages; stop it at the cut-over"));
    }
    let movable = || queues.iter().filter(|it| it.obstacle().is_none());
    if let Some(names) = name_some(movable().filter(|it| it.consumers > 0 && !it.is_stream())) {
        report.warn(format!("consumers at the source go on taking messages from {names}"));
    }
    let backlogs = || movable().filter(|it| it.ready > 0);
    if let Some(names) = name_some(backlogs().filter(|it| it.expires_ms.is_some())) {
        report.warn(format!("unless a client uses them in time, x-expires deletes these in Leveret with their messages: {names}"));
    }
    if let Some(names) = name_some(backlogs().filter(|it| it.delayed_exchange().is_some())) {
        report.warn(format!("a delay counts from the message's timestamp, so one that was published with an older timestamp comes early: {names}"));
    }
    let waiting = backlogs().filter(|it| it.ttl_ms.is_some() || it.delayed_exchange().is_some());
    let count = waiting.clone().map(|it| it.ready).sum();
    if let Some(names) = name_some(waiting) {
        report.note(&format!(
            "a TTL or a delay is running for {} in {names}. It starts again for those that do not \
             show when it ends, so they are late and never early",
            messages(count)
        ));
    }
}

fn name_some<'a>(mut queues: impl Iterator<Item = &'a Queue>) -> Option<String> {
    let name = |it: &Queue| format!("{:?} in vhost {:?}", it.name, it.vhost);
    let named = queues.by_ref().take(MAX_NAMED).map(name).collect::<Vec<_>>().join(", ");
    match queues.count() {
        0 => Some(named).filter(|it| !it.is_empty()),
        more => Some(format!("{named} and {more} more")),
    }
}

/// What a run would move now. `copied` says how much of a stream earlier runs have copied.
pub(super) fn table(
    source: &Source,
    queues: &[Queue],
    copied: impl Fn(&Queue) -> u64,
) -> Result<Table> {
    let mut table = Table::default();
    for queue in queues {
        let (ready, obstacle) = (queue.ready.saturating_sub(copied(queue)), queue.obstacle());
        let stays = if obstacle.is_some() { ready } else { 0 };
        table.leave(queue, stays, obstacle);
        let line = table.line(queue.key());
        (line.found, line.moved) = (ready - stays + line.left, ready - stays);
    }
    source.hidden_delays()?.into_iter().for_each(|(key, count)| table.leave_delayed(key, count));
    Ok(table)
}
