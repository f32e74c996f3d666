//! Turns a panic in the core or in a checker into a violation.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::violation::{Verdict, Violation};

/// In place of the name of a checker.
pub(crate) const PANIC: &str = "panic";

thread_local! {
    /// `Some` while this thread is inside `contain`, and then holds the last panic.
    static CAUGHT: RefCell<Option<Verdict>> = const { RefCell::new(None) };
}

/// Turns a panic in `work` into a violation, without printing it. Other panics are left alone.
pub(crate) fn catch_panic(work: impl FnOnce() -> Verdict) -> Verdict {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let place = info.location().map_or_else(String::new, ToString::to_string);
            let detail = format!("something did: {:?}", info.payload_as_str().unwrap_or_default());
            let violation = Violation::new(PANIC, format!("Nothing panics at {place}"), detail);
            CAUGHT.with_borrow_mut(|caught| match caught {
                Some(verdict) => *verdict = Err(violation),
                None => previous(info),
            });
        }));
    });
    let outer = CAUGHT.replace(Some(Ok(())));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    match (result, CAUGHT.replace(outer)) {
        (Ok(verdict), _) | (Err(_), Some(verdict @ Err(_))) => verdict,
        (Err(payload), _) => panic::resume_unwind(payload),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_violation_that_names_its_place() {
        let violation = catch_panic(|| panic!("broken invariant")).unwrap_err();
        assert!(violation.cause().starts_with("panic: Nothing panics at sim/src/panics.rs:"));
        assert!(violation.detail.contains("broken invariant"));
    }
}
