//! A consumer that does not read is not buried in deliveries, and those do not count against
//! it as unread replies.

use std::ops::Range;

use leveret_core::wire::Method;

use super::{Checker, Delivery, Output, Seen, entry};
use crate::model::{Model, Phase};
use crate::recording::{Conn, What};
use crate::violation::{Verdict, broken};

#[derive(Default)]
pub(super) struct Backpressure {
    /// For each connection: the number of its last stall, and the content delivered during it.
    unread: Vec<(usize, usize)>,
    /// For each connection: where its output ends, and where in it lies all but deliveries.
    replies: Vec<(usize, Vec<Range<usize>>)>,
    stalled: Vec<(Conn, usize)>,
}

impl Checker<'_> for Backpressure {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Delivery(delivery) => return self.check_delivery(model, delivery),
            Seen::Output(&Output { conn, heard, .. }) => {
                let (end, replies) = entry(&mut self.replies, conn);
                let range = std::mem::replace(end, heard.end)..heard.end;
                replies.extend(
                    (!matches!(heard.method(), Some(Method::BasicDeliver(_)))).then_some(range),
                );
            }
            Seen::Event(What::Gauged(gauges)) => self.stalled.clone_from(&gauges.stalled),
            Seen::Rest(_) => {
                let mut stalled = std::mem::take(&mut self.stalled).into_iter();
                return stalled
                    .try_for_each(|(conn, written)| self.check_pause(model, conn, written));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Backpressure {
    fn check_pause(&mut self, model: &Model<'_>, conn: Conn, written: usize) -> Verdict {
        let connection = &model.connections[conn];
        let may_wait = connection.next_content().is_some()
            || connection.is_at_get()
            || connection.strike.is_some();
        if connection.phase != Phase::Open || !connection.paused || may_wait {
            return Ok(());
        }
        let unread = entry(&mut self.replies, conn).1.iter().filter(|it| it.end > written);
        let bytes: usize = unread.map(|it| it.end - it.start.max(written)).sum();
        // A frame behind a reply that has waited for a sync goes on once that reply is written.
        let config = &model.recording.config;
        if bytes <= if config.storage.is_some() { 0 } else { config.unread_replies_bytes } {
            let (promise, who) = (
                "Only unread replies keep a client from being heard",
                model.recording.label(conn, 0),
            );
            broken!("backpressure", promise, "{who} has just {bytes} bytes of them");
        }
        Ok(())
    }

    fn check_delivery(&mut self, model: &Model<'_>, delivery: &Delivery<'_, '_>) -> Verdict {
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
