//! Moves and settings for test controls and chaos.

use super::{Dice, Generator, operators, topology};
use crate::scenario::op::*;
use crate::scenario::{Settings, Value};
use leveret_core::manage::{Fault, TRACE_EXCHANGE};

pub(super) fn draw_settings(dice: &mut Dice<'_>, settings: &mut Settings) {
    settings.test_controls = dice.one_in(6);
    if dice.one_in(8) {
        for _ in 0..3 {
            let name = Fault::from(dice.pick(ChaosFault::ALL)).name();
            settings.chaos.0.retain(|(other, _)| other != name);
            settings.chaos.0.push((name.into(), Value::Int(dice.pick(&[1, 3, 10, 10, 30]))));
        }
    }
}

pub(super) fn advance(g: &mut Generator<'_>) {
    let (by, ms) = (operators::rarely_by(g), g.dice.pick(&[0, 1, 20, 30, 500, 3000, 25_000]));
    g.add_for_anyone(Advance { by, ms });
}

pub(super) fn await_depth(g: &mut Generator<'_>) {
    let (by, vhost) = (operators::rarely_by(g), operators::vhost(&mut g.dice));
    let (depth, ms) = (g.dice.pick(&[0, 1, 2, 5]), g.dice.pick(&[0, 20, 600, 3000]));
    let queue = topology::planned_queue(g);
    g.add_for_anyone(AwaitDepth { by, vhost, queue, depth, ms });
}

pub(super) fn inject(g: &mut Generator<'_>) {
    let (by, fault) = (operators::rarely_by(g), g.dice.pick(ChaosFault::ALL));
    let queue = g.dice.one_in(2).then(|| topology::planned_queue(g));
    g.add_for_anyone(Inject { by, fault, queue });
}

/// The world cannot tell whether damage came before or after a crash within the process, so a
/// scenario never has both. And it tells by their ids which messages the damage has touched, and
/// an event or a copy for the firehose has none.
pub(super) fn simplify_if_damaged(g: &mut Generator<'_>, settings: &mut Settings) {
    if g.steps.iter().any(|step| matches!(step.op, Op::Damage(_))) {
        g.steps
            .retain(|step| !matches!(step.op, Op::Inject(Inject { fault: ChaosFault::Crash, .. })));
        settings.chaos.0.retain(|(name, _)| name != Fault::Crash.name());
        settings.event_vhost = None;
        g.steps
            .retain(|step| !matches!(&step.op, Op::BindQueue(it) if it.exchange == TRACE_EXCHANGE));
        for step in &mut g.steps {
            match &mut step.op {
                Op::Publish(publish) => (publish.no_id, publish.id) = (false, None),
                Op::AdminPublish(publish) => publish.id = None,
                _ => {}
            }
        }
    }
}
