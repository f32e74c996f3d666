//! Rebuilding vhosts from records.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::mem;

use bytes::Bytes;

use super::{Destination, ExchangeDefinition, ExchangeId, QueueId, Vhosts};
use crate::access::{decode_setting, is_of_format_1};
use crate::blob::Blob;
use crate::clock::Reading;
use crate::host::manage::Setting;
use crate::message::Message;
use crate::queue::{Position, Queue, QueueDefinition, Reason};
use crate::routing::Rule;
use crate::store::{Record, Replay, StoredBinding, StoredEntry, StoredId, Var};
use crate::wire::Table;

/// Names what a repair makes for messages whose queue is unknown.
const RECOVERED: &str = "leveret.recovered";

#[derive(Debug)]
enum Current {
    /// A view of the batch, to be copied into pages.
    Small(Bytes),
    Shared(Blob),
}

/// A dead letter's place in the order of dying, its entry, its reason and whether it is held.
type Death = (u64, StoredEntry, (Reason, bool));

/// What a replay must remember from one record to the next.
#[derive(Debug, Default)]
pub(super) struct ReplayState {
    /// `None` for a queue that has been deleted.
    queues: BTreeMap<StoredId, Option<QueueId>>,
    message: Option<Current>,
    /// Whether damage has touched `message`, and the copies of all such messages.
    is_message_damaged: bool,
    damaged: Vec<StoredEntry>,
    spared: Vec<(QueueId, Position)>,
    back_offs: BTreeMap<(StoredId, Var), (StoredEntry, u64)>,
    deaths: BTreeMap<(StoredId, Var), Death>,
    death_count: u64,
    clock: Option<Reading>,
    pub has_gap: bool,
}

impl ReplayState {
    /// Applies what had to wait for the last record, and starts the queues' clocks.
    pub fn finish(self, vhosts: &mut Vhosts) {
        vhosts.clock.resume(self.clock);
        vhosts.read_clock();
        for entry in self.damaged {
            if let Some(&Some(id)) = self.queues.get(&entry.queue) {
                let count = vhosts.queues[id].queue.replay_damaged(entry, &mut vhosts.env);
                vhosts.report_loss(id, count);
            }
        }
        for (entry, until_ms) in self.back_offs.into_values() {
            if let Some(&Some(id)) = self.queues.get(&entry.queue) {
                vhosts.queues[id].queue.replay_back_off(entry, until_ms);
            }
        }
        let mut deaths: Vec<_> = self.deaths.into_values().collect();
        deaths.sort_unstable_by_key(|&(place, ..)| place);
        for (_, entry, reason) in deaths {
            if let Some(&Some(id)) = self.queues.get(&entry.queue) {
                vhosts.queues[id].queue.replay_death(entry, reason);
            }
        }
        for id in vhosts.exchanges.keys().collect::<Vec<_>>() {
            // Only damage can part a delayed exchange from its queue.
            vhosts.exchanges[id].delay_queue.take_if(|queue| !vhosts.queues.contains_key(*queue));
            vhosts.ensure_delay_queue(id);
        }
        let owned: BTreeSet<_> =
            vhosts.exchanges.values().filter_map(|it| it.delay_queue).collect();
        for id in vhosts.queues.keys().collect::<Vec<_>>() {
            if vhosts.queue(id).is_delay_queue() && !owned.contains(&id) {
                let queue = &mut vhosts.queues[id].queue;
                let count = queue.note_damaged(queue.ready_messages());
                vhosts.report_loss(id, count);
                vhosts.remove_queue(id);
            }
            vhosts.change(id, Queue::finish_replay);
        }
    }
}

pub(super) struct Replayer<'a> {
    pub vhosts: &'a mut Vhosts,
    pub state: &'a mut ReplayState,
}

impl Replay for Replayer<'_> {
    fn apply(&mut self, record: Record, batch: &Bytes) -> bool {
        let made_sense = self.try_apply(record, batch).is_some();
        if !matches!(record, Record::Spare { .. }) {
            self.release_spared();
        }
        made_sense
    }

    fn note_crash(&mut self) {
        self.release_spared();
        self.vhosts.queues.values_mut().for_each(|hosted| hosted.queue.note_crash());
    }

    fn note_gap(&mut self) {
        (self.state.has_gap, self.state.message) = (true, None);
    }

    fn note_damaged_message(&mut self) {
        self.state.is_message_damaged = true;
    }
}

/// No broker declares this many queues, and counting on from a larger id could overflow.
fn plausible(id: StoredId) -> Option<StoredId> {
    (id.0 < 1 << 62).then_some(id)
}

impl Replayer<'_> {
    fn try_apply(&mut self, record: Record, batch: &Bytes) -> Option<()> {
        let vhosts = &mut *self.vhosts;
        match record {
            Record::NextQueueId { id } => {
                vhosts.next_stored_id = vhosts.next_stored_id.max(plausible(id)?);
            }
            Record::Clock { queue_ms, wall_ms } => {
                self.state.clock = Some(Reading { queue_ms: queue_ms.0, wall_ms: wall_ms.0 });
            }
            Record::Exchange { vhost, name, kind, auto_delete, internal, arguments } => {
                let (kind, arguments) = (kind.into(), arguments.to_owned());
                let definition = ExchangeDefinition {
                    name: name.into(),
                    kind,
                    durable: true,
                    auto_delete,
                    internal,
                    arguments,
                };
                let vhost = vhosts.ensure_vhost(vhost)?;
                vhosts.find_exchange(vhost, name.as_bytes()).is_none().then_some(())?;
                vhosts.add_exchange(vhosts.build_exchange(vhost, definition).ok()?);
            }
            Record::DeleteExchange { vhost, name } => {
                let id = vhosts.find_exchange(vhosts.find_vhost(vhost)?, name.as_bytes())?;
                vhosts.remove_exchanges(vec![id]);
            }
            Record::Queue { id, vhost, name, auto_delete, arguments } => {
                self.add_queue(id, vhost, name, auto_delete, arguments)?;
            }
            Record::DelayQueue { id, vhost, exchange } => {
                let exchange =
                    vhosts.find_exchange(vhosts.find_vhost(vhost)?, exchange.as_bytes())?;
                vhosts.exchanges[exchange].delay_queue.is_none().then_some(())?;
                self.claim(id)?;
                self.state.queues.insert(id, Some(self.vhosts.add_delay_queue(exchange, Some(id))));
            }
            Record::Setting { fields } => {
                let mut setting = decode_setting(fields)?;
                if let Setting::Policy(spec) = &mut setting
                    && is_of_format_1(fields)
                {
                    super::policy_keys::keep_for_all_types(spec);
                }
                vhosts.apply_setting(setting).ok()?;
            }
            Record::DeleteSetting { fields } => {
                vhosts.delete_setting(&decode_setting(fields)?.key()).then_some(())?;
                // After damage, a vhost may take queues along whose deletion was lost.
                for queue in self.state.queues.values_mut() {
                    queue.take_if(|id| !vhosts.queues.contains_key(*id));
                }
            }
            Record::Death { entry, reason } => {
                self.state.death_count += 1;
                let death = (self.state.death_count, entry, Reason::of_stored(reason)?);
                self.state.deaths.insert((entry.queue, entry.position), death);
            }
            Record::Revive { entry } => {
                self.state.deaths.remove(&(entry.queue, entry.position));
                self.state.back_offs.remove(&(entry.queue, entry.position));
            }
            Record::BackOff { entry, until_ms } => {
                self.state.back_offs.insert((entry.queue, entry.position), (entry, until_ms.0));
            }
            Record::DeleteQueue { id } => vhosts.remove_queue(self.state.queues.insert(id, None)??),
            Record::Bind { binding } => {
                let (source, destination, rule) = self.resolve(binding)?;
                self.vhosts.bind(source, destination, &rule).ok()?;
            }
            Record::Unbind { binding } => {
                let (source, destination, rule) = self.resolve(binding)?;
                self.vhosts.unbind(source, destination, &rule);
            }
            Record::Message { shared, record } => {
                (self.state.message, self.state.is_message_damaged) = (None, false);
                let message = Message::new(record.0);
                (message.is_well_formed() && message.is_persistent()).then_some(())?;
                self.state.message = Some(match shared {
                    true => Current::Shared(Blob::from_vec(record.0.to_vec(), &vhosts.env.meter)),
                    false => Current::Small(batch.slice_ref(record.0)),
                });
            }
            Record::Enqueue { queue, position, deadline_ms } => {
                let id = self.queue(queue)?;
                let message = match self.state.message.as_ref()? {
                    Current::Small(record) => Message::new(record),
                    Current::Shared(blob) => Message::in_blob(blob),
                };
                if self.state.is_message_damaged {
                    let body_bytes = Var(message.body().len() as u64);
                    self.state.damaged.push(StoredEntry { queue, position, body_bytes });
                }
                let (queue, env) = (&mut self.vhosts.queues[id].queue, &self.vhosts.env);
                queue
                    .replay_enqueue(position.0, message, deadline_ms.0.wrapping_sub(1), env)
                    .then_some(())?;
            }
            Record::Settle { entry } => {
                self.state.deaths.remove(&(entry.queue, entry.position));
                self.state.back_offs.remove(&(entry.queue, entry.position));
                let (id, position) = self.take(entry)?;
                self.vhosts.queues[id].queue.replay_settle(position, &mut self.vhosts.env);
            }
            Record::Return { entry } => {
                self.state.back_offs.remove(&(entry.queue, entry.position));
                let (id, position) = self.take(entry)?;
                self.vhosts.queues[id].queue.replay_put_back(position, true, &mut self.vhosts.env);
            }
            Record::Spare { entry } => {
                let spared = self.take(entry)?;
                self.state.spared.push(spared);
            }
            Record::Purge { queue } => {
                let id = self.queue(queue)?;
                self.vhosts.queues[id].queue.replay_purge(&mut self.vhosts.env);
            }
            Record::TtlChange { queue, position } => {
                let id = self.queue(queue)?;
                self.vhosts.queues[id].queue.replay_ttl_change(position.0);
            }
            Record::Page { .. } | Record::IndexedPage { .. } => {
                let page = record.page()?;
                let id = self.queue(page.queue)?;
                self.vhosts.queues[id].queue.replay_page(page, &self.vhosts.env).then_some(())?;
            }
            Record::Continue { .. }
            | Record::Started {}
            | Record::Stopped {}
            | Record::BlockChecksums { .. }
            | Record::Totals { .. } => return None,
        }
        Some(())
    }

    fn add_queue(
        &mut self,
        stored_id: StoredId,
        vhost: &str,
        name: &str,
        auto_delete: bool,
        arguments: Table,
    ) -> Option<QueueId> {
        let vhost = self.vhosts.ensure_vhost(vhost)?;
        self.vhosts.vhosts[vhost].queues.get(name.as_bytes()).is_none().then_some(())?;
        let arguments = arguments.to_owned();
        let definition = QueueDefinition {
            name: name.into(),
            durable: true,
            auto_delete,
            owner: None,
            arguments,
        };
        let features = self.vhosts.parse_features(vhost, &definition).ok()?;
        let features = self.vhosts.under_policies(vhost, &definition, features);
        self.claim(stored_id)?;
        let id = self.vhosts.add_queue(vhost, Queue::new(definition, features, Some(stored_id)));
        self.state.queues.insert(stored_id, Some(id));
        Some(id)
    }

    /// Notes that a new queue has this id, unless an earlier one had.
    fn claim(&mut self, id: StoredId) -> Option<()> {
        let next_id = plausible(Var(id.0.checked_add(1)?))?;
        let is_new = !self.state.queues.contains_key(&id);
        is_new.then(|| self.vhosts.next_stored_id = self.vhosts.next_stored_id.max(next_id))
    }

    /// If damage has swallowed a queue's declaration, its messages get a queue of their own.
    fn queue(&mut self, id: StoredId) -> Option<QueueId> {
        match self.state.queues.get(&id) {
            Some(&known) => known,
            None if self.state.has_gap => {
                // They may be any vhost's, so the users of another must not get them.
                let has_one_vhost = self.vhosts.vhosts().all(|(name, _)| name == "/");
                let vhost = if has_one_vhost { "/" } else { RECOVERED };
                self.add_queue(id, vhost, &format!("{RECOVERED}.{}", id.0), false, Table::default())
            }
            None => None,
        }
    }

    fn take(&mut self, entry: StoredEntry) -> Option<(QueueId, Position)> {
        let id = (*self.state.queues.get(&entry.queue)?)?;
        Some((id, self.vhosts.queues[id].queue.replay_take(entry)?))
    }

    fn release_spared(&mut self) {
        for (id, position) in mem::take(&mut self.state.spared) {
            if let Some(hosted) = self.vhosts.queues.get_mut(id) {
                hosted.queue.replay_put_back(position, false, &mut self.vhosts.env);
            }
        }
    }

    fn resolve(&mut self, binding: StoredBinding) -> Option<(ExchangeId, Destination, Rule)> {
        let vhosts = &mut *self.vhosts;
        let (vhost, name) = (vhosts.ensure_vhost(binding.vhost)?, binding.destination.as_bytes());
        let destination = match binding.to_queue {
            true => Destination::Queue(*vhosts.vhosts[vhost].queues.get(name)?),
            false => Destination::Exchange(vhosts.find_exchange(vhost, name)?),
        };
        let source = vhosts.find_exchange(vhost, binding.source.as_bytes())?;
        Some((source, destination, Rule::new(binding.key, binding.arguments)))
    }
}
