//! Vhosts, exchanges, queues and bindings as management shows them.

use alloc::vec::Vec;

use super::policies::Target;
use super::{Destination, ExchangeId, HostedQueue, QueueId, REPLY_PREFIX, VhostId, Vhosts};
use crate::host::manage::*;
use crate::routing::Rule;
use slotmap::SecondaryMap;

impl Vhosts {
    /// Their connections and channels are left to be counted.
    pub fn vhost_reports(&self) -> SecondaryMap<VhostId, VhostReport> {
        let mut reports: SecondaryMap<_, _> = self
            .vhosts
            .iter()
            .map(|(id, it)| {
                let (exchanges, queues) =
                    (it.exchanges.len() + 1, it.queues.len() - it.reply_queues);
                (
                    id,
                    VhostReport {
                        name: (*it.name).into(),
                        exchanges,
                        queues,
                        ..VhostReport::default()
                    },
                )
            })
            .collect();
        for HostedQueue { vhost, queue, .. } in self.queues.values() {
            let report = &mut reports[*vhost];
            report.discards += queue.discards();
            if queue.is_delay_queue() {
                report.delayed_messages += queue.ready_messages() + queue.unacked_messages();
                continue;
            }
            report.consumers += queue.consumer_count();
            report.ready_messages += queue.ready_messages();
            report.unacked_messages += queue.unacked_messages();
            report.traffic += queue.traffic;
        }
        reports
    }

    pub fn past_traffic(&self) -> Traffic {
        self.past_traffic
    }

    pub fn past_discards(&self) -> Discards {
        self.past_discards
    }

    pub fn queue_churn(&self) -> QueueChurn {
        self.queue_churn
    }

    /// `None` if the exchange is gone.
    pub fn exchange_report(&self, id: ExchangeId) -> Option<ExchangeReport> {
        let exchange = self.exchanges.get(id)?;
        let (vhost, it) = (&self.vhosts[exchange.vhost], &exchange.definition);
        let delayed = exchange.delay_queue.map(|id| self.queue(id));
        Some(ExchangeReport {
            spec: ExchangeSpec {
                vhost: (*vhost.name).into(),
                name: (*it.name).into(),
                kind: (*it.kind).into(),
                durable: it.durable,
                auto_delete: it.auto_delete,
                internal: it.internal,
                arguments: it.arguments.clone(),
            },
            policies: vhost.policies.applied(Target::Exchange, &it.name, vhost.rules).report(),
            published: exchange.published,
            delayed_messages: delayed.map_or(0, |it| it.ready_messages() + it.unacked_messages()),
            discards: delayed.map(|it| it.discards()).unwrap_or_default(),
        })
    }

    pub fn delay_queue(&self, id: ExchangeId) -> Option<QueueId> {
        self.exchanges[id].delay_queue
    }

    /// `None` if the queue is gone.
    pub fn queue_report(&self, id: QueueId) -> Option<QueueReport> {
        let HostedQueue { vhost, queue, .. } = self.queues.get(id)?;
        let (vhost, it) = (&self.vhosts[*vhost], &queue.definition);
        Some(QueueReport {
            spec: QueueSpec {
                vhost: (*vhost.name).into(),
                name: (*it.name).into(),
                durable: it.durable,
                auto_delete: it.auto_delete,
                arguments: it.arguments.clone(),
            },
            kind: queue.kind().name(),
            owner: it.owner,
            policies: vhost
                .policies
                .applied(Target::Queue(queue.kind()), &it.name, vhost.rules)
                .report(),
            delivery_limit: queue.delivery_limit(),
            consumers: queue.consumer_count(),
            ready_messages: queue.ready_messages(),
            ready_bytes: queue.ready_bytes(),
            unacked_messages: queue.unacked_messages(),
            back_off_messages: queue.back_off_messages(),
            held_messages: queue.held_messages(),
            traffic: queue.traffic,
            discards: queue.discards(),
        })
    }

    /// The name that a consumer's queue goes by, if it still exists.
    pub fn queue_name(&self, id: QueueId) -> Option<&str> {
        let name = &*self.queues.get(id)?.queue.definition.name;
        Some(if name.starts_with(REPLY_PREFIX) { REPLY_PREFIX.trim_end_matches('.') } else { name })
    }

    pub(super) fn binding_spec(
        &self,
        source: ExchangeId,
        destination: Destination,
        rule: &Rule,
    ) -> BindingSpec {
        let source = &self.exchanges[source];
        let (to_queue, destination) = match destination {
            Destination::Queue(id) => (true, &self.queue(id).definition.name),
            Destination::Exchange(id) => (false, &self.exchanges[id].definition.name),
        };
        BindingSpec {
            vhost: self.vhost_name(source.vhost).into(),
            source: (*source.definition.name).into(),
            destination: (**destination).into(),
            to_queue,
            routing_key: rule.key.to_vec(),
            arguments: rule.arguments.clone(),
        }
    }

    /// The binding that every queue has to the default exchange.
    pub fn default_binding(&self, id: QueueId) -> Option<BindingSpec> {
        let HostedQueue { vhost, queue, .. } = self.queues.get(id)?;
        let name = &*queue.definition.name;
        Some(BindingSpec {
            vhost: self.vhost_name(*vhost).into(),
            destination: name.into(),
            to_queue: true,
            routing_key: name.into(),
            ..BindingSpec::default()
        })
    }

    /// Nothing, if the destination is gone.
    pub fn bindings_to(&self, destination: Destination) -> Vec<BindingSpec> {
        let rules = self.sources.all(destination).flat_map(|source| {
            self.exchanges[source]
                .router
                .rules_to(destination)
                .map(move |rule| self.binding_spec(source, destination, rule))
        });
        rules.collect()
    }

    pub fn bindings_from(&self, source: ExchangeId) -> impl Iterator<Item = BindingSpec> {
        self.exchanges[source]
            .router
            .bindings()
            .map(move |(destination, rule)| self.binding_spec(source, destination, rule))
    }
}
