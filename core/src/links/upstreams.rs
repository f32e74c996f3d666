//! From a vhost's upstreams and a policy to the plans of federation links.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use super::address::Address;
use super::fields::{Fields, Result};
use super::plan::*;
use crate::access::{Pattern, Settings};
use crate::arguments::MAX_DURATION_MS;
use crate::host::manage::{ExchangeSpec, LinkName, LinkSpec, LinkUser, UPSTREAM, UPSTREAM_SET};
use crate::ids::Destination;
use crate::queue::QueueType;
use crate::routing::HopLimit;
use crate::topology::{PURPOSE, Topology};
use crate::wire::{OwnedTable, Table, Value};

const KEYS: &[&str] = &[
    "ack-mode",
    "bind-nowait",
    "channel-use-mode",
    "consumer-tag",
    "exchange",
    "expires",
    "max-hops",
    "message-ttl",
    "prefetch-count",
    "queue",
    "queue-type",
    "reconnect-delay",
    "resource-cleanup-mode",
    "trust-user-id",
    "upstream",
    "uri",
];
const PATTERN: &str = "federation-upstream-pattern";
/// The set of all upstreams.
const ALL: &str = "all";
const MAX_HOPS: u64 = 255;

/// An upstream, perhaps as a set has changed it.
#[derive(Debug)]
pub(super) struct Upstream {
    pub name: String,
    /// The parameter by which it is paused and resumed: its own, unless only its set is paused.
    component: &'static str,
    parameter: String,
    author: Option<LinkUser>,
    is_paused: bool,
    definition: Result<Definition>,
}

#[derive(Debug)]
struct Definition {
    addresses: Vec<Address>,
    terms: Terms,
    exchange: Option<String>,
    queue: Option<String>,
    consumer_tag: Option<String>,
    max_hops: u64,
    /// Of an exchange link's own queue.
    queue_arguments: OwnedTable,
    trusts_user_id: bool,
    keeps_queue: bool,
}

impl Definition {
    fn parse(fields: Fields, vhost: &str) -> Result<Self> {
        fields.refuse_typos(KEYS)?;
        let duration = |key, min| -> Result<_> {
            let ms = fields.number(key, min..=MAX_DURATION_MS as u64)?;
            Ok(ms.map(|it| Value::I64(it.cast_signed())))
        };
        let types = ["classic", "quorum"].map(|it| (it, Value::text(it)));
        let arguments = [
            ("x-expires", duration("expires", 1)?),
            ("x-message-ttl", duration("message-ttl", 0)?),
            // A quorum queue would count each reconnection against its delivery limit.
            ("x-queue-type", fields.choice("queue-type", &types)?.or(Some(types[0].1))),
        ];
        let cleanup =
            fields.choice("resource-cleanup-mode", &[("default", false), ("never", true)])?;
        Ok(Self {
            addresses: fields.addresses("uri", vhost)?,
            terms: fields.terms("prefetch-count")?,
            exchange: fields.name("exchange")?,
            queue: fields.name("queue")?,
            consumer_tag: fields.name("consumer-tag")?,
            max_hops: fields.number("max-hops", 1..=MAX_HOPS)?.unwrap_or(1),
            queue_arguments: arguments
                .into_iter()
                .filter_map(|(key, it)| Some((key, it?)))
                .collect(),
            trusts_user_id: fields.flag("trust-user-id")?,
            keeps_queue: cleanup.unwrap_or(false),
        })
    }
}

pub(super) fn check_upstream(definition: Table) -> Result<()> {
    Definition::parse(Fields(definition), "/").map(drop)
}

pub(super) fn check_set(definition: Table) -> Result<()> {
    let any_upstream = OwnedTable::new().with("uri", Value::text("amqp://"));
    members(definition)?
        .into_iter()
        .try_for_each(|(_, it)| check_upstream(merged(it, &any_upstream).view()))
}

/// The name of each member's upstream, and what the member changes in that.
fn members(set: Table<'_>) -> Result<Vec<(&str, Table<'_>)>> {
    let members = match set.get("upstreams") {
        Some(Value::Array(all)) => Option::from_iter(all.iter().map(|it| match it {
            Value::Table(member) => Some((member.get("upstream")?.as_str()?, member)),
            _ => None,
        })),
        _ => None,
    };
    members.ok_or_else(|| "a set must be a list of objects that each name an 'upstream'".into())
}

fn merged(member: Table, upstream: &OwnedTable) -> OwnedTable {
    let own = member.iter().filter(|(_, value)| !matches!(value, Value::Void | Value::String(b"")));
    own.chain(upstream.view().iter()).collect()
}

impl Upstream {
    fn new(name: &str, link: &LinkSpec, definition: Table, vhost: &str) -> Self {
        Self {
            name: name.into(),
            component: UPSTREAM,
            parameter: name.into(),
            author: link.author.clone(),
            is_paused: link.is_paused,
            definition: Definition::parse(Fields(definition), vhost),
        }
    }

    pub fn order(
        &self,
        name: LinkName,
        to: Destination,
        broker_name: &str,
        topology: &Topology,
    ) -> Order {
        let definition = self.definition.as_ref().map_err(String::clone);
        let plan = definition.map(|it| self.plan(it, name, to, broker_name, topology).into());
        Order {
            component: self.component,
            parameter: self.parameter.clone(),
            is_paused: self.is_paused,
            plan,
        }
    }

    fn plan(
        &self,
        it: &Definition,
        name: LinkName,
        to: Destination,
        broker_name: &str,
        topology: &Topology,
    ) -> Plan {
        let (LinkName { vhost, subject, .. }, trusts_user_id) = (&name, it.trusts_user_id);
        let (mut consumer_arguments, mut terms) = (OwnedTable::new(), it.terms);
        let (source_queue, exchange, routing_key, role) = match to {
            Destination::Exchange(id) => {
                let own = &topology.exchange(id).definition;
                let upstream = ExchangeSpec {
                    name: it.exchange.clone().unwrap_or_else(|| subject.clone()),
                    kind: (*own.kind).into(),
                    durable: own.durable,
                    auto_delete: own.auto_delete,
                    arguments: own.arguments.clone(),
                    ..ExchangeSpec::default()
                };
                let queue =
                    format!("federation: {} -> {broker_name}:{vhost}:{subject}", upstream.name);
                let queue = QueuePlan::own(queue, "federation", it.queue_arguments.clone());
                let hop_limit = HopLimit {
                    max_hops: it.max_hops,
                    broker: broker_name.as_bytes().into(),
                    vhost: vhost.as_bytes().into(),
                };
                let keeps_queue = it.keeps_queue;
                let role =
                    FederatedExchange { id, upstream, hop_limit, trusts_user_id, keeps_queue };
                (queue, subject.clone(), None, Role::Exchange(role))
            }
            Destination::Queue(id) => {
                // The upstream's own consumers come first.
                consumer_arguments.push("x-priority", Value::I64(-1));
                if terms.ack_mode == AckMode::NoAck {
                    // Only a prefetch can keep it to the room that there is.
                    terms.ack_mode = AckMode::OnPublish;
                }
                let queue = QueuePlan {
                    name: it.queue.clone().unwrap_or_else(|| subject.clone()),
                    arguments: topology.queue(id).definition.arguments.clone(),
                    is_predeclared: false,
                };
                (queue, String::new(), Some(subject.clone()), Role::Queue { id, trusts_user_id })
            }
        };
        let tag =
            it.consumer_tag.clone().unwrap_or_else(|| format!("federation-link-{}", self.name));
        Plan {
            broker_name: broker_name.into(),
            author: self.author.clone(),
            terms,
            sources: it.addresses.clone(),
            source_queue,
            consumer_tag: tag[..tag.floor_char_boundary(u8::MAX.into())].into(),
            consumer_arguments,
            targets: [Address::local(vhost)].into(),
            target_queue: None,
            exchange: Some(exchange),
            routing_key,
            role,
            name,
        }
    }
}

/// Those of one vhost.
#[derive(Debug, Default)]
pub(super) struct Upstreams {
    all: BTreeMap<String, Rc<Upstream>>,
    sets: BTreeMap<String, Vec<Rc<Upstream>>>,
    /// What each pattern of a policy has been found to match.
    matched: BTreeMap<String, Vec<Rc<Upstream>>>,
}

impl Upstreams {
    /// `None` if the vhost has none.
    pub fn of(vhost: &str, settings: &Settings) -> Option<Self> {
        let links = BTreeMap::from_iter(settings.links(vhost, UPSTREAM));
        let all = links.iter().map(|(&name, &link)| {
            (name.into(), Rc::new(Upstream::new(name, link, link.definition.view(), vhost)))
        });
        let sets = settings.links(vhost, UPSTREAM_SET).map(|(set_name, set)| {
            let members = members(set.definition.view()).unwrap_or_default();
            let upstreams = members.into_iter().filter_map(|(name, member)| {
                let link = *links.get(name)?;
                let table = merged(member, &link.definition);
                let mut upstream = Upstream::new(name, link, table.view(), vhost);
                // Whoever changes an upstream does not get the rights of its author.
                if member.iter().any(|(key, _)| key != b"upstream") {
                    upstream.author.clone_from(&set.author);
                    if set.is_paused && !link.is_paused {
                        (upstream.component, upstream.parameter) = (UPSTREAM_SET, set_name.into());
                        upstream.is_paused = true;
                    }
                }
                Some(Rc::new(upstream))
            });
            (set_name.into(), upstreams.collect())
        });
        (!links.is_empty()).then(|| Self {
            all: all.collect(),
            sets: sets.collect(),
            ..Self::default()
        })
    }

    /// Those that the policies of an exchange or a queue name.
    pub fn feeding(&mut self, resource: Destination, topology: &Topology) -> Vec<Rc<Upstream>> {
        let policy = policy_of(resource, topology).unwrap_or_default();
        let text = |key| policy.view().get(key).and_then(|it| it.as_str());
        match (text(UPSTREAM), text(UPSTREAM_SET), text(PATTERN)) {
            (Some(name), ..) => self.all.get(name).cloned().into_iter().collect(),
            (_, Some(ALL), _) => self.all.values().cloned().collect(),
            (_, Some(set), _) => self.sets.get(set).cloned().unwrap_or_default(),
            (.., Some(pattern)) => {
                let find = || {
                    let pattern = Pattern::new(pattern).unwrap_or(Pattern::NOTHING);
                    self.all
                        .values()
                        .filter(|it| pattern.matches(it.name.as_bytes()))
                        .cloned()
                        .collect()
                };
                self.matched.entry(pattern.into()).or_insert_with(find).clone()
            }
            _ => Vec::new(),
        }
    }
}

/// `None` for what cannot be federated.
fn policy_of(resource: Destination, topology: &Topology) -> Option<OwnedTable> {
    let report = match resource {
        Destination::Exchange(id) => {
            let it = Some(topology.exchange(id)).filter(|it| !it.definition.internal)?;
            topology.vhost(it.vhost).exchange_policies(&it.definition.name)
        }
        Destination::Queue(id) => {
            let it = Some(topology.queue(id)).filter(|it| {
                it.definition.owner.is_none()
                    && it.queue_type != QueueType::Stream
                    && it.definition.arguments.view().get(PURPOSE).is_none()
            })?;
            topology.vhost(it.vhost).queue_policies(&it.definition.name, it.queue_type)
        }
    };
    Some(report.effective_definition)
}
