//! What several kinds of step have in common, and what a step says about the disk.

use leveret_core::DiskReply;

use super::choices::DiskFault;
use super::table::{Ack, DeclareQueue, Disk, Nack, Op, PutQueue, Reject};
use crate::scenario::value::Value;

impl Op {
    pub fn needs_storage(&self) -> bool {
        matches!(
            self,
            Self::Restart(_)
                | Self::Kill(_)
                | Self::Crash(_)
                | Self::DiskLatency(_)
                | Self::DiskHang(_)
                | Self::DiskSpace(_)
                | Self::DiskError(_)
                | Self::Damage(_)
        )
    }

    /// Whether it declares a queue of this type, or makes that a vhost's default.
    pub fn names_queue_type(&self, kind: &str) -> bool {
        match self {
            Self::DeclareQueue(DeclareQueue { args, .. })
            | Self::PutQueue(PutQueue { args, .. }) => {
                args.0.contains(&("x-queue-type".into(), Value::Text(kind.into())))
            }
            Self::PutVhost(it) => it.queue_type.as_deref() == Some(kind),
            _ => false,
        }
    }

    /// How an ack, a nack or a reject names its delivery.
    pub fn settled(&self) -> Option<Settled> {
        let (Self::Ack(Ack { nth, id, tag, .. })
        | Self::Nack(Nack { nth, id, tag, .. })
        | Self::Reject(Reject { nth, id, tag, .. })) = self
        else {
            return None;
        };
        Some(match (tag, id) {
            (Some(tag), _) => Settled::Tag(*tag),
            (None, Some(id)) => Settled::Message(id.clone()),
            (None, None) => Settled::Nth(*nth),
        })
    }

    /// The flag by which a settlement follows its message to another channel.
    pub fn anywhere(&mut self) -> Option<&mut bool> {
        match self {
            Self::Ack(Ack { anywhere, id: Some(_), .. })
            | Self::Nack(Nack { anywhere, id: Some(_), .. })
            | Self::Reject(Reject { anywhere, id: Some(_), .. }) => Some(anywhere),
            _ => None,
        }
    }

    pub fn set_settled(&mut self, settled: Settled) {
        if let Self::Ack(Ack { nth, id, tag, .. })
        | Self::Nack(Nack { nth, id, tag, .. })
        | Self::Reject(Reject { nth, id, tag, .. }) = self
        {
            (*nth, *id, *tag) = match settled {
                Settled::Nth(nth) => (nth, None, None),
                Settled::Message(id) => (0, Some(id), None),
                Settled::Tag(tag) => (0, None, Some(tag)),
            };
        }
    }
}

/// A way to name a delivery.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Settled {
    /// By its place among the channel's outstanding ones.
    Nth(u32),
    /// By its `message-id`.
    Message(String),
    Tag(u64),
}

impl Disk {
    /// What a reply says about the disk, as opposed to its files.
    pub fn without_contents(reply: &DiskReply) -> Self {
        let (fault, free) = match *reply {
            DiskReply::Full => (DiskFault::Full, None),
            DiskReply::Failed(_) => (DiskFault::Failed, None),
            DiskReply::Unreadable(_) => (DiskFault::Unreadable, None),
            DiskReply::FreeBytes(free) => (DiskFault::None, Some(free)),
            _ => (DiskFault::None, None),
        };
        Self { fault, free, ..Self::default() }
    }

    /// Whether the reply says other things about the files than the virtual disk holds.
    pub fn changes_contents(&self) -> bool {
        self.files.is_some()
            || self.len.is_some()
            || [&self.flips, &self.zeros, &self.noise].iter().any(|it| !it.is_empty())
    }
}
