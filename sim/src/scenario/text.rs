//! The text form of a scenario, which `docs/scenarios.md` describes.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use leveret_core::manage::Definition;

use super::step::LineNumber;
use super::value::{MAX_NAME_BYTES, is_bare};
use super::{ClientId, Fields, Op, Scenario, Scope, Step, Table, Value, definitions, rules};

const QUOTES: [char; 2] = ['"', '\''];
const MAGIC: &str = "leveret-scenario";
const VERSION: &str = "1";
/// Deeper than the broker accepts, so that a scenario can exceed its limit.
const MAX_DEPTH: usize = 64;
/// The text fields that AMQP does not carry, and that may therefore be longer than a name.
const LONG_FIELDS: [&str; 5] = ["pattern", "configure", "write", "read", "value"];

/// A mistake in a scenario's text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ParseError {
    line: u32,
    problem: String,
}

impl FromStr for Scenario {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text, |_| Err("only a scenario in a file can load definitions".into()))
    }
}

impl Scenario {
    /// Reads the text form. `load` reads the file that a `definitions` line names.
    pub fn parse(
        text: &str,
        load: impl Fn(&str) -> Result<Vec<Definition>, String>,
    ) -> Result<Self, ParseError> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut lines = (1..).zip(text.lines().map(|rest| Line { rest: rest.trim_start() }));
        let (line, mut first) =
            lines.find(|(_, line)| !line.is_over()).unwrap_or((1, Line { rest: "" }));
        first.header().map_err(|problem| ParseError { line, problem })?;
        let (mut scenario, mut settings_given) = (Self::default(), BTreeSet::new());
        for (line, mut text) in lines.filter(|(_, line)| !line.is_over()) {
            let before = scenario.steps.len();
            (text.add_to(&mut scenario, &mut settings_given, &load))
                .map_err(|problem| ParseError { line, problem })?;
            scenario.steps[before..].iter_mut().for_each(|it| it.line = LineNumber(Some(line)));
        }
        match rules::first_mistake(&scenario) {
            Some((step, problem)) => Err(ParseError { line: step.line.0.unwrap_or(0), problem }),
            None => Ok(scenario),
        }
    }
}

/// What is left of a line. It never starts with a space.
struct Line<'a> {
    rest: &'a str,
}

impl<'a> Line<'a> {
    fn is_over(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with('#')
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.split_whitespace().next() {
            Some(found) => format!("expected {what}, found {found:?}"),
            None => format!("expected {what}, found the end of the line"),
        }
    }

    fn finish(&self) -> Result<(), String> {
        if self.is_over() { Ok(()) } else { Err(self.expected("the end of the line")) }
    }

    fn eat(&mut self, sign: char) -> bool {
        self.rest.strip_prefix(sign).inspect(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn word(&mut self, what: &str) -> Result<&'a str, String> {
        let end = self.rest.find(|c| !is_bare(c)).unwrap_or(self.rest.len());
        if end == 0 {
            return Err(self.expected(what));
        }
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest.trim_start();
        Ok(word)
    }

    fn header(&mut self) -> Result<(), String> {
        let wrong = self.expected(&format!("`{MAGIC} {VERSION}`"));
        if self.word(MAGIC) != Ok(MAGIC) {
            return Err(wrong);
        }
        match self.word("a format version")? {
            VERSION => self.finish(),
            other => Err(format!("expected format version {VERSION}, found {other:?}")),
        }
    }

    fn add_to(
        &mut self,
        scenario: &mut Scenario,
        settings_given: &mut BTreeSet<&'a str>,
        load: impl Fn(&str) -> Result<Vec<Definition>, String>,
    ) -> Result<(), String> {
        match self.word("a step")? {
            "set" => {
                self.fields("set", &mut scenario.settings, settings_given)?;
                scenario.settings.validate().map_err(|range| format!("expected {range}"))?;
            }
            "definitions" => {
                let file = self.text("the name of a file")?;
                self.finish()?;
                scenario.steps.extend(definitions::import(&load(&file)?));
            }
            first => scenario.steps.push(self.step(first)?),
        }
        self.finish()
    }

    fn step(&mut self, first: &'a str) -> Result<Step, String> {
        let (name, digits) = first.split_at(first.find(char::is_numeric).unwrap_or(first.len()));
        let (scope, client, channel) = match (ClientId::of_name(name), digits.parse()) {
            (None, _) => (Scope::World, ClientId(0), 0),
            (Some(client), _) if digits.is_empty() => (Scope::Client, client, 0),
            (Some(client), Ok(channel @ 1..)) => (Scope::Channel, client, channel),
            _ => return Err(format!("expected a channel from 1 to 65535, found {digits:?}")),
        };
        let word = if scope == Scope::World { first } else { self.word("a step")? };
        let mut op = find_op(word, scope)?;
        self.fields(word, &mut op, &mut BTreeSet::new())?;
        Ok(Step { pipelined: self.eat('&'), ..Step::new(client, channel, op) })
    }

    /// `given` has the names of the fields that have a value already.
    fn fields(
        &mut self,
        owner: &str,
        target: &mut impl Fields,
        given: &mut BTreeSet<&'a str>,
    ) -> Result<(), String> {
        let mut fields = target.fields();
        let names: Vec<_> = fields.iter().map(|(name, _)| name.replace('_', "-")).collect();
        while !self.is_over() && !self.rest.starts_with('&') {
            let start = self.rest;
            let name = self.word("the name of a field")?;
            let next = start[name.len()..]
                .strip_prefix("= ")
                .and_then(|it| it.split([' ', '=']).find(|it| !it.is_empty()));
            if let Some(next) = next.filter(|next| names.iter().any(|it| it == next)) {
                return Err(format!("expected a value for {name}, found the field {next}"));
            }
            let Some(index) = names.iter().position(|known| known == name) else {
                let known = if names.is_empty() { "it has none" } else { &names.join(", ") };
                return Err(format!("expected a field of {owner} ({known}), found {name:?}"));
            };
            if !given.insert(name) {
                return Err(format!("expected {name} once, found it twice"));
            }
            let value = if self.eat('=') { self.value(0)? } else { Value::Bool(true) };
            if matches!(&value, Value::Text(text) if text.len() > MAX_NAME_BYTES)
                && !LONG_FIELDS.contains(&name)
            {
                return Err(format!("expected {name} to have at most {MAX_NAME_BYTES} bytes"));
            }
            (fields[index].1.set(Some(&value)))
                .map_err(|expected| format!("expected {name} to be {expected}, found {value}"))?;
        }
        Ok(())
    }

    fn value(&mut self, depth: usize) -> Result<Value, String> {
        if depth > MAX_DEPTH {
            Err(format!("expected at most {MAX_DEPTH} levels of nesting"))
        } else if self.eat('[') {
            self.items(']', |line| line.value(depth + 1)).map(Value::List)
        } else if self.eat('{') {
            self.items('}', |line| line.entry(depth + 1)).map(Table).map(Value::Table)
        } else if self.rest.starts_with(QUOTES) {
            self.quoted().map(Value::Text)
        } else {
            self.word("a value").map(Value::of_word)
        }
    }

    fn items<T>(
        &mut self,
        end: char,
        item: impl Fn(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if self.rest.is_empty() {
                return Err(self.expected(&format!("`{end}`")));
            }
            items.push(item(self)?);
            self.eat(',');
        }
        Ok(items)
    }

    fn text(&mut self, what: &str) -> Result<String, String> {
        if self.rest.starts_with(QUOTES) { self.quoted() } else { self.word(what).map(Into::into) }
    }

    fn entry(&mut self, depth: usize) -> Result<(String, Value), String> {
        let key = self.text("a key")?;
        if key.len() > MAX_NAME_BYTES {
            return Err(format!("expected a key of at most {MAX_NAME_BYTES} bytes"));
        }
        if !self.eat('=') {
            return Err(self.expected("`=`"));
        }
        Ok((key, self.value(depth)?))
    }

    fn quoted(&mut self) -> Result<String, String> {
        let mut text = String::new();
        let mut chars = self.rest.chars();
        let quote = chars.next();
        loop {
            match chars.next().ok_or("expected a closing quote, found the end of the line")? {
                c if Some(c) == quote => break,
                '\\' => text.push(
                    unescape(&mut chars)
                        .ok_or(r#"expected \", \\ or \u{hex} after a backslash"#)?,
                ),
                c => text.push(c),
            }
        }
        self.rest = chars.as_str().trim_start();
        Ok(text)
    }
}

fn unescape(chars: &mut std::str::Chars<'_>) -> Option<char> {
    match chars.next()? {
        c @ ('"' | '\'' | '\\') => Some(c),
        'u' => {
            let (hex, rest) = chars.as_str().strip_prefix('{')?.split_once('}')?;
            *chars = rest.chars();
            char::from_u32(u32::from_str_radix(hex, 16).ok()?)
        }
        _ => None,
    }
}

fn find_op(word: &str, scope: Scope) -> Result<Op, String> {
    static ALL: LazyLock<Vec<Op>> = LazyLock::new(Op::all);
    let fits =
        |op: &Op| op.scope() == scope || op.scope() == Scope::Either && scope != Scope::World;
    match ALL.iter().find(|op| op.word() == word) {
        Some(op) if fits(op) => Ok(op.clone()),
        Some(op) => Err(match op.scope() {
            Scope::World => format!("expected nothing before {word}"),
            Scope::Client | Scope::Either => {
                format!("expected a client before {word}, as in `a {word}`")
            }
            Scope::Channel => {
                format!("expected a client and a channel before {word}, as in `a1 {word}`")
            }
        }),
        None => {
            let words: Vec<_> = ALL.iter().filter(|op| fits(op)).map(Op::word).collect();
            let start = format!("{word}.");
            let family =
                Vec::from_iter(ALL.iter().map(Op::word).filter(|it| it.starts_with(&start)));
            if !family.is_empty() {
                return Err(format!("expected one of {}; found {word:?}", family.join(", ")));
            }
            let others = if scope == Scope::World {
                "a client such as a or a1, set, definitions, "
            } else {
                ""
            };
            Err(format!("expected one of {others}{}; found {word:?}", words.join(", ")))
        }
    }
}

fn write_fields(f: &mut fmt::Formatter<'_>, source: &impl Fields) -> fmt::Result {
    for (name, field) in source.clone().fields() {
        let name = name.replace('_', "-");
        match field.get() {
            None => {}
            Some(Value::Bool(true)) => write!(f, " {name}")?,
            Some(value) => write!(f, " {name}={value}")?,
        }
    }
    Ok(())
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.op.scope() != Scope::World {
            write!(f, "{} ", self.client.label(self.channel))?;
        }
        f.write_str(self.op.word())?;
        write_fields(f, &self.op)?;
        f.write_str(if self.pipelined { " &" } else { "" })
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{MAGIC} {VERSION}")?;
        if self.settings != Default::default() {
            f.write_str("set")?;
            write_fields(f, &self.settings)?;
            writeln!(f)?;
        }
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(line: &str) -> String {
        format!("{MAGIC} 1\n\n{line}").parse::<Scenario>().unwrap_err().to_string()
    }

    #[test]
    fn a_file_as_an_editor_saves_it_reads_like_a_clean_one() {
        let clean = "leveret-scenario 1\na1 publish key=# headers={a=1, b=\"x y\"} &\nwait ms=5\n";
        let typed = "\u{feff}# note\r\n\r\n leveret-scenario\t1\r\n\
                     \ta1  publish headers = { a=1 b=\"x y\", } key=#&  # why\r\nwait ms=5";
        assert_eq!(typed.parse::<Scenario>().unwrap().to_string(), clean);
    }

    #[test]
    fn text_that_looks_like_something_else_stays_text() {
        let text = "leveret-scenario 1\nzz9 publish key=\"7\" headers={\"1\"=\"void\", \"\"=\"é\\u{a}\"}\n";
        assert_eq!(text.parse::<Scenario>().unwrap().to_string(), text);
    }

    #[test]
    fn single_quotes_are_quotes() {
        let typed = "leveret-scenario 1\na1 get queue='jobs'\nAAB1 get queue=\"'it's'\"\n";
        assert_eq!(typed.parse::<Scenario>().unwrap().to_string(), typed.replace("'jobs'", "jobs"));
    }

    #[test]
    fn every_type_of_value_comes_back_from_the_wire() {
        let values =
            "[-1i8, 7u32, 1.5f32, 1e100f64, 125e-2decimal, 5timestamp, 0x00ffbytes, 0xfftext]";
        let text = format!("leveret-scenario 1\na1 consume args={{all={values}, word=1.5}}");
        let scenario: Scenario = text.parse().unwrap();
        let Op::Consume(consume) = &scenario.steps[0].op else { panic!("another step") };
        assert_eq!(Table::of_wire(consume.args.encode().view()), consume.args);
        assert!(!scenario.to_string().contains('"'));
    }

    #[test]
    fn a_mistake_gets_its_line_and_what_was_expected() {
        for (line, expected) in [
            ("a1 get quue=q", "a field of get (queue, no-ack), found \"quue\""),
            ("a1 qos count=70000", "count to be a number from 0 to 65535, found 70000"),
            (
                "a1 consume then=nap",
                "then to be one of hold, ack, reject, requeue-once, requeue, found nap",
            ),
            ("a get", "a client and a channel before get, as in `a1 get`"),
            ("a1 close", "a client before close, as in `a close`"),
            ("a0 get", "a channel from 1 to 65535, found \"0\""),
            ("a1", "a step, found the end of the line"),
            ("a1 get queue=\"q", "a closing quote, found the end of the line"),
            ("a1 publish headers={a=1", "`}`, found the end of the line"),
            ("a1 publish headers={a}", "`=`, found \"}\""),
            ("a1 get & now", "the end of the line, found \"now\""),
            ("a1 publish key=a key=b", "key once, found it twice"),
            ("a1 queue.declare queue= durable", "a value for queue, found the field durable"),
            ("a1 tx commit", "one of tx.select, tx.commit, tx.rollback; found \"tx\""),
            ("set seed=1 seed=2", "seed once, found it twice"),
            ("a1 get queue='q", "a closing quote, found the end of the line"),
            ("crash", "`set storage`, without which the broker has no disk for crash"),
            ("tick", "`set scripted`, without which tick happens by itself"),
            ("a1 queue.declare alias=q", "an alias that starts with @, found \"q\""),
            ("a1 ack id=m1 tag=2", "id without nth or tag"),
            ("a connect address=here", "an address such as 10.0.0.1:4000, found \"here\""),
            ("set page-bytes=0", "page-bytes from 1 to 1073741824"),
            ("a1 publish size=99999999 count=9", "size times count of at most 268435456"),
        ] {
            assert_eq!(problem(line), format!("line 3: expected {expected}"));
        }
        assert!(problem("a1 pubish").ends_with("channel.close-ok, continue; found \"pubish\""));
        assert!(problem(&format!("a1 get queue={}", "[".repeat(9999))).contains("nesting"));
    }

    #[test]
    fn a_file_of_another_kind_or_version_is_refused() {
        let problem = |text: &str| text.parse::<Scenario>().unwrap_err().to_string();
        assert_eq!(problem("leveret-scenario 2"), "line 1: expected format version 1, found \"2\"");
        assert_eq!(problem("a1 get"), "line 1: expected `leveret-scenario 1`, found \"a1\"");
        assert!(problem("").starts_with("line 1: expected `leveret-scenario 1`"));
    }
}
