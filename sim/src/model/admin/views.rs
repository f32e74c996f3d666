//! What an operator must be shown: listings, the overview, incidents and exports.

use std::collections::BTreeMap;

use leveret_core::manage::RefusalKind::{Denied, NotFound};
use leveret_core::manage::*;
use leveret_core::wire::{Properties, Value};

use super::preview::{policy_report, preview};
use super::publishing::Batch;
use super::removal::Removal;
use super::rights::{AdminResult, Operator, ensure, shared_queue};
use crate::model::engine::{
    Binding, Engine, Exchange, Principal, Queue, Right, Step, Target, is_full, owners, terms,
};
use crate::model::env::Env;
use crate::model::ids::{ChannelId, ConsumerId, QueueId};
use crate::model::reply_to::is_address;
use crate::model::session::{Mode, Phase, Sessions};
use crate::recording::Conn;

const MAX_UNACKED_REPORTS: usize = 10_000;

/// The answer that a management request must get, as far as the model knows it.
#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "most answers are exact")]
pub(crate) enum ExpectedAnswer {
    Exact(Answer),
    /// A report, in any order, and without what the model does not know.
    Report(Box<Answer>),
    /// The positions and names of what an import leaves out.
    Skipped(Vec<(usize, String)>),
    /// Why this queue's messages do or do not move. It may name only the connections of this user,
    /// if there is one.
    Diagnosis(QueueId, Option<String>),
    /// Where the request's message would go.
    Route,
    /// Files, which are judged by what a broker finds in them.
    Backup,
    /// The messages that the request has seen.
    Messages,
    /// The matches among those.
    Found,
    Removed(Removal),
    Batch(Batch),
    Life(ExpectedLife),
}

#[derive(Debug, PartialEq)]
pub(crate) struct ExpectedLife {
    /// Those that the operator may see and as it may, by their indexes among all.
    pub steps: BTreeMap<usize, Step>,
    /// How many there were of all messages.
    pub all_steps: usize,
    pub started_ms: u64,
    pub is_tracing: bool,
}

/// What one operator can see of the broker.
pub(super) struct Viewer<'v, 'a> {
    pub operator: Operator<'a>,
    pub sessions: &'v Sessions<'a>,
    pub engine: &'v Engine<'a>,
    pub env: &'v Env<'a>,
}

/// A listing or an export as the host would get it.
pub(crate) fn host_view<'a>(
    request: &Request,
    sessions: &Sessions<'a>,
    engine: &Engine<'a>,
    env: &Env<'a>,
) -> Answer {
    match (Viewer { operator: Operator::HOST, sessions, engine, env }).answer(request) {
        Ok(ExpectedAnswer::Report(answer)) => *answer,
        other => unreachable!("{request:?} is answered with {other:?}"),
    }
}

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

fn user_of(party: &Party) -> Option<&str> {
    match party {
        Party::Client(Client { user, .. }) | Party::Operator(Some(user)) => Some(user),
        Party::Operator(None) | Party::Hidden => None,
    }
}

fn with_duplicates(mut discards: Discards, count: u64) -> Discards {
    discards.count_dropped(Discard::Duplicate, count);
    discards
}

pub(super) fn default_binding(queue: &Queue<'_>) -> BindingSpec {
    BindingSpec {
        vhost: queue.vhost.into(),
        destination: queue.name.to_string(),
        to_queue: true,
        routing_key: queue.name.as_bytes().into(),
        ..Default::default()
    }
}

pub(super) fn binding_spec<'a>(vhost: &str, it: &Binding<'a>, engine: &Engine<'a>) -> BindingSpec {
    BindingSpec {
        vhost: vhost.into(),
        source: it.source.to_string(),
        destination: engine.name_of(&it.target).into(),
        to_queue: matches!(it.target, Target::Queue(_)),
        routing_key: it.key.clone(),
        arguments: it.arguments.iter().copied().collect(),
    }
}

impl<'a> Viewer<'_, 'a> {
    fn sees(&self, vhost: &str) -> bool {
        self.operator.has_tag("monitoring", self.engine)
            || self.operator.is_admitted(vhost, self.engine)
    }

    fn sees_connections_of(&self, user: &[u8]) -> bool {
        self.operator.has_tag("monitoring", self.engine) || self.operator.0.name() == Some(user)
    }

    fn is(&self, user: &str) -> bool {
        self.operator.0.name() == Some(user.as_bytes())
    }

    /// Whether it could have bound a queue that gets a message with this key.
    fn may_listen(&self, vhost: &str, exchange: &[u8], key: &[u8]) -> bool {
        let principal = Principal { user: self.operator.0, vhost };
        self.engine.access().may_use_keys(principal, Right::Read, exchange, &[key]).is_ok()
    }

    /// The named vhost, or all that the user may see.
    fn visible_vhosts(&self, named: Option<&str>) -> AdminResult<Vec<&'a str>> {
        ensure(named.is_none_or(|it| self.engine.topology().has_vhost(it)), NotFound)?;
        ensure(named.is_none_or(|it| self.sees(it)), Denied)?;
        let all = self.engine.topology().vhost_names();
        Ok(all.filter(|&it| named.is_none_or(|name| name == it) && self.sees(it)).collect())
    }

    pub fn answer(&self, request: &Request) -> AdminResult<ExpectedAnswer> {
        let is_administrator = self.operator.is_administrator(self.engine);
        let answer = match request {
            Request::Overview => Answer::Overview(self.overview(&self.visible_vhosts(None)?)),
            Request::Settings { kind, vhost } => {
                use SettingKind::{Limit, Permission, Policy, TopicPermission, Vhost};
                ensure(
                    is_administrator
                        || !matches!(kind, SettingKind::User | Permission | TopicPermission),
                    Denied,
                )?;
                self.visible_vhosts(vhost.as_deref())?;
                let may_see = |key| match (kind, owners(key).1) {
                    (Vhost | Policy | Limit, Some(vhost)) => self.sees(vhost),
                    _ => self.operator.may_change(key, self.engine).is_ok(),
                };
                let found =
                    self.settings_in(vhost).filter(|it| kind_of(it.1) == *kind && may_see(it.0));
                return Ok(ExpectedAnswer::Exact(Answer::Settings(
                    found.map(|it| it.1.clone()).collect(),
                )));
            }
            Request::Export { vhost } => {
                ensure(is_administrator, Denied)?;
                let settings = self.settings_in(vhost).map(|it| Definition::Setting(it.1.clone()));
                let vhosts = self.visible_vhosts(vhost.as_deref())?.into_iter();
                Answer::Definitions(settings.chain(vhosts.flat_map(|it| self.export(it))).collect())
            }
            Request::Incidents { vhost } => {
                Answer::Incidents(self.incidents(&self.visible_vhosts(vhost.as_deref())?))
            }
            Request::PreviewPolicy { policy, is_deletion } => {
                Answer::PolicyEffects(preview(self.operator, policy, *is_deletion, self.engine)?)
            }
            Request::Life { vhost, id } => return self.life(vhost, id).map(ExpectedAnswer::Life),
            Request::Diagnose { vhost, queue } => {
                self.visible_vhosts(Some(vhost))?;
                let sees_all = self.operator.has_tag("monitoring", self.engine);
                return Ok(ExpectedAnswer::Diagnosis(
                    self.engine.topology().find_queue(vhost, queue).ok_or(NotFound)?,
                    self.operator.name().filter(|_| !sees_all),
                ));
            }
            Request::Unacked { vhost, queue } => {
                self.visible_vhosts(Some(vhost))?;
                let queue = self.engine.topology().find_queue(vhost, queue).ok_or(NotFound)?;
                Answer::Unacked(self.unacked_reports(queue))
            }
            Request::Trace { vhost, exchange, .. } => {
                self.visible_vhosts(Some(vhost))?;
                let is_known = self.engine.topology()[&**vhost].exchanges.contains_key(&**exchange);
                return ensure(is_known || exchange.is_empty(), NotFound)
                    .map(|()| ExpectedAnswer::Route);
            }
            Request::Connections(scope) => {
                self.visible_vhosts(scope.vhost.as_deref())?;

                let found = self.sessions.connected().filter(|(_, it)| {
                    it.phase == Phase::Open
                        && (self.operator.has_tag("monitoring", self.engine)
                            || self.operator.owns(it, self.engine))
                        && scope.vhost.as_ref().is_none_or(|name| name == it.vhost)
                });
                Answer::Connections(found.map(|it| self.connection_report(it.0)).collect())
            }
            Request::Exchanges(scope)
            | Request::Queues(scope)
            | Request::Bindings(scope)
            | Request::Consumers(scope) => {
                let vhosts = self.visible_vhosts(scope.vhost.as_deref())?;
                self.list(request, &vhosts, scope.name.as_deref())
            }
            other => unreachable!("{other:?} is no view"),
        };
        Ok(ExpectedAnswer::Report(answer.into()))
    }

    fn incidents(&self, vhosts: &[&'a str]) -> IncidentReport {
        let all = &self.engine.stats.incidents;
        let shown = |incident: &Incident| {
            let vhost = vhosts.iter().find(|it| **it == incident.vhost)?;
            let is_own = incident.client.as_ref().is_some_and(|it| self.is(&it.user));
            let may_see_headers = match &incident.kind {
                IncidentKind::Unroutable { exchange, routing_key, .. }
                | IncidentKind::UnroutableRequest { exchange, routing_key } => {
                    is_own || self.may_listen(vhost, exchange, routing_key)
                }
                _ => false,
            };
            let headers = incident.headers.clone().filter(|_| may_see_headers);
            let headers =
                headers.map(|it| if is_own { it } else { it.view().replacing("BCC", None) });
            (incident.client.iter().all(|it| self.sees_connections_of(it.user.as_bytes())))
                .then(|| Incident { headers, ..incident.clone() })
        };
        let forgotten_ms = vhosts.iter().filter_map(|it| all.forgotten_ms(it));
        IncidentReport {
            incidents: all.all().iter().filter_map(shown).collect(),
            since_ms: forgotten_ms.fold(self.env.clocks.started_wall_ms, u64::max),
        }
    }

    fn life(&self, vhost: &str, id: &[u8]) -> AdminResult<ExpectedLife> {
        let (engine, all) = (self.engine, self.engine.lives.steps());
        let vhost = engine.topology().vhost_names().find(|it| *it == vhost).ok_or(NotFound)?;
        self.operator.enter(vhost, engine)?;
        let shown = |(index, step): (usize, &Option<Step>)| {
            let mut step = step
                .as_ref()
                .filter(|it| {
                    let message = &engine.messages()[it.message];
                    let Properties { message_id, correlation_id, .. } = message.properties();
                    message.vhost == vhost && [message_id, correlation_id].contains(&Some(id))
                })?
                .clone();
            let may_see = match (&step.event, &step.place) {
                (LifeEvent::Published { by, route, .. }, _) => {
                    user_of(by).is_some_and(|it| self.is(it))
                        || self.may_listen(vhost, &route.exchange, &route.routing_key)
                }
                (_, Place::Exchange(name) | Place::Queue(name) | Place::DelayedExchange(name)) => {
                    self.operator.may(Right::Read, vhost, name, engine).is_ok()
                }
            };
            self.hide_party(&mut step.event);
            may_see.then_some((index, step))
        };
        Ok(ExpectedLife {
            steps: all.iter().enumerate().filter_map(shown).collect(),
            all_steps: all.len(),
            started_ms: self.env.clocks.started_wall_ms,
            is_tracing: engine.access().has_tracing(vhost),
        })
    }

    fn hide_party(&self, event: &mut LifeEvent) {
        let (party, tag) = match event {
            LifeEvent::Delivered { to, consumer_tag, .. } => (to, consumer_tag.as_mut()),
            LifeEvent::Published { by, .. }
            | LifeEvent::Moved { by, .. }
            | LifeEvent::Deleted { by } => (by, None),
            _ => return,
        };
        if !self.operator.has_tag("monitoring", self.engine)
            && !user_of(party).is_some_and(|it| self.is(it))
        {
            **party = Party::Hidden;
            tag.into_iter().for_each(|it| *it = Box::default());
        }
    }

    fn list(&self, request: &Request, vhosts: &[&'a str], name: Option<&str>) -> Answer {
        let is_named = |other: &str| name.is_none_or(|name| name == other);
        let queues = vhosts.iter().flat_map(|it| self.engine.named_queues(it));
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
                let all = all.chain(queues.map(default_binding));
                Answer::Bindings(
                    all.filter(|it| is_named(&it.source) || is_named(&it.destination)).collect(),
                )
            }
            _ => {
                let found = self
                    .engine
                    .live_queues()
                    .filter(|it| vhosts.contains(&it.vhost) && is_named(&it.name));
                let consumers = found.flat_map(|it| &it.consumers);
                Answer::Consumers(consumers.map(|&id| self.consumer_report(id)).collect())
            }
        }
    }

    fn settings_in(&self, vhost: &Option<String>) -> impl Iterator<Item = (&SettingKey, &Setting)> {
        self.engine
            .access()
            .settings()
            .filter(|it| vhost.is_none() || owners(it.0).1 == vhost.as_deref())
    }

    fn export(&self, vhost: &'a str) -> Vec<Definition> {
        let exchanges = self.exchange_reports(vhost).into_iter().map(|it| it.spec);
        let exchanges = exchanges.filter(|it| !it.name.is_empty() && !it.name.starts_with("amq."));
        let queues = self.engine.named_queues(vhost).filter(|it| it.owner.is_none()).map(|queue| {
            let QueueReport { mut spec, kind, .. } = self.queue_report(queue);
            // An import must not give it the vhost's default type instead.
            if self.engine.access().default_queue_type(vhost).is_some_and(|it| it != kind)
                && spec.arguments.view().get("x-queue-type").is_none()
            {
                spec.arguments.push("x-queue-type", Value::text(kind));
            }
            Definition::Queue(spec)
        });
        let bindings = self.binding_specs(vhost);
        let bindings = bindings
            .filter(|it| !it.to_queue || shared_queue(vhost, &it.destination, self.engine).is_ok());
        exchanges
            .map(Definition::Exchange)
            .chain(queues)
            .chain(bindings.map(Definition::Binding))
            .collect()
    }

    fn overview(&self, vhosts: &[&'a str]) -> Overview {
        let (config, sees_all) =
            (self.env.config(), vhosts.len() == self.engine.topology().vhost_names().len());
        let totals = self.engine.stats.totals(self.env.now_ms());
        Overview {
            vhosts: vhosts.iter().map(|it| self.vhost_report(it)).collect(),
            totals: if sees_all {
                totals
            } else {
                Totals { blocked_ms: totals.blocked_ms, ..Totals::default() }
            },
            queue_churn: if sees_all {
                self.engine.stats.queue_churn()
            } else {
                QueueChurn::default()
            },
            shortage: self.engine.stats.shortage(),
            traffic: sum(self.engine.queues().iter().filter(|it| sees_all && !it.is_delay_queue)),
            discards: with_duplicates(
                self.sum_discards(|_, _| sees_all),
                if sees_all { self.engine.stats.all_duplicates } else { 0 },
            ),
            memory_limit_bytes: config.memory_limit_bytes,
            disk_free_limit_bytes: config.storage.as_ref().map(|it| it.free_limit_bytes),
            ..Default::default()
        }
    }

    /// The messages of a deleted delayed exchange are counted here, since nothing else marks its
    /// end.
    fn sum_discards(&self, is_wanted: impl Fn(&Queue<'_>, bool) -> bool) -> Discards {
        let mut sum = Discards::default();
        for (id, it) in self
            .engine
            .queues()
            .iter()
            .enumerate()
            .filter(|&(id, it)| is_wanted(it, self.engine.is_live(id)))
        {
            sum += it.discards;
            if it.is_delay_queue && !it.deleted && !self.engine.is_live(id) {
                sum.count_dropped(Discard::QueueDeleted, it.live_count() as u64);
            }
        }
        sum
    }

    fn vhost_report(&self, name: &'a str) -> VhostReport {
        let open = || self.sessions.open_connections().filter(|it| it.vhost == name);
        let queues = || self.engine.live_queues().filter(|it| it.vhost == name);
        let ready: usize = queues().map(Queue::ready_count).sum();
        let exchanges = self.engine.topology()[name].exchanges.keys();
        let duplicates = exchanges.map(|it| self.engine.stats.duplicates_at(name, it.clone()));
        VhostReport {
            name: name.into(),
            connections: open().count(),
            channels: open().map(|it| it.channels.len()).sum(),
            publishers: (self.sessions.channels_in(name))
                .filter(|&id| self.sessions.channels()[id].publisher.published > 0)
                .count(),
            unconfirmed_messages: 0,
            exchanges: self.engine.topology()[name].exchanges.len() + 1,
            queues: self.engine.named_queues(name).count(),
            consumers: queues().map(|it| it.consumers.len()).sum(),
            ready_messages: ready as u64,
            unacked_messages: (queues().map(Queue::live_count).sum::<usize>() - ready) as u64,
            delayed_messages: self.engine.topology()[name]
                .exchanges
                .values()
                .map(|it| self.delayed_in(it))
                .sum(),
            traffic: sum(queues()),
            discards: with_duplicates(
                self.sum_discards(|it, is_live| is_live && it.vhost == name),
                duplicates.sum(),
            ),
        }
    }

    fn delayed_in(&self, exchange: &Exchange<'_>) -> u64 {
        exchange.delay_queue.map_or(0, |id| self.engine.queue(id).ready_count() as u64)
    }

    fn exchange_reports(&self, vhost: &'a str) -> Vec<ExchangeReport> {
        let kind = "direct".into();
        let spec = ExchangeSpec { vhost: vhost.into(), kind, durable: true, ..Default::default() };
        let named =
            self.engine.topology()[vhost].exchanges.iter().map(|(name, it)| ExchangeReport {
                spec: ExchangeSpec {
                    vhost: vhost.into(),
                    name: name.to_string(),
                    kind: it.kind.into(),
                    durable: it.durable,
                    auto_delete: it.auto_delete,
                    internal: it.internal,
                    arguments: it.arguments.declared(),
                },
                policies: policy_report(self.engine.access(), vhost, &["exchanges"], name),
                published: self.engine.stats.published_to(vhost, name.clone()),
                delayed_messages: self.delayed_in(it),
                discards: with_duplicates(
                    it.delay_queue.map(|id| self.engine.queue(id).discards).unwrap_or_default(),
                    self.engine.stats.duplicates_at(vhost, name.clone()),
                ),
                deduplication_keys: self.engine.exchange_rules(vhost, name).map(|_| 0),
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
            kind: it.arguments.queue_type(),
            is_paused: it.is_paused,
            stream: it.stream.as_ref().map(|stream| StreamReport {
                first_offset: it.first_offset(),
                next_offset: stream.committed_end,
                stored_offsets: stream.stored_offsets().len(),
            }),
            deduplication_keys: it.arguments.deduplication().map(|_| 0),
            owner: it.owner.map(|conn| self.env.recording.connection_id(conn)),
            policies: policy_report(
                self.engine.access(),
                it.vhost,
                &it.arguments.policy_targets(),
                &it.name,
            ),
            terms: terms(it.arguments),
            is_full: is_full(it),
            instance: 0,
            delivery_limit: it.arguments.delivery_limit(),
            consumers: it.consumers.len(),
            ready_messages: it.ready_count() as u64,
            ready_bytes: it.ready_bytes() as u64,
            unacked_messages: (it.live_count() - it.ready_count()) as u64,
            back_off_messages: it.back_off_count() as u64,
            held_messages: it.held_dead_letters().len() as u64,
            traffic: it.traffic,
            discards: it.discards,
        }
    }

    fn binding_specs(&self, vhost: &'a str) -> impl Iterator<Item = BindingSpec> {
        self.engine.topology()[vhost]
            .bindings
            .iter()
            .map(move |it| binding_spec(vhost, it, self.engine))
    }

    fn connection_report(&self, conn: Conn) -> ConnectionReport {
        let it = self.sessions.connection(conn);
        ConnectionReport {
            protocol: "AMQP 0-9-1",
            id: self.env.recording.connection_id(conn),
            peer: it.streams.peer,
            user: it.user_name(),
            vhost: it.vhost.into(),
            mechanism: it.mechanism,
            client_properties: it.properties.to_owned(),
            connected_at_ms: it.opened_wall_ms,
            is_blocked: false,
            channel_max: it.channel_max,
            frame_max_bytes: it.frame_max_bytes,
            heartbeat_s: (it.heartbeat_ms / 1000) as u16,
            received_bytes: it.taken_bytes() as u64,
            sent_bytes: 0,
            unsent_bytes: 0,
            channels: it.channels.values().map(|&id| self.channel_report(id)).collect(),
        }
    }

    fn channel_report(&self, id: ChannelId) -> ChannelReport {
        let (it, receiver) =
            (&self.sessions.channels()[id], self.sessions.consumers().receiver(id));
        ChannelReport {
            number: it.number,
            confirms: it.publisher.mode == Mode::Confirm && !it.closed,
            transactional: it.publisher.mode == Mode::Transaction && !it.closed,
            consumers: receiver.consumers.len(),
            consumer_prefetch: receiver.consumer_prefetch,
            shared_prefetch: receiver.shared_prefetch,
            unacked_messages: receiver.unacked.len() as u64,
            unconfirmed_messages: 0,
            published: it.publisher.published,
            delivered: self.env.config().counter_starts.delivery_tags + receiver.delivered,
        }
    }

    fn consumer_report(&self, id: ConsumerId) -> ConsumerReport {
        let it = &self.sessions.consumers()[id];
        let (queue, client) = (self.engine.queue(it.queue), self.sessions.client(it.channel));
        let is_direct = is_address(&queue.name);
        ConsumerReport {
            connection: self.env.recording.connection_id(self.sessions.channels()[it.channel].conn),
            peer: client.peer,
            user: client.user,
            channel: client.channel,
            vhost: queue.vhost.into(),
            queue: queue.shown_name().into(),
            tag: it.tag.into(),
            no_ack: it.no_ack,
            exclusive: it.exclusive || is_direct,
            priority: it.priority,
            is_active: queue.active_consumers().contains(&id),
            prefetch: it.prefetch,
            unacked_messages: it.unacked as u64,
            timeout_ms: it.timeout_ms.filter(|_| !is_direct),
            stream: None,
            arguments: match it.arguments.as_bytes().len() {
                ..=ConsumerReport::MAX_ARGUMENT_BYTES => it.arguments.to_owned(),
                _ => Default::default(),
            },
        }
    }

    fn unacked_reports(&self, queue: QueueId) -> Vec<UnackedReport> {
        let visible =
            (self.sessions.open_connections()).filter(|it| self.sees_connections_of(it.user));
        let mut reports = Vec::new();
        for &id in visible.flat_map(|it| it.channels.values()) {
            let (channel, receiver) =
                (&self.sessions.channels()[id], self.sessions.consumers().receiver(id));
            for (&delivery_tag, it) in receiver.unacked.iter().filter(|it| it.1.queue == queue) {
                let consumer =
                    it.consumer.filter(|id| receiver.consumers.values().any(|it| it == id));
                reports.push(UnackedReport {
                    connection: self.env.recording.connection_id(channel.conn),
                    peer: self.sessions.client(id).peer,
                    channel: channel.number,
                    delivery_tag,
                    consumer_tag: consumer.map(|id| self.sessions.consumers()[id].tag.into()),
                    age_ms: self.env.now_ms() - it.since_ms,
                });
            }
        }
        reports.truncate(MAX_UNACKED_REPORTS);
        reports
    }
}
