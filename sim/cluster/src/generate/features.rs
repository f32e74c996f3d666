//! Draws the clients of the stream, of deduplication and of pausing, each with those that would see it fail.

use leveret_sim_kit::Dice;

use super::traffic::via;
use crate::scenario::step::*;

pub(super) fn any(dice: &mut Dice) -> Vec<Step> {
    match dice.below(4) {
        0 | 1 => {
            let mut steps = vec![publisher(dice.pick(&[Route::Stream, Route::StreamOnce]), dice)];
            steps.extend((0..dice.pick(&[1, 2])).map(|_| consumer(Queue::Stream, dice)));
            steps
        }
        2 => {
            let mut steps =
                vec![publisher(dice.pick(&[Route::QueueOnce, Route::ExchangeOnce]), dice)];
            steps.extend(dice.one_in(2).then(|| consumer(Queue::Unique, dice)));
            steps
        }
        _ => {
            let route = dice.pick(Route::ALL);
            let (queue, via) = (dice.pick(route.queues()), via(dice));
            let (count, every_ms) = (dice.pick(&[1, 1, 2, 5, 12]), dice.about(&[40, 700, 2_500]));
            let pause = Pause { queue, via, count, every_ms, resume: dice.one_in(4) };
            vec![publisher(route, dice), consumer(queue, dice), pause.into()]
        }
    }
}

/// It lasts for some seconds, and so meets the faults.
fn publisher(to: Route, dice: &mut Dice) -> Step {
    let (burst, bytes) = dice.pick(&[(1, 8), (1, 400), (1, 2_000), (3, 100), (5, 300)]);
    let (count, every_ms) = (burst * dice.about(&[10, 25]), dice.about(&[60, 250, 500]));
    let (via, transient, tx) = (via(dice), dice.one_in(5), dice.one_in(5));
    Publish { to, via, count, every_ms, burst, bytes, transient, tx }.into()
}

fn consumer(from: Queue, dice: &mut Dice) -> Step {
    let mut consume = Consume { from, count: 300, ..super::traffic::consumer(dice) };
    if from == Queue::Stream {
        consume.start = if dice.one_in(3) { Start::Tracked } else { dice.pick(Start::ALL) };
    }
    consume.into()
}
