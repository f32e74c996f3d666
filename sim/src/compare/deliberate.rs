//! The one list of deliberate differences from RabbitMQ. Each is a row of `docs/compatibility.md`.
//!
//! None excuses a scenario outright. Either one field is left out of the comparison, or the scenario
//! is rewritten to avoid the difference and played again, so that a fault behind it is still found.

use super::Difference;
use crate::scenario::op::{Ack, Wait};
use crate::scenario::{Op, Scenario, Table, Value};

pub(super) struct Deliberate {
    /// The first cell of its row.
    pub subject: &'static str,
    handling: Handling,
}

enum Handling {
    /// No generated scenario meets it, or it lies in what is never compared.
    Unseen,
    /// In scenarios that have such a step, these fields of these lines are not compared.
    Ignore(fn(&Op) -> bool, &'static [Field]),
    /// If a difference looks like this one, each step is rewritten to avoid it.
    Avoid(fn(&Difference) -> bool, fn(&mut Op)),
}

/// The first word of a line, and the name of one of its fields.
pub(super) type Field = (&'static str, &'static str);

use Handling::{Avoid, Ignore, Unseen};

const fn row(subject: &'static str, handling: Handling) -> Deliberate {
    Deliberate { subject, handling }
}

pub(super) const DELIBERATE: &[Deliberate] = &[
    row("Server properties", Unseen),
    row("Reply texts", Unseen),
    row("Smallest `frame_max`", Unseen),
    row("Largest message, by default", Unseen),
    row("Transient shared queues, channel-wide prefetch", Unseen),
    row("Acknowledgement timeout", Unseen),
    row("A revoked permission", Unseen),
    row("The capability `leveret.shovel`", Unseen),
    row("Back-off, `x-delayed-retry-*`", Unseen),
    row("`x-delayed-message`", Unseen),
    row("`x-consistent-hash`", Unseen),
    row("Quorum queues", Unseen),
    row(
        "A commit to a deleted queue",
        Avoid(|it| it.shows("code=506"), |op| remove_if(matches!(op, Op::SelectTx(_)), op)),
    ),
    row("The count in `get-ok`", Ignore(has_own_expiration, &[("basic.get-ok", "message_count")])),
    row(
        "A changed `message-ttl` policy",
        Avoid(changes_policy_over_messages, |op| {
            if let Op::PutPolicy(it) = op {
                remove_key(&mut it.args, "message-ttl");
            }
        }),
    ),
    row(
        "`x-delivery-limit`",
        Avoid(
            |it| matches!(it.step.op, Op::DeclareQueue(_)) && it.shows("code=406"),
            |op| remove_from_classic_queue(op, "x-delivery-limit"),
        ),
    ),
    row(
        "`x-dead-letter-strategy`",
        Avoid(
            |it| matches!(it.step.op, Op::DeclareQueue(_)) && it.shows("code=406"),
            |op| remove_from_classic_queue(op, "x-dead-letter-strategy"),
        ),
    ),
    row(
        "`reject-publish-dlx`",
        Avoid(has_quorum_queue, |op| {
            for (_, value) in arguments(op).into_iter().flat_map(|it| &mut it.0) {
                if *value == Value::Text("reject-publish-dlx".into()) {
                    *value = Value::Text("drop-head".into());
                }
            }
        }),
    ),
    row(
        "Priorities in a quorum queue",
        Avoid(has_quorum_queue, |op| {
            if let Op::Publish(it) = op {
                it.priority = it.priority.map(|it| it.min(4));
            }
        }),
    ),
    row(
        "Requeued messages in a quorum queue",
        Avoid(
            |it| has_quorum_queue(it) && it.kind().contains("another message"),
            |op| match op {
                Op::Reject(it) => it.requeue = false,
                Op::Nack(it) => it.requeue = false,
                Op::Recover(_) | Op::CloseChannel(_) => {
                    *op = Ack { tag: Some(0), multiple: true, nth: 0 }.into();
                }
                _ => {}
            },
        ),
    ),
    row(
        "Consumer count of a quorum queue",
        Ignore(
            makes_quorum_queues,
            &[("queue", "consumers"), ("queue.declare-ok", "consumer_count")],
        ),
    ),
    row(
        "Conditional delete of a quorum queue",
        Avoid(
            |it| it.shows("code=540") && it.shows("on=50.40"),
            |op| {
                if let Op::DeleteQueue(it) = op {
                    (it.if_empty, it.if_unused) = (false, false);
                }
            },
        ),
    ),
    row(
        "`basic.get` beside a single active consumer",
        Avoid(
            |it| it.shows("code=405") && it.shows("on=60.70"),
            |op| remove_if(matches!(op, Op::Get(_)), op),
        ),
    ),
];

impl Deliberate {
    /// The scenario without what could have caused the difference, if it has any such thing.
    pub fn avoid(&self, difference: &Difference) -> Option<Scenario> {
        let Avoid(looks_like_it, rewrite) = self.handling else { return None };
        let mut scenario = difference.scenario.clone();
        scenario.steps.iter_mut().for_each(|it| rewrite(&mut it.op));
        let is_changed = scenario != difference.scenario;
        scenario.steps.retain(|it| it.op != NO_STEP);
        (is_changed && looks_like_it(difference)).then_some(scenario)
    }
}

/// The fields that are not compared in this scenario.
pub(super) fn ignored_fields(scenario: &Scenario) -> Vec<Field> {
    let fields = DELIBERATE.iter().flat_map(|it| match it.handling {
        Ignore(calls_for_it, fields) if has_step(scenario, calls_for_it) => fields,
        _ => &[],
    });
    fields.copied().collect()
}

const NO_STEP: Op = Op::Wait(Wait { ms: 0 });

fn remove_if(condition: bool, op: &mut Op) {
    if condition {
        *op = NO_STEP;
    }
}

fn has_step(scenario: &Scenario, is_it: fn(&Op) -> bool) -> bool {
    scenario.steps.iter().any(|it| is_it(&it.op))
}

fn arguments(op: &mut Op) -> Option<&mut Table> {
    match op {
        Op::DeclareQueue(it) => Some(&mut it.args),
        Op::PutPolicy(it) => Some(&mut it.args),
        _ => None,
    }
}

fn remove_key(table: &mut Table, key: &str) {
    table.0.retain(|it| it.0 != key);
}

fn remove_from_classic_queue(op: &mut Op, key: &str) {
    if !makes_quorum_queues(op)
        && let Op::DeclareQueue(it) = op
    {
        remove_key(&mut it.args, key);
    }
}

fn makes_quorum_queues(op: &Op) -> bool {
    match op {
        Op::DeclareQueue(it) => {
            it.args.0.contains(&("x-queue-type".into(), Value::Text("quorum".into())))
        }
        Op::PutVhost(it) => it.queue_type.as_deref() == Some("quorum"),
        _ => false,
    }
}

fn has_quorum_queue(difference: &Difference) -> bool {
    has_step(&difference.scenario, makes_quorum_queues)
}

fn has_own_expiration(op: &Op) -> bool {
    matches!(op, Op::Publish(it) if it.expiration.is_some())
}

fn changes_policy_over_messages(difference: &Difference) -> bool {
    let ops = difference.scenario.steps.iter().map(|it| &it.op);
    ops.skip_while(|it| !matches!(it, Op::Publish(_))).any(|it| matches!(it, Op::PutPolicy(_)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::compare::observation::Line;

    #[test]
    fn the_list_and_the_docs_have_the_same_rows() {
        let page = include_str!("../../../docs/compatibility.md");
        let section = page.split("\n## ").find(|it| it.starts_with("Differences from RabbitMQ\n"));
        let rows =
            section.unwrap().lines().filter_map(|it| it.strip_prefix("| ")?.split(" |").next());
        let documented: BTreeSet<_> = rows.filter(|it| !["subject", "---"].contains(it)).collect();
        assert_eq!(documented, DELIBERATE.iter().map(|it| it.subject).collect());
    }

    #[test]
    fn a_scenario_is_rewritten_only_for_a_difference_that_fits() {
        let scenario = |steps| format!("leveret-scenario 1\n{steps}").parse::<Scenario>().unwrap();
        let avoided = |words| {
            let steps = scenario("a1 tx.select\na1 tx.commit").steps;
            let difference =
                Difference::new(&steps, &steps[1], &[vec![Line::new("a", words)], Vec::new()]);
            Vec::from_iter(DELIBERATE.iter().filter_map(|it| it.avoid(&difference)))
        };
        assert_eq!(avoided("connection.close code=506"), [scenario("a1 tx.commit")]);
        assert_eq!(avoided("connection.close code=541"), []);
    }
}
