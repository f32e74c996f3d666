use alloc::string::String;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{Expression, Pattern, TooManySteps, pcre, shape};
use crate::host::manage::PatternSyntax::{self, Pcre, Rust};
use crate::testing::seeded;

#[track_caller]
fn assert_separates(syntax: PatternSyntax, pattern: &str, yes: &str, no: &str) {
    let compiled = Pattern::in_syntax(syntax, pattern).unwrap();
    let outcomes = [yes, no].map(|name| compiled.try_matches(name.as_bytes()));
    assert_eq!(outcomes, [Ok(true), Ok(false)], "{pattern}");
}

#[test]
fn expressions_mean_what_they_do_in_pcre() {
    for (pattern, yes, no) in [
        (r"^.*(?<!\.parked)$", "jobs", "jobs.parked"),
        (r"^((?!failed).)*$", "jobs", "jobs.failed.2"),
        (r"\bretry\b", "éretry.1", "retrying"),
        (r"^\w{1,255}$", "a_1", "é"),
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^[+--]$", ",", "."),
        (r"^[a\-z]$", "-", "b"),
        (r"^[a&&b]$", "&", "c"),
        (r"^[[a]$", "[", "b"),
        (r"^[]a]$", "]", "b"),
        (r"^[^[:alpha:]\d]$", "-", "1"),
        (r"(?i)^[^a]$", "b", "A"),
        (r"^\Qa.b[\E+$", "a.b[[", "aXb["),
        (r"^[\Qa-z\E]$", "-", "b"),
        (r"^\<a\>$", "<a>", "a"),
        (r"^\h$", "\t", "a"),
        (r"^a{b}{,}$", "a{b}{,}", "ab"),
        (r"^(a|b)\1\g1\g{-1}$", "aaaa", "abab"),
        (r"^\101\x42\0$", "AB\0", "AB"),
        (r"^a++b", "aab", "aa"),
        (r"^..$", "é", "éa"),
        (r"^注文\.", "注文.1", "注.1"),
        (r"^\p{Lu}\PL$", "A1", "a1"),
        ("(?x) ^a # [ is no class here\n [ ]$", "a ", "a"),
        (r"^a(?#[)b$", "ab", "a"),
        (r"^(\((?1)*\))$", "(())", "(()"),
        (r"^a$", "a\n", "a\n\n"),
        (r"^(?!a$)", "ab\n", "a\n"),
        (r"^a\z", "a", "a\n"),
    ] {
        assert_separates(Pcre, pattern, yes, no);
    }
}

#[test]
fn a_leading_negative_look_ahead_works_in_both_syntaxes() {
    for (pattern, yes, no) in [
        (r"^(?!amq\.).*", "orders.amq.", "amq.topic"),
        (r"^(?!a|b)(?!c$)c", "cc", "c"),
        (r"^(?!(a|[)|]))..|^ab$", "ab", ")x"),
        (r"^(?![]x(])\w", "y", "x"),
        (r"x$|^(?!\[|é)", "éx", "é"),
        ("rder", "orders", "ord"),
    ] {
        assert_separates(Pcre, pattern, yes, no);
        assert_separates(Rust, pattern, yes, no);
    }
}

#[test]
fn stored_expressions_keep_the_meaning_of_rusts_syntax() {
    for (pattern, yes, no) in [
        (r"^\w+$", "注文", "a\n"),
        (r"^.$", "é", "ab"),
        (r"^[a-z&&[^b]]$", "a", "b"),
        (r"\<a\>", "b a", "ba"),
        (r"^a++a$", "aa", "a"),
        (r"(?i)^É$", "é", "e"),
    ] {
        assert_separates(Rust, pattern, yes, no);
    }
}

#[test]
fn no_bytes_slip_past_a_negative_look_ahead_in_rusts_syntax() {
    let pattern = Pattern::in_syntax(Rust, r"^(?!.*\.secret$).*").unwrap();
    assert!(pattern.matches("é.public".as_bytes()));
    for key in [&b"a.secret"[..], b"\xff.secret", b"\n.secret"] {
        assert!(!pattern.matches(key), "{key:?}");
    }
}

#[test]
fn no_bytes_slip_past_a_negative_look_ahead() {
    let pattern = Pattern::new(r"(?s)^(?!.*\.secret$).*").unwrap();
    assert!(pattern.matches(b"\xff.public"));
    for key in [&b"a.secret"[..], b"\xff.secret", b"\n.secret", b"a.secret\n"] {
        assert!(!pattern.matches(key), "{key:?}");
    }
}

#[test]
fn a_broken_or_huge_expression_is_refused() {
    let broken = ["^(?!a", "(", ")", "*", "[a", "[z-a]", "a\\", r"\y", r"\x{100}", "[[:no:]]"];
    for pattern in broken.into_iter().chain([r"\p{", "a{2}{3}", r"((\w{999}){999}){999}"]) {
        assert!(Pattern::new(pattern).is_err(), "{pattern}");
    }
}

#[test]
fn a_match_ends_at_the_bound_on_steps() {
    let pattern = Pattern::new(r"^((?!b)a+)+\1$").unwrap();
    assert_eq!(pattern.try_matches(b"aaaa"), Ok(true));
    let name = String::from("a").repeat(60) + "!";
    assert_eq!(pattern.try_matches(name.as_bytes()), Err(TooManySteps));
}

#[test]
fn the_literal_prefix_is_what_every_match_starts_with() {
    for (pattern, prefix) in [
        (r"^orders\.eu-\w+$", "orders.eu-"),
        (r"^orders\.(eu|us)[|)]", "orders."),
        (r"\Aorders$", "orders"),
        ("^orders?", "order"),
        ("^orders(?#plural)?", "order"),
        ("^orders|jobs", ""),
        ("^orders[(]|jobs", ""),
        ("(?i)^orders", ""),
        ("orders", ""),
    ] {
        assert_eq!(shape::literal_prefix(pattern), prefix.as_bytes(), "{pattern}");
    }
}

#[test]
fn usual_expressions_need_no_second_form_for_a_line_break() {
    for pattern in [r"^app-\w{1,20}\.[\w-]+$", r"^(amq\.gen.*|amq\.default)$", "^a$|^b$", "^$"] {
        assert!(shape::looks_ahead_only_at_the_end(pattern), "{pattern}");
    }
}

/// Parts of expressions, with spaces between them. The common ones are repeated.
const PARTS: &str = r"a a a b b A - \. . .* | | $ $ $ ^ ? * + {0} {0,1} {,1} *+ ?? ( ) (a|b) (a|) (?:a|b)
    (b$) (a$|b) (?i) (?m) (?s) (?x) (?#c) (?#() # (?!a) (?!$) (?=\s) (?>\s*) [ab] [^a] [(] [)] [|] []|]
    [[:alpha:](] [ ] \( \) \| \$ \Q \E \Q(\E \c( \w \s \s* \W \b \B \z \Z \n \< \x61 \x{61} é";

fn expression() -> impl Strategy<Value = String> {
    let parts = PARTS.split_whitespace().chain([" ", "\n"]).collect::<alloc::vec::Vec<_>>();
    (select(&["^", "^a", "^ab", r"\Aa", ""]), vec(select(parts), 0..5), select(&["", "$"]))
        .prop_map(|(start, parts, end)| [start, &parts.concat(), end].concat())
}

proptest! {
    #![proptest_config(seeded(6000))]

    #[test]
    fn shortcuts_change_no_outcome(
        text in expression(),
        names in vec(vec(select(&["a", "a", "b", "b", "A", "-", ".", "(", "\n", "é"]), 0..4), 30),
    ) {
        let exact = pcre::Expression::exact(&text).map(|it| Expression::Pcre(it.into()));
        for (syntax, engine) in [(Pcre, exact), (Rust, Expression::new(Rust, &text))] {
            let Ok(engine) = engine else { continue };
            let pattern = Pattern::in_syntax(syntax, &text).unwrap();
            for name in names.iter().flat_map(|it| [it.concat(), it.concat() + "\n"]) {
                let outcome = pattern.try_matches(name.as_bytes());
                prop_assert_eq!(outcome, engine.matches(name.as_bytes()), "{:?} {:?}", syntax, name);
            }
        }
    }
}
