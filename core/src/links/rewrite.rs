//! From a delivery at the source to the message for the target, with RabbitMQ's headers.

use alloc::borrow::Cow;
use alloc::string::{String, ToString};
use core::iter;

use super::address::Address;
use super::bookmark;
use super::plan::{Plan, Role, Shovel};
use super::shovel::STREAM_OFFSET;
use crate::host::manage::StreamEntry;
use crate::message::{BCC_HEADER, CC_HEADER, Draft};
use crate::routing::RECEIVED_FROM;
use crate::wire::{BasicDeliver, OwnedArray, OwnedTable, Properties, Table, Value};

/// A message that circles through shovels must not outgrow its frame.
pub(super) const MAX_HISTORY: usize = 255;
/// A shovel adds no headers that would leave the other properties no room in a frame.
const MAX_HEADER_BYTES: usize = 124 << 10;

/// Puts `entry` first in the array under `key`, followed by the earlier entries that are to be kept.
pub(super) fn prepend(
    table: Table,
    key: &str,
    entry: &OwnedTable,
    keep: impl Fn(&Value) -> bool,
) -> OwnedTable {
    let earlier = if let Some(Value::Array(it)) = table.get(key) { it } else { Default::default() };
    let all = iter::once(Value::Table(entry.view())).chain(earlier.iter().filter(keep));
    table.replacing(key, Some(Value::Array(OwnedArray::from_iter(all.take(MAX_HISTORY)).view())))
}

pub(super) struct Rewriter<'a> {
    pub plan: &'a Plan,
    pub source: &'a Address,
    /// What the broker there calls itself.
    pub source_name: &'a str,
    pub target: &'a Address,
    pub wall_ms: u64,
}

pub(super) struct Rewritten {
    /// `None` if it is to go no further.
    pub draft: Option<Draft>,
    pub in_stream: Option<StreamEntry>,
}

impl Rewriter<'_> {
    pub fn rewrite(
        &self,
        delivery: BasicDeliver,
        raw: &[u8],
        body: &[u8],
    ) -> Result<Rewritten, String> {
        let original = Properties::decode(raw).map_err(|it| it.to_string())?;
        let rerouted = original.headers.and_then(|it| self.without_other_routes(it));
        let kept = rerouted.as_ref().map(OwnedTable::view).or(original.headers);
        let (mut properties, old) = (original, kept.unwrap_or_default());
        let (mut in_stream, mut keeps_user_id) = (None, true);
        let headers = match &self.plan.role {
            Role::Shovel(it) => {
                if let Some(bytes) = &it.properties {
                    properties = Properties::decode(bytes).expect("they are encoded").or(original);
                }
                if self.plan.consumer_arguments.view().get(STREAM_OFFSET).is_some() {
                    in_stream = bookmark::entry_of(&original, body);
                }
                self.shovelled(it, old).filter(|it| it.view().as_bytes().len() <= MAX_HEADER_BYTES)
            }
            Role::Exchange(it) if !it.hop_limit.allows(old) => {
                return Ok(Rewritten { draft: None, in_stream });
            }
            Role::Exchange(it) => {
                keeps_user_id = it.trusts_user_id;
                let hop = self
                    .hop("exchange", &it.upstream.name, delivery)
                    .with("cluster-name", Value::text(self.source_name))
                    .with("vhost", Value::text(&self.source.vhost));
                Some(prepend(old, RECEIVED_FROM, &hop, |_| true))
            }
            Role::Queue { trusts_user_id, .. } => {
                keeps_user_id = *trusts_user_id;
                Some(self.pulled(delivery, old))
            }
        };
        properties.headers = headers.as_ref().map(OwnedTable::view).or(kept);
        properties.user_id = properties.user_id.filter(|_| keeps_user_id);
        let raw = if properties == original { Cow::from(raw) } else { properties.encode().into() };
        let mut draft = Draft::default();
        draft.start(
            self.plan.exchange.as_ref().map_or(delivery.exchange, |it| it.as_bytes()),
            self.plan.routing_key.as_ref().map_or(delivery.routing_key, |it| it.as_bytes()),
        );
        draft.set_properties(&properties, &raw, body.len());
        draft.extend_body(body);
        Ok(Rewritten { draft: Some(draft), in_stream })
    }

    /// Where the link chooses the routing key, a message may not add its own. `None` if it adds none.
    fn without_other_routes(&self, headers: Table) -> Option<OwnedTable> {
        let is_cc = |key: &[u8]| key == CC_HEADER.as_bytes() && self.plan.routing_key.is_some();
        let is_bcc = |key: &[u8]| key == BCC_HEADER.as_bytes();
        headers.iter().any(|(key, _)| is_cc(key) || is_bcc(key)).then(|| {
            let visible = headers.iter().filter(|(key, _)| !is_bcc(key));
            visible.map(|(key, it)| (if is_cc(key) { b"x-original-cc" } else { key }, it)).collect()
        })
    }

    fn hop(&self, kind: &str, name: &str, delivery: BasicDeliver) -> OwnedTable {
        OwnedTable::new()
            .with("uri", Value::text(&self.source.shown))
            .with(kind, Value::text(name))
            .with("redelivered", Value::Bool(delivery.redelivered))
    }

    /// A message may go back and forth between queues, so each has one entry with a count.
    fn pulled(&self, delivery: BasicDeliver, old: Table) -> OwnedTable {
        let hop = self.hop("queue", &self.plan.source_queue.name, delivery);
        let is_same = |value: &Value| matches!(value, Value::Table(it) if ["uri", "queue"].iter().all(|key| it.get(key) == hop.view().get(key)));
        let (mut headers, mut visits) = (old.to_owned(), 0);
        if let Some(Value::Array(hops)) = old.get(RECEIVED_FROM) {
            if let Some(Value::Table(it)) = hops.iter().find(is_same) {
                visits = it.get("visit-count").and_then(|it| it.as_integer()).unwrap_or(0);
            }
        } else {
            let route = [
                ("x-original-exchange", delivery.exchange),
                ("x-original-routing-key", delivery.routing_key),
            ];
            for (key, bytes) in route {
                headers = headers.view().replacing(key, Some(Value::String(bytes)));
            }
        }
        let entry = hop.clone().with("visit-count", Value::I64(visits.saturating_add(1)));
        prepend(headers.view(), RECEIVED_FROM, &entry, |it| !is_same(it))
    }

    /// `None` if they stay as they are.
    fn shovelled(&self, shovel: &Shovel, old: Table) -> Option<OwnedTable> {
        let Plan { name, target_queue, .. } = self.plan;
        let mut headers = shovel.adds_forward_headers.then(|| {
            let (exchange, key) = shovel.binding.as_ref().map(|it| (&*it.0, &*it.1)).unzip();
            let if_no_queue = |it: &Option<String>| it.clone().filter(|_| target_queue.is_none());
            let (to_exchange, to_key) =
                (if_no_queue(&self.plan.exchange), if_no_queue(&self.plan.routing_key));
            let fields = [
                ("shovelled-by", Some(&*self.plan.broker_name)),
                ("shovel-type", Some("dynamic")),
                ("shovel-name", Some(&name.subject)),
                ("shovel-vhost", Some(&name.vhost)),
                ("src-uri", Some(&self.source.shown)),
                ("src-queue", exchange.is_none().then_some(&self.plan.source_queue.name)),
                ("src-exchange", exchange),
                ("src-exchange-key", key),
                ("dest-uri", Some(&self.target.shown)),
                ("dest-queue", target_queue.as_ref().map(|it| &*it.name)),
                ("dest-exchange", to_exchange.as_deref()),
                ("dest-exchange-key", to_key.as_deref()),
            ];
            let entry = fields.into_iter().filter_map(|(key, it)| Some((key, Value::text(it?))));
            prepend(old, "x-shovelled", &entry.collect(), |_| true)
        });
        if shovel.adds_timestamp {
            let seconds = Value::I64((self.wall_ms / 1000).cast_signed());
            let so_far = headers.as_ref().map_or(old, OwnedTable::view);
            headers = Some(so_far.replacing("x-shovelled-timestamp", Some(seconds)));
        }
        headers
    }
}
