//! Draws clients. They are light, since a seed's time goes into its commits.

use leveret_sim_kit::Dice;

use crate::scenario::nodes::Who;
use crate::scenario::step::*;

pub(super) fn via(dice: &mut Dice) -> Who {
    dice.pick(&[Who::Leader, Who::Next, Who::Second])
}

/// A publisher that is under way for some seconds.
pub(super) fn trickle(dice: &mut Dice) -> Step {
    let (every_ms, burst) = (dice.about(&[30, 150, 400]), dice.pick(&[1, 1, 2, 5]));
    let publish = Publish {
        to: dice.pick(Route::COMMON),
        via: via(dice),
        count: burst * dice.about(&[6, 15, 30]),
        every_ms,
        burst,
        bytes: dice.about(&[8, 100, 600]),
        transient: dice.one_in(10),
        tx: dice.one_in(4),
    };
    publish.into()
}

/// A backlog, or a few large messages, at once.
pub(super) fn flood(dice: &mut Dice) -> Step {
    let (count, bytes) = match dice.one_in(3) {
        true => (dice.about(&[1, 3]), dice.about(&[10_000, 50_000])),
        false => (dice.about(&[15, 50]), dice.about(&[200, 1_200])),
    };
    let publish = Publish {
        to: dice.pick(Route::COMMON),
        via: via(dice),
        count,
        every_ms: dice.pick(&[0, 0, 5]),
        burst: dice.pick(&[4, 20]),
        bytes,
        transient: dice.one_in(4),
        tx: dice.one_in(5),
    };
    publish.into()
}

pub(super) fn consumer(dice: &mut Dice) -> Consume {
    Consume {
        from: dice.pick(Queue::COMMON),
        via: via(dice),
        count: dice.pick(&[5, 40, 100_000]),
        prefetch: dice.pick(&[3, 10, 100]),
        hold_ms: dice.pick(&[0, 0, 40, 500]),
        nack: dice.pick(&[0, 0, 3]),
        tx: dice.one_in(4),
        start: Start::First,
    }
}

pub(super) fn any(dice: &mut Dice) -> Step {
    match dice.below(8) {
        0..3 => trickle(dice),
        3..5 => flood(dice),
        5..7 => consumer(dice).into(),
        _ => {
            Define { via: via(dice), count: dice.about(&[4, 16]), every_ms: dice.about(&[20, 500]) }
                .into()
        }
    }
}

/// Messages that wait for a time, and a consumer that would see them come early.
pub(super) fn timed(dice: &mut Dice) -> [Step; 2] {
    let (to, from) = dice.pick(&[(Route::Expiring, Queue::Dead), (Route::Delayed, Queue::Late)]);
    let publish =
        Publish { to, count: 10, every_ms: dice.about(&[100, 400]), ..Publish::default() };
    [publish.into(), Consume { from, ..Consume::default() }.into()]
}
