//! The edits that make a scenario simpler, and the order in which they are tried.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::edits;
use crate::scenario::op::{Reaction, Settled, Wait};
use crate::scenario::{Fields, Op, Scenario, Scope, Step, StepKind, Value, rules};

/// Groups of steps are not removed in more pieces than this, so that a failure that needs
/// thousands of them leaves time for the other edits.
const MAX_PIECES: usize = 32;

/// The search stops after runs with this many core inputs in all, since a livelock makes each long.
const MAX_INPUTS: u64 = 20_000_000;

/// How much running the search has done.
#[derive(Debug, Default)]
pub(super) struct Budget(Cell<u64>);

impl Budget {
    pub fn spend(&self, inputs: u64) {
        self.0.update(|it| it + inputs);
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() > MAX_INPUTS
    }
}

/// What the search must leave as it is.
#[derive(Debug, Default)]
pub(super) struct Keep {
    /// The user's own names and routes, which explain an incident better than shorter ones.
    pub routes: bool,
    pub message_id: Option<String>,
}

#[cfg(any(test, feature = "cli"))]
pub(crate) fn shrink_while(best: Scenario, fails: impl Fn(&Scenario) -> bool) -> Scenario {
    search(best, Keep::default(), &Budget::default(), fails)
}

pub(super) fn search(
    best: Scenario,
    keep: Keep,
    budget: &Budget,
    fails: impl Fn(&Scenario) -> bool,
) -> Scenario {
    let mut search = Search { best, keep, budget, fails };
    loop {
        let before = search.best.clone();
        search.remove_in_bulk();
        search.replace_runs(|_| None);
        search.replace_runs(edits::time_of);
        search.automate_consumers();
        search.merge_actors();
        search.simplify_fields();
        search.merge_names();
        if search.best == before {
            search.remove_pairs();
            // Some steps are needed only for the time that they take.
            for ms in [20_000, 1000] {
                search.replace_runs(|run| {
                    (run.len() > 1).then(|| Step::of_world(Wait { ms })).or(run.first().cloned())
                });
            }
        }
        if search.best == before {
            return before;
        }
    }
}

/// Every edit makes the scenario strictly simpler, so the search ends.
struct Search<'a, F> {
    best: Scenario,
    keep: Keep,
    budget: &'a Budget,
    fails: F,
}

impl<F: Fn(&Scenario) -> bool> Search<'_, F> {
    /// Keeps `edit` if it changes something and the failure stays.
    fn attempt(&mut self, edit: impl FnOnce(&mut Scenario)) -> bool {
        if self.budget.is_spent() {
            return false;
        }
        // Copying a long scenario takes time even if the edit changes nothing.
        self.budget.spend(self.best.steps.len() as u64 / 8);
        let mut edited = self.best.clone();
        edit(&mut edited);
        let kept = edited != self.best
            && edited.settings.validate().is_ok()
            && rules::first_mistake(&edited).is_none()
            && (self.fails)(&edited);
        if kept {
            self.best = edited;
        }
        kept
    }

    /// The edits that take most of a long recording away in a few runs.
    fn remove_in_bulk(&mut self) {
        let kept_id = self.keep.message_id.clone();
        let message = |step: &Step| {
            let id = match (&step.op, step.op.settled()) {
                (Op::Publish(it), _)
                    if it.correlation_id.is_none() || it.correlation_id != kept_id =>
                {
                    it.id.clone()
                }
                (_, Some(Settled::Message(id))) => Some(id),
                _ => None,
            };
            id.filter(|it| Some(it) != kept_id.as_ref())
        };
        self.remove_groups(|step| message(step).map(drop));
        self.remove_groups(|step| (step.op.scope() != Scope::World).then_some(step.client));
        self.remove_groups(|step| (!step.only_waits()).then(|| step.op.word()));
        self.remove_groups(|step| match &step.op {
            Op::Publish(it) => Some((it.exchange.clone(), it.key.clone())),
            _ => None,
        });
        self.remove_groups(message);
        for field in ["manual", "address", "name", "heartbeat", "vhost", "user", "by"] {
            self.edit_steps(
                |step| step.op.kind() != StepKind::Expect,
                |step| edits::reset(&mut step.op, field),
            );
        }
        for to_the_front in [false, true] {
            self.attempt(|it| edits::merge_publishes(it, kept_id.as_deref(), to_the_front));
        }
    }

    /// Removes steps by their keys, of which many go at once first. The time that passes stays.
    fn remove_groups<K: Ord>(&mut self, key: impl Fn(&Step) -> Option<K>) {
        let mut pieces = 1;
        loop {
            let mut ranks = BTreeMap::new();
            for key in self.best.steps.iter().filter_map(&key) {
                let next = ranks.len();
                ranks.entry(key).or_insert(next);
            }
            let length = ranks.len().div_ceil(pieces);
            let mut needed = 0;
            for start in (0..ranks.len()).step_by(length.max(1)).rev() {
                let goes = |step: &Step| {
                    key(step).is_some_and(|it| (start..start + length).contains(&ranks[&it]))
                };
                needed += usize::from(!self.attempt(|scenario| {
                    scenario.steps.retain(|step| !goes(step));
                    edits::merge_waits(scenario);
                }));
            }
            pieces = 2 * needed;
            if length <= 1 || !(1..=MAX_PIECES).contains(&pieces) {
                return;
            }
        }
    }

    /// Replaces runs of steps with one step or none, longest and last first.
    fn replace_runs(&mut self, with: impl Fn(&[Step]) -> Option<Step>) {
        let mut length = self.best.steps.len();
        while length > 0 {
            let mut end = self.best.steps.len();
            while end > 0 {
                let start = end.saturating_sub(length);
                self.attempt(|scenario| {
                    let shorter = with(&scenario.steps[start..end]);
                    scenario.steps.splice(start..end, shorter);
                });
                end = start;
            }
            length /= 2;
        }
    }

    /// Has a consumer settle each delivery by itself, in place of the steps that do.
    fn automate_consumers(&mut self) {
        let settlers = self.best.steps.iter().filter(|it| it.op.settled().is_some());
        for actor in BTreeSet::from_iter(settlers.map(|it| (it.client, it.channel))) {
            [Reaction::Ack, Reaction::Reject, Reaction::Requeue].into_iter().any(|then| {
                self.attempt(|scenario| {
                    scenario.steps.retain_mut(|step| {
                        let is_theirs = (step.client, step.channel) == actor;
                        if is_theirs && let Op::Consume(consume) = &mut step.op {
                            consume.then = then;
                        }
                        !is_theirs || step.op.settled().is_none()
                    });
                })
            });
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
            if self.best.steps[index].op.kind() != StepKind::Expect {
                self.simplify(|scenario| &mut scenario.steps[index].op);
            }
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

    /// The texts in all fields called `kind`, as far as they may be used in place of others.
    fn names(&mut self, kind: &str) -> BTreeSet<String> {
        if self.keep.routes || self.budget.is_spent() {
            return BTreeSet::new();
        }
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
