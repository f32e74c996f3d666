//! Nothing that a transaction publishes is seen unless it commits.
//!
//! The model applies a commit whole, so a part that goes missing shows as a lost message, and an
//! ack that outlives its rollback shows as an unknown tag or a message that never returns.

use super::Seen;
use crate::model::{Model, Stage};
use crate::violation::{Verdict, broken};

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let Seen::Delivery(delivery) = seen else { return Ok(()) };
    let fate = match delivery.message.map(|id| model.message(id).stage) {
        Some(Stage::Uncommitted) => "is still open",
        Some(Stage::RolledBack) => "was rolled back",
        Some(Stage::Published) | None => return Ok(()),
    };
    let what = delivery.describe(model);
    broken!("transactions", "Only committed messages are seen", "{what}, whose transaction {fate}")
}
