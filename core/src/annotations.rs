//! What the broker stores with a message and shows to no client. Most messages have none of it.

use crate::wire::{Array, OwnedTable, Table, Value};

const BLIND_COPIES: &str = "bcc";
const RECENT_DEATHS: &str = "deaths";
const PUBLISHER: &str = "user";
const MQTT: &str = "mqtt";
const TURNS: &str = "turns";

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Annotations<'a> {
    /// The keys of its `BCC` header, by which it is routed again when it is dead-lettered or
    /// its delay ends.
    pub blind_copies: Array<'a>,
    /// How many of the first entries of `x-death` this broker has caused since the message was last
    /// published or moved. Only those can make a cycle.
    pub recent_deaths: usize,
    /// Who published a message that names its own dead-letter route. Empty for the host.
    pub publisher: Option<&'a str>,
    /// The encoded origin of a message that was published over MQTT.
    pub mqtt: &'a [u8],
    /// A checksum for each of MQTT's shared subscriptions that it was routed by, which names the member.
    /// They are big-endian, and in order.
    pub turns: &'a [[u8; 4]],
}

impl<'a> Annotations<'a> {
    pub fn read(table: Table<'a>) -> Self {
        let recent_deaths =
            table.get(RECENT_DEATHS).and_then(|it| it.as_integer()?.try_into().ok());
        let bytes = |name| if let Some(Value::Bytes(it)) = table.get(name) { it } else { &[] };
        Self {
            blind_copies: match table.get(BLIND_COPIES) {
                Some(Value::Array(keys)) => keys,
                _ => Array::default(),
            },
            recent_deaths: recent_deaths.unwrap_or(0),
            publisher: table.get(PUBLISHER).and_then(|it| it.as_str()),
            mqtt: bytes(MQTT),
            turns: bytes(TURNS).as_chunks().0,
        }
    }

    pub fn to_table(self) -> OwnedTable {
        let entries = [
            (
                BLIND_COPIES,
                self.blind_copies.iter().next().map(|_| Value::Array(self.blind_copies)),
            ),
            (
                RECENT_DEATHS,
                (self.recent_deaths > 0).then_some(Value::U32(self.recent_deaths as u32)),
            ),
            (PUBLISHER, self.publisher.map(Value::text)),
            (MQTT, (!self.mqtt.is_empty()).then_some(Value::Bytes(self.mqtt))),
            (TURNS, (!self.turns.is_empty()).then_some(Value::Bytes(self.turns.as_flattened()))),
        ];
        entries.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
