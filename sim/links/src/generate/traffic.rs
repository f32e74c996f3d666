//! Draws what applications do.

use leveret_sim_kit::Dice;

use crate::flow::Flow;
use crate::marks::Mark;
use crate::scenario::step::*;

pub(super) fn place(flow: &Flow, dice: &mut Dice) -> u32 {
    dice.below(flow.sites.len() as u32)
}

/// Its bindings, its links, and perhaps a backlog or a consumer.
pub(super) fn opening(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let mut steps = Vec::new();
    if flow.spec.kind == Kind::Exchange {
        steps.extend((0..2 + dice.below(4)).map(|_| bind(flow, false, dice)));
    } else if !flow.starts_at_exchange() && (flow.spec.queue_length || dice.one_in(4)) {
        steps.extend([publish(flow, dice), Wait { ms: 50 }.into()]);
    }
    let op = if dice.one_in(12) { Operation::Import } else { Operation::Put };
    let at = if dice.one_in(2) { 0 } else { steps.len() };
    steps.insert(at, Operate { op, flow: flow.spec.flow, nth: 0 }.into());
    steps.extend((0..dice.pick(&[0, 1, 1, 2])).map(|_| consume(flow, dice)));
    steps
}

pub(super) fn round(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let mut steps = if dice.one_in(3) { backlog(flow, dice) } else { vec![publish(flow, dice)] };
    if dice.one_in(if flow.spec.kind == Kind::Queue { 2 } else { 5 }) {
        steps.push(consume(flow, dice));
    }
    if flow.spec.kind == Kind::Exchange {
        steps.extend((0..dice.below(3)).map(|_| bind(flow, dice.one_in(2), dice)));
    }
    steps
}

/// Lets the links loose on messages that are on disk, so that the next fault finds them at full speed.
fn backlog(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let operate = |op| Operate { op, flow: flow.spec.flow, nth: 0 }.into();
    let publish = Publish {
        flow: flow.spec.flow,
        count: dice.about(&[20, 50]),
        burst: 50,
        ..Publish::default()
    };
    vec![
        operate(Operation::Pause),
        Wait { ms: 30 }.into(),
        publish.into(),
        Wait { ms: 60 }.into(),
        operate(Operation::Resume),
        Await { mark: Mark::LinkMessage, skip: 0, ms: 200 }.into(),
    ]
}

fn bind(flow: &Flow, unbind: bool, dice: &mut Dice) -> Step {
    Bind { flow: flow.spec.flow, at: place(flow, dice), key: dice.below(KEYS as u32), unbind }
        .into()
}

fn publish(flow: &Flow, dice: &mut Dice) -> Step {
    let is_large = dice.one_in(30);
    let step = Publish {
        flow: flow.spec.flow,
        at: if flow.is_shovel() || dice.one_in(2) { 0 } else { place(flow, dice) },
        count: if is_large { 6 } else { dice.about(&[3, 10, 20, 40]) },
        burst: dice.pick(&[1, 3, 10, 50]),
        every_ms: dice.pick(&[0, 2, 10, 40]),
        bytes: if is_large { 9_000 } else { dice.pick(&[0, 8, 8, 8, 100, 100, 700]) },
        transient: dice.one_in(12),
    };
    step.into()
}

fn consume(flow: &Flow, dice: &mut Dice) -> Step {
    let step = Consume {
        flow: flow.spec.flow,
        at: if flow.is_shovel() || dice.one_in(2) { 1 } else { place(flow, dice) },
        count: if dice.one_in(3) { dice.about(&[2, 10]) } else { Consume::default().count },
        prefetch: dice.pick(&[0, 1, 1, 2, 3, 10, 10, 100]),
        hold_ms: dice.pick(&[0, 0, 0, 5, 50, 100_000]),
        no_ack: dice.one_in(12),
        low: flow.spec.kind == Kind::Queue && dice.one_in(8),
    };
    step.into()
}
