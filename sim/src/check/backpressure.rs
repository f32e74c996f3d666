//! A consumer that does not read is not buried in deliveries.

use super::{Checker, Seen, entry};
use crate::model::Model;
use crate::violation::{Verdict, broken};

#[derive(Default)]
pub(super) struct Backpressure {
    /// For each connection: the number of its last stall, and the content delivered during it.
    unread: Vec<(usize, usize)>,
}

impl Checker<'_> for Backpressure {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let Seen::Delivery(delivery) = seen else { return Ok(()) };
        let conn = model.channels[delivery.handover.channel].conn;
        let connection = &model.connections[conn];
        if !connection.stalled || delivery.handover.consumer.is_none() {
            return Ok(());
        }
        let (stall, bytes) = entry(&mut self.unread, conn);
        if std::mem::replace(stall, connection.stalls) != connection.stalls {
            *bytes = 0;
        }
        let limit = model.recording.config.output_high_water_bytes;
        if *bytes > limit {
            broken!(
                "backpressure",
                "Deliveries stop at the output's high-water mark",
                "{} with {bytes} bytes unread, against a mark of {limit}",
                delivery.describe(model)
            );
        }
        *bytes += delivery.content.properties.len() + delivery.content.body.len();
        Ok(())
    }
}
