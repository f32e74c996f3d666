//! The keys that a queue or an exchange has seen, and whether it must still know one.
//!
//! The broker has some freedom: expired keys may count towards a cache's size until they are swept,
//! and memory may run short. So a key is known, doubtful or forgotten.

use std::fmt;
use std::rc::Rc;

use leveret_core::wire::{Properties, Value};

use super::ids::MessageId;
use super::values::{TEN_YEARS_MS, integer};

pub(super) const FLAG: &str = "x-message-deduplication";
const KEY_HEADER: &str = "x-deduplication-header";
const DEFAULT_TTL_MS: u64 = 600_000;

/// What deduplicates. One message stays in one vhost, so a name is enough.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gate {
    Queue(String),
    Exchange(String),
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(name) => write!(f, "queue {name:?}"),
            Self::Exchange(name) => write!(f, "exchange {name:?}"),
        }
    }
}

/// How a queue or an exchange deduplicates.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules<'a> {
    /// Without one, the key is the `message-id`.
    header: Option<&'a [u8]>,
    size: Option<u64>,
    ttl_ms: Option<u64>,
}

/// A positive integer, or a string of digits that spells one.
fn positive(value: Value<'_>) -> Option<u64> {
    let digits = value.as_str().filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
    let number = integer(value).or_else(|| digits?.parse().ok())?;
    (number > 0).then_some(number as u64)
}

impl<'a> Rules<'a> {
    /// `None` if one of the arguments is invalid. It does not ask whether deduplication is on.
    pub(super) fn of(argument: impl Fn(&str) -> Option<Value<'a>>) -> Option<Self> {
        let number = |name| argument(name).map_or(Some(None), |it| positive(it).map(Some));
        let (size, ttl_ms) = (number("x-cache-size")?, number("x-cache-ttl")?);
        let header = match (argument(KEY_HEADER), argument("x-deduplication-property")) {
            (None, None) => Some(KEY_HEADER.as_bytes()),
            (Some(Value::String(name)), None) if name.len() < 256 => Some(name),
            (None, Some(Value::String(b"message-id" | b"message_id"))) => None,
            _ => return None,
        };
        let is_kept_somewhere = argument("x-cache-persistence")
            .is_none_or(|it| matches!(it.as_str(), Some("memory" | "disk")));
        let ttl_ms = ttl_ms.or(size.is_none().then_some(DEFAULT_TTL_MS));
        (is_kept_somewhere && ttl_ms <= Some(TEN_YEARS_MS as u64)).then_some(Self {
            header,
            size,
            ttl_ms,
        })
    }

    /// Equal for equal keys. `None` for a message that has no key.
    pub(super) fn key_of(self, properties: Properties<'_>) -> Option<Key> {
        let value = match self.header {
            Some(name) => properties.headers?.get(name)?,
            None => Value::String(properties.message_id?),
        };
        let text = match (value, integer(value)) {
            (Value::Void | Value::String([]) | Value::Bytes([]), _) => return None,
            (Value::String(bytes) | Value::Bytes(bytes), _) => {
                format!("\"{}\"", bytes.escape_ascii())
            }
            (_, Some(number)) => number.to_string(),
            _ => format!("{value:?}"),
        };
        let own_ms = properties
            .headers
            .and_then(|it| positive(it.get("x-cache-ttl")?))
            .filter(|&ms| ms <= TEN_YEARS_MS as u64);
        Some(Key { text: text.into(), ttl_ms: own_ms.or(self.ttl_ms), cache_size: self.size })
    }
}

/// A message's key, with the limits that hold when it is added.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Key {
    pub text: Rc<str>,
    ttl_ms: Option<u64>,
    cache_size: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Memory {
    Forgotten,
    Doubtful,
    Known,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    text: Rc<str>,
    expires_at_ms: u64,
    memory: Memory,
    /// The message that brought it, and whether the key goes to disk with that.
    pub original: MessageId,
    pub is_stored: bool,
    pub has_survived_restart: bool,
    /// The index of the event in the history at which it was added.
    pub event: usize,
}

/// Every key that was ever added, oldest first. Snapshots share them until they change.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Cache(Rc<Vec<Entry>>);

impl Entry {
    pub(super) fn new(key: &Key, original: MessageId, event: usize, clock_ms: u64) -> Self {
        Self {
            text: key.text.clone(),
            expires_at_ms: key.ttl_ms.map_or(u64::MAX, |ms| clock_ms.saturating_add(ms)),
            memory: Memory::Known,
            original,
            is_stored: false,
            has_survived_restart: false,
            event,
        }
    }

    /// `evicted_at` is the last event at which keys were evicted for lack of memory.
    pub fn memory(&self, clock_ms: u64, evicted_at: Option<usize>) -> Memory {
        match self.expires_at_ms <= clock_ms {
            true => Memory::Forgotten,
            false if evicted_at > Some(self.event) => self.memory.min(Memory::Doubtful),
            false => self.memory,
        }
    }

    pub fn key_bytes(&self) -> usize {
        self.text.len()
    }
}

impl Cache {
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    /// The latest entry for `key` that the broker may still have.
    pub(super) fn find(&self, key: &Key, clock_ms: u64) -> Option<&Entry> {
        let is_it =
            |it: &&Entry| it.text == key.text && it.memory(clock_ms, None) > Memory::Forgotten;
        self.0.iter().rfind(is_it)
    }

    /// The least and the most keys that the broker may hold. It need not have swept expired ones.
    pub fn count(&self, clock_ms: u64, evicted_at: Option<usize>) -> (usize, usize) {
        let known = self.0.iter().filter(|it| it.memory(clock_ms, evicted_at) == Memory::Known);
        (known.count(), self.0.iter().filter(|it| it.memory > Memory::Forgotten).count())
    }

    pub(super) fn add(&mut self, key: &Key, entry: Entry, clock_ms: u64) {
        let entries = Rc::make_mut(&mut self.0);
        // How many newer keys there may be, and how many there surely are.
        let (size, mut at_most, mut at_least) = (key.cache_size.unwrap_or(u64::MAX), 1, 1);
        let mut counted = Vec::new();
        for old in entries.iter_mut().rev() {
            if old.text == key.text || at_least >= size {
                old.memory = Memory::Forgotten;
            } else if at_most >= size {
                old.memory = old.memory.min(Memory::Doubtful);
            }
            at_most += 1;
            let is_live = old.memory(clock_ms, None) > Memory::Forgotten;
            if is_live
                && !old.has_survived_restart
                && key.cache_size.is_some()
                && !counted.contains(&old.text)
            {
                at_least += 1;
                counted.push(old.text.clone());
            }
        }
        entries.push(entry);
    }

    /// The journal does not say when a key was dropped, and a checkpoint may have one that the
    /// journal lacks. `latest_ms` is the furthest that the clock has ever been.
    pub(super) fn restart(&mut self, latest_ms: u64) {
        for it in Rc::make_mut(&mut self.0) {
            it.has_survived_restart = true;
            if !it.is_stored || it.memory(latest_ms, None) == Memory::Forgotten {
                it.memory = Memory::Doubtful;
            }
        }
    }
}
