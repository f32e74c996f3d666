//! Lists of exchanges, queues, bindings, connections and consumers, gathered in slices.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::{self, Vec};
use core::fmt::{self, Debug};
use core::mem;

use super::job::{Job, JobContext, SLICE, Step};
use super::refusals::Result;
use super::rights::Rights;
use crate::engine::{Engine, Wait};
use crate::host::manage::*;
use crate::ids::{Destination, ExchangeId, QueueId, VhostId};
use crate::session::Sessions;
use crate::steps;
use crate::topology::Topology;
use crate::wire::Value;

/// Shows each of the things that existed at the start, unless it has gone by its turn.
struct Listing<Id, T, Show> {
    pending: vec::IntoIter<Id>,
    found: Vec<T>,
    show: Show,
    answer: fn(Vec<T>) -> Answer,
}

impl<Id, T, Show> Debug for Listing<Id, T, Show> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Listing({} found, {} pending)", self.found.len(), self.pending.len())
    }
}

impl<Id, T, Show: FnMut(&JobContext, Id, &mut Vec<T>)> Job for Listing<Id, T, Show> {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        // One id may give many items, as a queue does with its bindings.
        let mut work = 0;
        while work < SLICE
            && let Some(id) = self.pending.next()
        {
            let before = self.found.len();
            (self.show)(cx, id, &mut self.found);
            work += (self.found.len() - before).max(1);
        }
        steps::count(work);
        if self.pending.len() > 0 {
            return Ok(Step::Wait(Wait::Tick));
        }
        Ok(Step::Done((self.answer)(mem::take(&mut self.found))))
    }
}

pub(super) fn list<Id: 'static, T: 'static>(
    answer: fn(Vec<T>) -> Answer,
    mut found: Vec<T>,
    ids: Vec<Id>,
    show: impl FnMut(&JobContext, Id, &mut Vec<T>) + 'static,
) -> Result<Step> {
    // Growing by doubling would copy a long list in one step, and leave up to half of it unused.
    found.reserve_exact(ids.len());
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
    if let Some(name) = name
        && sources.iter().any(|&id| engine.topology().bindings_from(id).nth(SLICE).is_some())
    {
        // Too many for one step, so they are picked from the bindings of every destination.
        let (name, all) = (String::from(name), destinations(engine.topology(), &scope, None));
        let found = Vec::with_capacity(all.len() + engine.topology().binding_count());
        return list(Answer::Bindings, found, all, move |cx, to, found| {
            let bindings = bindings_to(cx.engine.topology(), to);
            found.extend(bindings.filter(|it| it.source == name || it.destination == name));
        });
    }
    let outgoing = sources
        .into_iter()
        .flat_map(|id| engine.topology().bindings_from(id))
        .filter(|it| it.destination != it.source);
    let (mut found, ids) =
        (Vec::from_iter(outgoing), destinations(engine.topology(), &scope, name));
    if name.is_none() {
        found.reserve_exact(ids.len() + engine.topology().binding_count());
    }
    list(Answer::Bindings, found, ids, |cx, to, found| {
        found.extend(bindings_to(cx.engine.topology(), to))
    })
}

/// With the binding from the default exchange.
fn bindings_to(topology: &Topology, to: Destination) -> impl Iterator<Item = BindingSpec> {
    let default = match to {
        Destination::Queue(id) => topology.default_binding(id),
        Destination::Exchange(_) => None,
    };
    default.into_iter().chain(topology.bindings_to(to))
}

pub(super) fn connections(
    rights: &Rights,
    scope: &Scope,
    sessions: &Sessions,
    engine: &Engine,
) -> Result<Step> {
    resolve(rights, scope, engine)?;
    let is_wanted = |user: &str, vhost: &str| {
        rights.sees_connection(user, vhost) && scope.vhost.as_deref().is_none_or(|it| it == vhost)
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
    let mut found: Vec<_> = settings.map(|(_, it)| Definition::Setting(it.clone())).collect();
    let exchanges = exchange_ids(engine.topology(), &scope, None);
    let parts = (exchanges.iter().copied().map(ExportPart::Exchange))
        .chain(exchanges.iter().copied().map(ExportPart::BindingsToExchange))
        .chain(queue_ids(engine.topology(), &scope, None).into_iter().map(ExportPart::Queue));
    let (parts, mut export) = (Vec::from_iter(parts), Export::default());
    found.reserve_exact(parts.len() + engine.topology().binding_count());
    list(Answer::Definitions, found, parts, move |cx, part, found| {
        export.show(cx.engine, part, found)
    })
}

/// All exchanges come first, so that a binding can be checked against them at its own turn.
enum ExportPart {
    Exchange(ExchangeId),
    BindingsToExchange(ExchangeId),
    /// With the bindings to it.
    Queue(QueueId),
}

#[derive(Default)]
struct Export {
    /// The names of the exchanges so far, by vhost.
    exchanges: BTreeMap<String, BTreeSet<String>>,
}

impl Export {
    fn show(&mut self, engine: &Engine, part: ExportPart, found: &mut Vec<Definition>) {
        let to = match part {
            ExportPart::Exchange(id) => {
                let spec = engine.exchange_report(id).map(|it| it.spec);
                if let Some(spec) = spec.filter(|it| !it.name.starts_with("amq.")) {
                    self.exchanges.entry(spec.vhost.clone()).or_default().insert(spec.name.clone());
                    found.push(Definition::Exchange(spec));
                }
                return;
            }
            ExportPart::BindingsToExchange(id) => Destination::Exchange(id),
            ExportPart::Queue(id) => {
                let Some(spec) = exported_queue(engine, id) else { return };
                found.push(Definition::Queue(spec));
                Destination::Queue(id)
            }
        };
        let bindings = engine.topology().bindings_to(to).into_iter();
        found.extend(bindings.filter(|it| self.has_source_of(it)).map(Definition::Binding));
    }

    /// An exchange that was declared after the export began is not in it, so a binding from it
    /// could not be imported.
    fn has_source_of(&self, binding: &BindingSpec) -> bool {
        binding.source.starts_with("amq.")
            || self.exchanges.get(&binding.vhost).is_some_and(|it| it.contains(&binding.source))
    }
}

/// `None` if the queue is exclusive or has gone.
fn exported_queue(engine: &Engine, id: QueueId) -> Option<QueueSpec> {
    let QueueReport { mut spec, kind, .. } = engine.queue_report(id).filter(|it| {
        it.owner.is_none() && !engine.topology().queue(id).definition.is_of_session()
    })?;
    // Left unsaid, the type would be the vhost's default after an import.
    let vhost = engine.settings().vhost(&spec.vhost);
    let default = vhost.and_then(|it| it.default_queue_type.as_deref());
    if default.is_some_and(|it| it != kind) && spec.arguments.view().get("x-queue-type").is_none() {
        spec.arguments.push("x-queue-type", Value::text(kind));
    }
    Some(spec)
}
