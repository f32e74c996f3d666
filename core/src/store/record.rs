//! What journals and checkpoints are made of. A checkpoint is the shortest run of records that
//! rebuilds the broker, so one replay serves both.

use alloc::vec::Vec;

use crate::blob::Extent;
use crate::message::Message;
use crate::wire::{DecodeError, Field, LongBytes, Reader, Table};

/// A number in as few bytes as it needs, seven bits to a byte, lowest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Var(pub u64);

impl Field<'_> for Var {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte: u8 = reader.read()?;
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(Self(value));
            }
        }
        Err(DecodeError::TrailingBytes)
    }

    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let mut rest = self.0;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

impl Field<'_> for bool {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(reader.read::<u8>()? != 0)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
}

/// Declares a struct that is stored as its fields in order.
macro_rules! stored_struct {
    ($name:ident $(<$life:lifetime>)? { $($field:ident),* }) => {
        impl<'a> Field<'a> for $name $(<$life>)? {
            #[inline]
            fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                Ok(Self { $($field: reader.read()?),* })
            }

            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$field.encode(out);)*
            }
        }
    };
}

/// Its `index_len` is in [`Record::IndexedPage`].
impl Field<'_> for Extent {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (file, offset) = (reader.read()?, reader.read()?);
        Ok(Self { file, offset, len: reader.read()?, checksum: reader.read()?, index_len: 0 })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.file.encode(out);
        self.offset.encode(out);
        self.len.encode(out);
        self.checksum.encode(out);
    }
}

/// Identifies a durable queue on disk. An id is never used twice, so an old ack cannot apply to a
/// later queue of the same name.
pub(crate) type StoredId = Var;

/// One message in one queue.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredEntry {
    pub queue: StoredId,
    pub position: Var,
    /// Lets a replay keep a queue's size right without reading the message.
    pub body_bytes: Var,
}
stored_struct!(StoredEntry { queue, position, body_bytes });

#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredBinding<'a> {
    pub vhost: &'a str,
    pub source: &'a str,
    pub to_queue: bool,
    pub destination: &'a str,
    pub key: &'a [u8],
    pub arguments: Table<'a>,
}
stored_struct!(StoredBinding<'a> { vhost, source, to_queue, destination, key, arguments });

/// A page in a checkpoint of format 1 or 2.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredPage<'a> {
    pub queue: StoredId,
    pub first: Var,
    pub len: u16,
    pub extent: Extent,
    /// The extent is one message, not a packed run.
    pub single: bool,
    /// Its messages may have been delivered before a crash.
    pub suspect: bool,
    /// The persistent messages that are not settled, and the size of their bodies.
    pub count: u16,
    pub body_bytes: Var,
    /// One more than the earliest deadline among them, or 0 for none.
    pub deadline_ms: Var,
    /// A [`Var`] for each of the first messages: 0 if it is settled, else 1 + its requeue count.
    pub slots: LongBytes<'a>,
}
stored_struct!(StoredPage<'a> {
    queue, first, len, extent, single, suspect, count, body_bytes, deadline_ms, slots
});

/// A key of deduplication.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredKey<'a> {
    pub bytes: LongBytes<'a>,
    /// When it was added, or 0 in a checkpoint. Keys that had expired by then make room first.
    pub seen_ms: Var,
    /// One more than the time at which it expires, or 0 for never.
    pub expires_ms: Var,
    /// The size to which it cuts its cache, or 0 for none.
    pub max_keys: Var,
}
stored_struct!(StoredKey<'a> { bytes, seen_ms, expires_ms, max_keys });

macro_rules! records {
    ($($(#[$doc:meta])* $tag:literal $name:ident { $($field:ident: $kind:ty),* })*) => {
        #[derive(Debug, Clone, Copy)]
        pub(crate) enum Record<'a> {
            $($(#[$doc])* $name { $($field: $kind),* },)*
        }

        impl<'a> Field<'a> for Record<'a> {
            #[inline]
            fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                match reader.read()? {
                    $($tag => Ok(Self::$name { $($field: reader.read()?),* }),)*
                    other => Err(DecodeError::UnknownFieldType(other)),
                }
            }

            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name { $($field),* } => {
                        out.push($tag);
                        $($field.encode(out);)*
                    })*
                }
            }
        }
    };
}

records! {
    /// The last record of a file. The next records are in this journal.
    1 Continue { journal: Var }
    /// The broker has started, and may have served clients from here on.
    2 Started {}
    /// The broker has stopped cleanly, so no change is missing before this record.
    3 Stopped {}
    /// No queue has had this id or a later one.
    4 NextQueueId { id: StoredId }
    /// The clock of queues, by which all deadlines are given, and the wall clock at one moment.
    5 Clock { queue_ms: Var, wall_ms: Var }

    10 Exchange {
        vhost: &'a str, name: &'a str, kind: &'a str, auto_delete: bool, internal: bool,
        arguments: Table<'a>
    }
    11 DeleteExchange { vhost: &'a str, name: &'a str }
    12 Queue { id: StoredId, vhost: &'a str, name: &'a str, auto_delete: bool, arguments: Table<'a> }
    13 DeleteQueue { id: StoredId }
    14 Bind { binding: StoredBinding<'a> }
    15 Unbind { binding: StoredBinding<'a> }
    /// The queue in which the messages of a delayed exchange wait.
    16 DelayQueue { id: StoredId, vhost: &'a str, exchange: &'a str }
    /// A vhost, user, permission, limit, policy or parameter.
    17 Setting { fields: Table<'a> }
    18 DeleteSetting { fields: Table<'a> }

    /// The message for the `Enqueue` records that follow it.
    20 Message { shared: bool, record: LongBytes<'a> }
    /// One more than the deadline, or 0 for none. A stream has the time of arrival instead.
    21 Enqueue { queue: StoredId, position: Var, deadline_ms: Var }
    22 Settle { entry: StoredEntry }
    /// A consumer requeued the message.
    23 Return { entry: StoredEntry }
    /// The message is unacked, and survives the `Purge` that follows.
    24 Spare { entry: StoredEntry }
    25 Purge { queue: StoredId }
    26 Page { page: StoredPage<'a> }
    /// The message is in back-off, unless a later record is about it.
    27 BackOff { entry: StoredEntry, until_ms: Var }
    /// The message waits to be dead-lettered, unless a later record is about it.
    28 Death { entry: StoredEntry, reason: u8 }
    /// The message is ready again, after a `BackOff` or a `Death`.
    29 Revive { entry: StoredEntry }

    // Format 2 added those below.
    /// Ends a long batch. Holds the batch's running checksum, as a `u32`, after each full block.
    6 BlockChecksums { checksums: LongBytes<'a> }
    /// Starts a batch of a journal. How many `Enqueue`s and changes of settings precede it in its file.
    7 Totals { messages: Var, settings: Var }
    /// A `Page` with an index of this size on each side.
    30 IndexedPage { page: StoredPage<'a>, index_len: u16 }
    /// The messages from this position on have a shorter TTL than those before.
    31 TtlChange { queue: StoredId, position: Var }

    // Format 3 added those below, and writes no `Page` or `IndexedPage`.
    /// The [entries](super::Entry) of some of a lane's pages and lists, in order.
    32 Entries { queue: StoredId, entries: LongBytes<'a> }
    /// The next message in the lane of this position gets it, or a later one.
    33 Tail { queue: StoredId, position: Var }
    /// All of a queue's messages in back-off, or else all its held dead letters, are ready again.
    34 ReviveAll { queue: StoredId, held: bool }
    /// Stored lists need so many bytes of this file of pages.
    35 ListedBytes { file: Var, bytes: Var }
    /// A stored list that no queue has any more, and that still counts in `ListedBytes`.
    36 DiscardedList { extent: Extent, mirror_file: Var, mirror_offset: Var }
    /// Precedes a stream's entries. All offsets below `first` have been trimmed.
    37 Stream { queue: StoredId, first: Var, last_arrival_ms: Var }
    /// A stream's messages up to this one are gone. The size is that of all their bodies.
    38 Trim { entry: StoredEntry }
    /// Where the consumers with this tag resume.
    39 Offset { queue: StoredId, tag: &'a str, offset: Var, was_resumed: bool }
    40 QueueKey { queue: StoredId, key: StoredKey<'a> }
    41 ExchangeKey { vhost: &'a str, exchange: &'a str, key: StoredKey<'a> }
    42 Pause { queue: StoredId, is_paused: bool }
    /// A retained message, or a part of an MQTT session.
    43 Value { vhost: &'a str, kind: u8, key: LongBytes<'a>, value: LongBytes<'a> }
    44 DeleteValue { vhost: &'a str, kind: u8, key: LongBytes<'a> }
}

impl<'a> Record<'a> {
    /// The message in a queue that the record is about, if it is about one that was there before.
    #[inline]
    pub fn entry(self) -> Option<StoredEntry> {
        match self {
            Self::Settle { entry }
            | Self::Return { entry }
            | Self::Spare { entry }
            | Self::BackOff { entry, .. }
            | Self::Death { entry, .. }
            | Self::Trim { entry }
            | Self::Revive { entry } => Some(entry),
            _ => None,
        }
    }

    /// The page that a record of either kind describes.
    pub fn page(self) -> Option<StoredPage<'a>> {
        match self {
            Self::Page { page } => Some(page),
            Self::IndexedPage { page, index_len } => {
                Some(StoredPage { extent: Extent { index_len, ..page.extent }, ..page })
            }
            _ => None,
        }
    }

    /// Encodes a [`Record::Message`] up to the message itself, which can then be written without a copy.
    #[inline]
    pub(super) fn encode_message_prefix(message: Message, shared: bool, out: &mut Vec<u8>) {
        Record::Message { shared, record: LongBytes(&[]) }.encode(out);
        out.truncate(out.len() - size_of::<u32>());
        u32::try_from(message.record().len()).expect("a message is under 4 GiB").encode(out);
    }
}
