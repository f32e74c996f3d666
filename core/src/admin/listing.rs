//! Lists of exchanges, queues, bindings, connections and consumers, gathered in slices.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::{self, Vec};
use core::fmt::Debug;
use core::mem;

use super::rights::Rights;
use super::{Desk, Job, Result, SLICE, Step};
use crate::host::manage::*;
use crate::vhost::{Destination, ExchangeId, QueueId, VhostId};
use crate::wire::Value;

/// Shows each of the things that existed at the start, unless it has gone by its turn.
#[derive(Debug)]
struct Listing<Id, T> {
    pending: vec::IntoIter<Id>,
    found: Vec<T>,
    show: fn(&Desk, Id, &mut Vec<T>),
    answer: fn(Vec<T>) -> Answer,
}

impl<Id: Debug, T: Debug> Job for Listing<Id, T> {
    fn step(&mut self, desk: &mut Desk) -> Result {
        for id in self.pending.by_ref().take(SLICE) {
            (self.show)(desk, id, &mut self.found);
        }
        if self.pending.len() > 0 {
            return Ok(Step::Yield);
        }
        Ok(Step::Done((self.answer)(mem::take(&mut self.found))))
    }
}

fn list<Id: Debug + 'static, T: Debug + 'static>(
    answer: fn(Vec<T>) -> Answer,
    found: Vec<T>,
    ids: Vec<Id>,
    show: fn(&Desk, Id, &mut Vec<T>),
) -> Result {
    Ok(Step::Start(Box::new(Listing { pending: ids.into_iter(), found, show, answer })))
}

impl Desk<'_> {
    fn exchanges(&self, scope: &[VhostId], name: Option<&str>) -> Vec<ExchangeId> {
        let vhosts = &self.cx.vhosts;
        match name {
            Some(name) => {
                scope.iter().filter_map(|&id| vhosts.find_exchange(id, name.as_bytes())).collect()
            }
            None => scope.iter().flat_map(|&id| vhosts.exchanges_in(id)).collect(),
        }
    }

    fn queues(&self, scope: &[VhostId], name: Option<&str>) -> Vec<QueueId> {
        let vhosts = &self.cx.vhosts;
        match name {
            Some(name) => scope.iter().filter_map(|&id| vhosts.peek_queue(id, name)).collect(),
            None => scope.iter().flat_map(|&id| vhosts.queues_in(id)).collect(),
        }
    }

    fn destinations(&self, scope: &[VhostId], name: Option<&str>) -> Vec<Destination> {
        let exchanges = self.exchanges(scope, name).into_iter().map(Destination::Exchange);
        exchanges.chain(self.queues(scope, name).into_iter().map(Destination::Queue)).collect()
    }

    fn resolve<'s>(
        &self,
        rights: &Rights,
        scope: &'s Scope,
    ) -> Result<(Vec<VhostId>, Option<&'s str>)> {
        Ok((rights.scope(scope.vhost.as_deref(), &self.cx.vhosts)?, scope.name.as_deref()))
    }

    pub(super) fn list_exchanges(&self, rights: &Rights, scope: &Scope) -> Result {
        let (scope, name) = self.resolve(rights, scope)?;
        let defaults = scope.iter().filter(|_| name.is_none_or(str::is_empty)).map(|&id| {
            let vhost = self.cx.vhosts.vhost_name(id).into();
            let spec = ExchangeSpec {
                vhost,
                kind: "direct".into(),
                durable: true,
                ..ExchangeSpec::default()
            };
            ExchangeReport { spec, ..ExchangeReport::default() }
        });
        list(
            Answer::Exchanges,
            defaults.collect(),
            self.exchanges(&scope, name),
            |desk, id, found| found.extend(desk.cx.vhosts.exchange_report(id)),
        )
    }

    pub(super) fn list_queues(&self, rights: &Rights, scope: &Scope) -> Result {
        let (scope, name) = self.resolve(rights, scope)?;
        list(Answer::Queues, Vec::new(), self.queues(&scope, name), |desk, id, found| {
            found.extend(desk.cx.vhosts.queue_report(id))
        })
    }

    pub(super) fn list_bindings(&self, rights: &Rights, scope: &Scope) -> Result {
        let (scope, name) = self.resolve(rights, scope)?;
        if name == Some("") {
            return list(
                Answer::Bindings,
                Vec::new(),
                self.queues(&scope, None),
                |desk, id, found| found.extend(desk.cx.vhosts.default_binding(id)),
            );
        }
        // Those that lead to something of the same name are found from there.
        let sources = name.map(|name| self.exchanges(&scope, Some(name))).unwrap_or_default();
        let outgoing = sources
            .into_iter()
            .flat_map(|id| self.cx.vhosts.bindings_from(id))
            .filter(|it| it.destination != it.source);
        list(
            Answer::Bindings,
            outgoing.collect(),
            self.destinations(&scope, name),
            |desk, to, found| {
                if let Destination::Queue(id) = to {
                    found.extend(desk.cx.vhosts.default_binding(id));
                }
                found.extend(desk.cx.vhosts.bindings_to(to));
            },
        )
    }

    pub(super) fn list_connections(&self, rights: &Rights, scope: &Scope) -> Result {
        self.resolve(rights, scope)?;
        let is_wanted = |(user, vhost)| {
            rights.sees_connections_of(user) && scope.vhost.as_deref().is_none_or(|it| it == vhost)
        };
        let keys = self
            .connections
            .open_ones()
            .filter(|(_, it)| is_wanted(it.identity()))
            .map(|(key, _)| key);
        list(Answer::Connections, Vec::new(), keys.collect(), |desk, key, found| {
            found.extend(desk.connections.connection_report(key))
        })
    }

    pub(super) fn list_consumers(&self, rights: &Rights, scope: &Scope) -> Result {
        let (scope, name) = self.resolve(rights, scope)?;
        let vhosts = &self.cx.vhosts;
        let ids = if name.is_some() {
            self.queues(&scope, name)
                .into_iter()
                .flat_map(|id| vhosts.queue(id).consumers())
                .collect()
        } else {
            let scope = BTreeSet::from_iter(scope.into_iter().map(|id| vhosts.vhost_name(id)));
            let inside =
                self.connections.open_ones().filter(|(_, it)| scope.contains(it.identity().1));
            inside.flat_map(|(key, _)| self.connections.consumer_ids(key)).collect()
        };
        list(Answer::Consumers, Vec::new(), ids, |desk, id, found| {
            found.extend(desk.connections.consumer_report(id, desk.cx))
        })
    }

    pub(super) fn export(&self, rights: &Rights, vhost: Option<String>) -> Result {
        rights.need_administrator()?;
        let scope = rights.scope(vhost.as_deref(), &self.cx.vhosts)?;
        let settings = self
            .cx
            .vhosts
            .settings
            .iter()
            .filter(|(key, _)| vhost.is_none() || key.vhost() == vhost.as_deref());
        let settings = settings.map(|(_, it)| Definition::Setting(it.clone())).collect();
        list(importable, settings, self.destinations(&scope, None), |desk, to, found| {
            let vhosts = &desk.cx.vhosts;
            match to {
                Destination::Exchange(id) => {
                    let spec = vhosts.exchange_report(id).map(|it| it.spec);
                    found.extend(
                        spec.filter(|it| !it.name.starts_with("amq.")).map(Definition::Exchange),
                    );
                }
                Destination::Queue(id) => match vhosts.queue_report(id) {
                    Some(QueueReport { mut spec, kind, owner: None, .. }) => {
                        // Left unsaid, the type would be the vhost's default after an import.
                        let default = vhosts
                            .settings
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
            found.extend(vhosts.bindings_to(to).into_iter().map(Definition::Binding));
        })
    }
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
