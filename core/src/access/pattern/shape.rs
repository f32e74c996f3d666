//! What an expression's text shows without compiling it, alike in both syntaxes.
//!
//! Each answer allows a shortcut, so anything unusual gets the answer that allows none.

use alloc::vec::Vec;

/// The bytes that every matching name starts with. There may be more than these.
pub(super) fn literal_prefix(text: &str) -> Vec<u8> {
    let mut prefix = Vec::new();
    let Some(rest) = text.strip_prefix('^').or(text.strip_prefix(r"\A")) else { return prefix };
    if text.contains('|') && Outline::of(text).is_none_or(|it| it.has_branches) {
        return prefix;
    }
    let mut rest = rest.as_bytes();
    loop {
        let (byte, after) = match rest {
            [b'\\', byte, after @ ..] if is_escapable(*byte) => (byte, after),
            [byte, after @ ..] if byte.is_ascii_alphanumeric() || b"_-:/@=,".contains(byte) => {
                (byte, after)
            }
            [] | [b'.' | b'[' | b'$', ..] | [b'\\', b'd' | b'w', ..] => break,
            [b'(', b'?', b':', ..] | [b'(', b'a'..=b'z', ..] => break,
            // A quantifier may make the last byte optional, even from behind a comment or a flag.
            _ => {
                prefix.pop();
                break;
            }
        };
        prefix.push(*byte);
        rest = after;
    }
    prefix
}

/// Whether each `$` is the last of its branch, and nothing else looks beyond what it matches. A
/// last line break then matters only in that the name may also match without it.
pub(super) fn looks_ahead_only_at_the_end(text: &str) -> bool {
    Outline::of(text).is_some_and(|it| !it.looks_ahead)
}

/// Whether a backslash makes this byte a literal. In Rust's syntax `\<` and `\>` are boundaries.
fn is_escapable(byte: u8) -> bool {
    byte.is_ascii_punctuation() && !b"<>".contains(&byte)
}

#[derive(Default)]
struct Outline {
    /// There is a `|` that is in no group.
    has_branches: bool,
    /// There is a look-ahead, a possessive quantifier, or a `$` that more may follow.
    looks_ahead: bool,
}

impl Outline {
    /// `None` if the text has anything that could hide a bracket or change what `$` means.
    fn of(text: &str) -> Option<Self> {
        let (mut outline, mut depth, mut rest) = (Self::default(), 0usize, text.as_bytes());
        while let Some(&byte) = rest.split_off_first() {
            match (byte, rest) {
                (b'\\', _) => rest = after_escape(rest)?,
                (b'[', _) => rest = after_class(rest)?,
                (b'(', [b'?', b'!' | b'=', ..]) => (depth, outline.looks_ahead) = (depth + 1, true),
                (b'(', [b'?', b':', ..] | [b'?', b'i', b')' | b':', ..]) => depth += 1,
                (b'(', [b'?' | b'*', ..]) => return None,
                (b'(', _) => depth += 1,
                (b')', _) => depth = depth.checked_sub(1)?,
                (b'|', _) => outline.has_branches |= depth == 0,
                (b'$', [] | [b')']) => {}
                (b'$', [b'|', ..]) if depth == 0 => {}
                (b'$', _) | (b'*' | b'+' | b'?' | b'}', [b'+', ..]) => outline.looks_ahead = true,
                _ => {}
            }
        }
        Some(outline)
    }
}

fn after_escape(text: &[u8]) -> Option<&[u8]> {
    let (&byte, rest) = text.split_first()?;
    let is_plain = match byte {
        b'd' | b'D' | b'w' | b'W' | b's' | b'S' | b'A' => true,
        b'b' | b'B' | b'x' => !rest.starts_with(b"{"),
        _ => is_escapable(byte),
    };
    is_plain.then_some(rest)
}

fn after_class(text: &[u8]) -> Option<&[u8]> {
    let mut rest = text.strip_prefix(b"^").unwrap_or(text);
    if rest.starts_with(b"]") {
        return None;
    }
    loop {
        match rest.split_off_first()? {
            b']' => return Some(rest),
            b'[' => return None,
            b'\\' => rest = after_escape(rest)?,
            _ => {}
        }
    }
}
