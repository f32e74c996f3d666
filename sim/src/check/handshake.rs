//! The handshake offers what the broker has, and a client of another protocol is told which one the
//! broker speaks.

use leveret_core::wire::{ConnectionStart, Method, PROTOCOL_HEADER, Value};

use super::Seen;
use crate::model::Model;
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "handshake";

/// Clients use a feature only if they find it here.
const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let (config, streams) = (model.config(), &model.recording().streams);
    match *seen {
        Seen::Answer { request, answer: Some((_, answer)) } => {
            let fits = match answer {
                Method::ConnectionStart(it) => {
                    offers_everything(it, streams[request.conn].certified.is_some())
                }
                Method::ConnectionTune(it) => {
                    (it.channel_max, it.frame_max, it.heartbeat)
                        == (config.channel_max, config.frame_max_bytes, config.heartbeat_s)
                }
                _ => true,
            };
            if !fits {
                broken!(NAME, "The handshake offers what the broker has", "it said {answer}");
            }
        }
        Seen::Event(&What::Closed(conn))
            if model.sessions.connections().get(conn).is_some_and(|it| it.has_wrong_protocol)
                && streams[conn].output != PROTOCOL_HEADER =>
        {
            let who = model.recording().label(conn, 0);
            broken!(
                NAME,
                "A client of another protocol is sent the protocol header",
                "{who} was not"
            );
        }
        _ => {}
    }
    Ok(())
}

fn offers_everything(start: &ConnectionStart<'_>, is_certified: bool) -> bool {
    let offers = |name: &[u8]| start.mechanisms.0.split(|&byte| byte == b' ').any(|it| it == name);
    let Some(Value::Table(has)) = start.server_properties.get("capabilities") else { return false };
    CAPABILITIES.iter().all(|name| has.get(name) == Some(Value::Bool(true)))
        && start.server_properties.get("leveret.shovel") == Some(Value::Bool(true))
        && [&b"PLAIN"[..], b"AMQPLAIN", b"EXTERNAL"].map(offers) == [true, true, is_certified]
}
