//! Once all faults have ended, every link runs, every queue drains, and nothing that was confirmed is missing.

use leveret_core::manage::LinkState;
use leveret_sim_kit::{Verdict, require};

use super::flow_checks::FlowChecks;
use super::messages::Message;
use super::seen::{View, link_report, queue_report};
use crate::flow::{Flow, Place};
use crate::message::{MessageId, key_of};
use crate::scenario::step::{AckMode, Kind, Source, Target};

const CHECKER: &str = "drained";
/// What a fault has delayed is over by then, so a flow that has drained stays so.
const AFTERMATH_MS: u64 = 1_000;

/// Says what keeps a flow from being drained.
pub(crate) fn lack(checks: &FlowChecks, views: &[View], now_ms: u64) -> Option<String> {
    let flow = checks.flow;
    let is_to_run = flow.can_log_in() && !checks.has_ended(views);
    let halted = (0..flow.links.len()).filter(|_| is_to_run).find_map(|link| {
        let report = link_report(flow, link, views).flatten();
        let is_idle = report.is_some_and(|it| it.state == LinkState::Running && it.in_flight == 0);
        let state = report.map(|it| (it.state, it.in_flight, &it.reason));
        (!is_idle).then(|| format!("{} is {state:?}", flow.link_name(link)))
    });
    halted
        .or_else(|| flow.queue_places().into_iter().find_map(|it| backlog(flow, it, views)))
        .or_else(|| own_backlog(flow, views).filter(|_| is_to_run))
        .or_else(|| checks.bindings.difference(views).filter(|_| is_to_run))
        .or_else(|| checks.messages.all.iter().enumerate().find_map(|it| missing(checks, it)))
        .or_else(|| {
            (!checks.faults.are_over_by(AFTERMATH_MS, now_ms)).then(|| "a fault is recent".into())
        })
}

/// Says what is left in a queue.
pub(crate) fn backlog(flow: &Flow, place: Place, views: &[View]) -> Option<String> {
    let counts = queue_report(flow, place, views).map(|it| match it.stream {
        Some(_) => (0, 0),
        None => (it.ready_messages, it.unacked_messages),
    });
    (counts != Some((0, 0)))
        .then(|| format!("the queue at {place} has {counts:?} ready and unacked"))
}

/// Likewise for the queues that its links have made.
fn own_backlog(flow: &Flow, views: &[View]) -> Option<String> {
    let name = format!(":{}", flow.name);
    let mut queues = views.iter().flat_map(|it| it.queues.iter().flatten());
    let queue = queues
        .find(|it| it.spec.name.contains(&name) && it.ready_messages + it.unacked_messages > 0)?;
    Some(format!("{:?} has {} ready messages", queue.spec.name, queue.ready_messages))
}

fn missing(checks: &FlowChecks, (id, message): (MessageId, &Message)) -> Option<String> {
    let (flow, faults, sent) = (checks.flow, &checks.faults, message.sent);
    let needs_no_confirm =
        flow.spec.ack != AckMode::OnConfirm && !(flow.is_shovel() && flow.is_local(0));
    let is_stopped_while_refused = faults.has_stops && flow.has_bounded_target();
    let is_excused = !message.is_confirmed
        || checks.excused_until_ms.is_some_and(|ms| sent.sent_ms <= ms)
        || (sent.is_transient && faults.exit_ms.is_some_and(|ms| sent.sent_ms <= ms))
        || (needs_no_confirm && (!faults.are_none() || is_stopped_while_refused));
    let is_owed_to = |place: Place| match flow.spec.kind {
        _ if !flow.starts_at_exchange() => true,
        _ if flow.deletes_itself() => false,
        Kind::Exchange if !flow.reaches(sent.place, place, flow.spec.hops, &[]) => false,
        _ => checks.bindings.is_owed(place, key_of(id), sent.sent_ms),
    };
    let lacks = |place: Place| !message.is_seen[place] && is_owed_to(place);
    let place = match flow.spec.kind {
        _ if is_excused => None,
        Kind::Queue => (!message.is_seen.contains(&true)).then_some(sent.place),
        Kind::Exchange => (0..flow.sites.len()).find(|&it| lacks(it)),
        Kind::Shovel if message.is_seen[0] => None,
        Kind::Shovel => {
            (1..=1 + usize::from(flow.spec.target == Target::Fanout)).find(|&it| lacks(it))
        }
    };
    place.map(|it| {
        format!("message {id}, from {} at {} ms, is missing at {it}", sent.place, sent.sent_ms)
    })
}

/// A shovel with a `delete-after` moves that many messages, and no more.
pub(crate) fn check_count(checks: &FlowChecks) -> Verdict {
    let (flow, limit) = (checks.flow, u64::from(checks.flow.spec.delete_after));
    if !flow.is_shovel() || limit == 0 || flow.spec.queue_length {
        return Ok(());
    }
    let count =
        |place: Place| checks.messages.all.iter().filter(|it| it.is_seen[place]).count() as u64;
    let (moved, repeats) = (count(1), checks.faults.allowance([0]));
    let has_left_some = count(0) > 0 && flow.can_log_in() && !flow.has_source(Source::Stream);
    let may_have_lost = checks.excused_until_ms.is_some()
        || !checks.faults.are_none()
        || checks.faults.exit_ms.is_some();
    // A crash may undo a move that a consumer has seen, and then lose the message if that was not safe.
    let safe = checks.messages.all.iter().filter(|it| it.is_confirmed && !it.sent.is_transient);
    let kept = if checks.faults.exit_ms.is_some() {
        safe.filter(|it| it.is_seen[1]).count() as u64
    } else {
        moved
    };
    require!(
        kept <= limit * checks.puts + repeats
            && (moved >= limit || !has_left_some || may_have_lost),
        "A shovel ends after its delete-after",
        "{} has moved {moved} messages, for {limit}",
        flow.name
    );
    Ok(())
}
