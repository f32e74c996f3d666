//! `x-queue-type`. Both types are one kind of queue here, and differ in a few of its rules.

use crate::arguments::Arguments;
use crate::exception::Result;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum QueueType {
    #[default]
    Classic,
    Quorum,
}

impl QueueType {
    pub fn parse(arguments: Arguments) -> Result<Self> {
        const NAME: &str = "x-queue-type";
        if arguments.table.get(NAME).and_then(|value| value.as_str()) == Some("stream") {
            return Err(
                arguments.invalid(NAME, "'stream' is not implemented; use classic or quorum")
            );
        }
        let choices = [Self::Classic, Self::Quorum].map(|it| (it.name(), it));
        Ok(arguments.choice(NAME, &choices)?.unwrap_or_default())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }
}
