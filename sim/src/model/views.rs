//! What an operator must be shown: listings, the overview, incidents and exports.

use leveret_core::ConnectionId;
use leveret_core::manage::RefusalKind::{Denied, NotFound};
use leveret_core::manage::*;
use leveret_core::wire::{Table, Value};

use super::access::owners;
use super::errands::{Decision, need};
use super::reply_to::is_address;
use super::topology::{Binding, Exchange, Target};
use super::{Arguments, ChannelId, ConsumerId, Due, Mode, Model, Phase, Queue};
use crate::recording::Conn;

fn kind_of(setting: &Setting) -> SettingKind {
    match setting {
        Setting::Vhost(_) => SettingKind::Vhost,
        Setting::User(_) => SettingKind::User,
        Setting::Permission(_) => SettingKind::Permission,
        Setting::TopicPermission(_) => SettingKind::TopicPermission,
        Setting::Limit(_) => SettingKind::Limit,
        Setting::Policy(_) => SettingKind::Policy,
        Setting::Parameter(_) => SettingKind::Parameter,
    }
}

fn sum<'q, 'a: 'q>(queues: impl Iterator<Item = &'q Queue<'a>>) -> Traffic {
    let all: Vec<_> = queues.map(|it| it.traffic).collect();
    let sum = |count: fn(&Traffic) -> u64| all.iter().map(count).sum();
    Traffic {
        enqueued: sum(|it| it.enqueued),
        delivered: sum(|it| it.delivered),
        delivered_no_ack: sum(|it| it.delivered_no_ack),
        got: sum(|it| it.got),
        got_no_ack: sum(|it| it.got_no_ack),
        redelivered: sum(|it| it.redelivered),
        acked: sum(|it| it.acked),
        discarded: sum(|it| it.discarded),
    }
}

impl Model<'_> {
    /// The messages of a deleted delayed exchange are counted here, since nothing else marks its end.
    fn sum_discards(&self, is_wanted: impl Fn(&Queue<'_>, bool) -> bool) -> Discards {
        let mut sum = Discards::default();
        for (id, it) in
            self.queues.iter().enumerate().filter(|&(id, it)| is_wanted(it, self.is_live(id)))
        {
            sum += it.discards;
            if it.is_delay_queue && !it.deleted && !self.is_live(id) {
                sum.count_dropped(Discard::QueueDeleted, it.live_count() as u64);
            }
        }
        sum
    }
}

impl Queue<'_> {
    pub(super) fn default_binding(&self) -> BindingSpec {
        BindingSpec {
            vhost: self.vhost.into(),
            destination: self.name.to_string(),
            to_queue: true,
            routing_key: self.name.as_bytes().into(),
            ..Default::default()
        }
    }
}

impl<'a> Model<'a> {
    fn sees(&self, user: Option<&str>, vhost: &str) -> bool {
        self.is_tagged(user, "monitoring") || self.is_admitted(user, vhost)
    }

    /// The named vhost, or all that the user may see.
    fn visit(&self, user: Option<&str>, named: Option<&str>) -> Decision<Vec<&'a str>> {
        need(named.is_none_or(|it| self.vhosts.contains_key(it)), NotFound)?;
        need(named.is_none_or(|it| self.sees(user, it)), Denied)?;
        let all = self.vhosts.keys().copied();
        Ok(all.filter(|&it| named.is_none_or(|name| name == it) && self.sees(user, it)).collect())
    }

    pub(super) fn view(&self, user: Option<&str>, request: &Request) -> Decision<Due> {
        let is_administrator = self.is_tagged(user, "administrator");
        let only_user = user.filter(|_| !self.is_tagged(user, "monitoring"));
        let answer = match request {
            Request::Overview => Answer::Overview(self.overview(&self.visit(user, None)?)),
            Request::Settings { kind, vhost } => {
                use SettingKind::*;
                need(
                    is_administrator || !matches!(kind, User | Permission | TopicPermission),
                    Denied,
                )?;
                self.visit(user, vhost.as_deref())?;
                let may_see = |key| match (kind, owners(key).1) {
                    (Vhost | Policy | Limit, Some(vhost)) => self.sees(user, vhost),
                    _ => self.may_change(user, key).is_ok(),
                };
                let found =
                    self.settings_in(vhost).filter(|it| kind_of(it.1) == *kind && may_see(it.0));
                return Ok(Due::Answer(Answer::Settings(found.map(|it| it.1.clone()).collect())));
            }
            Request::Export { vhost } => {
                need(is_administrator, Denied)?;
                let settings = self.settings_in(vhost).map(|it| Definition::Setting(it.1.clone()));
                let vhosts = self.visit(user, vhost.as_deref())?.into_iter();
                Answer::Definitions(settings.chain(vhosts.flat_map(|it| self.export(it))).collect())
            }
            Request::Incidents { vhost } => {
                let vhosts = self.visit(user, vhost.as_deref())?;
                let all = self.ledger.incidents.iter().map(|it| it.1.clone());
                let all = all.filter(|it| {
                    only_user.is_none_or(|name| it.client.iter().all(|it| it.user == name))
                });
                let all = all.chain(self.ledger.losses.iter().cloned());
                Answer::Incidents(all.filter(|it| vhosts.contains(&&*it.vhost)).collect())
            }
            Request::Diagnose { vhost, queue } => {
                self.visit(user, Some(vhost))?;
                return Ok(Due::Diagnosis(
                    self.find_live_queue(vhost, queue, false).ok_or(NotFound)?,
                    only_user.map(String::from),
                ));
            }
            Request::Unacked { vhost, queue } => {
                self.visit(user, Some(vhost))?;
                let queue = self.find_live_queue(vhost, queue, false).ok_or(NotFound)?;
                Answer::Unacked(self.unacked_reports(user, queue))
            }
            Request::Trace { vhost, exchange, .. } => {
                self.visit(user, Some(vhost))?;
                let is_known = self.vhosts[&**vhost].exchanges.contains_key(&**exchange);
                return need(is_known || exchange.is_empty(), NotFound).map(|()| Due::Route);
            }
            Request::Connections(scope) => {
                self.visit(user, scope.vhost.as_deref())?;
                let is_monitor = self.is_tagged(user, "monitoring");
                let found = self.present().filter(|(_, it)| {
                    it.phase == Phase::Open
                        && (is_monitor || Some(it.user) == user.map(str::as_bytes))
                        && scope.vhost.as_ref().is_none_or(|name| name == it.vhost)
                });
                Answer::Connections(found.map(|it| self.connection_report(it.0)).collect())
            }
            Request::Exchanges(scope)
            | Request::Queues(scope)
            | Request::Bindings(scope)
            | Request::Consumers(scope) => {
                let vhosts = self.visit(user, scope.vhost.as_deref())?;
                self.list(request, &vhosts, scope.name.as_deref())
            }
            other => unreachable!("{other:?} is no view"),
        };
        Ok(Due::View(answer.into()))
    }

    fn list(&self, request: &Request, vhosts: &[&'a str], name: Option<&str>) -> Answer {
        let is_named = |other: &str| name.is_none_or(|name| name == other);
        let queues = vhosts.iter().flat_map(|it| self.named_queues(it));
        match request {
            Request::Exchanges(_) => {
                let all = vhosts.iter().flat_map(|it| self.exchange_reports(it));
                Answer::Exchanges(all.filter(|it| is_named(&it.spec.name)).collect())
            }
            Request::Queues(_) => {
                let found = queues.filter(|it| is_named(&it.name));
                Answer::Queues(found.map(|it| self.queue_report(it)).collect())
            }
            Request::Bindings(_) => {
                let all = vhosts.iter().flat_map(|it| self.binding_specs(it));
                let all = all.chain(queues.map(Queue::default_binding));
                Answer::Bindings(
                    all.filter(|it| is_named(&it.source) || is_named(&it.destination)).collect(),
                )
            }
            _ => {
                let found = self
                    .live_queues()
                    .filter(|it| vhosts.contains(&it.vhost) && is_named(&it.name));
                let consumers = found.flat_map(|it| &it.consumers);
                Answer::Consumers(consumers.map(|&id| self.consumer_report(id)).collect())
            }
        }
    }

    fn settings_in(&self, vhost: &Option<String>) -> impl Iterator<Item = (&SettingKey, &Setting)> {
        self.access.settings().filter(|it| vhost.is_none() || owners(it.0).1 == vhost.as_deref())
    }

    fn export(&self, vhost: &'a str) -> Vec<Definition> {
        let exchanges = self.exchange_reports(vhost).into_iter().map(|it| it.spec);
        let exchanges = exchanges.filter(|it| !it.name.is_empty() && !it.name.starts_with("amq."));
        let queues = self.named_queues(vhost).filter(|it| it.owner.is_none()).map(|queue| {
            let QueueReport { mut spec, kind, .. } = self.queue_report(queue);
            // An import must not give it the vhost's default type instead.
            if self.access.default_queue_type(vhost).is_some_and(|it| it != kind)
                && spec.arguments.view().get("x-queue-type").is_none()
            {
                spec.arguments.push("x-queue-type", Value::text(kind));
            }
            Definition::Queue(spec)
        });
        let bindings = self.binding_specs(vhost);
        let bindings =
            bindings.filter(|it| !it.to_queue || self.shared_queue(vhost, &it.destination).is_ok());
        exchanges
            .map(Definition::Exchange)
            .chain(queues)
            .chain(bindings.map(Definition::Binding))
            .collect()
    }

    fn overview(&self, vhosts: &[&'a str]) -> Overview {
        let (config, sees_all) = (&self.recording.config, vhosts.len() == self.vhosts.len());
        let totals = if sees_all { self.ledger.totals } else { Totals::default() };
        Overview {
            vhosts: vhosts.iter().map(|it| self.vhost_report(it)).collect(),
            totals: Totals { blocked_ms: self.blocked_ms(), ..totals },
            queue_churn: if sees_all { self.ledger.queue_churn } else { QueueChurn::default() },
            shortage: self.shortage.map(|it| it.0),
            traffic: sum(self.queues.iter().filter(|it| sees_all && !it.is_delay_queue)),
            discards: self.sum_discards(|_, _| sees_all),
            memory_limit_bytes: config.memory_limit_bytes,
            disk_free_limit_bytes: config.storage.as_ref().map(|it| it.free_limit_bytes),
            ..Default::default()
        }
    }

    pub fn open_channels_in(&self, vhost: &str) -> impl Iterator<Item = ChannelId> {
        let open = self.open_connections().filter(move |it| it.vhost == vhost);
        open.flat_map(|it| it.channels.values().copied())
    }

    fn vhost_report(&self, name: &'a str) -> VhostReport {
        let open = || self.open_connections().filter(|it| it.vhost == name);
        let queues = || self.live_queues().filter(|it| it.vhost == name);
        let ready: usize = queues().map(Queue::ready_count).sum();
        VhostReport {
            name: name.into(),
            connections: open().count(),
            channels: open().map(|it| it.channels.len()).sum(),
            publishers: (self.open_channels_in(name))
                .filter(|&id| self.channels[id].published > 0)
                .count(),
            unconfirmed_messages: 0,
            exchanges: self.vhosts[name].exchanges.len() + 1,
            queues: self.named_queues(name).count(),
            consumers: queues().map(|it| it.consumers.len()).sum(),
            ready_messages: ready as u64,
            unacked_messages: (queues().map(Queue::live_count).sum::<usize>() - ready) as u64,
            delayed_messages: self.vhosts[name]
                .exchanges
                .values()
                .map(|it| self.delayed_in(it))
                .sum(),
            traffic: sum(queues()),
            discards: self.sum_discards(|it, is_live| is_live && it.vhost == name),
        }
    }

    fn delayed_in(&self, exchange: &Exchange<'_>) -> u64 {
        exchange.delay_queue.map_or(0, |id| self.queues[id].ready_count() as u64)
    }

    fn policy_report(&self, vhost: &str, kinds: &[&str], name: &str) -> PolicyReport {
        let found = self.access.policies(vhost, kinds, name);
        let [operator_policy, policy] = found.map(|it| it.map(|it| it.name.clone()));
        let definitions = found.map(|it| it.map_or(Table::default(), |it| it.definition.view()));
        PolicyReport {
            policy,
            operator_policy,
            effective_definition: Arguments::merge(definitions),
        }
    }

    fn exchange_reports(&self, vhost: &'a str) -> Vec<ExchangeReport> {
        let kind = "direct".into();
        let spec = ExchangeSpec { vhost: vhost.into(), kind, durable: true, ..Default::default() };
        let named = self.vhosts[vhost].exchanges.iter().map(|(name, it)| ExchangeReport {
            spec: ExchangeSpec {
                vhost: vhost.into(),
                name: name.to_string(),
                kind: it.kind.into(),
                durable: it.durable,
                auto_delete: it.auto_delete,
                internal: it.internal,
                arguments: it.arguments.declared(),
            },
            policies: self.policy_report(vhost, &["exchanges"], name),
            published: self.ledger.passages.get(&(vhost, name.clone())).copied().unwrap_or(0),
            delayed_messages: self.delayed_in(it),
            discards: it.delay_queue.map(|id| self.queues[id].discards).unwrap_or_default(),
        });
        named.chain([ExchangeReport { spec, ..Default::default() }]).collect()
    }

    fn queue_report(&self, it: &Queue<'a>) -> QueueReport {
        QueueReport {
            spec: QueueSpec {
                vhost: it.vhost.into(),
                name: it.name.to_string(),
                durable: it.durable,
                auto_delete: it.auto_delete,
                arguments: it.arguments.declared(),
            },
            kind: if it.arguments.is_quorum() { "quorum" } else { "classic" },
            owner: it.owner.map(|conn| ConnectionId(conn as u64)),
            policies: self.policy_report(it.vhost, &it.arguments.policy_targets(), &it.name),
            delivery_limit: it.arguments.delivery_limit(),
            consumers: it.consumers.len(),
            ready_messages: it.ready_count() as u64,
            ready_bytes: it.ready_bytes() as u64,
            unacked_messages: (it.live_count() - it.ready_count()) as u64,
            back_off_messages: it.resting_count() as u64,
            held_messages: it.unrouted().len() as u64,
            traffic: it.traffic,
            discards: it.discards,
        }
    }

    pub(super) fn spec(&self, vhost: &str, it: &Binding<'a>) -> BindingSpec {
        BindingSpec {
            vhost: vhost.into(),
            source: it.source.to_string(),
            destination: self.name_of(&it.target).into(),
            to_queue: matches!(it.target, Target::Queue(_)),
            routing_key: it.key.clone(),
            arguments: it.arguments.iter().copied().collect(),
        }
    }

    fn binding_specs(&self, vhost: &'a str) -> impl Iterator<Item = BindingSpec> {
        self.vhosts[vhost].bindings.iter().map(move |it| self.spec(vhost, it))
    }

    fn connection_report(&self, conn: Conn) -> ConnectionReport {
        let it = &self.connections[conn];
        ConnectionReport {
            id: ConnectionId(conn as u64),
            peer: self.recording.streams[conn].peer,
            user: it.user_name(),
            vhost: it.vhost.into(),
            mechanism: it.mechanism,
            client_properties: it.properties.to_owned(),
            connected_at_ms: it.opened_wall_ms,
            is_blocked: false,
            channel_max: it.channel_max,
            frame_max_bytes: it.frame_max_bytes,
            heartbeat_s: (it.heartbeat_ms / 1000) as u16,
            received_bytes: it.taken as u64,
            sent_bytes: 0,
            unsent_bytes: 0,
            channels: it.channels.values().map(|&id| self.channel_report(id)).collect(),
        }
    }

    fn channel_report(&self, id: ChannelId) -> ChannelReport {
        let it = &self.channels[id];
        ChannelReport {
            number: it.number,
            confirms: it.mode == Mode::Confirm && !it.closed,
            transactional: it.mode == Mode::Transaction && !it.closed,
            consumers: it.consumers.len(),
            consumer_prefetch: it.consumer_prefetch,
            shared_prefetch: it.shared_prefetch,
            unacked_messages: it.unacked.len() as u64,
            unconfirmed_messages: 0,
            published: it.published,
            delivered: it.delivered,
        }
    }

    fn consumer_report(&self, id: ConsumerId) -> ConsumerReport {
        let it = &self.consumers[id];
        let (queue, client) = (&self.queues[it.queue], self.client(it.channel));
        let is_direct = is_address(&queue.name);
        ConsumerReport {
            connection: ConnectionId(self.channels[it.channel].conn as u64),
            peer: client.peer,
            user: client.user,
            channel: client.channel,
            vhost: queue.vhost.into(),
            queue: queue.title().into(),
            tag: it.tag.into(),
            no_ack: it.no_ack,
            exclusive: it.exclusive || is_direct,
            priority: it.priority,
            is_active: self.active_consumers(queue).contains(&id),
            prefetch: it.prefetch,
            unacked_messages: it.unacked as u64,
            timeout_ms: it.timeout_ms.filter(|_| !is_direct),
            arguments: match it.arguments.as_bytes().len() {
                ..=1024 => it.arguments.to_owned(),
                _ => Default::default(),
            },
        }
    }

    fn unacked_reports(&self, user: Option<&str>, queue: super::QueueId) -> Vec<UnackedReport> {
        let is_monitor = self.is_tagged(user, "monitoring");
        let visible = (self.open_connections())
            .filter(|it| is_monitor || Some(it.user) == user.map(str::as_bytes));
        let mut reports = Vec::new();
        for &id in visible.flat_map(|it| it.channels.values()) {
            let channel = &self.channels[id];
            for (&delivery_tag, it) in channel.unacked.iter().filter(|it| it.1.queue == queue) {
                let consumer =
                    it.consumer.filter(|id| channel.consumers.values().any(|it| it == id));
                reports.push(UnackedReport {
                    connection: ConnectionId(channel.conn as u64),
                    peer: self.client(id).peer,
                    channel: channel.number,
                    delivery_tag,
                    consumer_tag: consumer.map(|id| self.consumers[id].tag.into()),
                    age_ms: self.now_ms - it.since_ms,
                });
            }
        }
        reports.truncate(10_000);
        reports
    }
}
