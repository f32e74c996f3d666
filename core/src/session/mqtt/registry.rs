//! Which client ids are connected, and what becomes of the others: their wills, and the end of their
//! sessions.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::ops::Bound;

use super::peer::CHANNEL;
use super::publishing::Publishing;
use super::recent_ends::RecentEnds;
use super::record::{ClientKey, Record, Will};
use super::replay::Replay;
use super::translate;
use crate::access::{Grant, Principal};
use crate::context::Context;
use crate::engine::{Engine, Sender, ValueKind, spend};
use crate::ids::{ExchangeId, SessionId, VhostId};
use crate::message::Draft;
use crate::message::origin::Origin;
use crate::mqtt::topic;

/// What a will or the end of a session counts for in a budget.
const CLIENT_COST: usize = 16;

pub(super) fn exchange(vhost: VhostId, engine: &Engine) -> ExchangeId {
    engine.topology().find_exchange(vhost, topic::EXCHANGE.as_bytes()).expect("every vhost has it")
}

/// The connection that has a client id.
#[derive(Debug)]
pub(in crate::session) struct Holder {
    pub session: SessionId,
    pub user: Box<str>,
}

#[derive(Debug, Default)]
pub(in crate::session) struct Registry {
    pub online: BTreeMap<ClientKey, Holder>,
    /// Connections whose client id another wants.
    pub evicted: Vec<SessionId>,
    /// By the clock of queues.
    timers: BTreeSet<(u64, ClientKey)>,
    /// The last client id that [`Self::sweep`] has looked at.
    swept: BTreeMap<VhostId, Rc<[u8]>>,
    pub(super) publishing: Publishing,
    pub(super) recent_ends: RecentEnds,
    /// Of clients that have left between a SUBACK and its last retained message.
    pub(super) unfinished_replays: BTreeMap<ClientKey, VecDeque<Replay>>,
    has_loaded: bool,
    /// The wills of the connections that a shutdown closes are for the next start.
    pub is_stopping: bool,
}

impl Registry {
    /// Those that are connected, and those that have a record.
    pub fn clients(&self, vhost: VhostId, engine: &Engine) -> BTreeSet<ClientKey> {
        let stored = engine.values().from(vhost, ValueKind::Client, Bound::Unbounded);
        let stored = stored
            .filter_map(|(id, _)| Some(ClientKey { vhost, id: str::from_utf8(id).ok()?.into() }));
        stored.chain(self.online_in(vhost).cloned()).collect()
    }

    pub fn online_in(&self, vhost: VhostId) -> impl Iterator<Item = &ClientKey> {
        let rest = self.online.range(ClientKey { vhost, id: "".into() }..).map(|(key, _)| key);
        rest.take_while(move |it| it.vhost == vhost)
    }

    /// In monotonic time.
    #[inline]
    pub fn deadline_ms(&self, engine: &Engine) -> Option<u64> {
        let next_ms =
            [self.timers.first().map(|&(ms, _)| ms), self.publishing.retained.next_expiry_ms()];
        let next_ms = next_ms.into_iter().flatten().min()?;
        (!self.is_stopping && engine.log().is_serving()).then(|| engine.clock().wake_ms(next_ms))
    }

    /// Does what is due, as far as the budget goes.
    #[inline]
    pub fn run(&mut self, cx: &mut Context) {
        if !self.has_loaded && cx.engine.log().is_serving() {
            self.load(cx);
        }
        while self.deadline_ms(&cx.engine).is_some_and(|ms| ms <= cx.now.monotonic_ms)
            && cx.engine.budget.requests > 0
        {
            spend(&mut cx.engine.budget.requests, CLIENT_COST);
            if !self.publishing.retained.expire_one(&mut cx.engine)
                && let Some((_, key)) =
                    self.timers.first().filter(|it| it.0 <= cx.engine.now_ms()).cloned()
            {
                self.timers.pop_first();
                self.catch_up(&key, cx);
            }
        }
    }

    /// The clients that were connected when the broker stopped have left by now.
    #[cold]
    pub(super) fn load(&mut self, cx: &mut Context) {
        if core::mem::replace(&mut self.has_loaded, true) {
            return;
        }
        for vhost in Vec::from_iter(cx.engine.topology().vhosts().map(|(_, id)| id)) {
            self.publishing.retained.load(vhost, &cx.engine);
            self.clients(vhost, &cx.engine).iter().for_each(|key| self.leave(key, &mut cx.engine));
        }
    }

    /// Its pending will is dropped.
    pub(super) fn enter(&mut self, key: &ClientKey, holder: Holder, engine: &mut Engine) {
        self.clear_timer(key, engine);
        self.online.insert(key.clone(), holder);
        set_offline(key, false, engine);
    }

    pub(super) fn leave(&mut self, key: &ClientKey, engine: &mut Engine) {
        self.online.remove(key);
        let Some(mut record) = Record::load(key, engine) else { return };
        // The clock is behind if it was set back while the broker was down.
        if record.left_at_ms.is_none_or(|ms| ms > engine.now_ms()) {
            record.left_at_ms = Some(engine.now_ms());
            record.store(key, engine);
        }
        self.timers.extend(record.due_ms().map(|ms| (ms, key.clone())));
        set_offline(key, true, engine);
    }

    fn clear_timer(&mut self, key: &ClientKey, engine: &Engine) {
        if let Some(ms) = Record::load(key, engine).and_then(|it| it.due_ms()) {
            self.timers.remove(&(ms, key.clone()));
        }
    }

    /// Ends sessions whose queue has been deleted or has expired, which no timer notices. A connection adds at
    /// most one record, so looking at two for each keeps up.
    pub(super) fn sweep(&mut self, vhost: VhostId, cx: &mut Context) {
        for _ in 0..2 {
            let last = self.swept.remove(&vhost);
            let start = last.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            let next = cx.engine.values().from(vhost, ValueKind::Client, start).next();
            let Some(id) = next.map(|(id, _)| id.clone()) else { return };
            if let Ok(key) = str::from_utf8(&id).map(|it| ClientKey { vhost, id: it.into() })
                && !self.online.contains_key(&key)
            {
                self.catch_up(&key, cx);
            }
            self.swept.insert(vhost, id);
        }
    }

    /// Does what is due for a client that is not connected.
    pub(super) fn catch_up(&mut self, key: &ClientKey, cx: &mut Context) {
        let Some(mut record) = Record::load(key, &cx.engine) else { return };
        let is_due = |due_ms: Option<u64>| due_ms.is_some_and(|ms| ms <= cx.engine.now_ms());
        if is_due(record.expires_at_ms())
            || (record.has_queue && key.stored_queue(&cx.engine).is_none())
        {
            self.end_session(key, cx);
        } else if is_due(record.will_due_ms()) {
            self.clear_timer(key, &cx.engine);
            let will = record.will.take().expect("it is due");
            record.store(key, &mut cx.engine);
            self.timers.extend(record.due_ms().map(|ms| (ms, key.clone())));
            self.publish_will(key, &record, &will, cx);
        }
    }

    /// For a client that is not connected. A pending will is published.
    pub fn end_session(&mut self, key: &ClientKey, cx: &mut Context) {
        self.clear_timer(key, &cx.engine);
        self.unfinished_replays.remove(key);
        let (record, queue) =
            (Record::load(key, &cx.engine).unwrap_or_default(), key.stored_queue(&cx.engine));
        Record::default().store(key, &mut cx.engine);
        if let Some(id) = queue {
            cx.engine.edit().delete_queue(id, false, false).expect("it sets no condition");
        }
        for kind in [ValueKind::Received, ValueKind::Sent] {
            for (id, _) in key.packets(kind, &cx.engine) {
                key.set_packet(kind, id, None, &mut cx.engine);
            }
        }
        record.will.iter().for_each(|will| self.publish_will(key, &record, will, cx));
        if record.is_persistent || queue.is_some() {
            self.recent_ends.add(key, &mut cx.engine);
        }
    }

    /// Its user must still have the right to it. A token's was checked while the client was connected.
    fn publish_will(&mut self, key: &ClientKey, record: &Record, will: &Will, cx: &mut Context) {
        let now_ms = cx.engine.now_ms();
        let (properties, expires_ms) = translate::forwarded(will.properties(), now_ms);
        let (topic, publisher, properties) =
            (will.topic.as_bytes(), key.id.as_bytes(), &*properties);
        let origin = Origin {
            qos: will.qos,
            retain: will.retain,
            expires_ms,
            replay: None,
            topic,
            publisher,
            properties,
        };
        let (user, vhost) = (&*record.user, cx.engine.topology().vhost(key.vhost).name.clone());
        let grant = match record.is_of_token {
            true => Rc::new(Grant::unlimited()),
            false => cx.engine.client_grant(user, &vhost, &key.id),
        };
        let principal = Principal::new(key.vhost, grant, None);
        let sender = || Sender {
            peer: (Ipv4Addr::UNSPECIFIED, 0).into(),
            user,
            name: &key.id,
            channel: CHANNEL,
        };
        let mut draft = Draft::default();
        translate::start_draft(&origin, will.payload.len(), now_ms, &mut draft);
        draft.extend_body(&will.payload);
        // Nobody is left to be told of a refusal.
        _ = self.publishing.publish(&mut draft, false, &principal, sender, cx);
    }
}

fn set_offline(key: &ClientKey, is_offline: bool, engine: &mut Engine) {
    if let Some(queue) = key.stored_queue(engine) {
        let exchange = exchange(key.vhost, engine);
        engine.edit().set_offline(exchange, queue, is_offline);
    }
}
