//! Operators' regular expressions, which mean what they do in RabbitMQ.

mod limits;
mod pcre;
mod rust;
#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;

use crate::host::manage::{PatternSyntax, PolicySpec};
use limits::MAX_PATTERN_BYTES;
pub use limits::TooManySteps;

/// A compiled expression. It matches a name if it matches any part of it.
#[derive(Debug, Clone)]
pub struct Pattern(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Nothing,
    Everything,
    Pcre(Box<pcre::Expression>),
    Rust(rust::Expression),
}

impl Pattern {
    pub(crate) const NOTHING: Self = Self(Kind::Nothing);
    pub(crate) const EVERYTHING: Self = Self(Kind::Everything);

    /// Reads PCRE's syntax.
    pub fn new(text: &str) -> Result<Self, String> {
        Self::in_syntax(PatternSyntax::Pcre, text)
    }

    pub fn of_policy(policy: &PolicySpec) -> Result<Self, String> {
        Self::in_syntax(policy.syntax, &policy.pattern)
    }

    /// In a permission, the empty expression allows nothing.
    pub(crate) fn of_permission(syntax: PatternSyntax, text: &str) -> Result<Self, String> {
        if text.is_empty() { Ok(Self::NOTHING) } else { Self::in_syntax(syntax, text) }
    }

    fn in_syntax(syntax: PatternSyntax, text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!("a regular expression may have at most {MAX_PATTERN_BYTES} bytes"));
        }
        let kind = match (text, syntax) {
            ("" | ".*" | "^.*" | "^", _) => Ok(Kind::Everything),
            (_, PatternSyntax::Pcre) => pcre::Expression::new(text).map(|it| Kind::Pcre(it.into())),
            (_, PatternSyntax::Rust) => rust::Expression::new(text).map(Kind::Rust),
        };
        kind.map(Self).map_err(|why| format!("invalid regular expression '{text}': {why}"))
    }

    #[inline]
    pub fn try_matches(&self, name: &[u8]) -> Result<bool, TooManySteps> {
        match &self.0 {
            Kind::Everything => Ok(true),
            Kind::Nothing => Ok(false),
            Kind::Pcre(expression) => expression.matches(name),
            Kind::Rust(expression) => Ok(expression.matches(name)),
        }
    }

    /// For a name that has passed [`try_matches`](Self::try_matches) before.
    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        self.try_matches(name) == Ok(true)
    }
}

/// An expression that matches exactly `text`.
pub(super) fn escape(syntax: PatternSyntax, text: &str) -> String {
    match syntax {
        PatternSyntax::Pcre => text.bytes().map(|it| format!("\\x{it:02x}")).collect(),
        PatternSyntax::Rust => rust::escape(text),
    }
}
