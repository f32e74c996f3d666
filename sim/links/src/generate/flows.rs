//! Draws a flow.

use leveret_sim_kit::Dice;

use crate::scenario::site::{Node, Site};
use crate::scenario::step::*;

/// Any of `all`, one time in `odds`, and otherwise the first.
fn seldom<T: Copy>(odds: u32, all: &[T], dice: &mut Dice) -> T {
    if dice.one_in(odds) { dice.pick(all) } else { all[0] }
}

pub(super) fn spec(flow: u32, nodes: &[Node], dice: &mut Dice) -> FlowSpec {
    let mut sites: Vec<_> =
        Site::ALL.iter().copied().filter(|it| nodes.contains(&it.node())).collect();
    let common = FlowSpec {
        flow,
        kind: dice.pick(&[Kind::Shovel, Kind::Shovel, Kind::Exchange, Kind::Queue]),
        prefetch: dice.pick(&[1, 2, 3, 5, 5, 10, 20, 1_000]),
        ack: seldom(4, AckMode::ALL, dice),
        login: if dice.one_in(20) {
            dice.pick(Login::ALL)
        } else {
            seldom(2, &Login::ALL[..2], dice)
        },
        dial: dice.one_in(8),
        first_uri: seldom(5, FirstUri::ALL, dice),
        ..FlowSpec::default()
    };
    if common.kind == Kind::Shovel {
        let [a, b, c] = [(); 3].map(|()| dice.pick(&sites));
        let ends = dice.one_in(5) && common.ack != AckMode::NoAck;
        let queue_length = ends && dice.one_in(3);
        let source = match dice.pick(Source::ALL) {
            Source::Stream if queue_length || common.ack == AckMode::NoAck => Source::Queue,
            _ if dice.one_in(3) => Source::Queue,
            other => other,
        };
        return FlowSpec {
            a,
            b,
            c: dice.pick(&[a, b, c]),
            source,
            target: seldom(2, Target::ALL, dice),
            delete_after: if ends && !queue_length { dice.about(&[2, 10, 40]) } else { 0 },
            queue_length,
            forward_headers: dice.one_in(4),
            ..common
        };
    }
    let [a, b, c] = [(); 3].map(|()| sites.swap_remove(dice.below(sites.len() as u32) as usize));
    let is_exchange = common.kind == Kind::Exchange;
    FlowSpec {
        a,
        b,
        c,
        shape: if dice.one_in(10) { Shape::Mesh } else { dice.pick(&Shape::ALL[..5]) },
        hops: if is_exchange { dice.pick(&[1, 1, 2, 2, 5]) } else { 1 },
        exchange: if is_exchange { dice.pick(ExchangeType::ALL) } else { ExchangeType::Direct },
        naming: dice.pick(Naming::ALL),
        ..common
    }
}
