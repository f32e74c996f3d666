//! Vhosts keep their messages, and permissions, exclusive queues and consumers keep others out.

use leveret_core::wire::Method;

use super::Seen;
use crate::model::{Model, NOT_PERMITTED, Owed, Refusal, code};
use crate::violation::{Verdict, broken};

const NAME: &str = "isolation";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match seen {
        Seen::Delivery(delivery) => {
            let here = model.connections[model.channels[delivery.handover.channel].conn].vhost();
            if let Some(message) = delivery.message
                && model.messages[message].vhost != here
            {
                let (what, there) = (delivery.describe(model), model.messages[message].vhost);
                broken!(NAME, "A message stays in its vhost", "{what} in {here:?}, not {there:?}");
            }
        }
        Seen::Answer { request, answer: Some((_, answer)) } => {
            if let Owed::Exception { refusal: Refusal(code, rule), .. } = request.owed
                && (rule == NOT_PERMITTED
                    || code == code::RESOURCE_LOCKED
                    || code == code::ACCESS_REFUSED && request.name == "basic.consume")
                && !matches!(answer, Method::ChannelClose(_) | Method::ConnectionClose(_))
            {
                let who = model.recording.label(request.conn, request.channel);
                broken!(
                    NAME,
                    if rule == NOT_PERMITTED {
                        "A user does only what is permitted"
                    } else {
                        "What is exclusive keeps others out"
                    },
                    "{who} got {} for {}, though {rule}",
                    answer.name(),
                    request.name
                );
            }
        }
        _ => {}
    }
    Ok(())
}
