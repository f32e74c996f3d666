//! A setting as one source gives it, and finding its flag by its key.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use clap::{Arg, Command};

#[derive(Debug, Clone)]
pub(super) enum Origin {
    File { path: PathBuf, line: usize },
    Variable(String),
    Flag,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{path:?}, line {line}"),
            Self::Variable(name) => f.write_str(name),
            Self::Flag => f.write_str("the command line"),
        }
    }
}

/// One setting as one source gives it.
pub(super) struct Entry {
    pub key: String,
    pub values: Vec<OsString>,
    pub origin: Origin,
}

/// The candidate that `word` is most likely a typo of.
pub(super) fn nearest<'a>(
    word: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let distances = candidates.map(|it| (strsim::damerau_levenshtein(word, it), it));
    distances.min().filter(|(distance, _)| *distance <= 2).map(|(_, candidate)| candidate)
}

pub(super) fn argument<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| arg.get_id() == key)
}
