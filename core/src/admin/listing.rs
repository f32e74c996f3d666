//! Lists of exchanges, queues, bindings, connections and consumers, gathered in slices.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::{self, Vec};
use core::fmt::Debug;
use core::mem;

use super::job::{Job, JobContext, SLICE, Step};
use super::refusals::Result;
use super::rights::Rights;
use crate::engine::{Engine, Wait};
use crate::host::manage::*;
use crate::ids::{Destination, ExchangeId, QueueId, VhostId};
use crate::session::Sessions;
use crate::topology::Topology;
use crate::wire::Value;

/// Shows each of the things that existed at the start, unless it has gone by its turn.
#[derive(Debug)]
struct Listing<Id, T> {
    pending: vec::IntoIter<Id>,
    found: Vec<T>,
    show: fn(&JobContext, Id, &mut Vec<T>),
    answer: fn(Vec<T>) -> Answer,
}

impl<Id: Debug, T: Debug> Job for Listing<Id, T> {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        for id in self.pending.by_ref().take(SLICE) {
            (self.show)(cx, id, &mut self.found);
        }
        if self.pending.len() > 0 {
            return Ok(Step::Wait(Wait::Tick));
        }
        Ok(Step::Done((self.answer)(mem::take(&mut self.found))))
    }
}

fn list<Id: Debug + 'static, T: Debug + 'static>(
    answer: fn(Vec<T>) -> Answer,
    found: Vec<T>,
    ids: Vec<Id>,
    show: fn(&JobContext, Id, &mut Vec<T>),
) -> Result<Step> {
    Ok(Step::Start(Box::new(Listing { pending: ids.into_iter(), found, show, answer })))
}

fn exchange_ids(topology: &Topology, scope: &[VhostId], name: Option<&str>) -> Vec<ExchangeId> {
    match name {
        Some(name) => {
            scope.iter().filter_map(|&id| topology.find_exchange(id, name.as_bytes())).collect()
        }
        None => scope.iter().flat_map(|&id| topology.exchanges_in(id)).collect(),
    }
}

fn queue_ids(topology: &Topology, scope: &[VhostId], name: Option<&str>) -> Vec<QueueId> {
    match name {
        Some(name) => scope.iter().filter_map(|&id| topology.find_any_queue(id, name)).collect(),
        None => scope.iter().flat_map(|&id| topology.queues_in(id)).collect(),
    }
}

fn destinations(topology: &Topology, scope: &[VhostId], name: Option<&str>) -> Vec<Destination> {
    let exchanges = exchange_ids(topology, scope, name).into_iter().map(Destination::Exchange);
    exchanges.chain(queue_ids(topology, scope, name).into_iter().map(Destination::Queue)).collect()
}

fn resolve<'s>(
    rights: &Rights,
    scope: &'s Scope,
    engine: &Engine,
) -> Result<(Vec<VhostId>, Option<&'s str>)> {
    Ok((rights.scope(scope.vhost.as_deref(), engine)?, scope.name.as_deref()))
}

pub(super) fn exchanges(rights: &Rights, scope: &Scope, engine: &Engine) -> Result<Step> {
    let (scope, name) = resolve(rights, scope, engine)?;
    let defaults = scope.iter().filter(|_| name.is_none_or(str::is_empty)).map(|&id| {
        let vhost = (*engine.topology().vhost(id).name).into();
        let spec =
            ExchangeSpec { vhost, kind: "direct".into(), durable: true, ..ExchangeSpec::default() };
        ExchangeReport { spec, ..ExchangeReport::default() }
    });
    list(
        Answer::Exchanges,
        defaults.collect(),
        exchange_ids(engine.topology(), &scope, name),
        |cx, id, found| found.extend(cx.engine.exchange_report(id)),
    )
}

pub(super) fn queues(rights: &Rights, scope: &Scope, engine: &Engine) -> Result<Step> {
    let (scope, name) = resolve(rights, scope, engine)?;
    list(Answer::Queues, Vec::new(), queue_ids(engine.topology(), &scope, name), |cx, id, found| {
        found.extend(cx.engine.queue_report(id))
    })
}

pub(super) fn bindings(rights: &Rights, scope: &Scope, engine: &Engine) -> Result<Step> {
    let (scope, name) = resolve(rights, scope, engine)?;
    if name == Some("") {
        return list(
            Answer::Bindings,
            Vec::new(),
            queue_ids(engine.topology(), &scope, None),
            |cx, id, found| found.extend(cx.engine.topology().default_binding(id)),
        );
    }
    // A binding whose destination has this name is listed below, so it is skipped here.
    let sources =
        name.map(|name| exchange_ids(engine.topology(), &scope, Some(name))).unwrap_or_default();
    let outgoing = sources
        .into_iter()
        .flat_map(|id| engine.topology().bindings_from(id))
        .filter(|it| it.destination != it.source);
    list(
        Answer::Bindings,
        outgoing.collect(),
        destinations(engine.topology(), &scope, name),
        |cx, to, found| {
            if let Destination::Queue(id) = to {
                found.extend(cx.engine.topology().default_binding(id));
            }
            found.extend(cx.engine.topology().bindings_to(to));
        },
    )
}

pub(super) fn connections(
    rights: &Rights,
    scope: &Scope,
    sessions: &Sessions,
    engine: &Engine,
) -> Result<Step> {
    resolve(rights, scope, engine)?;
    let is_wanted = |user: &str, vhost: &str| {
        rights.sees_connections_of(user) && scope.vhost.as_deref().is_none_or(|it| it == vhost)
    };
    list(Answer::Connections, Vec::new(), sessions.open_ids(is_wanted), |cx, id, found| {
        found.extend(cx.sessions.connection_report(id))
    })
}

pub(super) fn consumers(
    rights: &Rights,
    scope: &Scope,
    sessions: &Sessions,
    engine: &Engine,
) -> Result<Step> {
    let (scope, name) = resolve(rights, scope, engine)?;
    let ids = if name.is_some() {
        queue_ids(engine.topology(), &scope, name)
            .into_iter()
            .flat_map(|id| engine.queue(id).consumers())
            .collect()
    } else {
        let scope =
            BTreeSet::from_iter(scope.into_iter().map(|id| &*engine.topology().vhost(id).name));
        let inside = sessions.open_ids(|_, vhost| scope.contains(vhost));
        inside.into_iter().flat_map(|id| sessions.consumer_ids(id)).collect()
    };
    list(Answer::Consumers, Vec::new(), ids, |cx, id, found| {
        found.extend(cx.sessions.consumer_report(id, cx.engine))
    })
}

pub(super) fn export(rights: &Rights, vhost: Option<String>, engine: &Engine) -> Result<Step> {
    rights.need_administrator()?;
    let scope = rights.scope(vhost.as_deref(), engine)?;
    let settings = engine
        .settings()
        .iter()
        .filter(|(key, _)| vhost.is_none() || key.vhost() == vhost.as_deref());
    let settings = settings.map(|(_, it)| Definition::Setting(it.clone())).collect();
    list(importable, settings, destinations(engine.topology(), &scope, None), |cx, to, found| {
        let engine = &*cx.engine;
        match to {
            Destination::Exchange(id) => {
                let spec = engine.exchange_report(id).map(|it| it.spec);
                found.extend(
                    spec.filter(|it| !it.name.starts_with("amq.")).map(Definition::Exchange),
                );
            }
            Destination::Queue(id) => match engine.queue_report(id) {
                Some(QueueReport { mut spec, kind, owner: None, .. }) => {
                    // Left unsaid, the type would be the vhost's default after an import.
                    let default = engine
                        .settings()
                        .vhost(&spec.vhost)
                        .and_then(|it| it.default_queue_type.as_deref());
                    if default.is_some_and(|it| it != kind)
                        && spec.arguments.view().get("x-queue-type").is_none()
                    {
                        spec.arguments.push("x-queue-type", Value::text(kind));
                    }
                    found.push(Definition::Queue(spec));
                }
                _ => return,
            },
        }
        found.extend(engine.topology().bindings_to(to).into_iter().map(Definition::Binding));
    })
}

/// Leaves out the bindings from exchanges that were declared after the export began.
fn importable(mut found: Vec<Definition>) -> Answer {
    let mut sources = BTreeSet::new();
    for definition in &found {
        if let Definition::Exchange(it) = definition {
            sources.insert((it.vhost.clone(), it.name.clone()));
        }
    }
    found.retain(|definition| match definition {
        Definition::Binding(it) => {
            it.source.starts_with("amq.")
                || sources.contains(&(it.vhost.clone(), it.source.clone()))
        }
        _ => true,
    });
    Answer::Definitions(found)
}
