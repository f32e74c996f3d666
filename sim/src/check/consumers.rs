//! Deliveries go to consumers that exist, and a consumer is told when the broker cancels it.

use leveret_core::wire::Method;

use super::{Checker, Output, Seen, entry};
use crate::model::{Expected, Model};
use crate::violation::{Verdict, broken};

const NAME: &str = "consumers";

#[derive(Default)]
pub(super) struct Consumers {
    /// For each consumer, whether it has been sent `basic.cancel`.
    told: Vec<bool>,
    /// For each channel, how many `queue.delete-ok` it has had.
    deletes: Vec<usize>,
}

impl Checker<'_> for Consumers {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::StrayDelivery { conn, channel, tag } => {
                let who = model.recording().label(conn, channel);
                broken!(NAME, "Only a live consumer gets deliveries", "{who} got one for {tag:?}");
            }
            Seen::Answer { request, answer: Some((_, Method::QueueDeclareOk(ok))) } => {
                if let Expected::Reply(reply) = &request.expected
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
            Seen::Output(&Output { conn, channel: Some(channel), item, .. }) => {
                let deletes = entry(&mut self.deletes, channel);
                *deletes += usize::from(matches!(item.method(), Some(Method::QueueDeleteOk(_))));
                let Some(Method::BasicCancel(cancel)) = item.method() else { return Ok(()) };
                let cancelled = model.receiver(channel).cancelled.iter().find(|&&id| {
                    model.consumer(id).tag == cancel.consumer_tag && !*entry(&mut self.told, id)
                });
                let Some(&id) = cancelled.filter(|_| model.connection(conn).wants_cancels) else {
                    broken!(
                        NAME,
                        "A cancel comes once, for a deleted queue, to a client that asked for it",
                        "{} got one for {:?}",
                        model.label(channel),
                        cancel.consumer_tag
                    );
                };
                self.told[id] = true;
                if self.deletes[channel] < model.consumer(id).cancel_follows_deletes {
                    let who = model.label(channel);
                    broken!(NAME, "A cancel follows its queue's delete-ok", "{who} got it first");
                }
            }
            Seen::Idle(_) => {
                for id in model.sessions.open_channels() {
                    let channel = model.channel(id);
                    if model.connection(channel.conn).wants_cancels
                        && model
                            .receiver(id)
                            .cancelled
                            .iter()
                            .any(|&id| !*entry(&mut self.told, id))
                    {
                        let who = model.label(id);
                        broken!(
                            NAME,
                            "A consumer is told that the broker has cancelled it",
                            "one on {who} was not"
                        );
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use leveret_core::wire::{BasicCancel, QueueDeleteOk};

    use crate::check::tests::assert_caught;

    #[test]
    fn catches_a_cancel_ahead_of_the_delete_ok() {
        let steps = "a1 queue.declare queue=q; a1 consume queue=q tag=c; a1 queue.delete queue=q";
        assert_caught(steps, "consumers: A cancel follows its queue's delete-ok", |h| {
            h.replace("basic.cancel", 0, QueueDeleteOk { message_count: 0 });
            h.replace("queue.delete-ok", 0, BasicCancel { consumer_tag: "c", no_wait: true });
        });
    }

    #[test]
    fn catches_a_consumer_that_is_not_told_of_a_lost_permission() {
        let steps = "a1 queue.declare queue=q; a1 consume queue=q; admin.permit user=guest";
        let cause = "consumers: A consumer is told that the broker has cancelled it";
        assert_caught(steps, cause, |h| h.remove("basic.cancel"));
    }
}
