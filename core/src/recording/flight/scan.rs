//! Taking a checkpoint in slices. It only reads the broker, so no client and no replay can tell.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::vec::{self, Vec};

use crate::engine::Engine;
use crate::host::checkpoint::{Backlog, Checkpoint, ExclusiveQueue, Part};
use crate::host::manage::{Definition, ExchangeSpec, QueueSpec, Setting};
use crate::ids::{ConsumerId, Destination, ExchangeId, QueueId};
use crate::recording::encoding::encode;
use crate::recording::{Entry, passwords};
use crate::routing::Rule;
use crate::session::checkpoint as sessions;
use crate::topology::Topology;
use crate::wire::Value;
use crate::{Broker, ConnectionId, Now, Secret};

/// The CBOR of `Entry::Checkpoint` around its parts: a map of one, whose value is a list of no
/// stated length.
const OPENING: &[u8] = b"\xa1\x6aCheckpoint\x9f";
pub(super) const CLOSING: &[u8] = b"\xff";

/// What a checkpoint still lacks, in the order in which it is written.
#[derive(Debug)]
pub(super) struct Scan {
    connections: BTreeSet<ConnectionId>,
    consumers: vec::IntoIter<ConsumerId>,
    settings: vec::IntoIter<Rc<Setting>>,
    exchanges: vec::IntoIter<ExchangeId>,
    /// The exchanges once more, for the bindings to them.
    bound_exchanges: vec::IntoIter<ExchangeId>,
    queues: vec::IntoIter<QueueId>,
    bindings: Option<Bindings>,
    /// In order. A binding from a later exchange is left out, as that exchange is.
    sources: Vec<ExchangeId>,
}

/// The bindings to one destination, which may be more than a slice.
#[derive(Debug)]
struct Bindings {
    to: Destination,
    after: Option<(ExchangeId, Rule)>,
}

/// A whole checkpoint, as it reads back after being written in slices of this size.
pub fn checkpoint(broker: &Broker, now: Now, slice_bytes: usize) -> Box<Checkpoint> {
    let mut out = Vec::new();
    let mut scan = Scan::begin(broker, now, &mut out);
    while !scan.write_slice(broker, out.len() + slice_bytes, &mut out) {}
    encode(&Part::Complete(now.monotonic_ms), &mut out);
    out.extend(CLOSING);
    match Entry::parse_all(&out).map(|mut entries| entries.pop()) {
        Ok(Some(Entry::Checkpoint(checkpoint))) => checkpoint,
        other => unreachable!("a checkpoint reads back as {other:?}"),
    }
}

impl Scan {
    pub fn begin(broker: &Broker, now: Now, out: &mut Vec<u8>) -> Self {
        out.extend(OPENING);
        encode(&Part::Begin(now), out);
        encode(&Part::LiveSettings(broker.live_settings()), out);
        let engine = broker.engine();
        let sources: Vec<_> = engine.topology().exchanges().map(|(id, _)| id).collect();
        Self {
            connections: BTreeSet::from_iter(sessions::connection_ids(broker.sessions())),
            consumers: Vec::from_iter(broker.sessions().all_consumer_ids()).into_iter(),
            settings: engine.settings().shared().into_iter(),
            exchanges: sources.clone().into_iter(),
            bound_exchanges: sources.clone().into_iter(),
            queues: Vec::from_iter(engine.topology().queue_ids()).into_iter(),
            bindings: None,
            sources,
        }
    }

    /// Writes a connection now, unless it has had its turn. Its bytes so far must be in the
    /// checkpoint before more of them are recorded.
    pub fn write_connection(&mut self, broker: &Broker, id: ConnectionId, out: &mut Vec<u8>) {
        if self.connections.remove(&id)
            && let Some(mut it) =
                sessions::connection(broker.sessions(), id, broker.engine().topology())
        {
            passwords::blank_frames(&mut it.unhandled, it.frame_max_bytes);
            encode(&Part::Connection(it), out);
        }
    }

    /// Writes until `out` has `slice_bytes`. Says whether all is written.
    pub fn write_slice(&mut self, broker: &Broker, slice_bytes: usize, out: &mut Vec<u8>) -> bool {
        let (engine, topology) = (broker.engine(), broker.engine().topology());
        while out.len() < slice_bytes {
            if let Some(&id) = self.connections.first() {
                self.write_connection(broker, id, out);
            } else if let Some(id) = self.consumers.next() {
                if let Some((connection, channel, it)) =
                    sessions::consumer(broker.sessions(), id, topology)
                {
                    encode(&Part::Consumer(connection, channel, it), out);
                }
            } else if let Some(setting) = self.settings.next() {
                encode(&Part::Definition(Definition::Setting(without_secret(&setting))), out);
            } else if let Some(id) = self.exchanges.next() {
                write_exchange(topology, id, out);
            } else if let Some(bindings) = self.bindings.take() {
                self.bindings = bindings.write(topology, &self.sources, slice_bytes, out);
            } else if let Some(id) = self.bound_exchanges.next() {
                self.bindings = has_exchange(topology, id)
                    .then_some(Bindings { to: Destination::Exchange(id), after: None });
            } else if let Some(id) = self.queues.next() {
                self.bindings = write_queue(engine, id, out)
                    .then_some(Bindings { to: Destination::Queue(id), after: None });
            } else {
                return true;
            }
        }
        false
    }
}

impl Bindings {
    /// Returns what is left, once `out` has `slice_bytes`.
    fn write(
        self,
        topology: &Topology,
        sources: &[ExchangeId],
        slice_bytes: usize,
        out: &mut Vec<u8>,
    ) -> Option<Self> {
        let is_exclusive = match self.to {
            to if !topology.exists(to) => return None,
            Destination::Queue(id) => topology.queue(id).definition.owner.is_some(),
            Destination::Exchange(_) => false,
        };
        let rules = topology.rules_after(self.to, self.after.as_ref());
        for (source, rule) in rules.filter(|(source, _)| sources.binary_search(source).is_ok()) {
            let spec = topology.binding_spec(source, self.to, rule);
            match is_exclusive {
                true => encode(&Part::ExclusiveBinding(spec), out),
                false => encode(&Part::Definition(Definition::Binding(spec)), out),
            }
            if out.len() >= slice_bytes {
                return Some(Self { to: self.to, after: Some((source, rule.clone())) });
            }
        }
        None
    }
}

fn without_secret(setting: &Setting) -> Setting {
    let mut setting = setting.clone();
    match &mut setting {
        Setting::User(it) => it.password.iter_mut().for_each(|it| it.bytes = Secret::default()),
        Setting::Parameter(it) => (it.value, it.link) = (Secret::default(), None),
        _ => {}
    }
    setting
}

/// Whether it exists, and not only until its deleted vhost is emptied.
fn has_exchange(topology: &Topology, id: ExchangeId) -> bool {
    topology.has_exchange(id) && {
        let vhost = topology.exchange(id).vhost;
        topology.find_vhost(&topology.vhost(vhost).name) == Some(vhost)
    }
}

fn write_exchange(topology: &Topology, id: ExchangeId, out: &mut Vec<u8>) {
    if !has_exchange(topology, id) || topology.exchange(id).definition.is_built_in() {
        return;
    }
    let (vhost, it) = (topology.exchange(id).vhost, &topology.exchange(id).definition);
    let spec = ExchangeSpec {
        vhost: (*topology.vhost(vhost).name).into(),
        name: (*it.name).into(),
        kind: (*it.kind).into(),
        durable: it.durable,
        auto_delete: it.auto_delete,
        internal: it.internal,
        arguments: it.arguments.clone(),
    };
    encode(&Part::Definition(Definition::Exchange(spec)), out);
}

/// Writes a queue and its backlog. Says whether it is one that bindings can lead to.
fn write_queue(engine: &Engine, id: QueueId, out: &mut Vec<u8>) -> bool {
    if !engine.has_queue(id) || engine.topology().queue(id).definition.is_reply_queue() {
        return false;
    }
    let (entry, queue) = (engine.topology().queue(id), engine.queue(id));
    let (vhost, it) = (&*engine.topology().vhost(entry.vhost).name, &entry.definition);
    let backlog = |messages| Backlog {
        vhost: vhost.into(),
        name: (*it.name).into(),
        messages,
        body_bytes: queue.ready_bytes(),
    };
    if entry.is_delay_queue {
        if queue.all_messages() > 0 {
            encode(&Part::Delayed(backlog(queue.all_messages())), out);
        }
        return false;
    } else if queue.ready_messages() > 0 {
        encode(&Part::Backlog(backlog(queue.ready_messages())), out);
    }
    let mut spec = QueueSpec {
        vhost: vhost.into(),
        name: (*it.name).into(),
        durable: it.durable,
        auto_delete: it.auto_delete,
        arguments: it.arguments.clone(),
    };
    if let Some(owner) = it.owner {
        encode(&Part::ExclusiveQueue(ExclusiveQueue { spec, owner, bindings: Vec::new() }), out);
        return true;
    }
    // Left unsaid, the type would be the vhost's default when the queue is declared again.
    let default = engine.settings().vhost(vhost).and_then(|it| it.default_queue_type.as_deref());
    let kind = entry.queue_type.name();
    if default.is_some_and(|it| it != kind) && spec.arguments.view().get("x-queue-type").is_none() {
        spec.arguments.push("x-queue-type", Value::text(kind));
    }
    encode(&Part::Definition(Definition::Queue(spec)), out);
    true
}
