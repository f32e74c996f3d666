//! The deliberate differences from RabbitMQ and LavinMQ. Each is a row of `docs/compatibility.md`.
//!
//! No entry lets a whole scenario pass. Either one field is left out of the comparison, or the
//! scenario is rewritten to avoid the difference and played again, so that any other is still found.

use super::difference::Difference;
use super::observation::Field;
use crate::scenario::op::{Consume, Get, Nack, Reject, Wait};
use crate::scenario::{Op, Scenario, Table, Value};

pub(super) struct Deliberate {
    /// The first cell of its row.
    pub subject: &'static str,
    handling: Handling,
}

enum Handling {
    /// No generated scenario meets it, or it lies in what is never compared.
    NotCompared,
    /// In scenarios that have such a step, these fields of these lines are not compared.
    Ignore(fn(&Op) -> bool, &'static [Field]),
    /// If a difference looks like this one, each step is rewritten to avoid it.
    Avoid(fn(&Difference) -> bool, fn(&mut Op)),
}

use Handling::{Avoid, Ignore, NotCompared};

const fn row(subject: &'static str, handling: Handling) -> Deliberate {
    Deliberate { subject, handling }
}

pub(super) const DELIBERATE: &[Deliberate] = &[
    row("Server properties", NotCompared),
    row("Reply texts", NotCompared),
    row("Smallest `frame_max`", NotCompared),
    row("Largest message, by default", NotCompared),
    row("Transient shared queues, channel-wide prefetch", NotCompared),
    row("Acknowledgement timeout", NotCompared),
    row("A revoked permission", NotCompared),
    row("`amq.rabbitmq.event`", NotCompared),
    row("`amq.rabbitmq.trace`", NotCompared),
    row("The PROXY protocol", NotCompared),
    row("The capability `leveret.shovel`", NotCompared),
    row("Back-off, `x-delayed-retry-*`", NotCompared),
    row("`x-delayed-message`", NotCompared),
    row("`x-consistent-hash`", NotCompared),
    row("`x-message-deduplication`", NotCompared),
    row("Chunks of a stream", NotCompared),
    row("LavinMQ's arguments for a stream's consumer", NotCompared),
    row(
        "Counts of a stream",
        Ignore(
            makes_streams,
            &[
                ("queue", "ready"),
                ("queue", "consumers"),
                ("queue.declare-ok", "message_count"),
                ("queue.declare-ok", "consumer_count"),
                ("queue.delete-ok", "message_count"),
            ],
        ),
    ),
    row(
        "Properties in a stream",
        Avoid(
            |it| {
                has_stream(it)
                    && ["delivery_mode", "cluster_id", "d.c"]
                        .iter()
                        .any(|field| it.fields().contains(field))
            },
            |op| {
                if let Op::Publish(it) = op {
                    (it.persistent, it.described) = (true, false);
                    it.headers.iter_mut().for_each(|it| {
                        it.0.retain(|it| !matches!(it.1, Value::Table(_) | Value::List(_)))
                    });
                }
            },
        ),
    ),
    row(
        "Retention in a stream",
        Avoid(|it| has_stream(it) && it.shows("basic.deliver"), lift_length_limits),
    ),
    row(
        "Bad arguments of a stream's consumer",
        Avoid(
            |it| has_stream(it) && it.shows("code=406") && it.shows("on=60.20"),
            |op| {
                if let Op::Consume(it) = op
                    && it.tag.is_empty()
                {
                    it.args.0.clear();
                }
            },
        ),
    ),
    row("Clusters", NotCompared),
    row("A commit to a deleted queue", Avoid(|it| it.shows("code=506"), remove_transactions)),
    row(
        "A commit to a priority queue",
        Avoid(
            |it| matches!(it.step.op, Op::Commit(_)) && has_argument(it, "max-priority"),
            remove_priorities,
        ),
    ),
    row(
        "Dead letters that a commit causes",
        Avoid(
            |it| it.fields().contains("message_id") && it.shows("x-death") && has_commit(it),
            remove_transactions,
        ),
    ),
    row(
        "Dead letters of a closing channel",
        Avoid(
            |it| {
                has_quorum_queue(it)
                    && it.fields().contains("message_id")
                    && it.shows("x-last-death-reason=\"delivery_limit\"")
            },
            |op| replace_argument(op, "delivery-limit", Value::Int(20)),
        ),
    ),
    row(
        "A requeue for several consumers",
        Avoid(
            |it| requeues_several(&it.step.op) && it.shows("basic.deliver"),
            |op| match op {
                Op::Nack(it) if it.requeue => it.multiple = false,
                _ => remove_if(matches!(op, Op::Recover(_)), op),
            },
        ),
    ),
    row(
        "Expiry in a priority queue",
        Avoid(
            |it| {
                has_argument(it, "max-priority")
                    && has_step(&it.scenario, has_own_expiration)
                    && (it.shows("ready=") || it.shows("x-death"))
            },
            remove_priorities,
        ),
    ),
    row(
        "`basic.get` under a `global` prefetch",
        Avoid(
            |it| has_step(&it.scenario, |op| matches!(op, Op::Qos(qos) if qos.global)),
            |op| {
                if let Op::Get(it) = op {
                    it.no_ack = true;
                }
            },
        ),
    ),
    row("The count in `get-ok`", Ignore(has_own_expiration, &[("basic.get-ok", "message_count")])),
    row(
        "A requeue beyond a length limit",
        Avoid(|it| returns_messages(&it.step.op) && has_consumer(it), lift_length_limits),
    ),
    row(
        "A policy that brings a limit and `reject-publish`",
        Avoid(
            |it| {
                matches!(it.step.op, Op::PutPolicy(_))
                    && it.shows("ready=")
                    && it.scenario.to_string().contains("overflow=reject-publish")
            },
            lift_length_limits,
        ),
    ),
    row(
        "A changed `message-ttl` policy",
        Avoid(changes_policy_over_messages, |op| {
            if let Op::PutPolicy(_) = op {
                replace_argument(op, "message-ttl", Value::Int(600_000));
            }
        }),
    ),
    row(
        "`x-delivery-limit`",
        Avoid(is_refused_declare, |op| remove_from_classic_queue(op, "x-delivery-limit")),
    ),
    row(
        "`x-dead-letter-strategy`",
        Avoid(is_refused_declare, |op| remove_from_classic_queue(op, "x-dead-letter-strategy")),
    ),
    row(
        "Arguments without a meaning here",
        Avoid(is_refused_declare, |op| {
            for key in ["x-queue-version", "x-quorum-initial-group-size", "x-max-in-memory-length"]
            {
                remove_from_classic_queue(op, key);
            }
        }),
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
        "`reject-publish` on a quorum queue",
        Avoid(
            |it| {
                let is_refusal =
                    ["basic.nack", "on=90.20", "ready="].iter().any(|word| it.shows(word));
                has_quorum_queue(it)
                    && is_refusal
                    && it.scenario.to_string().contains("overflow=reject-publish")
            },
            lift_length_limits,
        ),
    ),
    row("Priorities in a quorum queue", Avoid(has_quorum_queue, remove_high_priorities)),
    row(
        "Requeued messages in a quorum queue",
        Avoid(
            |it| {
                let is_reordered = it.fields().contains("message_id") && it.shows("redelivered");
                // The order also decides whether an expired message is at the head, and so removed.
                let expires_sooner = returns_messages(&it.step.op)
                    && it.shows("ready=")
                    && has_step(&it.scenario, has_own_expiration);
                has_quorum_queue(it) && (is_reordered || expires_sooner)
            },
            take_without_acks,
        ),
    ),
    row(
        "A dead letter from one quorum queue to another",
        Avoid(
            |it| {
                has_quorum_queue(it)
                    && it.fields().contains("x-delivery-count")
                    && it.shows("x-death")
            },
            take_without_acks,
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
        "Exclusive consumer of a quorum queue",
        Avoid(
            |it| has_quorum_queue(it) && it.shows("code=403") && it.shows("on=60.20"),
            |op| {
                if let Op::Consume(it) = op {
                    it.exclusive = false;
                }
            },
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

/// After one of these the brokers hold different messages, so each drops some that the other keeps.
pub(super) const FROM_LAVINMQ: &[Deliberate] = &[
    row("Internal errors", Avoid(|it| it.shows("code=541"), remove_priorities)),
    row(
        "What counts towards `max-length-bytes`",
        Avoid(|_| true, |op| replace_argument(op, "max-length-bytes", Value::Int(1_000_000))),
    ),
    row(
        "A `delivery-limit` that a policy adds",
        Avoid(changes_policy_over_messages, |op| {
            replace_argument(op, "delivery-limit", Value::Int(1_000_000))
        }),
    ),
    row("When a TTL runs out", Avoid(|_| true, lengthen_ttls)),
    row("Prefetch", Avoid(has_consumer, |op| remove_if(matches!(op, Op::Qos(_)), op))),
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
        Ignore(applies, fields) if has_step(scenario, applies) => fields,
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

fn remove_transactions(op: &mut Op) {
    remove_if(matches!(op, Op::SelectTx(_) | Op::Commit(_) | Op::Rollback(_)), op);
}

fn remove_priorities(op: &mut Op) {
    if let Op::Publish(it) = op {
        it.priority = None;
    }
}

fn remove_high_priorities(op: &mut Op) {
    if let Op::Publish(it) = op {
        it.priority = it.priority.map(|it| it.min(4));
    }
}

fn lengthen_ttls(op: &mut Op) {
    if let Op::Publish(it) = op
        && let Some(ms) = &mut it.expiration
    {
        *ms = "3600000".into();
    }
    replace_argument(op, "message-ttl", Value::Int(3_600_000));
}

fn take_without_acks(op: &mut Op) {
    if let Op::Get(Get { no_ack, .. }) | Op::Consume(Consume { no_ack, .. }) = op {
        *no_ack = true;
    }
}

fn lift_length_limits(op: &mut Op) {
    for key in ["max-length", "max-length-bytes"] {
        replace_argument(op, key, Value::Int(1_000_000));
    }
}

/// `key` is spelled as in a policy.
fn replace_argument(op: &mut Op, key: &str, new: Value) {
    let entries = arguments(op).into_iter().flat_map(|it| &mut it.0);
    entries.filter(|it| it.0.ends_with(key)).for_each(|it| it.1 = new.clone());
}

fn remove_from_classic_queue(op: &mut Op, key: &str) {
    if !makes_quorum_queues(op)
        && let Op::DeclareQueue(it) = op
    {
        it.args.0.retain(|it| it.0 != key);
    }
}

fn has_argument(difference: &Difference, key: &str) -> bool {
    difference.scenario.to_string().contains(&format!("{key}="))
}

fn has_consumer(difference: &Difference) -> bool {
    has_step(&difference.scenario, |op| matches!(op, Op::Consume(_)))
}

fn returns_messages(op: &Op) -> bool {
    match op {
        Op::Reject(Reject { requeue, .. }) | Op::Nack(Nack { requeue, .. }) => *requeue,
        _ => matches!(op, Op::Recover(_) | Op::CloseChannel(_) | Op::Commit(_)),
    }
}

fn requeues_several(op: &Op) -> bool {
    matches!(op, Op::Recover(_) | Op::Nack(Nack { requeue: true, multiple: true, .. }))
}

fn has_commit(difference: &Difference) -> bool {
    has_step(&difference.scenario, |op| matches!(op, Op::Commit(_)))
}

fn is_refused_declare(difference: &Difference) -> bool {
    matches!(difference.step.op, Op::DeclareQueue(_)) && difference.shows("code=406")
}

fn makes_quorum_queues(op: &Op) -> bool {
    op.names_queue_type("quorum")
}

fn makes_streams(op: &Op) -> bool {
    op.names_queue_type("stream")
}

fn has_stream(difference: &Difference) -> bool {
    has_step(&difference.scenario, makes_streams)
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
        let (_, of_lavinmq) = page.split_once("\n## Differences from LavinMQ\n").unwrap();
        assert!(FROM_LAVINMQ.iter().all(|it| of_lavinmq.contains(&format!("| {} |", it.subject))));
    }

    #[test]
    fn a_scenario_is_rewritten_only_for_a_difference_that_fits() {
        let scenario = |steps| format!("leveret-scenario 1\n{steps}").parse::<Scenario>().unwrap();
        let avoided = |words| {
            let steps = scenario("a1 tx.select\na1 publish\na1 tx.commit").steps;
            let difference =
                Difference::new(&steps, &steps[2], &[vec![Line::new("a", words)], Vec::new()]);
            Vec::from_iter(DELIBERATE.iter().filter_map(|it| it.avoid(&difference)))
        };
        assert_eq!(avoided("connection.close code=506"), [scenario("a1 publish")]);
        assert_eq!(avoided("connection.close code=541"), []);
    }
}
