//! A scenario, and its form as text.

pub(crate) mod nodes;
pub(crate) mod settings;
pub(crate) mod step;

use std::fmt;
use std::str::FromStr;

use settings::Settings;
use step::{Consume, Pause, Queue, Step};

const FORMAT: &str = "leveret-cluster-scenario";
const VERSION: &str = "1";

/// All that decides a run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scenario {
    pub settings: Settings,
    pub steps: Vec<Step>,
}

impl Scenario {
    /// The queues of its run that can have consumers.
    pub(crate) fn queues(&self) -> Vec<Queue> {
        let is_used = |queue: &Queue| {
            self.steps.iter().any(|step| match step {
                Step::Publish(step) => step.to.queues().contains(queue),
                Step::Consume(Consume { from: it, .. }) | Step::Pause(Pause { queue: it, .. }) => {
                    it == queue
                }
                _ => false,
            })
        };
        Queue::ALL.iter().copied().filter(|it| Queue::COMMON.contains(it) || is_used(it)).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    pub line: usize,
    pub cause: String,
}

impl FromStr for Scenario {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lines =
            (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|it| it.split('\r')));
        let mut lines = lines.filter_map(|(line, text)| {
            let mut words = text.split('#').next()?.split_whitespace();
            Some((line, words.next()?, words))
        });
        let first = lines.next().map(|(line, word, rest)| (line, word, rest.collect::<Vec<_>>()));
        match first.unwrap_or((1, "", Vec::new())) {
            (_, FORMAT, rest) if rest == [VERSION] => {}
            (line, FORMAT, rest) => {
                let cause =
                    format!("this release reads version {VERSION}, not {:?}", rest.join(" "));
                return Err(ParseError { line, cause });
            }
            (line, ..) => {
                let cause = format!("a scenario begins with \"{FORMAT} {VERSION}\"");
                return Err(ParseError { line, cause });
            }
        }
        let mut scenario = Self::default();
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

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{FORMAT} {VERSION}")?;
        self.settings.pairs().chunks(5).try_for_each(|it| writeln!(f, "set {}", it.join(" ")))?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(steps: &str) -> String {
        format!("{FORMAT} 1\n{steps}").parse::<Scenario>().unwrap_err().to_string()
    }

    #[test]
    fn a_byte_order_mark_carriage_returns_and_comments_are_ignored() {
        let text = "\u{feff}# why\r\n\r\nleveret-cluster-scenario 1\r\nset nodes=5\r\n kill ms=7 # now\r\n";
        let printed = text.parse::<Scenario>().unwrap().to_string();
        assert_eq!(printed, "leveret-cluster-scenario 1\nset nodes=5\nkill ms=7\n");
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        assert!(
            error("wait\nexplode").starts_with("line 3: there is no step \"explode\", only wait")
        );
        assert_eq!(error("kill at=1"), "line 2: there is no field \"at\" here, only node, ms");
        assert_eq!(error("wait ms=soon"), "line 2: ms takes a whole number");
        assert_eq!(error("set nodes=0"), "line 2: nodes is from 1 to 5");
        assert_eq!(error("publish tx=1"), "line 2: tx is a flag, and takes no value");
        assert!(error("kill node=n1,boss").starts_with("line 2: node is one of n1, n2"));
    }

    #[test]
    fn another_format_or_version_is_refused() {
        let cause = |text: &str| text.parse::<Scenario>().unwrap_err().cause;
        assert_eq!(cause(""), "a scenario begins with \"leveret-cluster-scenario 1\"");
        assert_eq!(cause("leveret-cluster-scenario 2"), "this release reads version 1, not \"2\"");
    }
}
