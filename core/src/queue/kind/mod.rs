//! The kinds of queue. They share the backlog, its paging and its records, and differ in how
//! messages enter and leave. A new kind is a file here and a variant of [`QueueKind`].

pub(super) mod classic;
pub(super) mod delay;
pub(super) mod stream;

use alloc::boxed::Box;

use super::feature::Features;
use super::feature::dead_letter::DeadLetters;
use classic::Classic;
use delay::Delay;
use stream::Stream;

#[derive(Debug)]
pub(super) enum QueueKind {
    Classic(Classic),
    Delay(Box<Delay>),
    Stream(Box<Stream>),
}

impl QueueKind {
    #[inline]
    pub fn features(&self) -> Option<&Features> {
        match self {
            Self::Classic(it) => it.features.as_deref(),
            Self::Delay(_) => None,
            Self::Stream(it) => Some(&it.features),
        }
    }

    pub fn features_mut(&mut self) -> Option<&mut Features> {
        match self {
            Self::Classic(it) => it.features.as_deref_mut(),
            Self::Delay(_) => None,
            Self::Stream(it) => Some(&mut it.features),
        }
    }

    /// The messages that wait to be republished, in a queue that republishes.
    #[inline]
    pub fn dead_letters(&self) -> Option<&DeadLetters> {
        match self {
            Self::Classic(it) => it.features.as_ref()?.dead_letters.as_ref(),
            Self::Delay(it) => Some(&it.due),
            Self::Stream(_) => None,
        }
    }

    pub fn dead_letters_mut(&mut self) -> Option<&mut DeadLetters> {
        match self {
            Self::Classic(it) => it.features.as_mut()?.dead_letters.as_mut(),
            Self::Delay(it) => Some(&mut it.due),
            Self::Stream(_) => None,
        }
    }

    #[inline]
    pub fn stream(&self) -> Option<&Stream> {
        if let Self::Stream(it) = self { Some(it) } else { None }
    }

    #[inline]
    pub fn stream_mut(&mut self) -> Option<&mut Stream> {
        if let Self::Stream(it) = self { Some(it) } else { None }
    }
}
