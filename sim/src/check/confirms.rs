//! Each publish in confirm mode has exactly one outcome.

use std::collections::BTreeSet;

use leveret_core::wire::Method;

use super::{Checker, Output, Seen, about, entry};
use crate::model::{ChannelId, Hazard, MessageId, Mode, Model};
use crate::violation::{Verdict, broken};

const NAME: &str = "confirms";

#[derive(Default)]
pub(super) struct Confirms {
    channels: Vec<Outcomes>,
}

/// The numbers that have an outcome: all up to `through`, and those in `beyond`.
#[derive(Default)]
struct Outcomes {
    through: u64,
    beyond: BTreeSet<u64>,
    /// An exception has closed the channel, so pending publishes need no outcome.
    is_void: bool,
}

impl Outcomes {
    /// Returns false if `tag` has an outcome already.
    fn add(&mut self, tag: u64, multiple: bool) -> bool {
        if tag <= self.through || self.beyond.contains(&tag) {
            return false;
        }
        if multiple || tag == self.through + 1 {
            self.through = tag;
        } else {
            self.beyond.insert(tag);
        }
        while let Some(&next) = self.beyond.first().filter(|&&next| next <= self.through + 1) {
            self.through = self.through.max(next);
            self.beyond.remove(&next);
        }
        true
    }
}

impl Checker<'_> for Confirms {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Output(&Output { conn, channel: None, item, .. }) => {
                let mut channels = (0..model.sessions.channels().len())
                    .filter(|&id| model.channel(id).conn == conn);
                match item.method() {
                    Some(Method::ConnectionClose(_)) => {
                        channels.for_each(|id| entry(&mut self.channels, id).is_void = true)
                    }
                    Some(Method::ConnectionCloseOk(_)) => {
                        channels.try_for_each(|id| self.check_close(model, id))?
                    }
                    _ => {}
                }
            }
            Seen::Output(&Output { channel: Some(id), item, .. }) => {
                let who = || model.label(id);
                let (tag, multiple, is_nack) = match item.method() {
                    Some(Method::BasicAck(ack)) => (ack.delivery_tag, ack.multiple, false),
                    Some(Method::BasicNack(nack)) => (nack.delivery_tag, nack.multiple, true),
                    Some(Method::ChannelClose(_)) => {
                        entry(&mut self.channels, id).is_void = true;
                        return Ok(());
                    }
                    Some(Method::ChannelCloseOk(_)) => return self.check_close(model, id),
                    _ => return Ok(()),
                };
                let channel = model.channel(id);
                if channel.publisher.mode != Mode::Confirm
                    || tag > channel.publisher.to_confirm.len() as u64
                {
                    broken!(
                        NAME,
                        "Only what was published is confirmed",
                        "{} had {tag} confirmed",
                        who()
                    );
                }
                let outcomes = entry(&mut self.channels, id);
                let first = if multiple { outcomes.through + 1 } else { tag };
                let covered: Vec<_> =
                    (first..=tag).filter(|it| !outcomes.beyond.contains(it)).collect();
                if !outcomes.add(tag, multiple) {
                    broken!(
                        NAME,
                        "A publish has one outcome",
                        "{} had {tag} confirmed again",
                        who()
                    );
                }
                let is_refused = |&message: &MessageId| model.message(message).refusals > 0;
                let next = channel.publisher.to_confirm.get(tag as usize);
                model
                    .env
                    .hazards
                    .note(Hazard::NackBehindPendingAck, !is_nack && next.is_some_and(is_refused));
                let mut messages =
                    covered.into_iter().map(|it| channel.publisher.to_confirm[it as usize - 1]);
                if let Some(message) = messages.find(|it| is_refused(it) != is_nack) {
                    let promise =
                        (NAME, "A message is nacked if a queue refuses it, and only then");
                    return about(
                        promise,
                        model,
                        message,
                        if is_nack { "was nacked" } else { "was acked" },
                    );
                }
            }
            Seen::Idle(_) => {
                for id in model.sessions.open_channels() {
                    let through = entry(&mut self.channels, id).through;
                    if let Some(&message) =
                        model.channel(id).publisher.to_confirm.get(through as usize)
                    {
                        let (who, name) = (model.label(id), model.message(message).content.name());
                        broken!(
                            NAME,
                            "Every publish is confirmed",
                            "{who} still waits for that of {name}"
                        );
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Confirms {
    fn check_close(&mut self, model: &Model<'_>, id: ChannelId) -> Verdict {
        let (outcomes, channel) = (entry(&mut self.channels, id), model.channel(id));
        match channel.publisher.to_confirm.get(outcomes.through as usize) {
            Some(&message) if !outcomes.is_void && !model.connection(channel.conn).has_hung_up => {
                about((NAME, "A client's close overtakes no confirm"), model, message, "has none")
            }
            _ => Ok(()),
        }
    }
}
