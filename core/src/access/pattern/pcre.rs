//! Expressions as RabbitMQ reads them: PCRE's syntax, over bytes, with ASCII classes.
//!
//! `fancy-regex` does the matching. Its syntax is PCRE's but for classes, some escapes and `$`,
//! which are rewritten here.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::array;

use fancy_regex::{BytesMode, Error, Regex, RegexBuilder};

use super::limits::{MAX_COMPILED_BYTES, MAX_STEPS, TooManySteps};
use super::shape;

const MAX_INSTRUCTIONS: usize = 20_000;

type Result<T = ()> = core::result::Result<T, String>;

#[derive(Debug)]
pub(super) struct Expression {
    usual: Regex,
    line_break: LineBreak,
}

/// How to match a name that ends in a line break, since `$` also matches before that.
#[derive(Debug)]
enum LineBreak {
    /// There is no `$`.
    AsUsual,
    /// The usual form is tried with the line break and without.
    Optional,
    /// By a form with look-ahead, which is larger and slower.
    Exact(Box<Regex>),
}

impl Expression {
    pub fn new(text: &str) -> Result<Self> {
        let (usual, exact) = (Rewriter::run(text, false)?, Rewriter::run(text, true)?);
        let line_break = if exact == usual {
            Ok(LineBreak::AsUsual)
        } else if shape::looks_ahead_only_at_the_end(text) {
            Ok(LineBreak::Optional)
        } else {
            compile(&exact).map(|it| LineBreak::Exact(it.into()))
        };
        Ok(Self { usual: compile(&usual)?, line_break: line_break? })
    }

    /// As [`new`](Self::new), without its shortcut.
    #[cfg(test)]
    pub fn exact(text: &str) -> Result<Self> {
        let line_break = LineBreak::Exact(compile(&Rewriter::run(text, true)?)?.into());
        Ok(Self { usual: compile(&Rewriter::run(text, false)?)?, line_break })
    }

    pub fn matches(&self, name: &[u8]) -> core::result::Result<bool, TooManySteps> {
        let matches = |form: &Regex, name: &[u8]| form.is_match(name).map_err(|_| TooManySteps);
        match (&self.line_break, name.strip_suffix(b"\n")) {
            (LineBreak::AsUsual, _) | (_, None) => matches(&self.usual, name),
            (LineBreak::Optional, Some(line)) => {
                Ok(matches(&self.usual, line)? || matches(&self.usual, name)?)
            }
            (LineBreak::Exact(form), Some(_)) => matches(form, name),
        }
    }
}

fn compile(text: &str) -> Result<Regex> {
    let mut builder = RegexBuilder::new(text);
    builder.bytes_mode(BytesMode::Ascii).backtrack_limit(MAX_STEPS);
    builder.delegate_size_limit(MAX_COMPILED_BYTES).max_prog_size(MAX_INSTRUCTIONS);
    builder.build().map_err(|error| match error {
        // The error's position is left out, because it refers to the rewritten text.
        Error::ParseError(_, cause) => cause.to_string(),
        other => other.to_string(),
    })
}

/// Which bytes a class holds.
type ByteSet = [bool; 256];

fn set_of(holds: impl Fn(u8) -> bool) -> ByteSet {
    array::from_fn(|byte| holds(byte as u8))
}

fn named_set(name: &[u8]) -> Option<ByteSet> {
    let holds: fn(&u8) -> bool = match name {
        b"alnum" => u8::is_ascii_alphanumeric,
        b"alpha" => u8::is_ascii_alphabetic,
        b"ascii" => u8::is_ascii,
        b"blank" => |it| matches!(it, b' ' | b'\t'),
        b"cntrl" => u8::is_ascii_control,
        b"digit" | b"d" => u8::is_ascii_digit,
        b"graph" => u8::is_ascii_graphic,
        b"lower" => u8::is_ascii_lowercase,
        b"print" => |it| matches!(it, b' '..=b'~'),
        b"punct" => u8::is_ascii_punctuation,
        b"space" | b"s" => |it| matches!(it, b' ' | b'\t'..=b'\r'),
        b"upper" => u8::is_ascii_uppercase,
        b"word" | b"w" => |it| it.is_ascii_alphanumeric() || *it == b'_',
        b"xdigit" => u8::is_ascii_hexdigit,
        b"h" => |it| matches!(it, b' ' | b'\t' | 0xa0),
        b"v" => |it| matches!(it, b'\n'..=b'\r' | 0x85),
        _ => return None,
    };
    Some(set_of(|byte| holds(&byte)))
}

/// A part of an expression that matches one byte of a name.
enum Item {
    Byte(u8),
    Set(Box<ByteSet>),
}

impl Item {
    fn set(set: ByteSet, is_negated: bool) -> Self {
        Self::Set(set.map(|holds| holds != is_negated).into())
    }
}

struct Rewriter<'a> {
    rest: &'a [u8],
    out: String,
    allows_last_line_break: bool,
    /// For each open group, whether the flag `x` is on.
    is_extended: Vec<bool>,
    /// Between `\Q` and `\E`.
    is_quoting: bool,
}

impl<'a> Rewriter<'a> {
    fn run(text: &'a str, allows_last_line_break: bool) -> Result<String> {
        let (rest, out, is_extended) = (text.as_bytes(), String::new(), [false].into());
        let mut it = Self { rest, out, allows_last_line_break, is_extended, is_quoting: false };
        while let Some(byte) = it.next_outside_quote_marks() {
            it.token(byte)?;
        }
        Ok(it.out)
    }

    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, most: usize, holds: impl Fn(&u8) -> bool) -> &'a str {
        let count = self.rest.iter().take(most).take_while(|it| holds(it)).count();
        let (taken, rest) = self.rest.split_at(count);
        self.rest = rest;
        str::from_utf8(taken).unwrap_or_default()
    }

    /// The text up to `end`, which is passed over.
    fn take_until(&mut self, end: u8) -> Result<&'a str> {
        let taken = self.take_while(usize::MAX, |&it| it != end);
        self.next().map(|_| taken).ok_or_else(|| format!("a {} is missing", char::from(end)))
    }

    fn skip_quote_marks(&mut self) {
        loop {
            if self.eat("\\E") {
                self.is_quoting = false;
            } else if !self.is_quoting && self.eat("\\Q") {
                self.is_quoting = true;
            } else {
                return;
            }
        }
    }

    fn next_outside_quote_marks(&mut self) -> Option<u8> {
        self.skip_quote_marks();
        self.next()
    }

    fn token(&mut self, byte: u8) -> Result {
        match byte {
            _ if self.is_quoting || !byte.is_ascii() => self.push_byte(byte),
            b'\\' => self.escape()?,
            b'[' => self.class()?,
            b'(' => self.group()?,
            b')' => {
                self.is_extended.truncate((self.is_extended.len() - 1).max(1));
                self.out.push(')');
            }
            b'{' => self.brace()?,
            b'$' => self.end("$"),
            b'#' if self.is_extended.last() == Some(&true) => {
                self.take_while(usize::MAX, |&it| it != b'\n');
            }
            _ => self.out.push(byte.into()),
        }
        Ok(())
    }

    fn end(&mut self, anchor: &str) {
        match self.allows_last_line_break {
            true => self.out += &format!(r"(?:{anchor}|(?=\n\z))"),
            false => self.out += anchor,
        }
    }

    fn push_byte(&mut self, byte: u8) {
        self.out += &format!("\\x{byte:02x}");
    }

    fn push_set(&mut self, set: &ByteSet, is_negated: bool) {
        self.out += if is_negated { "[^" } else { "[" };
        let members: Vec<u8> = (0..=u8::MAX).filter(|&it| set[usize::from(it)]).collect();
        for run in members.chunk_by(|a, b| b - a == 1) {
            self.push_byte(run[0]);
            if let [_, .., last] = *run {
                self.out.push('-');
                self.push_byte(last);
            }
        }
        if members.is_empty() {
            self.out += r"[^\x00-\xff]";
        }
        self.out.push(']');
    }

    /// The length of the rest of a quantifier, if `text` after a `{` is one. Otherwise the `{` is
    /// a literal.
    fn quantifier_len(text: &[u8]) -> Option<usize> {
        let len = text.iter().take_while(|it| it.is_ascii_digit() || **it == b',').count();
        let commas = text[..len].iter().filter(|it| **it == b',').count();
        (commas < len && commas <= 1 && text.get(len) == Some(&b'}')).then_some(len + 1)
    }

    fn brace(&mut self) -> Result {
        let Some(len) = Self::quantifier_len(self.rest) else {
            self.push_byte(b'{');
            return Ok(());
        };
        self.out.push('{');
        let counts = self.take_while(len, |_| true);
        self.out += counts;
        match self.rest.strip_prefix(b"{").and_then(Self::quantifier_len) {
            Some(_) => Err("put a group around a repetition that is repeated".into()),
            None => Ok(()),
        }
    }

    fn group(&mut self) -> Result {
        if self.eat("?#") {
            return self.take_until(b')').map(drop);
        } else if let [b'?', b'R' | b'&' | b'0'..=b'9', ..] = self.rest {
            let called = &self.take_until(b')')?[1..];
            let called = if called == "R" { "0" } else { called.trim_start_matches('&') };
            self.out += &format!("\\g<{called}>");
            return Ok(());
        }
        let mut is_extended = self.is_extended.last() == Some(&true);
        if let Some(after) = self.rest.strip_prefix(b"?") {
            let len = after.iter().take_while(|it| b"imsxU-".contains(it)).count();
            if let Some(at) = after[..len].iter().position(|&it| it == b'x') {
                is_extended = !after[..at].contains(&b'-');
            }
            // Flags alone hold for the rest of the group around them.
            if after.get(len) == Some(&b')') {
                self.is_extended.pop();
                self.is_extended.push(is_extended);
            }
        }
        self.is_extended.push(is_extended);
        self.out.push('(');
        Ok(())
    }

    fn escape(&mut self) -> Result {
        match *self.rest {
            [b'Z', ..] => {
                self.next();
                self.end(r"\z");
            }
            [b'g' | b'k', b'{', ..] => {
                let group = &self.take_until(b'}')?[2..];
                self.out += &format!("\\k<{group}>");
            }
            [b'g', b'-' | b'0'..=b'9', ..] | [b'1'..=b'9', ..] if !self.is_at_octal() => {
                self.eat("g");
                let sign = if self.eat("-") { "-" } else { "" };
                let group = self.take_while(usize::MAX, u8::is_ascii_digit);
                self.out += &format!("\\k<{sign}{group}>");
            }
            [letter, ..] if b"AbBgGkKNRz".contains(&letter) => {
                self.next();
                self.out.extend(['\\', letter.into()]);
            }
            _ => match self.escaped_item()? {
                Item::Byte(byte) => self.push_byte(byte),
                Item::Set(set) => self.push_set(&set, false),
            },
        }
        Ok(())
    }

    /// Three digits name a byte, and fewer a group.
    fn is_at_octal(&self) -> bool {
        matches!(self.rest, [b'0'..=b'3', b'0'..=b'7', b'0'..=b'7', ..])
    }

    /// Reads an escape that means the same inside and outside a class, after its backslash.
    fn escaped_item(&mut self) -> Result<Item> {
        let number = |digits: &str, radix| {
            let byte = u8::from_str_radix(digits, radix).map(Item::Byte);
            byte.map_err(|_| format!("'{digits}' is not the number of a byte"))
        };
        if let [b'0'..=b'7', ..] = self.rest {
            return number(self.take_while(3, |it| matches!(it, b'0'..=b'7')), 8);
        }
        let letter = self.next().ok_or("it ends with a backslash")?;
        Ok(Item::Byte(match letter {
            b'x' if self.eat("{") => return number(self.take_until(b'}')?, 16),
            b'o' if self.eat("{") => return number(self.take_until(b'}')?, 8),
            b'x' => u8::from_str_radix(self.take_while(2, u8::is_ascii_hexdigit), 16).unwrap_or(0),
            b'p' | b'P' => return self.property(letter == b'P'),
            b'c' => self.next().ok_or("it ends with \\c")?.to_ascii_uppercase() ^ 0x40,
            b'a' => 0x07,
            b'b' => 0x08,
            b'e' => 0x1b,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            _ if letter.is_ascii_alphabetic() => {
                let set = named_set(&[letter.to_ascii_lowercase()]);
                let set = set.ok_or_else(|| format!("\\{} is not known", char::from(letter)))?;
                return Ok(Item::set(set, letter.is_ascii_uppercase()));
            }
            _ => letter,
        }))
    }

    /// Reads a Unicode property. PCRE treats each byte as the code point of that number.
    fn property(&mut self, is_negated: bool) -> Result<Item> {
        let name =
            if self.eat("{") { self.take_until(b'}')? } else { self.take_while(1, |_| true) };
        let is_negated = is_negated != name.starts_with('^');
        let property = Regex::new(&format!("\\p{{{}}}", name.trim_start_matches('^')))
            .map_err(|_| format!("the property '{name}' is not known"))?;
        let has = |byte| property.is_match(&*char::from(byte).to_string()).unwrap_or(false);
        Ok(Item::set(set_of(has), is_negated))
    }

    fn class(&mut self) -> Result {
        let is_negated = self.eat("^");
        let (mut set, mut is_first) = ([false; 256], true);
        loop {
            self.skip_quote_marks();
            if !core::mem::take(&mut is_first) && !self.is_quoting && self.eat("]") {
                self.push_set(&set, is_negated);
                return Ok(());
            }
            let first = self.class_item()?;
            self.skip_quote_marks();
            // Next to a set, as in `[\w-.]`, or last, a hyphen is itself.
            let is_range = matches!(first, Item::Byte(_))
                && !self.is_quoting
                && !self.rest.starts_with(b"-]")
                && self.eat("-");
            let items = match (first, is_range.then(|| self.class_item()).transpose()?) {
                (Item::Byte(low), Some(Item::Byte(high))) if low > high => {
                    return Err("a range in a class is out of order".into());
                }
                (Item::Byte(low), Some(Item::Byte(high))) => (low..=high).map(Item::Byte).collect(),
                (first, Some(last)) => Vec::from([first, Item::Byte(b'-'), last]),
                (first, None) => Vec::from([first]),
            };
            for item in items {
                match item {
                    Item::Byte(byte) => set[usize::from(byte)] = true,
                    Item::Set(other) => set = array::from_fn(|at| set[at] || other[at]),
                }
            }
        }
    }

    fn class_item(&mut self) -> Result<Item> {
        let byte = self.next_outside_quote_marks().ok_or("a ] is missing")?;
        match (byte, self.rest) {
            _ if self.is_quoting => {}
            (b'\\', _) => return self.escaped_item(),
            (b'[', [b':', after @ ..]) => {
                let len = after.iter().take_while(|it| it.is_ascii_alphabetic() || **it == b'^');
                if let (name, [b':', b']', rest @ ..]) = after.split_at(len.count()) {
                    self.rest = rest;
                    let positive = name.strip_prefix(b"^").unwrap_or(name);
                    let set = named_set(positive).filter(|_| positive.len() > 1);
                    let set = set.ok_or("the name of a POSIX class is not known")?;
                    return Ok(Item::set(set, positive != name));
                }
            }
            _ => {}
        }
        Ok(Item::Byte(byte))
    }
}
