//! Moving from LavinMQ: does the second broker drop a message that the first keeps?
//!
//! The two may differ in much else. So the scenario stops where they first do, and what counts is
//! which messages clients can still get from then on.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use super::difference::Difference;
use super::finding::Finding;
use super::lockstep::Lockstep;
use super::observation::Line;
use crate::scenario::{ClientId, Op, Step};

/// Once the brokers differ, each step waits only this long for late deliveries.
const PATIENCE_ONCE_DIFFERENT: Duration = Duration::from_millis(100);

/// Whether the step makes something that an export holds.
fn defines(step: &Step) -> bool {
    match &step.op {
        Op::DeclareQueue(it) => it.durable && !it.exclusive,
        Op::DeclareExchange(it) => it.durable,
        op => matches!(op, Op::BindQueue(_) | Op::BindExchange(_) | Op::PutPolicy(_)),
    }
}

/// The scenario's first steps are taken on LavinMQ alone, and reach the other by export and import.
pub(super) fn play(lockstep: &mut Lockstep<'_>) -> Result<Finding> {
    let steps = &lockstep.scenario.steps;
    let setup = &steps[..steps.iter().take_while(|it| defines(it)).count()];
    let [old, new] = &mut lockstep.players;
    setup.iter().try_for_each(|it| old.take(it))?;
    let export = old.vhost.broker.require("GET", &["definitions", &old.vhost.name], "")?;
    let (status, answer) =
        new.vhost.broker.request("POST", &["definitions", &new.vhost.name], &export)?;
    if let Some(last) = setup.last().filter(|_| status >= 300) {
        let refusal = Line::new("api", "import-refused").with_remark(answer.as_bytes());
        return Ok(Finding::Different(Difference::new(setup, last, &[Vec::new(), vec![refusal]])));
    }
    new.queues = old.queues.clone();
    let Some(mut difference) = lockstep.play(setup.len())? else { return Ok(Finding::Same) };

    let mut copies = [Copies::default(), Copies::default()];
    let mut step = Some(difference.step.clone());
    lockstep.limit_patience(PATIENCE_ONCE_DIFFERENT);
    while let Some(taken) = step {
        copies
            .iter_mut()
            .zip(&lockstep.seen)
            .for_each(|(it, lines)| it.count(&taken, lines, steps));
        step = lockstep.next_ending_step();
        step.as_ref().map(|it| lockstep.take(it)).transpose()?;
    }
    let [kept, ours] = &copies;
    let lost: Vec<_> = kept.0.keys().filter(|&id| kept.of(id) > ours.of(id)).collect();
    if lost.is_empty() {
        return Ok(Finding::NothingLost);
    }
    difference.lines[0].extend(lost.iter().map(|id| Line::new(&**id, "kept")));
    Ok(Finding::Different(difference))
}

/// For each message, how often it has been delivered: in a way that may return it, and for good.
#[derive(Default)]
struct Copies(BTreeMap<String, [usize; 2]>);

impl Copies {
    fn count(&mut self, step: &Step, lines: &[Line], all: &[Step]) {
        for line in lines {
            let Some((id, _)) = &line.delivered else { continue };
            let is_to_no_ack_consumer = all.iter().any(|it| {
                matches!(&it.op, Op::Consume(it)
                    if it.no_ack && line.sequence == format!("consumer {}", it.tag))
            });
            let is_final = step.client == ClientId::AUDITOR || is_to_no_ack_consumer;
            self.0.entry(id.clone()).or_default()[usize::from(is_final)] += 1;
        }
    }

    /// What a client gets and does not settle goes to the auditor next, or is dropped on its return.
    fn of(&self, id: &str) -> usize {
        self.0.get(id).map_or(0, |&[returnable, for_good]| for_good.max(returnable.min(1)))
    }
}
