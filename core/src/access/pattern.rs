//! Operators' regular expressions, which mean what they do in RabbitMQ.

mod limits;
mod pcre;
mod rust;
mod shape;
#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;

use crate::host::manage::{PatternSyntax, PolicySpec};
use crate::steps;
use limits::MAX_PATTERN_BYTES;
pub use limits::TooManySteps;

/// About how many matches take as long as compiling.
const COMPILE_STEPS: usize = 1_000;

/// A compiled expression. It matches a name if it matches any part of it. Clones share their memory.
#[derive(Debug, Clone)]
pub struct Pattern(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Nothing,
    Everything,
    // Not `Rc`, because a host may pass a pattern between threads.
    Compiled(Arc<Compiled>),
}

#[derive(Debug)]
struct Compiled {
    /// A name that does not start with this cannot match.
    prefix: Box<[u8]>,
    expression: Expression,
}

#[derive(Debug)]
enum Expression {
    Pcre(Box<pcre::Expression>),
    Rust(rust::Expression),
}

impl Expression {
    fn new(syntax: PatternSyntax, text: &str) -> Result<Self, String> {
        steps::count(COMPILE_STEPS);
        match syntax {
            PatternSyntax::Pcre => pcre::Expression::new(text).map(|it| Self::Pcre(it.into())),
            PatternSyntax::Rust => rust::Expression::new(text).map(Self::Rust),
        }
    }

    fn matches(&self, name: &[u8]) -> Result<bool, TooManySteps> {
        match self {
            Self::Pcre(expression) => expression.matches(name),
            Self::Rust(expression) => Ok(expression.matches(name)),
        }
    }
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
        if matches!(text, "" | ".*" | "^.*" | "^") {
            return Ok(Self::EVERYTHING);
        }
        let expression = Expression::new(syntax, text)
            .map_err(|why| format!("invalid regular expression '{text}': {why}"))?;
        let prefix = shape::literal_prefix(text).into();
        Ok(Self(Kind::Compiled(Compiled { prefix, expression }.into())))
    }

    #[inline]
    pub fn try_matches(&self, name: &[u8]) -> Result<bool, TooManySteps> {
        steps::count(1);
        match &self.0 {
            Kind::Everything => Ok(true),
            Kind::Nothing => Ok(false),
            Kind::Compiled(it) if !name.starts_with(&it.prefix) => Ok(false),
            Kind::Compiled(it) => it.expression.matches(name),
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
