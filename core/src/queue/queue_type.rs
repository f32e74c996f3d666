//! `x-queue-type`. Classic and quorum queues are one kind of queue here, and differ in a few of its rules.

use crate::arguments::Arguments;
use crate::exception::Result;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub const ALL: [Self; 3] = [Self::Classic, Self::Quorum, Self::Stream];

    pub fn parse(arguments: Arguments) -> Result<Self> {
        Ok(arguments
            .choice("x-queue-type", &Self::ALL.map(|it| (it.name(), it)))?
            .unwrap_or_default())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}
