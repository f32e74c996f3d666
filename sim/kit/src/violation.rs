//! A broken promise. A panic counts as one.

use leveret_sim_file::Panic;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{promise}, but {detail}. [{checker}]")]
pub struct Violation {
    pub checker: &'static str,
    /// The same for all failures of one kind.
    pub promise: String,
    pub detail: String,
}

pub type Verdict<T = ()> = Result<T, Violation>;

/// Returns a violation of the `CHECKER` in scope, unless the condition holds.
#[macro_export]
macro_rules! require {
    ($holds:expr, $promise:expr, $($detail:tt)*) => {
        if !$holds {
            return Err($crate::Violation {
                checker: CHECKER,
                promise: $promise.into(),
                detail: format!($($detail)*),
            });
        }
    };
}

pub fn catch_panic(work: impl FnOnce() -> Verdict) -> Verdict {
    let broken = |Panic { promise, detail }| Violation { checker: "panic", promise, detail };
    Panic::catch(work).map_err(broken)?
}
