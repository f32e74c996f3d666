//! Draws MQTT devices, and faults in the middle of their exchanges.

use leveret_sim_kit::Dice;

use super::parts::{blow, span_ms, until, wait};
use crate::marks::Mark;
use crate::scenario::nodes::Who;
use crate::scenario::step::*;

const MOMENTS: &[Mark] = &[
    Mark::MqttAdmitted,
    Mark::MqttAcked,
    Mark::MqttAcked,
    Mark::MqttDelivered,
    Mark::MqttReleased,
    Mark::MqttCompleted,
    Mark::Committed,
    Mark::Committed,
];

/// `serving` is the place in `steps` by which the cluster has been founded.
pub(super) fn add(steps: &mut Vec<Step>, serving: usize, dice: &mut Dice) {
    let count = dice.pick(&[2, 2, 3, 4]);
    for _ in 0..dice.pick(&[1, 2, 3]) {
        let anywhere = serving + dice.below((steps.len() - serving) as u32) as usize;
        let place = dice.pick(&[serving, anywhere]);
        steps.splice(place..place, fault(count, dice));
    }
    let place = dice.pick(&[0, serving, serving]);
    steps.splice(place..place, (0..count).map(|nth| device(nth, dice)));
}

/// The first subscribes, and the second publishes, for some seconds.
fn device(nth: u32, dice: &mut Dice) -> Step {
    let publishes = nth == 1 || dice.one_in(3);
    let device = Device {
        version: dice.pick(&[3, 4, 4, 5, 5]),
        clean: nth > 1 && dice.one_in(3),
        qos: dice.pick(&[0, 1, 1, 1, 2, 2, 2, 2, 2, 2]),
        subscribes: nth == 0 || dice.one_in(2),
        filter: dice.below(3),
        hold_ms: dice.pick(&[0, 0, 30, 400]),
        receive_max: dice.pick(&[0, 0, 3]),
        topic: dice.pick(&[0, 0, 1, 2]),
        bursts: if publishes { dice.about(&[12, 30]) } else { 0 },
        burst: dice.pick(&[1, 1, 3]),
        every_ms: dice.about(&[100, 300, 600]),
        bytes: dice.about(&[8, 100, 1_000]),
        retain: dice.one_in(2),
        will: dice.one_in(2),
        will_topic: 3,
    };
    device.into()
}

fn fault(device_count: u32, dice: &mut Dice) -> Vec<Step> {
    let moment = Await { mark: dice.pick(MOMENTS), skip: dice.below(6), ms: 1_500 };
    let fault = match dice.below(6) {
        0 => Unplug { nth: dice.below(device_count), ms: span_ms(dice) }.into(),
        1 => Handover::default().into(),
        _ => blow(dice.pick(&[Who::Leader, Who::Leader, Who::All]).into(), dice),
    };
    let mut steps = Vec::new();
    if dice.one_in(4) {
        // The first subscriber's session then has a backlog when the fault comes.
        let away = Unplug { nth: 0, ms: dice.about(&[4_000]) };
        steps.extend([until(Mark::MqttDelivered, 1_000), away.into(), wait(dice.about(&[700]))]);
    }
    steps.extend([moment.into(), wait(dice.about(&[0, 0, 2, 10])), fault]);
    steps.push(wait(dice.about(&[20, 1_500])));
    steps
}
