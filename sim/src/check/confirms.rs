//! Each publish in confirm mode has exactly one outcome.

use std::collections::BTreeSet;

use leveret_core::wire::Method;

use super::{Checker, Output, Seen, entry, open_channels};
use crate::model::{Mode, Model};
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
            Seen::Output(&Output { channel: Some(id), heard, .. }) => {
                let who = || model.label(id);
                let (tag, multiple) = match heard.method() {
                    Some(Method::BasicAck(ack)) => (ack.delivery_tag, ack.multiple),
                    Some(Method::BasicNack(nack)) => {
                        let tag = nack.delivery_tag;
                        broken!(
                            NAME,
                            "Only a refused message is nacked",
                            "{} had {tag} nacked",
                            who()
                        );
                    }
                    _ => return Ok(()),
                };
                let channel = &model.channels[id];
                if channel.mode != Mode::Confirm || tag > channel.to_confirm.len() as u64 {
                    broken!(
                        NAME,
                        "Only what was published is confirmed",
                        "{} had {tag} confirmed",
                        who()
                    );
                }
                if !entry(&mut self.channels, id).add(tag, multiple) {
                    broken!(
                        NAME,
                        "A publish has one outcome",
                        "{} had {tag} confirmed again",
                        who()
                    );
                }
            }
            Seen::Rest(_) => {
                for id in open_channels(model) {
                    let through = entry(&mut self.channels, id).through;
                    if let Some(&message) = model.channels[id].to_confirm.get(through as usize) {
                        let (who, name) = (model.label(id), model.messages[message].content.name());
                        broken!(
                            NAME,
                            "Every publish is confirmed",
                            "{who} still waits to hear of {name}"
                        );
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
