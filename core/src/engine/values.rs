//! What a protocol stores in a vhost besides queues: values by key, which the engine does not read.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Bound;

use crate::ids::VhostId;
use crate::log::Log;
use crate::memory::{Charge, Meter};
use crate::store::Record;
use crate::topology::Topology;
use crate::wire::LongBytes;

/// What an entry takes in a map and in the allocator, roughly.
const ENTRY_BYTES: usize = 112;

/// Each has keys of its own. Records hold these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ValueKind {
    Retained = 0,
    Client = 1,
    /// The packet ids of a persistent session, in each direction.
    Received = 2,
    Sent = 3,
}

impl ValueKind {
    const ALL: [Self; 4] = [Self::Retained, Self::Client, Self::Received, Self::Sent];

    pub(super) fn of_stored(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }
}

type Map = BTreeMap<Rc<[u8]>, Rc<[u8]>>;

/// They all stay in memory, and each checkpoint has them all.
#[derive(Debug)]
pub(crate) struct Values {
    maps: BTreeMap<(VhostId, ValueKind), Map>,
    bytes: [usize; ValueKind::ALL.len()],
    charge: Charge,
}

/// A value as it was when a snapshot began.
#[derive(Debug)]
pub(super) struct SharedValue {
    vhost: Rc<str>,
    kind: ValueKind,
    key: Rc<[u8]>,
    value: Rc<[u8]>,
}

impl SharedValue {
    pub fn record(&self) -> Record<'_> {
        let Self { vhost, kind, key, value } = self;
        Record::Value { vhost, kind: *kind as u8, key: LongBytes(key), value: LongBytes(value) }
    }

    pub fn size_bytes(&self) -> usize {
        self.key.len() + self.value.len()
    }
}

impl Values {
    pub(super) fn new(meter: &Meter) -> Self {
        Self { maps: BTreeMap::new(), bytes: Default::default(), charge: meter.charge(0) }
    }

    pub fn get(&self, vhost: VhostId, kind: ValueKind, key: &[u8]) -> Option<&Rc<[u8]>> {
        self.maps.get(&(vhost, kind))?.get(key)
    }

    /// In the order of their keys.
    pub fn from(
        &self,
        vhost: VhostId,
        kind: ValueKind,
        start: Bound<&[u8]>,
    ) -> impl Iterator<Item = (&Rc<[u8]>, &Rc<[u8]>)> {
        self.maps
            .get(&(vhost, kind))
            .into_iter()
            .flat_map(move |it| it.range::<[u8], _>((start, Bound::Unbounded)))
    }

    pub fn count(&self, vhost: VhostId, kind: ValueKind) -> usize {
        self.maps.get(&(vhost, kind)).map_or(0, Map::len)
    }

    /// The memory that one more would take.
    pub fn size_of(key: &[u8], value: &[u8]) -> usize {
        key.len() + value.len() + ENTRY_BYTES
    }

    /// In all vhosts.
    pub fn memory_bytes(&self, kind: ValueKind) -> usize {
        self.bytes[kind as usize]
    }

    /// Says whether there was one before.
    pub(super) fn set(
        &mut self,
        vhost: VhostId,
        kind: ValueKind,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> bool {
        let map = self.maps.entry((vhost, kind)).or_default();
        let old = match value {
            Some(value) => map.insert(key.into(), value.into()),
            None => map.remove(key),
        };
        if map.is_empty() {
            self.maps.remove(&(vhost, kind));
        }
        self.bytes[kind as usize] += value.map_or(0, |it| Self::size_of(key, it));
        self.bytes[kind as usize] -= old.as_ref().map_or(0, |it| Self::size_of(key, it));
        self.charge.set(self.bytes.iter().sum());
        old.is_some()
    }

    pub(super) fn forget_vhost(&mut self, id: VhostId) {
        for ((_, kind), map) in self.maps.extract_if(.., |&(vhost, _), _| vhost == id) {
            self.bytes[kind as usize] -=
                map.iter().map(|(key, it)| Self::size_of(key, it)).sum::<usize>();
        }
        self.charge.set(self.bytes.iter().sum());
    }

    pub(super) fn shared(&self, topology: &Topology) -> Vec<SharedValue> {
        let each = self.maps.iter().flat_map(|(&(vhost, kind), map)| {
            let vhost = Rc::<str>::from(&*topology.vhost(vhost).name);
            map.iter().map(move |(key, value)| SharedValue {
                vhost: vhost.clone(),
                kind,
                key: key.clone(),
                value: value.clone(),
            })
        });
        each.collect()
    }
}

/// Changes values, and journals that.
pub(crate) struct ValueWriter<'a> {
    pub(super) values: &'a mut Values,
    pub(super) topology: &'a Topology,
    pub(super) log: &'a mut Log,
}

impl ValueWriter<'_> {
    pub fn put(&mut self, id: VhostId, kind: ValueKind, key: &[u8], value: &[u8]) {
        self.values.set(id, kind, key, Some(value));
        let (vhost, kind) = (&*self.topology.vhost(id).name, kind as u8);
        self.log.append(Record::Value {
            vhost,
            kind,
            key: LongBytes(key),
            value: LongBytes(value),
        });
    }

    /// Says whether there was one.
    pub fn remove(&mut self, id: VhostId, kind: ValueKind, key: &[u8]) -> bool {
        let was_there = self.values.set(id, kind, key, None);
        if was_there {
            let (vhost, kind) = (&*self.topology.vhost(id).name, kind as u8);
            self.log.append(Record::DeleteValue { vhost, kind, key: LongBytes(key) });
        }
        was_there
    }
}
