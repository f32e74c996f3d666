//! What is stored of a client: its session, if that is persistent, and its will.

use alloc::boxed::Box;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Bound;

use sha2::{Digest, Sha256};

use crate::engine::{Engine, ValueKind, Values};
use crate::ids::{QueueId, VhostId};
use crate::mqtt::{self, Properties, Property, Reason, topic};
use crate::wire::{OwnedTable, Table, Value};

const QUEUE_PREFIX: &str = "mqtt-subscription-";
/// Sessions cannot be paged out, so together they may take only this share of the memory limit.
const SHARE_DIVISOR: usize = 8;
/// The most that a packet id adds to its client's id, in its key and its value.
const PACKET_BYTES: usize = 12;
pub(super) const NEVER_EXPIRES: u32 = u32::MAX;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::session) struct ClientKey {
    pub vhost: VhostId,
    pub id: Rc<str>,
}

impl ClientKey {
    /// An id that does not fit is cut, and its hash follows.
    pub fn queue_name(&self) -> String {
        let mut name = format!("{QUEUE_PREFIX}{}", self.id);
        if name.len() >= u8::MAX.into() {
            let hash: String =
                Sha256::digest(&*self.id)[..16].iter().map(|it| format!("{it:02x}")).collect();
            name.truncate(name.floor_char_boundary(usize::from(u8::MAX) - hash.len()));
            // No id that fits gives a name this long.
            while name.len() + hash.len() < u8::MAX.into() {
                name.push('~');
            }
            name += &hash;
        }
        name
    }

    /// That of a persistent session.
    pub fn stored_queue(&self, engine: &Engine) -> Option<QueueId> {
        let topology = engine.topology();
        let id = topology.find_any_queue(self.vhost, &self.queue_name())?;
        topology.queue(id).definition.is_of_session().then_some(id)
    }

    /// No client id has a zero byte.
    fn packet_key(&self, id: &[u8]) -> Vec<u8> {
        [self.id.as_bytes(), &[0], id].concat()
    }

    /// The session's packet ids of this kind, with their values.
    pub(super) fn packets(&self, kind: ValueKind, engine: &Engine) -> Vec<(u16, Rc<[u8]>)> {
        let prefix = self.packet_key(&[]);
        let rest = engine.values().from(self.vhost, kind, Bound::Included(&prefix));
        let id_of =
            |key: &[u8]| Some(u16::from_be_bytes(key.strip_prefix(&*prefix)?.try_into().ok()?));
        rest.map_while(|(key, value)| Some((id_of(key)?, value.clone()))).collect()
    }

    pub(super) fn set_packet(
        &self,
        kind: ValueKind,
        id: u16,
        value: Option<&[u8]>,
        engine: &mut Engine,
    ) {
        let key = self.packet_key(&id.to_be_bytes());
        match value {
            Some(value) => engine.edit_values().put(self.vhost, kind, &key, value),
            None => _ = engine.edit_values().remove(self.vhost, kind, &key),
        }
    }
}

fn share_bytes(engine: &Engine) -> usize {
    engine.memory().limit_bytes / SHARE_DIVISOR
}

fn free_bytes(engine: &Engine) -> usize {
    let kinds = [ValueKind::Client, ValueKind::Received, ValueKind::Sent];
    share_bytes(engine)
        .saturating_sub(kinds.map(|it| engine.values().memory_bytes(it)).iter().sum())
}

fn check_fits(size_bytes: usize, free_bytes: usize) -> mqtt::Result {
    match Values::size_of(&[], &[]) + size_bytes <= free_bytes {
        true => Ok(()),
        false => Err(Reason::QuotaExceeded
            .because("MQTT sessions have filled their share of the memory limit")),
    }
}

/// Refuses to store so much more for sessions.
pub(super) fn check_room(size_bytes: usize, engine: &Engine) -> mqtt::Result {
    check_fits(size_bytes, free_bytes(engine))
}

/// For a client that has a session, and may bring a will again. Packet ids do not count, since it must connect
/// to be rid of its own.
pub(super) fn check_room_to_return(size_bytes: usize, engine: &Engine) -> mqtt::Result {
    let used_bytes = engine.values().memory_bytes(ValueKind::Client);
    check_fits(size_bytes, (2 * share_bytes(engine)).saturating_sub(used_bytes))
}

/// How many more packet ids of this client fit in the share.
pub(super) fn free_packet_ids(key: &ClientKey, engine: &Engine) -> usize {
    free_bytes(engine) / Values::size_of(key.id.as_bytes(), &[0; PACKET_BYTES])
}

#[derive(Debug, Clone)]
pub(in crate::session) struct Will {
    pub qos: u8,
    pub retain: bool,
    pub topic: Box<str>,
    pub payload: Box<[u8]>,
    /// They have been checked.
    properties: Box<[u8]>,
}

impl Will {
    pub fn of(it: mqtt::Will) -> Self {
        let (topic, payload, properties) =
            (it.topic.into(), it.payload.into(), it.properties.as_bytes().into());
        Self { qos: it.qos, retain: it.retain, topic, payload, properties }
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::parse(&self.properties, &mqtt::Will::PROPERTIES).unwrap_or_default()
    }

    fn encode(&self) -> OwnedTable {
        OwnedTable::new()
            .with("qos", Value::U8(self.qos))
            .with("retain", Value::Bool(self.retain))
            .with("topic", Value::text(&self.topic))
            .with("payload", Value::Bytes(&self.payload))
            .with("properties", Value::Bytes(&self.properties))
    }

    fn decode(table: Table) -> Option<Self> {
        let bytes =
            |key| if let Value::Bytes(it) = table.get(key)? { Some(Box::from(it)) } else { None };
        let topic = mqtt::as_text(table.get("topic")?.as_str()?.as_bytes())
            .filter(|it| topic::is_name(it.as_bytes()))?;
        Some(Self {
            qos: table.get("qos")?.as_integer()?.clamp(0, 2) as u8,
            retain: table.get("retain")? == Value::Bool(true),
            topic: topic.into(),
            payload: bytes("payload")?,
            properties: bytes("properties")?,
        })
    }
}

#[derive(Debug, Default)]
pub(in crate::session) struct Record {
    pub user: String,
    /// The user's rights were in a token, which is not kept.
    pub is_of_token: bool,
    /// Its queue and its packet ids are stored. A later connection may have set its expiry to 0.
    pub is_persistent: bool,
    pub expiry_s: u32,
    /// If that queue is gone, an operator has deleted the session.
    pub has_queue: bool,
    /// When its last connection ended, by the clock of queues.
    pub left_at_ms: Option<u64>,
    pub will: Option<Will>,
}

impl Record {
    pub fn load(key: &ClientKey, engine: &Engine) -> Option<Self> {
        let table =
            Table::parse(engine.values().get(key.vhost, ValueKind::Client, key.id.as_bytes())?)
                .ok()?;
        let flag = |name| table.get(name) == Some(Value::Bool(true));
        Some(Self {
            user: table.get("user")?.as_str()?.into(),
            is_of_token: flag("token"),
            is_persistent: flag("persistent"),
            expiry_s: table.get("expiry")?.as_integer()?.try_into().ok()?,
            has_queue: flag("queue"),
            left_at_ms: table.get("left").and_then(|it| it.as_integer()?.try_into().ok()),
            will: if let Some(Value::Table(it)) = table.get("will") {
                Will::decode(it)
            } else {
                None
            },
        })
    }

    /// `None` if there is nothing to store.
    pub(super) fn encode(&self) -> Option<OwnedTable> {
        let will = self.will.as_ref().map(Will::encode);
        let fields = [
            ("user", Some(Value::text(&self.user))),
            ("token", self.is_of_token.then_some(Value::Bool(true))),
            ("persistent", Some(Value::Bool(self.is_persistent))),
            ("expiry", Some(Value::U32(self.expiry_s))),
            ("queue", Some(Value::Bool(self.has_queue))),
            ("left", self.left_at_ms.map(|it| Value::I64(it.cast_signed()))),
            ("will", will.as_ref().map(|it| Value::Table(it.view()))),
        ];
        (self.is_persistent || will.is_some())
            .then(|| fields.into_iter().filter_map(|(key, it)| Some((key, it?))).collect())
    }

    pub(super) fn store(&self, key: &ClientKey, engine: &mut Engine) {
        let (mut values, id) = (engine.edit_values(), key.id.as_bytes());
        match self.encode() {
            Some(table) => values.put(key.vhost, ValueKind::Client, id, table.view().as_bytes()),
            None => _ = values.remove(key.vhost, ValueKind::Client, id),
        }
    }

    /// Changes the record, if there is one.
    pub(super) fn update(key: &ClientKey, engine: &mut Engine, change: impl FnOnce(&mut Self)) {
        if let Some(mut record) = Self::load(key, engine) {
            change(&mut record);
            record.store(key, engine);
        }
    }

    fn after(&self, seconds: u32) -> Option<u64> {
        Some(self.left_at_ms?.saturating_add(u64::from(seconds) * 1000))
    }

    pub fn expires_at_ms(&self) -> Option<u64> {
        self.after(self.expiry_s).filter(|_| self.expiry_s != NEVER_EXPIRES)
    }

    pub(super) fn will_due_ms(&self) -> Option<u64> {
        self.after(self.will.as_ref()?.properties().number(Property::WillDelay).unwrap_or(0))
    }

    /// When its will or its end is due.
    pub(super) fn due_ms(&self) -> Option<u64> {
        self.will_due_ms().into_iter().chain(self.expires_at_ms()).min()
    }
}
