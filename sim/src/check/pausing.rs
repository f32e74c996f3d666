//! A paused queue hands out nothing. `liveness` judges that it delivers again once it is resumed.

use leveret_core::QueueEvent;

use super::Seen;
use crate::model::Model;
use crate::violation::{Verdict, broken};

const PROMISE: &str = "A paused queue delivers nothing";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match *seen {
        Seen::Delivery(delivery) if model.queue(delivery.target.queue).is_paused => {
            broken!("pausing", PROMISE, "{}", delivery.describe(model))
        }
        Seen::QueueEvent { queue, event: QueueEvent::Take } if model.queue(queue).is_paused => {
            broken!("pausing", PROMISE, "an operator got from {:?}", model.queue(queue).name)
        }
        _ => Ok(()),
    }
}
