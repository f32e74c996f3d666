//! The limits on the size of an expression and on the work of a match.

pub(super) const MAX_PATTERN_BYTES: usize = 64 * 1024;
pub(super) const MAX_COMPILED_BYTES: usize = 4 << 20;
/// How often one match may backtrack. Only look-around and back-references make it do so.
pub(super) const MAX_STEPS: usize = 200_000;

/// A match reached the limit on steps, so whatever depends on it must be refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a regular expression needs more than {MAX_STEPS} steps")]
pub struct TooManySteps;
