//! Turns a panic in the core or in a checker into a violation.

use leveret_sim_file::Panic;

use crate::violation::{Verdict, Violation};

/// In place of the name of a checker.
pub(crate) const PANIC: &str = "panic";

pub(crate) fn catch_panic(work: impl FnOnce() -> Verdict) -> Verdict {
    Panic::catch(work).map_err(|it| Violation::new(PANIC, it.promise, it.detail))?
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
