//! Operators' regular expressions, matched in linear time.
//!
//! Such an engine has no look-around, yet `^(?!amq\.).*` is in every RabbitMQ tutorial. At the start
//! of a name, a negative look-ahead is simply a second expression that must not match.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use regex_automata::meta::Regex;

const MAX_PATTERN_BYTES: usize = 64 * 1024;
const MAX_COMPILED_BYTES: usize = 4 << 20;
const NOT_AHEAD: &str = "(?!";

/// It matches a name if it matches any part of it.
#[derive(Debug, Clone)]
pub(crate) enum Pattern {
    Everything,
    AnyOf(Vec<Branch>),
}

#[derive(Debug, Clone)]
pub(crate) struct Branch {
    wanted: Regex,
    unwanted: Vec<Regex>,
}

impl Pattern {
    pub const NOTHING: Self = Self::AnyOf(Vec::new());

    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!("a regular expression may have at most {MAX_PATTERN_BYTES} bytes"));
        }
        let branches = match text {
            "" | ".*" | "^.*" | "^" => return Ok(Self::Everything),
            _ if text.contains(NOT_AHEAD) => alternatives(text).map(Branch::new).collect(),
            _ => compile(text).map(|wanted| [Branch { wanted, unwanted: Vec::new() }].into()),
        };
        branches
            .map(Self::AnyOf)
            .map_err(|why| format!("invalid regular expression '{text}': {why}"))
    }

    /// In a permission, the empty expression allows nothing.
    pub fn of_permission(text: &str) -> Result<Self, String> {
        if text.is_empty() { Ok(Self::NOTHING) } else { Self::new(text) }
    }

    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        let Self::AnyOf(branches) = self else { return true };
        branches.iter().any(|it| it.wanted.is_match(name) && !it.excludes(name))
    }
}

impl Branch {
    /// A routing key may be any bytes, and one that is not text could slip past an expression.
    fn excludes(&self, name: &[u8]) -> bool {
        self.unwanted.iter().any(|it| it.is_match(name) || str::from_utf8(name).is_err())
    }

    fn new(text: &str) -> Result<Self, String> {
        let mut unwanted = Vec::new();
        let Some(mut rest) = text.strip_prefix('^') else {
            return Ok(Self { wanted: compile(text)?, unwanted });
        };
        while rest.starts_with(NOT_AHEAD)
            && let Some((end, _)) = outermost(rest).next()
        {
            unwanted.push(compile(&format!("^(?s:{})", &rest[NOT_AHEAD.len()..end]))?);
            rest = &rest[end + 1..];
        }
        // A quantifier would have applied to the look-ahead, and must not pass for one of `^`.
        Ok(Self { wanted: compile(&format!("^(?:{rest})"))?, unwanted })
    }
}

fn compile(text: &str) -> Result<Regex, String> {
    let config = Regex::config().nfa_size_limit(Some(MAX_COMPILED_BYTES));
    Regex::builder().configure(config).build(text).map_err(|error| {
        let cause =
            error.syntax_error().map_or_else(|| "it is too large".into(), ToString::to_string);
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        let hint = if cause.contains("look-around") {
            ", except (?!…) right after a leading ^"
        } else {
            ""
        };
        format!("{cause}{hint}")
    })
}

/// The parts between the `|` that are in no group.
fn alternatives(text: &str) -> impl Iterator<Item = &str> {
    let bars = outermost(text).filter(|&(_, byte)| byte == b'|').map(|(at, _)| at);
    bars.chain([text.len()])
        .scan(0, |start, end| Some(&text[core::mem::replace(start, end + 1)..end]))
}

/// Each `|` that is in no group, and each `)` that closes an outermost one.
fn outermost(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let (mut groups, mut classes, mut is_escaped) = (0usize, 0usize, false);
    text.bytes().enumerate().filter(move |&(at, byte)| {
        match byte {
            _ if core::mem::take(&mut is_escaped) => return false,
            b'\\' => is_escaped = true,
            b'[' => classes += 1,
            b']' if !matches!(text.as_bytes()[..at], [.., b'['] | [.., b'[', b'^'])
                || text[..at].ends_with("\\[") =>
            {
                classes = classes.saturating_sub(1)
            }
            b'(' if classes == 0 => groups += 1,
            b')' if classes == 0 => groups = groups.saturating_sub(1),
            _ => {}
        }
        matches!(byte, b'|' | b')') && groups + classes == 0
    })
}

/// An expression that matches exactly `text`.
pub(super) fn escape(text: &str) -> String {
    text.chars().map(|it| format!("\\x{{{:x}}}", u32::from(it))).collect()
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_leading_negative_look_ahead_works() {
        for (pattern, yes, no) in [
            (r"^(?!amq\.).*", "orders.amq.", "amq.topic"),
            (r"^(?!a|b)(?!c$)c", "cc", "c"),
            (r"^(?!(a|[)|]))..|^ab$", "ab", ")x"),
            (r"^(?![]x(])\w", "y", "x"),
            (r"x$|^(?!\[|é)", "éx", "é"),
            ("rder", "orders", "ord"),
        ] {
            let compiled = Pattern::new(pattern).unwrap();
            assert!(
                compiled.matches(yes.as_bytes()) && !compiled.matches(no.as_bytes()),
                "{pattern}"
            );
        }
    }

    #[test]
    fn other_look_around_is_refused_by_name() {
        for pattern in ["a(?!b)", "^(?=a)", "^(?<!a)b", "^(?!a(?!b))"] {
            assert!(Pattern::new(pattern).unwrap_err().contains("look-around"), "{pattern}");
        }
        for pattern in ["^(?!a", "^(?!a)*", "(", r"(\w{100}){100}"] {
            assert!(Pattern::new(pattern).is_err(), "{pattern}");
        }
    }
}
