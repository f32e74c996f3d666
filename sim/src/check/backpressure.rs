//! Deliveries and replies stop for a client that does not read. Deliveries do not count towards its
//! limit of unread replies.

use std::ops::Range;

use leveret_core::wire::Method;

use super::{Checker, Delivery, Output, Seen, entry};
use crate::model::{Model, Phase};
use crate::recording::{Conn, What};
use crate::violation::{Verdict, broken};

#[derive(Default)]
pub(super) struct Backpressure {
    unread: Vec<Unread>,
    /// For each connection: where its output ends, and the ranges in it that are not deliveries.
    replies: Vec<(usize, Vec<Range<usize>>)>,
    stalled: Vec<(Conn, usize)>,
}

/// What was put out for a connection during its last stall.
#[derive(Default)]
struct Unread {
    stall: usize,
    content_bytes: usize,
    reply_bytes: usize,
}

impl Checker<'_> for Backpressure {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Delivery(delivery) => return self.check_delivery(model, delivery),
            Seen::Output(&Output { conn, item, .. }) => {
                let (end, replies) = entry(&mut self.replies, conn);
                let range = std::mem::replace(end, item.end)..item.end;
                if !matches!(item.method(), Some(Method::BasicDeliver(_))) {
                    replies.push(range.clone());
                    self.unread(model, conn)
                        .into_iter()
                        .for_each(|it| it.reply_bytes += range.len());
                }
            }
            Seen::Frame(conn) => return self.check_frame(model, conn),
            Seen::Event(What::Gauges(gauges)) => self.stalled.clone_from(&gauges.stalled),
            Seen::Idle(_) => {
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
    /// `None` unless the client has stopped reading.
    fn unread(&mut self, model: &Model<'_>, conn: Conn) -> Option<&mut Unread> {
        let (connection, unread) = (model.connection(conn), entry(&mut self.unread, conn));
        if unread.stall != connection.stalls {
            *unread = Unread { stall: connection.stalls, ..Unread::default() };
        }
        connection.stalled.then_some(unread)
    }

    fn check_frame(&mut self, model: &Model<'_>, conn: Conn) -> Verdict {
        let (connection, limit) = (model.connection(conn), model.config().unread_replies_bytes);
        let bytes = self.unread(model, conn).map_or(0, |it| it.reply_bytes);
        if bytes > limit && connection.phase == Phase::Open && !connection.has_hung_up {
            let (promise, who) = (
                "The broker stops reading from a client with too many unread replies",
                model.recording().label(conn, 0),
            );
            broken!("backpressure", promise, "{who} is still read with {bytes} bytes of them");
        }
        Ok(())
    }

    fn check_pause(&mut self, model: &Model<'_>, conn: Conn, written: usize) -> Verdict {
        let connection = model.connection(conn);
        let may_wait = connection.next_content().is_some()
            || connection.is_at_get()
            || connection.fault().is_some();
        if connection.phase != Phase::Open || !connection.paused || may_wait {
            return Ok(());
        }
        let unread = entry(&mut self.replies, conn).1.iter().filter(|it| it.end > written);
        let bytes: usize = unread.map(|it| it.end - it.start.max(written)).sum();
        if bytes <= model.config().unread_replies_bytes {
            let (promise, who) = (
                "Only unread replies make the broker stop reading",
                model.recording().label(conn, 0),
            );
            broken!("backpressure", promise, "{who} has just {bytes} bytes of them");
        }
        Ok(())
    }

    fn check_delivery(&mut self, model: &Model<'_>, delivery: &Delivery<'_, '_>) -> Verdict {
        let conn = model.channel(delivery.target.channel).conn;
        let unread = delivery.target.consumer.and_then(|_| self.unread(model, conn));
        let Some(Unread { content_bytes: bytes, .. }) = unread else { return Ok(()) };
        let limit = model.config().output_high_water_bytes;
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
