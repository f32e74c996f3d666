//! Applying records, from a checkpoint or from the journal, one at a time.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use alloc::{format, vec};

use bytes::Bytes;

use super::duplicates;
use super::editor::Editor;
use super::queues::Queues;
use super::values::ValueKind;
use crate::access::{decode_setting, is_of_format_1};
use crate::blob::{Blob, Extent};
use crate::clock::Reading;
use crate::deduplication::{Key, Owner};
use crate::host::manage::{Discard, Setting, SettingKey, VhostSpec};
use crate::ids::{Destination, ExchangeId, QueueId, VhostId};
use crate::message::Message;
use crate::queue::{Env, PageKey, Queue, QueueType, Reason, Replayed, SharedMessage};
use crate::routing::Rule;
use crate::store::{
    Applied, NEVER, PageRead, Record, Replay, StoredBinding, StoredEntry, StoredId, StoredKey, Var,
};
use crate::topology::{ExchangeDefinition, QueueDefinition, keep_for_all_types};
use crate::wire::{OwnedTable, Table, Value};

/// Names what a repair makes for messages whose queue is unknown.
const RECOVERED: &str = "leveret.recovered";
/// A file is read in pieces of this size, or of one batch if that is larger.
const MIN_UNCOPIED_BYTES: usize = 1 << 20;

#[derive(Debug)]
enum Current {
    /// A view of the batch, to be copied into pages.
    Small(Bytes),
    Shared(SharedMessage),
}

/// A dead letter's place in the order of dying, its entry and its reason.
type Death = (u64, StoredEntry, Reason);

/// What a replay must remember from one record to the next.
#[derive(Debug, Default)]
pub(super) struct ReplayState {
    /// `None` for a queue that has been deleted.
    queues: BTreeMap<StoredId, Option<QueueId>>,
    /// Those that stand in for a queue whose declaration is lost, and whose type is not known.
    untyped: BTreeSet<QueueId>,
    message: Option<Current>,
    /// Whether damage has touched `message`, and the copies of all such messages.
    is_message_damaged: bool,
    damaged: Vec<StoredEntry>,
    /// The unacked messages that the next `Purge` leaves.
    spared: Vec<(QueueId, Replayed)>,
    /// The stored list that is being read for a record.
    wanted_list: Option<(QueueId, PageKey)>,
    /// The dead letters that have not been tried yet.
    deaths: BTreeMap<(StoredId, Var), Death>,
    death_count: u64,
    clock: Option<Reading>,
    pub has_gap: bool,
}

impl ReplayState {
    /// The queue with this id, unless it has been deleted.
    fn live_queue(&self, id: StoredId) -> Option<QueueId> {
        *self.queues.get(&id)?
    }

    /// Applies what had to wait for the last record, and starts the queues' clocks.
    pub fn finish(self, editor: &mut Editor) {
        let Editor { topology, queues, log, notices, unfinished, .. } = editor;
        queues.change_clock(|clock| clock.resume(self.clock));
        for &entry in &self.damaged {
            if let Some(id) = self.live_queue(entry.queue) {
                let count = queues
                    .change_unscheduled(id, log, |queue, env| queue.replay_damaged(entry, env));
                notices.note_damaged(topology, id, count.unwrap_or(0));
            }
        }
        let mut deaths: Vec<_> = self.deaths.values().collect();
        deaths.sort_unstable_by_key(|(place, ..)| place);
        for &(_, entry, reason) in deaths {
            if let Some(id) = self.live_queue(entry.queue) {
                queues.change_unscheduled(id, log, |queue, _| queue.replay_death(entry, reason));
            }
        }
        // A crash may have come between a change of policy and what that did to a queue. Such a queue
        // has had no record since, so it catches up only now, as it would have then.
        unfinished.policies.advance(topology, queues, log, &mut { usize::MAX });
        start_queues(editor);
    }
}

/// Only damage can part a delayed exchange from its queue. Then the exchange gets a new one, and a
/// queue without its exchange is deleted.
fn start_queues(editor: &mut Editor) {
    let exchanges = editor.topology.exchanges().map(|(id, it)| (id, it.delay_queue));
    for (id, queue) in exchanges.collect::<Vec<_>>() {
        editor.topology.set_delay_queue(id, queue.filter(|&it| editor.topology.has_queue(it)));
        editor.ensure_delay_queue(id);
    }
    let owned: BTreeSet<_> =
        editor.topology.exchanges().filter_map(|(_, it)| it.delay_queue).collect();
    for id in editor.topology.queues().map(|(id, _)| id).collect::<Vec<_>>() {
        if editor.topology.queue(id).is_delay_queue && !owned.contains(&id) {
            let count = editor.queues.change_unscheduled(id, editor.log, |it, _| {
                it.counts.add_damaged(it.ready_messages())
            });
            editor.notices.note_damaged(editor.topology, id, count.unwrap_or(0));
            editor.remove_queue(id, Discard::QueueDeleted);
        }
        editor.queues.change(id, editor.log, Queue::finish_replay);
    }
}

pub(super) struct Replayer<'a> {
    pub editor: Editor<'a>,
    pub state: &'a mut ReplayState,
}

impl Replay for Replayer<'_> {
    fn apply(&mut self, record: Record, batch: &Bytes) -> Applied {
        if let Some(extent) = record.entry().and_then(|entry| self.open(entry)) {
            return Applied::NeedsList(extent);
        }
        let made_sense = self.try_apply(record, batch).is_some();
        if !matches!(record, Record::Spare { .. }) {
            self.release_spared();
        }
        if made_sense { Applied::Yes } else { Applied::No }
    }

    fn take_list(&mut self, read: &PageRead) -> bool {
        let (id, key) = self.state.wanted_list.take().expect("a record has asked for it");
        let lost =
            self.change(id, |queue, env| queue.page_arrived(key, read, env).lost).unwrap_or(0);
        self.editor.notices.note_damaged(self.editor.topology, id, lost);
        lost > 0
    }

    fn note_crash(&mut self) {
        self.release_spared();
        self.editor.queues.change_each_unscheduled(self.editor.log, Queue::note_crash);
    }

    fn note_gap(&mut self) {
        (self.state.has_gap, self.state.message) = (true, None);
    }

    fn note_damaged_message(&mut self) {
        self.state.is_message_damaged = true;
    }
}

/// A message that is much of its batch stays where it was read, so that it is not in memory twice.
fn share(record: &[u8], batch: &Bytes, queues: &mut Queues) -> SharedMessage {
    let (meter, page_bytes) = (queues.memory().meter.clone(), queues.memory().page_bytes);
    let blob = match record.len() >= MIN_UNCOPIED_BYTES.max(batch.len() / 4) {
        true => Blob::new(batch.slice_ref(record), &meter),
        false => Blob::from_vec(record.to_vec(), &meter),
    };
    queues.shared_page.add(blob, page_bytes, &meter)
}

/// No broker declares this many queues, and counting on from a larger id could overflow.
fn plausible(id: StoredId) -> Option<StoredId> {
    (id.0 < 1 << 62).then_some(id)
}

impl Replayer<'_> {
    fn try_apply(&mut self, record: Record, batch: &Bytes) -> Option<()> {
        let editor = &mut self.editor;
        match record {
            Record::NextQueueId { id } => {
                editor.topology.reserve_stored_ids(plausible(id)?);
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
                let (vhost, topology) = (self.vhost(vhost)?, &mut *self.editor.topology);
                topology.find_exchange(vhost, name.as_bytes()).is_none().then_some(())?;
                topology.add_exchange(topology.build_exchange(vhost, definition).ok()?);
            }
            Record::DeleteExchange { vhost, name } => {
                let id = self.exchange(vhost, name)?;
                self.editor.remove_exchanges(vec![id]);
            }
            Record::Queue { id, vhost, name, auto_delete, arguments } => {
                self.add_queue(id, vhost, name, auto_delete, arguments)?;
            }
            Record::DelayQueue { id, vhost, exchange } => {
                let exchange = self.exchange(vhost, exchange)?;
                self.editor.topology.exchange(exchange).delay_queue.is_none().then_some(())?;
                self.claim(id)?;
                self.state.queues.insert(id, Some(self.editor.add_delay_queue(exchange, Some(id))));
            }
            Record::Setting { fields } => {
                let mut setting = decode_setting(fields)?;
                if let Setting::Policy(spec) = &mut setting
                    && is_of_format_1(fields)
                {
                    keep_for_all_types(spec);
                }
                editor.apply_setting(setting).ok()?;
            }
            Record::DeleteSetting { fields } => {
                let key = decode_setting(fields)?.key();
                editor.delete_setting(&key).then_some(())?;
                if let SettingKey::Vhost { .. } = key {
                    for queue in self.state.queues.values_mut() {
                        queue.take_if(|id| !editor.topology.has_queue(*id));
                    }
                }
            }
            Record::Death { entry, reason } => match Reason::of_stored(reason)? {
                (reason, true) => {
                    self.state.deaths.remove(&(entry.queue, entry.position));
                    let (id, taken) = self.take(entry)?;
                    self.change(id, |queue, env| queue.replay_hold(taken, reason, env))?;
                }
                (reason, false) => {
                    self.state.death_count += 1;
                    let death = (self.state.death_count, entry, reason);
                    self.state.deaths.insert((entry.queue, entry.position), death);
                }
            },
            Record::Revive { entry } => {
                self.state.deaths.remove(&(entry.queue, entry.position));
                let (id, taken) = self.take(entry)?;
                self.change(id, |queue, env| queue.replay_put_back(taken.position, false, env))?;
            }
            Record::BackOff { entry, until_ms } => {
                let (id, taken) = self.take(entry)?;
                self.change(id, |queue, env| queue.replay_back_off(taken, until_ms.0, env))?;
            }
            Record::ReviveAll { queue, held } => {
                let id = self.state.live_queue(queue)?;
                self.change(id, |queue, env| queue.replay_revive_all(held, env))?;
            }
            Record::DeleteQueue { id } => {
                editor.remove_queue(self.state.queues.insert(id, None)??, Discard::QueueDeleted)
            }
            Record::Bind { binding } => {
                let (source, destination, rule) = self.resolve(binding)?;
                self.editor.bind(source, destination, &rule).ok()?;
            }
            Record::Unbind { binding } => {
                let (source, destination, rule) = self.resolve(binding)?;
                self.editor.unbind(source, destination, &rule);
            }
            Record::Message { shared, record } => {
                (self.state.message, self.state.is_message_damaged) = (None, false);
                let message = Message::new(record.0);
                (message.is_well_formed() && message.is_persistent()).then_some(())?;
                self.state.message = Some(match shared {
                    true => Current::Shared(share(record.0, batch, editor.queues)),
                    false => Current::Small(batch.slice_ref(record.0)),
                });
            }
            Record::Enqueue { queue, position, deadline_ms } => {
                let id = self.queue(queue)?;
                self.editor.finish_for(id);
                let message = match self.state.message.as_ref()? {
                    Current::Small(record) => Message::new(record).into(),
                    Current::Shared(shared) => shared.incoming(),
                };
                if self.state.is_message_damaged {
                    let body_bytes = Var(message.message.body().len() as u64);
                    self.state.damaged.push(StoredEntry { queue, position, body_bytes });
                }
                // It may be the time of arrival in a stream, by which the message must not expire.
                let is_untyped = self.state.untyped.contains(&id);
                let deadline = if is_untyped { NEVER } else { deadline_ms.0.wrapping_sub(1) };
                let Editor { queues, log, .. } = &mut self.editor;
                queues
                    .change_unscheduled(id, log, |it, env| {
                        it.replay_enqueue(position.0, message, deadline, env)
                    })?
                    .then_some(())?;
            }
            Record::Settle { entry } => {
                self.state.deaths.remove(&(entry.queue, entry.position));
                let (id, taken) = self.take(entry)?;
                self.change(id, |queue, env| queue.replay_settle(taken.position, env))?;
            }
            Record::Return { entry } => {
                let (id, taken) = self.take(entry)?;
                self.change(id, |queue, env| queue.replay_put_back(taken.position, true, env))?;
            }
            Record::Spare { entry } => {
                let spared = self.take(entry)?;
                self.state.spared.push(spared);
            }
            Record::Purge { queue } => {
                let id = self.queue(queue)?;
                self.change(id, Queue::replay_purge)?;
            }
            Record::TtlChange { queue, position } => {
                let id = self.queue(queue)?;
                self.change(id, |queue, _| queue.replay_ttl_change(position.0))?;
            }
            Record::Page { .. } | Record::IndexedPage { .. } => {
                let page = record.page()?;
                let id = self.queue(page.queue)?;
                self.change(id, |queue, env| queue.replay_page(page, env))?.then_some(())?;
            }
            Record::Entries { queue, entries } => {
                let id = self.queue(queue)?;
                self.change(id, |queue, env| queue.replay_entries(entries.0, env))?.then_some(())?;
            }
            Record::Tail { queue, position } => {
                let id = self.state.live_queue(queue)?;
                self.change(id, |queue, _| queue.replay_tail(position.0))?.then_some(())?;
            }
            Record::Stream { queue, .. }
            | Record::Trim { entry: StoredEntry { queue, .. } }
            | Record::Offset { queue, .. } => {
                let id = self.queue_or_new(queue, Some(QueueType::Stream))?;
                self.change(id, |queue, env| queue.replay_in_stream(record, env))??;
            }
            Record::QueueKey { queue, key } => {
                let id = Destination::Queue(self.state.live_queue(queue)?);
                self.add_key(id, Some(Owner::Queue(queue)), key);
            }
            Record::ExchangeKey { vhost, exchange, key } => {
                let id = self.exchange(vhost, exchange)?;
                self.add_key(
                    Destination::Exchange(id),
                    duplicates::owner(self.editor.topology, id),
                    key,
                );
            }
            Record::Pause { queue, is_paused } => {
                let id = self.state.live_queue(queue)?;
                self.change(id, |queue, env| queue.set_paused(is_paused, env))?;
            }
            Record::Value { vhost, kind, key, value } => {
                let (vhost, kind) = (self.vhost(vhost)?, ValueKind::of_stored(kind)?);
                self.editor.values.set(vhost, kind, key.0, Some(value.0));
            }
            Record::DeleteValue { vhost, kind, key } => {
                let (vhost, kind) =
                    (editor.topology.find_vhost(vhost)?, ValueKind::of_stored(kind)?);
                editor.values.set(vhost, kind, key.0, None);
            }
            Record::ListedBytes { file, bytes, .. } => {
                editor.log.lists.replay_needed(file.0, bytes.0)
            }
            Record::DiscardedList {
                extent,
                mirror_file: Var(file),
                mirror_offset: Var(offset),
            } => editor.log.lists.replay_discarded(extent, Extent { file, offset, ..extent }),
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
        let vhost = self.vhost(vhost)?;
        self.editor.topology.queue_at(vhost, name).is_none().then_some(())?;
        let arguments = arguments.to_owned();
        let definition = QueueDefinition {
            name: name.into(),
            durable: true,
            auto_delete,
            owner: None,
            arguments,
        };
        let features = self.editor.topology.vhost(vhost).own_features(&definition).ok()?;
        self.claim(stored_id)?;
        let id = self.editor.add_queue(vhost, definition, features, Some(stored_id));
        self.state.queues.insert(stored_id, Some(id));
        Some(id)
    }

    /// Notes that a new queue has this id, unless an earlier one had.
    fn claim(&mut self, id: StoredId) -> Option<()> {
        let next_id = plausible(Var(id.0.checked_add(1)?))?;
        let is_new = !self.state.queues.contains_key(&id);
        is_new.then(|| self.editor.topology.reserve_stored_ids(next_id))
    }

    fn add_key(&mut self, id: Destination, owner: Option<Owner>, stored: StoredKey) {
        let key = Key {
            bytes: stored.bytes.0.into(),
            seen_ms: stored.seen_ms.0,
            expires_ms: stored.expires_ms.0.wrapping_sub(1),
            max_keys: Some(stored.max_keys.0).filter(|&max| max > 0),
        };
        self.editor.queues.keys.insert(id, || owner, key, true, self.editor.log);
    }

    fn queue(&mut self, id: StoredId) -> Option<QueueId> {
        self.queue_or_new(id, None)
    }

    /// If damage has destroyed a queue's declaration, its messages get a queue of their own.
    fn queue_or_new(&mut self, id: StoredId, known_type: Option<QueueType>) -> Option<QueueId> {
        match self.state.queues.get(&id) {
            Some(&known) => known,
            None if self.state.has_gap => {
                // They may be any vhost's, so the users of another must not get them.
                let has_one_vhost = self.editor.topology.vhosts().all(|(name, _)| name == "/");
                let vhost = if has_one_vhost { "/" } else { RECOVERED };
                let type_argument = known_type.map(|it| ("x-queue-type", Value::text(it.name())));
                let arguments: OwnedTable = type_argument.into_iter().collect();
                let name = format!("{RECOVERED}.{}", id.0);
                let id = self.add_queue(id, vhost, &name, false, arguments.view())?;
                self.state.untyped.extend(known_type.is_none().then_some(id));
                Some(id)
            }
            None => None,
        }
    }

    /// The vhost of this name, made anew if damage has destroyed its record.
    fn vhost(&mut self, name: &str) -> Option<VhostId> {
        if self.editor.topology.find_vhost(name).is_none() {
            let spec = VhostSpec { name: name.into(), ..VhostSpec::default() };
            self.editor.apply_setting(Setting::Vhost(spec)).ok()?;
        }
        self.editor.topology.find_vhost(name)
    }

    fn exchange(&self, vhost: &str, name: &str) -> Option<ExchangeId> {
        let topology = &self.editor.topology;
        topology.find_exchange(topology.find_vhost(vhost)?, name.as_bytes())
    }

    /// Queues get no turn before the replay is finished.
    fn change<T>(&mut self, id: QueueId, f: impl FnOnce(&mut Queue, &mut Env) -> T) -> Option<T> {
        self.editor.finish_for(id);
        self.editor.queues.change_unscheduled(id, self.editor.log, f)
    }

    /// Opens the page of a message, or else says which stored list must be read first.
    fn open(&mut self, entry: StoredEntry) -> Option<Extent> {
        let id = self.state.live_queue(entry.queue)?;
        let (key, extent) = self.change(id, |queue, env| queue.replay_open(entry, env))??;
        self.state.wanted_list = Some((id, key));
        Some(extent)
    }

    fn take(&mut self, entry: StoredEntry) -> Option<(QueueId, Replayed)> {
        let id = self.state.live_queue(entry.queue)?;
        Some((id, self.change(id, |queue, _| queue.replay_take(entry))??))
    }

    fn release_spared(&mut self) {
        let Editor { queues, log, .. } = &mut self.editor;
        for (id, taken) in self.state.spared.drain(..) {
            queues.change_unscheduled(id, log, |queue, env| queue.replay_restore(taken, env));
        }
    }

    fn resolve(&mut self, binding: StoredBinding) -> Option<(ExchangeId, Destination, Rule)> {
        let (vhost, topology) = (self.vhost(binding.vhost)?, &self.editor.topology);
        let destination = match binding.to_queue {
            true => Destination::Queue(topology.queue_at(vhost, binding.destination)?),
            false => Destination::Exchange(
                topology.find_exchange(vhost, binding.destination.as_bytes())?,
            ),
        };
        let source = topology.find_exchange(vhost, binding.source.as_bytes())?;
        Some((source, destination, Rule::new(binding.key, binding.arguments)))
    }
}
