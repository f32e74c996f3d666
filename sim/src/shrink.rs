//! Makes a failing scenario as small as it can while it still fails the same way.

use std::cell::Cell;
use std::collections::BTreeSet;

use crate::Violation;
use crate::scenario::op::Wait;
use crate::scenario::{ClientId, Fields, Op, Scenario, Scope, Step, Value};

/// The search stops after runs with this many core inputs in all, since a livelock makes each long.
const MAX_INPUTS: u64 = 20_000_000;

/// The smallest scenario found that breaks the same promise as `scenario`, with its violation, or
/// `None` if `scenario` passes.
pub fn shrink(scenario: &Scenario) -> Option<(Scenario, Violation)> {
    let cause = crate::run(scenario).violation?.cause();
    let spent = Cell::new(0);
    let fails = |smaller: &Scenario| {
        if spent.get() > MAX_INPUTS {
            return false;
        }
        let outcome = crate::run(smaller);
        spent.update(|inputs| inputs + outcome.inputs());
        outcome.violation.is_some_and(|it| it.cause() == cause)
    };
    let smallest = shrink_while(scenario.clone(), fails);
    crate::run(&smallest).violation.map(|violation| (smallest, violation))
}

pub(crate) fn shrink_while(best: Scenario, fails: impl Fn(&Scenario) -> bool) -> Scenario {
    let mut search = Search { best, fails };
    loop {
        let before = search.best.clone();
        search.replace_runs(&[]);
        search.merge_actors();
        search.simplify_fields();
        search.merge_names();
        if search.best == before {
            search.remove_pairs();
            // Some steps are needed only for the time that they take.
            for ms in [20_000, 1000] {
                search.replace_runs(&[Step::new(ClientId(0), 0, Wait { ms })]);
            }
        }
        if search.best == before {
            return before;
        }
    }
}

/// Every edit makes the scenario strictly simpler, so the search ends.
struct Search<F> {
    best: Scenario,
    fails: F,
}

impl<F: Fn(&Scenario) -> bool> Search<F> {
    /// Keeps `edit` if it changes something and the failure stays.
    fn attempt(&mut self, edit: impl FnOnce(&mut Scenario)) -> bool {
        let mut edited = self.best.clone();
        edit(&mut edited);
        let kept =
            edited != self.best && edited.settings.validate().is_ok() && (self.fails)(&edited);
        if kept {
            self.best = edited;
        }
        kept
    }

    /// Replaces runs of steps with something shorter, longest and last first.
    fn replace_runs(&mut self, with: &[Step]) {
        let mut length = self.best.steps.len();
        while length > with.len() {
            let mut end = self.best.steps.len();
            while end > with.len() {
                let start = end.saturating_sub(length);
                self.attempt(|scenario| {
                    drop(scenario.steps.splice(start..end, with.iter().cloned()))
                });
                end = start;
            }
            length /= 2;
        }
    }

    /// Some steps can go only together, such as a publish and the get that takes its message.
    fn remove_pairs(&mut self) {
        for second in (0..self.best.steps.len().min(40)).rev() {
            for first in 0..second {
                let remove = |scenario: &mut Scenario| {
                    scenario.steps.remove(second);
                    scenario.steps.remove(first);
                };
                if self.attempt(remove) {
                    return;
                }
            }
        }
    }

    /// Gives a client's or a channel's steps to one with an earlier name.
    fn merge_actors(&mut self) {
        let actors = |steps: &[Step]| -> BTreeSet<_> {
            steps.iter().map(|step| (step.client, step.channel)).collect()
        };
        for (client, _) in actors(&self.best.steps) {
            (0..client.0.min(4)).any(|earlier| {
                self.edit_steps(|step| step.client == client, |step| step.client.0 = earlier)
            });
        }
        for actor @ (_, channel) in actors(&self.best.steps) {
            (1..channel.min(4)).any(|earlier| {
                self.edit_steps(
                    |step| step.op.scope() == Scope::Channel && (step.client, channel) == actor,
                    |step| {
                        step.channel = if step.channel == channel { earlier } else { step.channel }
                    },
                )
            });
        }
    }

    fn edit_steps(&mut self, chosen: impl Fn(&Step) -> bool, edit: impl Fn(&mut Step)) -> bool {
        self.attempt(|scenario| {
            scenario.steps.iter_mut().filter(|step| chosen(step)).for_each(edit)
        })
    }

    fn simplify_fields(&mut self) {
        self.simplify(|scenario| &mut scenario.settings);
        for index in 0..self.best.steps.len() {
            self.attempt(|scenario| scenario.steps[index].pipelined = false);
            self.publish_directly(index);
            self.simplify(|scenario| &mut scenario.steps[index].op);
        }
    }

    /// Resets each field of `part` to its default, or else makes its value smaller.
    fn simplify<T: Fields>(&mut self, part: impl Fn(&mut Scenario) -> &mut T) {
        for index in 0..part(&mut self.best).fields().len() {
            // An empty queue name stands for the last one declared, which is no easier to read.
            if part(&mut self.best).fields()[index].0 == "queue" {
                continue;
            }
            while let Some(value) = part(&mut self.best).fields()[index].1.get() {
                let smaller = value.smaller();
                let mut candidates = [None].into_iter().chain(smaller.iter().map(Some));
                // A value that does not fit the field changes nothing, and so is not kept.
                if !candidates.any(|candidate| {
                    self.attempt(|scenario| drop(part(scenario).fields()[index].1.set(candidate)))
                }) {
                    break;
                }
            }
        }
    }

    /// Sends a publish straight to a queue, so that its exchange and bindings can go.
    fn publish_directly(&mut self, index: usize) {
        for queue in self.names("queue") {
            self.attempt(|scenario| {
                if let Op::Publish(publish) = &mut scenario.steps[index].op
                    && !publish.exchange.is_empty()
                {
                    (publish.exchange, publish.key) = (String::new(), queue);
                }
            });
        }
    }

    /// Replaces a queue or an exchange with one of an earlier name, wherever it is named.
    fn merge_names(&mut self) {
        for kind in ["queue", "exchange"] {
            let names = self.names(kind);
            for (position, name) in names.iter().enumerate() {
                let old = Some(Value::Text(name.clone()));
                names.iter().take(position).any(|earlier| {
                    let new = Value::Text(earlier.clone());
                    self.edit_steps(
                        |_| true,
                        |step| {
                            for (_, field) in step.op.fields() {
                                if field.get() == old {
                                    drop(field.set(Some(&new)));
                                }
                            }
                        },
                    )
                });
            }
        }
    }

    /// The texts in all fields called `kind`.
    fn names(&mut self, kind: &str) -> BTreeSet<String> {
        let fields = self.best.steps.iter_mut().flat_map(|step| step.op.fields());
        (fields.filter(|(name, _)| *name == kind))
            .filter_map(|(_, field)| match field.get() {
                Some(Value::Text(text)) => Some(text),
                _ => None,
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_that_only_pass_time_become_a_wait() {
        let text = format!("leveret-scenario 1\na link delay=10\n{}", "a1 qos\n".repeat(30));
        let fails = |scenario: &Scenario| crate::run(scenario).simulated_ms() >= 600;
        let smallest = shrink_while(text.parse().unwrap(), fails);
        assert_eq!(smallest.to_string(), "leveret-scenario 1\nwait ms=600\n");
    }

    #[test]
    fn only_what_the_failure_needs_is_left() {
        let fails = |scenario: &Scenario| {
            let mut ops = scenario.steps.iter().map(|step| &step.op);
            ops.any(|op| matches!(op, Op::Publish(publish) if publish.size > 40))
                && ops.any(|op| matches!(op, Op::Qos(_)))
        };
        let large = (0..).map(Scenario::from_seed).find(|s| s.step_count() > 200 && fails(s));
        assert_eq!(
            shrink_while(large.unwrap(), fails).to_string(),
            "leveret-scenario 1\na1 publish size=41\na1 qos\n"
        );
    }
}
