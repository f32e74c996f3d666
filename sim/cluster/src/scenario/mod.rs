//! A scenario, and its form as text.

pub(crate) mod nodes;
pub(crate) mod settings;
pub(crate) mod step;

use leveret_sim_kit::ScenarioSettings;
use settings::Settings;
use step::{Consume, Pause, Queue, Step};

pub type Scenario = leveret_sim_kit::Scenario<Settings, Step>;

impl ScenarioSettings for Settings {
    const FORMAT: &str = "leveret-cluster-scenario";

    fn set_luck(&mut self, luck: u32) {
        self.luck = luck;
    }
}

/// The queues of a run that can have consumers.
pub(crate) fn queues(steps: &[Step]) -> Vec<Queue> {
    let is_used = |queue: &Queue| {
        steps.iter().any(|step| match step {
            Step::Publish(step) => step.to.queues().contains(queue),
            Step::Consume(Consume { from: it, .. }) | Step::Pause(Pause { queue: it, .. }) => {
                it == queue
            }
            _ => false,
        })
    };
    Queue::ALL.iter().copied().filter(|it| Queue::COMMON.contains(it) || is_used(it)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(steps: &str) -> String {
        format!("{} 1\n{steps}", Settings::FORMAT).parse::<Scenario>().unwrap_err().to_string()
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
