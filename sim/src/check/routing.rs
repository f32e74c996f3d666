//! A message reaches only the queues that its bindings name, and comes back if it is mandatory
//! and they name none. One that misses a queue shows as lost.

use leveret_core::wire::Method;

use super::{Checker, Output, Seen, entry, open_channels};
use crate::history::Said;
use crate::model::Model;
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
            Seen::Output(&Output { channel: Some(id), heard, .. }) => {
                let returned = entry(&mut self.returned, id);
                let due = model.channels[id].to_return.get(*returned).copied();
                match &heard.said {
                    Said::Method(Method::BasicReturn(it), content) => {
                        *returned += 1;
                        let fits = due.map(|id| &model.messages[id]).is_some_and(|message| {
                            (message.exchange, message.key, &message.content.body, 312)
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
                    Said::Method(Method::BasicAck(ack), _) => {
                        let mut confirmed = model.channels[id].to_confirm.iter();
                        let last = confirmed.nth(ack.delivery_tag.saturating_sub(1) as usize);
                        if let Some((due, &last)) = due.zip(last)
                            && (due == last || ack.multiple && due < last)
                        {
                            let name = model.messages[due].content.name();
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
            Seen::Rest(_) => {
                for id in open_channels(model) {
                    if let Some(&due) =
                        model.channels[id].to_return.get(*entry(&mut self.returned, id))
                    {
                        let (who, name) = (model.label(id), model.messages[due].content.name());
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
