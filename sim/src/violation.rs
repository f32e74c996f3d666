//! A broken promise.

use std::fmt;

/// What went wrong in a run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The name of the checker that found it.
    pub checker: &'static str,
    /// What should hold, in words that are the same for every failure of this kind.
    pub promise: String,
    /// What happened instead.
    pub detail: String,
    /// The position in the recording of the event at which it showed.
    pub(crate) event: usize,
    /// The `message-id` of the message concerned.
    pub(crate) message: Option<String>,
}

/// The promise that a run breaks if it grows too long.
pub(crate) const NEVER_IDLE: &str = "The broker becomes idle";

pub(crate) type Verdict<T = ()> = Result<T, Box<Violation>>;

impl Violation {
    #[cold]
    pub(crate) fn new(checker: &'static str, promise: String, detail: String) -> Box<Self> {
        Box::new(Self { checker, promise, detail, event: 0, message: None })
    }

    /// Failures with the same cause count as one, in a campaign and when shrinking.
    pub fn cause(&self) -> String {
        format!("{}: {}", self.checker, self.promise)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, but {}. [{}]", self.promise, self.detail, self.checker)
    }
}

/// Returns a violation: `broken!("order", "The promise", "what {happened}")`.
macro_rules! broken {
    ($checker:expr, $promise:expr, $($detail:tt)+) => {
        return Err($crate::Violation::new($checker, $promise.into(), format!($($detail)+)))
    };
}
pub(crate) use broken;
