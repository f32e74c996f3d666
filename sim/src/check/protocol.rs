//! All output is legal AMQP, read in order as a client reads it.

use leveret_core::wire::Method;

use super::{Checker, Output, Seen, entry};
use crate::history::Payload;
use crate::model::Model;
use crate::violation::{Verdict, broken};

const NAME: &str = "protocol";

#[derive(Default)]
pub(super) struct Protocol {
    /// For each connection, whether the broker has sent a close or a close-ok.
    closed: Vec<bool>,
    channels: Vec<ChannelView>,
}

#[derive(Default)]
struct ChannelView {
    closed: bool,
    deliveries: u64,
}

impl Checker<'_> for Protocol {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let &Seen::Output(&Output { conn, channel, item, .. }) = seen else { return Ok(()) };
        let who = || model.recording().label(conn, item.channel);
        let (size, limit) = (item.largest_frame_bytes, model.connection(conn).frame_max_bytes);
        if size > limit {
            broken!(
                NAME,
                "No frame exceeds frame_max",
                "{} got {size} bytes against {limit}",
                who()
            );
        }
        let (name, for_connection) = match &item.payload {
            Payload::Malformed(cause) => {
                broken!(NAME, "Output is well formed", "for {} {cause}", who())
            }
            Payload::Heartbeat => ("a heartbeat", true),
            Payload::Method(method, _) => (method.name(), method.id().class == 10),
        };
        if for_connection != (item.channel == 0) {
            broken!(NAME, "Channel 0 is the connection's alone", "{} got {name}", who());
        }
        let closed = entry(&mut self.closed, conn);
        match item.method() {
            Some(Method::ConnectionCloseOk(_)) => *closed = true,
            _ if *closed => {
                broken!(NAME, "Nothing follows a connection's close", "{} got {name}", who())
            }
            Some(Method::ConnectionClose(_)) => *closed = true,
            _ if for_connection => {}
            method => {
                let view = channel.map(|id| entry(&mut self.channels, id));
                let is_close_ok = matches!(method, Some(Method::ChannelCloseOk(_)));
                let Some(view) = view.filter(|view| !view.closed || is_close_ok) else {
                    broken!(NAME, "Frames are sent only on open channels", "{} got {name}", who());
                };
                view.closed = is_close_ok || matches!(method, Some(Method::ChannelClose(_)));
                let tag = match method {
                    Some(Method::BasicDeliver(deliver)) => deliver.delivery_tag,
                    Some(Method::BasicGetOk(got)) => got.delivery_tag,
                    _ => return Ok(()),
                };
                view.deliveries += 1;
                let expected = model.config().counter_starts.delivery_tags + view.deliveries;
                if tag != expected {
                    broken!(
                        NAME,
                        "Delivery tags count up from 1",
                        "{} got {tag} for {expected}",
                        who()
                    );
                }
            }
        }
        Ok(())
    }
}
