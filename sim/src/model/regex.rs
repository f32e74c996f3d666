//! A naive matcher for the common part of PCRE's syntax, over bytes. It tries every way in turn.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use leveret_core::manage::PatternSyntax;

/// A match that takes more steps, or a name that is longer, is left to the core.
const MAX_STEPS: usize = 20_000;
const MAX_NAME_BYTES: usize = 300;

type Set = [bool; 256];

#[derive(Debug)]
enum Node {
    Byte(Box<Set>),
    Sequence(Vec<Node>),
    Either(Vec<Node>),
    Capture(usize, Box<Node>),
    Captured(usize),
    /// The least and the most times, and whether it is lazy.
    Repeat(Box<Node>, (usize, usize), bool),
    /// Keeps the first way in which it matches.
    Atomic(Box<Node>),
    Ahead(Box<Node>, bool),
    Behind(Box<Node>, bool),
    /// Holds at some places of a name.
    Place(fn(&[u8], usize) -> bool),
}

#[derive(Debug)]
pub(crate) struct Regex {
    root: Node,
    groups: usize,
}

impl Regex {
    /// `None` if the text is invalid, or has syntax that is not known here.
    pub fn parse(text: &str, syntax: PatternSyntax) -> Option<Self> {
        let is_old = syntax == PatternSyntax::Rust;
        let mut parser = Parser { rest: text.as_bytes(), is_old, ..Parser::default() };
        parser.ignores_case = parser.eat("(?i)");
        parser.is_extended = parser.eat("(?x)");
        let root = parser.either()?;
        parser.rest.is_empty().then_some(Self { root, groups: parser.groups })
    }

    /// Whether it matches any part of `name`. `None` if that takes too long to find out.
    pub fn matches(&self, name: &[u8]) -> Option<bool> {
        (name.len() <= MAX_NAME_BYTES).then_some(())?;
        let (captures, steps) = (RefCell::new(vec![None; self.groups + 1]), Cell::new(0));
        let search = Search { name, captures, steps };
        let is_found = (0..=name.len()).any(|at| search.fits(&self.root, at, &|_| true));
        (search.steps.get() < MAX_STEPS).then_some(is_found)
    }
}

struct Search<'a> {
    name: &'a [u8],
    captures: RefCell<Vec<Option<Range<usize>>>>,
    steps: Cell<usize>,
}

/// Whether the rest of the expression matches from a place.
type Rest<'a> = &'a dyn Fn(usize) -> bool;

impl Search<'_> {
    fn fits(&self, node: &Node, at: usize, rest: Rest<'_>) -> bool {
        self.steps.update(|steps| steps + 1);
        match node {
            _ if self.steps.get() >= MAX_STEPS => false,
            Node::Byte(set) => {
                self.name.get(at).is_some_and(|&it| set[usize::from(it)]) && rest(at + 1)
            }
            Node::Sequence(all) => self.all_fit(all, at, rest),
            Node::Either(all) => all.iter().any(|it| self.fits(it, at, rest)),
            Node::Capture(group, inner) => self.fits(inner, at, &|end| {
                let before = self.captures.borrow_mut()[*group].replace(at..end);
                let fits = rest(end);
                self.captures.borrow_mut()[*group] = before;
                fits
            }),
            Node::Captured(group) => {
                let text = self.captures.borrow()[*group].clone().map(|range| &self.name[range]);
                text.is_some_and(|it| self.name[at..].starts_with(it) && rest(at + it.len()))
            }
            &Node::Repeat(ref inner, counts, is_lazy) => {
                self.repeats(inner, counts, is_lazy, at, rest)
            }
            Node::Atomic(inner) => self.fits_first_way(inner, at, rest),
            Node::Ahead(inner, true) => self.fits_first_way(inner, at, &|_| rest(at)),
            Node::Ahead(inner, false) => !self.fits(inner, at, &|_| true) && rest(at),
            Node::Behind(inner, is_wanted) => {
                (0..=at).any(|start| self.fits(inner, start, &|end| end == at)) == *is_wanted
                    && rest(at)
            }
            Node::Place(holds) => holds(self.name, at) && rest(at),
        }
    }

    /// Goes on from the first way in which `node` matches, with what that has captured.
    fn fits_first_way(&self, node: &Node, at: usize, rest: Rest<'_>) -> bool {
        let first = Cell::new(None);
        self.fits(node, at, &|end| first.replace(Some((end, self.captures.clone()))).is_none());
        first.into_inner().is_some_and(|(end, captures)| {
            self.captures.swap(&captures);
            let fits = rest(end);
            self.captures.swap(&captures);
            fits
        })
    }

    fn all_fit(&self, all: &[Node], at: usize, rest: Rest<'_>) -> bool {
        let Some((first, others)) = all.split_first() else { return rest(at) };
        self.fits(first, at, &|end| self.all_fit(others, end, rest))
    }

    fn repeats(
        &self,
        node: &Node,
        (least, most): (usize, usize),
        is_lazy: bool,
        at: usize,
        rest: Rest<'_>,
    ) -> bool {
        let again = |end| match end == at {
            true => rest(end),
            false => self.repeats(node, (least.saturating_sub(1), most - 1), is_lazy, end, rest),
        };
        let stops = || least == 0 && rest(at);
        is_lazy && stops() || most > 0 && self.fits(node, at, &again) || !is_lazy && stops()
    }
}

fn set_of(holds: impl Fn(u8) -> bool) -> Set {
    std::array::from_fn(|byte| holds(byte as u8))
}

/// The bytes and ranges that `text` lists, with commas between them.
fn ranges(text: &[u8]) -> Set {
    set_of(|byte| {
        text.split(|&it| it == b',').any(|part| (part[0]..=part[part.len() - 1]).contains(&byte))
    })
}

/// A POSIX class, the letter of an escape, or a Unicode property of the first 256 code points.
fn named(name: &[u8]) -> Option<Set> {
    Some(ranges(match name {
        b"alnum" => b"0-9,A-Z,a-z",
        b"alpha" => b"A-Z,a-z",
        b"ascii" => b"\0-\x7f",
        b"blank" => b" ,\t",
        b"cntrl" => b"\0-\x1f,\x7f",
        b"digit" | b"d" | b"Nd" => b"0-9",
        b"graph" => b"!-~",
        b"lower" => b"a-z",
        b"print" => b" -~",
        b"punct" => b"!-/,:-@,[-`,{-~",
        b"space" | b"s" => b" ,\t-\r",
        b"upper" => b"A-Z",
        b"word" | b"w" => b"0-9,A-Z,_,a-z",
        b"xdigit" => b"0-9,A-F,a-f",
        b"h" => b" ,\t,\xa0",
        b"v" => b"\n-\r,\x85",
        b"Lu" => b"A-Z,\xc0-\xd6,\xd8-\xde",
        b"L" => b"A-Z,a-z,\xaa,\xb5,\xba,\xc0-\xd6,\xd8-\xf6,\xf8-\xff",
        _ => return None,
    }))
}

fn negated_if(is_negated: bool, set: Set) -> Set {
    set.map(|holds| holds != is_negated)
}

fn is_boundary(name: &[u8], at: usize) -> bool {
    let is_word =
        |byte: Option<&u8>| byte.is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'_');
    is_word(name[..at].last()) != is_word(name.get(at))
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a [u8],
    groups: usize,
    ignores_case: bool,
    is_extended: bool,
    /// In the syntax of version 0.1, `$` holds only at the very end, and `.` in a look-ahead takes a
    /// line break too.
    is_old: bool,
    is_ahead: bool,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..count)
    }

    /// The text before `end`, which is passed over.
    fn until(&mut self, end: &str) -> Option<&'a [u8]> {
        let text = self.take(self.rest.windows(end.len()).position(|it| it == end.as_bytes())?)?;
        self.eat(end).then_some(text)
    }

    fn either(&mut self) -> Option<Node> {
        let mut all = vec![self.sequence()?];
        while self.eat("|") {
            all.push(self.sequence()?);
        }
        Some(Node::Either(all))
    }

    fn sequence(&mut self) -> Option<Node> {
        let mut all = Vec::new();
        while !matches!(self.rest, [] | [b'|' | b')', ..]) {
            if self.eat("(?#") {
                self.until(")")?;
            } else if self.is_extended && self.eat("#") {
                self.until("\n")?;
            } else if self.is_extended && self.rest[0].is_ascii_whitespace() {
                self.take(1);
            } else if self.eat(r"\Q") {
                let quoted = self.until(r"\E")?;
                all.extend(quoted.iter().map(|&byte| self.byte(set_of(|it| it == byte))));
            } else if let Some((least, most)) = self.counts() {
                let last = all.pop_if(|it| {
                    matches!(
                        it,
                        Node::Byte(_) | Node::Either(_) | Node::Capture(..) | Node::Captured(_)
                    )
                })?;
                let is_lazy = self.eat("?");
                let node = Node::Repeat(last.into(), (least, most), is_lazy);
                (least <= most).then_some(())?;
                all.push(if !is_lazy && self.eat("+") { Node::Atomic(node.into()) } else { node });
            } else {
                all.push(self.atom()?);
            }
        }
        Some(Node::Sequence(all))
    }

    /// The least and the most repeats, if a quantifier follows.
    fn counts(&mut self) -> Option<(usize, usize)> {
        let (counts, length) = match *self.rest.first()? {
            b'?' => ((0, 1), 1),
            b'*' => ((0, usize::MAX), 1),
            b'+' => ((1, usize::MAX), 1),
            b'{' => {
                let end = self.rest.iter().position(|&it| it == b'}')?;
                let text =
                    str::from_utf8(&self.rest[1..end]).ok().filter(|it| !it.contains('+'))?;
                let (least, most) = text.split_once(',').unwrap_or((text, text));
                let most =
                    if most.is_empty() { usize::MAX } else { most.parse::<u8>().ok()?.into() };
                ((least.parse::<u8>().ok()?.into(), most), end + 1)
            }
            _ => return None,
        };
        self.take(length).map(|_| counts)
    }

    fn byte(&self, set: Set) -> Node {
        Node::Byte(self.with_both_cases(set).into())
    }

    fn with_both_cases(&self, set: Set) -> Set {
        let has = |byte: u8| set[usize::from(byte)];
        set_of(|it| has(it) || self.ignores_case && it.is_ascii_alphabetic() && has(it ^ 0x20))
    }

    fn atom(&mut self) -> Option<Node> {
        let rest = self.rest;
        Some(match rest {
            _ if self.eat("^") || self.eat(r"\A") => Node::Place(|_, at| at == 0),
            _ if self.is_old && self.eat("$") => Node::Place(|name, at| at == name.len()),
            _ if self.is_old && self.is_ahead && self.eat(".") => self.byte(set_of(|_| true)),
            _ if self.eat("$") || self.eat(r"\Z") => {
                Node::Place(|name, at| matches!(name[at..], [] | [b'\n']))
            }
            _ if self.eat(r"\z") => Node::Place(|name, at| at == name.len()),
            _ if self.eat(r"\b") => Node::Place(is_boundary),
            _ if self.eat(r"\B") => Node::Place(|name, at| !is_boundary(name, at)),
            _ if self.eat(".") || self.eat(r"\N") => self.byte(set_of(|it| it != b'\n')),
            _ if self.eat(r"\g-1") || self.eat(r"\g{-1}") => self.reference(self.groups)?,
            _ if self.eat(r"\g{1}") => self.reference(1)?,
            _ if self.eat("(") => self.group()?,
            _ if self.eat("[") => self.class()?,
            [b'\\', b'1', ..] | [b'\\', b'g', b'1', ..]
                if !self
                    .rest
                    .iter()
                    .skip_while(|&&it| it != b'1')
                    .nth(1)
                    .is_some_and(u8::is_ascii_digit) =>
            {
                self.until("1")?;
                self.reference(1)?
            }
            // PCRE's releases differ on a quantifier without a least count.
            [b'{', b',' | b'0'..=b'9' | b' ', ..] => return None,
            _ => self.item().map(|set| self.byte(set))?,
        })
    }

    fn reference(&self, group: usize) -> Option<Node> {
        ((1..=self.groups).contains(&group) && !self.ignores_case).then_some(Node::Captured(group))
    }

    fn group(&mut self) -> Option<Node> {
        type Wrap = fn(Box<Node>) -> Node;
        let kinds: [(_, Wrap); 5] = [
            ("?:", |it| *it),
            ("?=", |it| Node::Ahead(it, true)),
            ("?!", |it| Node::Ahead(it, false)),
            ("?<=", |it| Node::Behind(it, true)),
            ("?<!", |it| Node::Behind(it, false)),
        ];
        let (outer, was_ahead) = ((self.ignores_case, self.is_extended), self.is_ahead);
        self.is_ahead |= self.rest.starts_with(b"?!");
        let flags =
            [("?i:", (true, outer.1)), ("?x:", (outer.0, true)), ("?-x:", (outer.0, false))];
        let node = if let Some((_, make)) = kinds.iter().find(|it| self.eat(it.0)) {
            make(self.either()?.into())
        } else if let Some((_, inner)) = flags.iter().find(|it| self.eat(it.0)) {
            (self.ignores_case, self.is_extended) = *inner;
            self.either()?
        } else {
            self.groups += 1;
            Node::Capture(self.groups, self.either()?.into())
        };
        ((self.ignores_case, self.is_extended), self.is_ahead) = (outer, was_ahead);
        self.eat(")").then_some(node)
    }

    fn class(&mut self) -> Option<Node> {
        let (is_negated, mut members) = (self.eat("^"), Vec::<Set>::new());
        let only =
            |set: &Set| set.iter().position(|&it| it).filter(|&at| !set[at + 1..].contains(&true));
        while members.is_empty() || !self.eat("]") {
            if self.eat(r"\Q") {
                let quoted = self
                    .until(r"\E")
                    .filter(|it| !it.is_empty() && !self.rest.starts_with(b"-"))?;
                members.push(set_of(|it| quoted.contains(&it)));
                continue;
            }
            let mut member = match self.eat("[:") {
                true if self.ignores_case => return None,
                true => {
                    negated_if(self.eat("^"), named(self.until(":]").filter(|it| it.len() > 2)?)?)
                }
                false => self.item()?,
            };
            if let Some(low) = only(&member)
                && !self.rest.starts_with(b"-]")
                && self.eat("-")
            {
                let high = only(&self.item()?).filter(|&high| low <= high)?;
                member = set_of(|it| (low..=high).contains(&it.into()));
            }
            members.push(member);
        }
        let set = set_of(|byte| members.iter().any(|it| it[usize::from(byte)]));
        Some(Node::Byte(negated_if(is_negated, self.with_both_cases(set)).into()))
    }

    /// A plain byte, or an escape that stands for one or for several.
    fn item(&mut self) -> Option<Set> {
        let number = |digits, radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        let rest = self.rest;
        let byte = match *rest {
            _ if self.eat(r"\x{") => number(self.until("}")?, 16)?,
            _ if self.eat(r"\o{") => number(self.until("}")?, 8)?,
            _ if self.eat(r"\x") => number(self.take(2)?, 16)?,
            _ if self.eat(r"\c") => {
                self.take(1).filter(|it| it[0].is_ascii_alphabetic())?[0] & 0x1f
            }
            [b'\\', b'0'..=b'3', ..] => number(&self.take(4)?[1..], 8)?,
            [b'\\', letter @ (b'p' | b'P'), ..] if !self.ignores_case => {
                self.take(2);
                let (is_negated, name) = match self.eat("{") {
                    true => (self.eat("^"), self.until("}")?),
                    false => (false, self.take(1)?),
                };
                let set =
                    named(name).filter(|_| name.first().is_some_and(u8::is_ascii_uppercase))?;
                return Some(negated_if(is_negated != (letter == b'P'), set));
            }
            [b'\\', letter, ..] => {
                self.take(2);
                match b"abefnrt".iter().position(|&it| it == letter) {
                    Some(at) => b"\x07\x08\x1b\x0c\n\r\t"[at],
                    None if letter.is_ascii_punctuation() || letter == b' ' => letter,
                    None => {
                        let set = named(&[letter.to_ascii_lowercase()])?;
                        return Some(negated_if(letter.is_ascii_uppercase(), set));
                    }
                }
            }
            [b'\\'] => return None,
            _ => self.take(1)?[0],
        };
        Some(set_of(|it| it == byte))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_as_pcre_does() {
        for (pattern, wanted, unwanted) in [
            (r"^(?!amq\.).*", "amq", "amq.x"),
            (r"^q$", "q\n", "q\n\n"),
            (r"^[\w-.]+(?<!\Q1\E)$", "a-b.2", "a1"),
            (r"^(a|b)\1$", "bb", "ab"),
            (r"^a*+a|b{2,3}", "abb", "aab"),
            (r"^(?:ab+?)*+$", "abab", "abb"),
            (r"^(a|b)++-\1$", "ab-b", "ab-a"),
            (r"^(?=(a+?))\1b", "ab", "aab"),
            (r"(?i)[^a-c]\x41", "da", "Ba"),
        ] {
            let regex = Regex::parse(pattern, PatternSyntax::Pcre).unwrap();
            let found = [wanted, unwanted].map(|name| regex.matches(name.as_bytes()));
            assert_eq!(found, [Some(true), Some(false)], "{pattern}");
        }
    }

    #[test]
    fn refuses_what_it_does_not_know() {
        for pattern in ["^(?!q", "a**", "[b-a]", "(?R)", r"\1", r"\y", "(*UTF)"] {
            assert!(Regex::parse(pattern, PatternSyntax::Pcre).is_none(), "{pattern}");
        }
    }
}
