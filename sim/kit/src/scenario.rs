//! A scenario, and its form as text.

use std::fmt;
use std::str::FromStr;

use crate::field::Record;

const VERSION: &str = "1";

/// What stays the same through a run.
pub trait ScenarioSettings: Record {
    /// The first word of a scenario file.
    const FORMAT: &str;

    /// Changes the delays, and all else that no step says.
    fn set_luck(&mut self, luck: u32);
}

/// What [`steps!`](crate::steps) declares.
pub trait ScenarioStep: fmt::Debug + fmt::Display + Clone + Eq {
    fn parse<'a>(word: &str, pairs: impl Iterator<Item = &'a str>) -> Result<Self, String>;
    fn simpler(&self) -> Vec<Self>;
}

/// Declares the enum `Step`, with a record for each word.
#[macro_export]
macro_rules! steps {
    ($($(#[$doc:meta])* $word:literal $name:ident { $($fields:tt)* })*) => {
        $($crate::record! { $(#[$doc])* $name { $($fields)* } })*

        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum Step { $($name($name),)* }

        $(impl From<$name> for Step {
            fn from(step: $name) -> Self {
                Self::$name(step)
            }
        })*

        impl $crate::ScenarioStep for Step {
            fn parse<'a>(
                word: &str,
                mut pairs: impl Iterator<Item = &'a str>,
            ) -> Result<Self, String> {
                match word {
                    $($word => {
                        let mut step = $name::default();
                        pairs.try_for_each(|pair| $crate::Record::set(&mut step, pair))
                            .map(|()| step.into())
                    })*
                    _ => Err(format!("there is no step {word:?}, only {}", [$($word),*].join(", "))),
                }
            }

            fn simpler(&self) -> Vec<Self> {
                match self {
                    $(Self::$name(step) => {
                        $crate::Record::simpler(step).into_iter().map(Self::$name).collect()
                    })*
                }
            }
        }

        impl std::fmt::Display for Step {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let (word, pairs) = match self {
                    $(Self::$name(step) => ($word, $crate::Record::pairs(step)),)*
                };
                f.write_str(word)?;
                pairs.iter().try_for_each(|pair| write!(f, " {pair}"))
            }
        }
    };
}

/// All that decides a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scenario<Settings, Step> {
    pub settings: Settings,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    pub line: usize,
    pub cause: String,
}

impl<Settings: ScenarioSettings, Step: ScenarioStep> FromStr for Scenario<Settings, Step> {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lines =
            (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|it| it.split('\r')));
        let mut lines = lines.filter_map(|(line, text)| {
            let mut words = text.split('#').next()?.split_whitespace();
            Some((line, words.next()?, words))
        });
        let first = lines.next().map(|(line, word, rest)| (line, word, rest.collect::<Vec<_>>()));
        let format = Settings::FORMAT;
        match first.unwrap_or((1, "", Vec::new())) {
            (_, word, rest) if word == format && rest == [VERSION] => {}
            (line, word, rest) if word == format => {
                let cause =
                    format!("this release reads version {VERSION}, not {:?}", rest.join(" "));
                return Err(ParseError { line, cause });
            }
            (line, ..) => {
                let cause = format!("a scenario begins with \"{format} {VERSION}\"");
                return Err(ParseError { line, cause });
            }
        }
        let mut scenario = Self { settings: Settings::default(), steps: Vec::new() };
        for (line, word, mut pairs) in lines {
            let outcome = match word {
                "set" => pairs.try_for_each(|pair| scenario.settings.set(pair)),
                _ => Step::parse(word, pairs).map(|step| scenario.steps.push(step)),
            };
            outcome.map_err(|cause| ParseError { line, cause })?;
        }
        Ok(scenario)
    }
}

impl<Settings: ScenarioSettings, Step: ScenarioStep> fmt::Display for Scenario<Settings, Step> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {VERSION}", Settings::FORMAT)?;
        self.settings.pairs().chunks(5).try_for_each(|it| writeln!(f, "set {}", it.join(" ")))?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}
