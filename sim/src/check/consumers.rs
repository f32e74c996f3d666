//! Deliveries go to consumers that exist, and a consumer hears when its queue is deleted.

use leveret_core::wire::Method;

use super::{Checker, Output, Seen, entry, open_channels};
use crate::model::{Model, Owed};
use crate::violation::{Verdict, broken};

const NAME: &str = "consumers";

#[derive(Default)]
pub(super) struct Consumers {
    /// For each consumer, whether it has been told of its queue's end.
    told: Vec<bool>,
}

impl Checker<'_> for Consumers {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::StrayDelivery { conn, channel, tag } => {
                let who = model.recording.label(conn, channel);
                broken!(NAME, "Only a live consumer gets deliveries", "{who} got one for {tag:?}");
            }
            Seen::Answer { request, answer: Some((_, Method::QueueDeclareOk(ok))) } => {
                if let Owed::Reply(reply) = &request.owed
                    && let Some(count) =
                        reply.consumers.filter(|&n| n != ok.consumer_count as usize)
                {
                    let (queue, told) = (ok.queue, ok.consumer_count);
                    broken!(
                        NAME,
                        "A queue counts its consumers",
                        "{queue:?} has {count}, and says {told}"
                    );
                }
            }
            Seen::Output(&Output { conn, channel: Some(channel), heard, .. }) => {
                let Some(Method::BasicCancel(cancel)) = heard.method() else { return Ok(()) };
                let orphan = model.channels[channel].orphans.iter().find(|&&id| {
                    model.consumers[id].tag == cancel.consumer_tag && !*entry(&mut self.told, id)
                });
                let Some(&id) = orphan.filter(|_| model.connections[conn].wants_cancels) else {
                    broken!(
                        NAME,
                        "A cancel comes once, for a deleted queue, to a client that asked for it",
                        "{} got one for {:?}",
                        model.label(channel),
                        cancel.consumer_tag
                    );
                };
                self.told[id] = true;
            }
            Seen::Rest(_) => {
                for id in open_channels(model) {
                    let channel = &model.channels[id];
                    if model.connections[channel.conn].wants_cancels
                        && channel.orphans.iter().any(|&id| !*entry(&mut self.told, id))
                    {
                        let who = model.label(id);
                        broken!(
                            NAME,
                            "A consumer hears of its queue's end",
                            "one on {who} did not"
                        );
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
