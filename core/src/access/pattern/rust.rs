//! Expressions that version 0.1 stored, which keep their meaning: the syntax of Rust's `regex`
//! crate, with Unicode classes, and a negative look-ahead only right after a leading `^`. There
//! it is simply a second expression that must not match.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use regex_automata::meta::Regex;

use super::limits::MAX_COMPILED_BYTES;

const NOT_AHEAD: &str = "(?!";

#[derive(Debug)]
pub(super) struct Expression(Vec<Branch>);

#[derive(Debug)]
struct Branch {
    wanted: Regex,
    unwanted: Vec<Regex>,
}

impl Expression {
    pub fn new(text: &str) -> Result<Self, String> {
        match text.contains(NOT_AHEAD) {
            true => alternatives(text).map(Branch::new).collect::<Result<_, _>>().map(Self),
            false => Ok(Self([Branch { wanted: compile(text)?, unwanted: Vec::new() }].into())),
        }
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|it| it.wanted.is_match(name) && !it.excludes(name))
    }
}

impl Branch {
    /// A routing key may be any bytes, and an expression does not match invalid UTF-8. So such a
    /// key counts as excluded.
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
        // A quantifier would have applied to the look-ahead, and the group keeps it from applying to `^`.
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
