//! The failures that a script can tell apart by exit status.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use super::text::printable;

/// Any other error exits with 1, and clap exits with 2 for a bad command line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    /// No broker answered, or it is starting, stopping or short of resources.
    Unavailable = 3,
    Denied = 4,
    NotFound = 5,
    /// The broker did as asked, but a condition is not met, as when a message reaches no queue.
    ConditionNotMet = 6,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    exit: Exit,
    message: String,
}

impl Exit {
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Failure { exit: self, message: message.into() }.into()
    }

    /// Whether a change may have been made in spite of this error.
    pub fn is_outcome_unknown(error: &anyhow::Error) -> bool {
        Self::of(error) == Some(Self::Unavailable)
    }

    pub fn of(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<Failure>().map(|failure| failure.exit)
    }
}

pub(crate) fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen enough.
    if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {}", printable(&format!("{error:#}")));
    Exit::of(&error).map_or(ExitCode::FAILURE, |exit| ExitCode::from(exit as u8))
}
