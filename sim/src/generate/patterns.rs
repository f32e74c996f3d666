//! The move that makes up regular expressions, and tries names against them.
//!
//! A user gets each as its permission to read. Whether a request is denied then shows whether its
//! queue's name has matched.

use super::{Dice, Generator};
use crate::scenario::op::*;

const USER: &str = "reader";
const PATTERNS_PER_SCENARIO: usize = 6;

/// A part of an expression, and a text that it matches.
type Part = (&'static str, &'static str);

/// Those that mean the same in the syntax of version 0.1.
#[rustfmt::skip]
const COMMON: &[Part] = &[
    ("a", "a"), ("b", "b"), ("q", "q"), ("1", "1"), ("-", "-"), (r"\.", "."), (".", "x"),
    (r"\d", "7"), (r"\w", "_"), (r"\W", "!"), (r"\s", " "), ("[a-c]", "c"), ("[^a]", "b"),
    ("[]a]", "]"), ("[^]a]", "b"), ("[(|]", "|"), ("[)]", ")"), (r"\(", "("), (r"\|", "|"),
    (r"\[", "["), (r"[\]|]", "]"), (r"[\[]", "["), (r"\x41", "A"), (r"\$", "$"), ("[$]", "$"),
    ("[[:digit:]|]", "5"),
];
#[rustfmt::skip]
const OF_PCRE: &[Part] = &[
    (r"\D", "x"), (r"\S", "x"), (r"\h", "\t"), (r"\H", "x"), (r"\v", "\x0b"), (r"\V", "x"),
    (r"\N", "x"), (r"\n", "\n"), (r"\r", "\r"), (r"\t", "\t"), (r"\a", "\x07"), (r"\e", "\x1b"),
    (r"\f", "\x0c"), (r"[\b]", "\x08"), (r"\cA", "\x01"), (r"\cz", "\x1a"), (r"\101", "A"),
    (r"\060", "0"), (r"\o{101}", "A"), (r"\x{7a}", "z"), (r"\pL", "x"), (r"\PL", "1"),
    (r"\p{Lu}", "X"), (r"\p{^Nd}", "x"), (r"\P{^Lu}", "X"), (r"[\w-.]", "-"), ("[a-]", "-"),
    (r"[\Q]-a\E]", "-"), (r"[\x30-\x39a]", "9"), (r"[^\d\s]", "x"), (r"[^\s\S]", "x"),
    ("[a-a]", "a"), ("[a[]", "["), ("[ab&&c]", "&"), ("é", "é"), (r"\xc2[\h\v]", "\u{a0}"),
    (r"\xc2\v", "\u{85}"), ("{a", "{a"), ("a{}", "a{}"), (r"\Q.*|\E", ".*|"), (r"\Q$\E", "$"),
    ("a(?#|)", "a"), ("(?i:k)", "K"), ("(?x: a #|\n)", "a"), ("(?x:(?-x:#))", "#"),
    ("(?x:a)#", "a#"), (r"(?:(a|b)\g-1)", "bb"), (r"(a|b)\g{-1}", "aa"),
];
#[rustfmt::skip]
const POSIX: &[Part] = &[
    ("alnum", "7"), ("alpha", "x"), ("ascii", "~"), ("blank", "\t"), ("cntrl", "\x7f"),
    ("digit", "7"), ("graph", "!"), ("lower", "x"), ("print", " "), ("punct", "_"),
    ("space", "\x0b"), ("upper", "X"), ("word", "_"), ("xdigit", "F"),
];
/// Each with a number of repeats that it allows.
#[rustfmt::skip]
const QUANTIFIERS: &[(&str, usize)] = &[
    ("?", 0), ("*", 0), ("*", 2), ("+", 2), ("+?", 1), ("{2}", 2), ("{0,2}", 0), ("{2,}", 3),
];
const PLACES: &[&str] =
    &["$", "^", r"\b", r"\B", r"\z", "(?=a)", "(?!b)", r"(?!\n)", "(?<=a)", "(?<!1)"];
/// What is put into a name to make it miss.
const STRAYS: &[char] =
    &['a', 'b', 'A', 'G', '1', '_', '-', '.', ' ', '!', '|', '\n', '\t', '\x0b', 'é'];

pub(super) fn probe(g: &mut Generator<'_>) {
    if !g.is_first("patterns") {
        return;
    }
    g.add_for_anyone(PutUser { user: USER.into(), tag: "management".into(), ..Default::default() });
    // These choices are many, and would leave few bytes for the scenario's other steps.
    let bytes = g.dice.stretch(2048);
    let dice = &mut Dice::new(&bytes);
    for _ in 0..PATTERNS_PER_SCENARIO {
        let old_syntax = dice.one_in(4);
        let (read, examples) = expression(dice, old_syntax);
        g.add_plainly(Permit { user: USER.into(), read, old_syntax, ..Default::default() });
        for nth in 0..10 {
            let mut name = dice.pick(&examples);
            match nth {
                0 | 1 => {}
                2 => name.push('\n'),
                _ => name = altered(dice, &name),
            }
            if !name.is_empty() {
                g.add_plainly(Browse { by: Some(USER.into()), queue: name, ..Default::default() });
            }
        }
    }
    g.add_plainly(PutUser { user: USER.into(), remove: true, ..Default::default() });
}

fn altered(dice: &mut Dice<'_>, name: &str) -> String {
    let mut letters: Vec<_> = name.chars().collect();
    let at = dice.below(letters.len() + 1);
    let end = (at + dice.below(2)).min(letters.len());
    let stray = (!dice.one_in(3)).then(|| dice.pick(STRAYS));
    letters.splice(at..end, stray);
    letters.into_iter().collect()
}

/// An expression, and texts that it or its parts are likely to match.
fn expression(dice: &mut Dice<'_>, old_syntax: bool) -> (String, Vec<String>) {
    let (mut branches, mut examples) = (Vec::new(), Vec::new());
    for _ in 0..dice.pick(&[1, 1, 2]) {
        let mut text = String::from(dice.pick(&["^", "^", "^", r"\A", ""]));
        while text.starts_with('^') && dice.one_in(3) && examples.len() < 3 {
            let (unwanted, example) = sequence(dice, old_syntax, 1);
            text += &format!("(?!{unwanted})");
            examples.push(example);
        }
        let (wanted, example) = sequence(dice, old_syntax, 1);
        text += if examples.is_empty() || dice.one_in(2) { &wanted } else { ".*" };
        text += dice.pick(&["$", "$", "", r"\z", r"\Z"][..if old_syntax { 4 } else { 5 }]);
        branches.push(text);
        examples.push(example);
    }
    if !old_syntax && dice.one_in(16) {
        let reference = dice.pick(&[r"\1", r"\g1", r"\g{1}"]);
        branches.insert(0, format!("^(a|b){reference}"));
        examples.push("bb".into());
    }
    let flag = if !old_syntax && dice.one_in(16) { "(?x)" } else { "" };
    let text = branches.join("|");
    (if text.contains('#') { text } else { format!("{flag}{text}") }, examples)
}

fn sequence(dice: &mut Dice<'_>, old_syntax: bool, depth: usize) -> (String, String) {
    let (mut text, mut example) = (String::new(), String::new());
    for _ in 0..dice.pick(&[1, 2, 2, 3]) {
        let (part, matched) = match dice.below(8) {
            0 if depth > 0 => {
                let [first, second] = [(); 2].map(|()| sequence(dice, old_syntax, depth - 1));
                (format!("({}{}|{})", dice.pick(&["", "?:"]), first.0, second.0), second.1)
            }
            1 if !old_syntax => {
                let (name, matched) = dice.pick(POSIX);
                (format!("[[:{}{name}:]]", dice.pick(&["", "", "^"])), matched.into())
            }
            choice => {
                let (part, matched) =
                    dice.pick(if choice > 4 && !old_syntax { OF_PCRE } else { COMMON });
                (part.into(), matched.into())
            }
        };
        let (quantifier, count) = dice.maybe(4, QUANTIFIERS).unwrap_or(("", 1));
        text += &(part + quantifier);
        example += &matched.repeat(count);
        if !old_syntax && dice.one_in(8) {
            text += if ["*", "+"].contains(&quantifier) { "+" } else { dice.pick(PLACES) };
        }
    }
    (text, example)
}

#[cfg(test)]
mod tests {
    use leveret_core::manage::PatternSyntax;

    use super::*;
    use crate::Scenario;
    use crate::model::regex::Regex;

    /// Otherwise the model would trust the core.
    #[test]
    fn the_model_reads_every_expression() {
        for seed in 0..500 {
            let (text, _) =
                expression(&mut Dice::new(&Scenario::bytes_of_seed(seed)), seed % 4 == 0);
            assert!(Regex::parse(&text, PatternSyntax::Pcre).is_some(), "{text}");
        }
    }
}
