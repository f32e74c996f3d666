//! A link as management shows it.

use alloc::format;
use alloc::string::String;

use super::address::Address;
use super::link::Link;
use super::plan::{Plan, Role};
use super::progress::Progress;
use super::sockets::Sockets;
use super::transfer::Transfer;
use crate::context::Context;
use crate::host::manage::{LinkEnd, LinkReport, LinkState};

/// `None` if it is deleted.
pub(super) fn of(link: &Link, sockets: &Sockets, cx: &Context) -> Option<LinkReport> {
    let order = link.order.as_ref()?;
    let mut report = LinkReport {
        name: link.key.name.clone(),
        component: order.component,
        parameter: order.parameter.clone(),
        author: None,
        state: if order.is_paused { LinkState::Paused } else { LinkState::Starting },
        reason: None,
        retry_in_ms: None,
        last_error: link.history.last_error.clone(),
        source: LinkEnd::default(),
        target: LinkEnd::default(),
        moved: link.history.moved,
        looped: link.history.looped,
        in_flight: link.transfer.as_ref().map_or(0, |it| it.window.len()),
        backlog: None,
        remaining: None,
    };
    let plan = match &order.plan {
        Ok(plan) => plan,
        Err(cause) => {
            let reason = Some(format!("its definition is invalid: {cause}"));
            return Some(LinkReport { state: report.state.max(LinkState::Down), reason, ..report });
        }
    };
    let transfer = link.current_transfer();
    let source = transfer.map_or(&plan.sources[0], |it| it.source.address(plan));
    let target = transfer.map_or(&plan.targets[0], |it| it.target.address(plan));
    (report.source, report.target) = (source_of(plan, source), target_of(plan, target));
    report.author = plan.author.as_ref().map(|it| it.name.clone());
    if let Some(it) = transfer {
        (report.state, report.reason) = state_of(it, sockets, cx);
        let retries = [&it.source.dialer, &it.target.dialer].map(|it| it.retry_at_ms());
        let retry_ms =
            retries.into_iter().flatten().max().filter(|_| report.state == LinkState::Down);
        report.retry_in_ms = retry_ms.map(|ms| ms.saturating_sub(cx.now.monotonic_ms));
        report.backlog =
            it.source.backlog().map(|known| local_backlog(plan, source, cx).unwrap_or(known));
        report.remaining = it.progress.remaining();
    } else {
        report.remaining = Progress::load(plan, cx.engine.settings()).remaining();
        if order.is_paused && plan.author.is_none() {
            report.reason = Some("it was imported, and runs only once it is resumed".into());
        }
    }
    Some(report)
}

fn state_of(it: &Transfer, sockets: &Sockets, cx: &Context) -> (LinkState, Option<String>) {
    if let Some(failure) = it.source.dialer.failure.as_ref().or(it.target.dialer.failure.as_ref()) {
        (LinkState::Down, Some(failure.clone()))
    } else if !it.source.is_running() || !it.target.is_ready() {
        (LinkState::Starting, None)
    } else {
        let obstacle = it.target.obstacle(it.window.len() > 0, sockets, cx);
        (if obstacle.is_some() { LinkState::Blocked } else { LinkState::Running }, obstacle)
    }
}

fn local_backlog(plan: &Plan, source: &Address, cx: &Context) -> Option<u64> {
    let topology = cx.engine.topology();
    let vhost = topology.find_vhost(&source.vhost).filter(|_| source.is_local)?;
    Some(cx.engine.queue(topology.find_any_queue(vhost, &plan.source_queue.name)?).ready_messages())
}

fn end_at(Address { shown, is_local, vhost, .. }: &Address) -> LinkEnd {
    LinkEnd { uri: shown.clone(), is_local: *is_local, vhost: vhost.clone(), ..LinkEnd::default() }
}

fn source_of(plan: &Plan, address: &Address) -> LinkEnd {
    let (exchange, routing_key) = match &plan.role {
        Role::Shovel(it) => it.binding.clone().unzip(),
        Role::Exchange(it) => (Some(it.upstream.name.clone()), None),
        Role::Queue { .. } => (None, None),
    };
    LinkEnd {
        queue: Some(plan.source_queue.name.clone()),
        exchange,
        routing_key,
        ..end_at(address)
    }
}

fn target_of(plan: &Plan, address: &Address) -> LinkEnd {
    match (plan.exchange.clone(), plan.routing_key.clone()) {
        (Some(exchange), queue @ Some(_)) if exchange.is_empty() => {
            LinkEnd { queue, ..end_at(address) }
        }
        (exchange, routing_key) => LinkEnd { exchange, routing_key, ..end_at(address) },
    }
}
