//! A broken promise. A panic counts as one.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{promise}, but {detail}. [{checker}]")]
pub struct Violation {
    pub checker: &'static str,
    /// The same for all failures of one kind.
    pub promise: String,
    pub detail: String,
}

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

/// Returns a violation of the `CHECKER` in scope, unless the condition holds.
macro_rules! require {
    ($holds:expr, $promise:expr, $($detail:tt)*) => {
        if !$holds {
            return Err($crate::violation::Violation {
                checker: CHECKER,
                promise: $promise.into(),
                detail: format!($($detail)*),
            });
        }
    };
}

pub(crate) use require;

thread_local! {
    /// `Some` while this thread is inside `catch_panic`, and then holds the last panic.
    static CAUGHT: RefCell<Option<Verdict>> = const { RefCell::new(None) };
}

/// Turns a panic in `work` into a violation, without printing it.
pub(crate) fn catch_panic(work: impl FnOnce() -> Verdict) -> Verdict {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let place = info.location().map_or_else(String::new, ToString::to_string);
            let violation = Violation {
                checker: "panic",
                promise: format!("Nothing panics at {place}"),
                detail: format!("something did: {:?}", info.payload_as_str().unwrap_or_default()),
            };
            CAUGHT.with_borrow_mut(|caught| match caught {
                Some(verdict) => *verdict = Err(violation),
                None => previous(info),
            });
        }));
    });
    CAUGHT.set(Some(Ok(())));
    match (panic::catch_unwind(AssertUnwindSafe(work)), CAUGHT.take()) {
        (Ok(verdict), _) | (Err(_), Some(verdict @ Err(_))) => verdict,
        (Err(payload), _) => panic::resume_unwind(payload),
    }
}
