//! What still holds after damage that the model cannot follow: the auditor gets only sound
//! messages, and a repair saves every message that the damage missed.

use std::collections::BTreeSet;

use leveret_core::wire::Properties;

use super::{Checker, Seen};
use crate::history::Content;
use crate::model::{MessageId, Model};
use crate::recording::{Spared, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "salvage";

#[derive(Default)]
pub(super) struct Salvage {
    spared: Option<Spared>,
    /// An operator has changed something before the damage was found.
    is_managed: bool,
    owed: Option<BTreeSet<MessageId>>,
}

impl Checker<'_> for Salvage {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(&What::Step(index)) => {
                let step = &model.recording.steps[index];
                self.is_managed |= step.manages() && !step.only_looks();
            }
            // A damaged batch may have made or removed the vhost, or a policy that drops messages.
            Seen::Event(What::Ruined(spared)) if !self.is_managed => self.spared.clone_from(spared),
            Seen::Salvaging(image) => {
                let Some(spared) = &self.spared else { return Ok(()) };
                // Where the broker drops messages of its own accord, only the model could tell.
                let intact: BTreeSet<_> = (model.survivors(image).into_keys())
                    .map(|(id, position)| (&model.queues[id], model.queues[id].copy(position)))
                    .filter(|(queue, _)| queue.arguments.is_empty())
                    .filter(|(_, copy)| copy.deadline_ms.is_none())
                    .map(|(_, copy)| copy.message)
                    .filter(|&id| match spared {
                        Spared::AllBut(bytes) => !model.messages[id].lies_in(bytes),
                        Spared::Only(bytes) => model.messages[id].lies_in(bytes),
                    })
                    .collect();
                // A crash during a repair may leave less for the next.
                self.owed.get_or_insert_with(|| intact.clone()).retain(|id| intact.contains(id));
            }
            Seen::Salvaged(content) => {
                if !is_sound(model, content) {
                    let name = content.name();
                    broken!(
                        NAME,
                        "Damage is never delivered",
                        "nobody published {name} as it came"
                    );
                }
                if let Some(owed) = &mut self.owed {
                    owed.retain(|&id| Some(model.messages[id].id) != content.id());
                }
            }
            Seen::Event(What::Emptied(_)) => {
                if let Some(&id) = self.owed.iter().flatten().next() {
                    let name = model.messages[id].content.name();
                    broken!(NAME, "A repair saves all that is intact", "{name} is gone");
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether a client published this, but for the headers that the broker may have added since.
fn is_sound(model: &Model<'_>, content: &Content<'_>) -> bool {
    let headers = Properties::decode(&content.properties).ok().and_then(|it| it.headers);
    let is_marked = ["x-death", "x-delay", "x-delivery-count"]
        .iter()
        .any(|it| headers.unwrap_or_default().get(it).is_some());
    model.messages.iter().any(|it| {
        (Some(it.id), &it.content.body) == (content.id(), &content.body)
            && (is_marked || it.difference(&content.properties, 0).is_none())
    })
}
