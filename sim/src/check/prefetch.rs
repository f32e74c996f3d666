//! No delivery takes a consumer or a channel beyond its prefetch.

use super::Seen;
use crate::model::Model;
use crate::violation::{Verdict, broken};

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    if let Seen::Delivery(delivery) = seen
        && let Some(limit) =
            delivery.target.consumer.and_then(|id| model.sessions.consumers().full_prefetch(id))
    {
        let what = delivery.describe(model);
        broken!("prefetch", "A prefetch is never exceeded", "{what} beyond a limit of {limit}");
    }
    Ok(())
}
