//! A queue delivers its oldest waiting message, and a requeued one keeps its place.

use super::Seen;
use crate::model::Model;
use crate::violation::{Verdict, broken};

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let Seen::Delivery(delivery) = seen else { return Ok(()) };
    let queue = model.queue(delivery.target.queue);
    if queue.stream.is_some() {
        return Ok(());
    }

    if let Some(head) = queue.head().filter(|&head| Some(head) != delivery.position) {
        let (what, first) = (delivery.describe(model), model.message(queue.copy(head).message));
        broken!("order", "A queue delivers in order", "{what} ahead of {}", first.content.name());
    }
    if model.sessions.consumers().is_returning_to(delivery.target.queue) {
        let promise = "Messages that are requeued together are back before the next delivery";
        broken!("order", promise, "{} while some are not", delivery.describe(model));
    }
    Ok(())
}
