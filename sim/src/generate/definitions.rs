//! Moves by which an operator declares, binds and deletes what clients otherwise would.

use super::{Generator, Move, Rate, operators, topology};
use crate::scenario::op::*;
use crate::scenario::{Op, Step};

const DECLARING: [Move; 4] =
    [topology::declare_queue, topology::declare_exchange, topology::bind, topology::bind];

/// Makes a client's move, and turns its steps into an operator's.
fn make_as_operator(g: &mut Generator<'_>, make: Move, by: Option<String>) {
    let (first, vhost) = (g.steps.len(), operators::vhost(&mut g.dice));
    make(g);
    for step in &mut g.steps[first..] {
        if let Some(op) = for_operator(step.op.clone(), by.clone(), vhost.clone()) {
            *step = Step { pipelined: step.pipelined, ..Step::new(step.client, 0, op) };
        }
    }
}

/// `None` for a step that has no management request.
fn for_operator(op: Op, by: Option<String>, vhost: Option<String>) -> Option<Op> {
    let (source, destination, to_exchange, key, args, remove) = match op {
        Op::DeclareQueue(DeclareQueue { queue, durable, auto_delete, args, .. })
            if !queue.is_empty() =>
        {
            return Some(PutQueue { by, vhost, queue, durable, auto_delete, args }.into());
        }
        Op::DeclareExchange(DeclareExchange {
            exchange,
            kind,
            durable,
            auto_delete,
            internal,
            args,
            ..
        }) => {
            let it = PutExchange {
                by,
                vhost,
                exchange,
                kind,
                durable,
                auto_delete,
                internal,
                args,
                ..Default::default()
            };
            return Some(it.into());
        }
        Op::DeleteExchange(DeleteExchange { exchange, if_unused, .. }) => {
            let it =
                PutExchange { by, vhost, exchange, if_unused, remove: true, ..Default::default() };
            return Some(it.into());
        }
        Op::BindQueue(it) => (it.exchange, it.queue, false, it.key, it.args, false),
        Op::UnbindQueue(it) => (it.exchange, it.queue, false, it.key, it.args, true),
        Op::BindExchange(it) => (it.source, it.destination, true, it.key, it.args, false),
        Op::UnbindExchange(it) => (it.source, it.destination, true, it.key, it.args, true),
        _ => return None,
    };
    (to_exchange || !destination.is_empty()).then(|| {
        PutBinding { by, vhost, source, destination, to_exchange, key, args, remove }.into()
    })
}

pub(super) fn define(g: &mut Generator<'_>) {
    let undoing: [Move; 3] = [topology::unbind, topology::unbind, topology::delete_exchange];
    let make = if g.dice.one_in(4) { g.dice.pick(&undoing) } else { g.dice.pick(&DECLARING) };
    let by = operators::by(&mut g.dice);
    make_as_operator(g, make, by);
}

/// Imports new definitions, or old ones that something may have happened to since their export.
pub(super) fn import(g: &mut Generator<'_>) {
    if g.dice.one_in(4) {
        return save(g);
    }
    let export = g.dice.one_in(2);
    if export {
        let vhost = operators::vhost(&mut g.dice);
        g.add_for_anyone(AdminView { what: View::Export, vhost, ..Default::default() });
        let meanwhile: [Move; 4] = [
            topology::delete_queue,
            topology::delete_exchange,
            operators::disconnect,
            operators::limit,
        ];
        g.dice.pick(&meanwhile)(g);
    }
    g.add_for_anyone(Draft {});
    // Nearly everything that an import leaves out is a mistake.
    let rate = if g.dice.one_in(2) { Rate::OFTEN } else { g.mistakes };
    let usual = std::mem::replace(&mut g.mistakes, rate);
    for _ in 0..g.dice.below(6) {
        let settings: [Move; 4] = [
            operators::permit,
            operators::set_policy,
            operators::limit,
            operators::set_other_setting,
        ];
        match g.dice.one_in(4) {
            true => g.dice.pick(&settings)(g),
            false => {
                let make = g.dice.pick(&DECLARING);
                make_as_operator(g, make, None);
            }
        }
    }
    g.mistakes = usual;
    let (by, reset) = (operators::rarely_by(g), g.dice.one_in(8));
    g.add_for_anyone(Import { by, export, reset, save: false });
}

/// Saves settings as a console does, after others may have changed them. With none to save, it
/// deletes the other vhost.
fn save(g: &mut Generator<'_>) {
    let settings: [Move; 3] =
        [operators::permit, operators::set_policy, operators::set_other_setting];
    let edit = g.dice.pick(&settings);
    g.add_for_anyone(AdminView { what: View::Export, ..Default::default() });
    for _ in 0..g.dice.below(3) {
        edit(g);
    }
    g.add_for_anyone(Draft {});
    for _ in 0..g.dice.pick(&[0, 1, 1, 1, 2, 3]) {
        edit(g);
    }
    let by = operators::by(&mut g.dice);
    g.add_for_anyone(Import { by, save: true, ..Default::default() });
}
