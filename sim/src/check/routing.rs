//! A message reaches only the queues that its bindings name, and comes back if it is mandatory
//! and they name none. One that misses a queue shows as lost.

use leveret_core::wire::Method;

use super::{Checker, Output, Seen, entry};
use crate::history::Payload;
use crate::model::{Model, code};
use crate::violation::{Verdict, broken};

const NAME: &str = "routing";

#[derive(Default)]
pub(super) struct Routing {
    /// For each channel, how many messages have come back.
    returned: Vec<usize>,
}

impl Checker<'_> for Routing {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Delivery(delivery)
                if delivery.message.is_some() && delivery.position.is_none() =>
            {
                let what = delivery.describe(model);
                broken!(
                    NAME,
                    "A message goes where its bindings send it",
                    "{what}, where none does"
                );
            }
            Seen::Output(&Output { channel: Some(id), item, .. }) => {
                let returned = entry(&mut self.returned, id);
                let expected = model.channel(id).publisher.to_return.get(*returned).copied();
                match &item.payload {
                    Payload::Method(Method::BasicReturn(it), content) => {
                        *returned += 1;
                        let fits = expected.map(|id| model.message(id)).is_some_and(|message| {
                            (message.exchange, message.key, &message.content.body, code::NO_ROUTE)
                                == (it.exchange, it.routing_key, &content.body, it.code)
                                && message.difference(&content.properties, 0).is_none()
                        });
                        if !fits {
                            broken!(
                                NAME,
                                "Unroutable mandatory messages come back whole and in order, and no others",
                                "{} got back {}",
                                model.label(id),
                                content.name()
                            );
                        }
                    }
                    Payload::Method(Method::BasicAck(ack), _) => {
                        let mut confirmed = model.channel(id).publisher.to_confirm.iter();
                        let last = confirmed.nth(ack.delivery_tag.saturating_sub(1) as usize);
                        if let Some((expected, &last)) = expected.zip(last)
                            && (expected == last || ack.multiple && expected < last)
                        {
                            let name = model.message(expected).content.name();
                            broken!(
                                NAME,
                                "A return comes before its confirm",
                                "that of {name} did not"
                            );
                        }
                    }
                    _ => {}
                }
            }
            Seen::Idle(_) => {
                for id in model.sessions.open_channels() {
                    if let Some(&expected) =
                        model.channel(id).publisher.to_return.get(*entry(&mut self.returned, id))
                    {
                        let (who, name) = (model.label(id), model.message(expected).content.name());
                        broken!(
                            NAME,
                            "An unroutable mandatory message comes back",
                            "{who} lacks {name}"
                        );
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
