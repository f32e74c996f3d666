//! What still holds after damage that the model cannot follow: the auditor gets only sound
//! messages, and a repair of journals saves every message that the damage missed.

use std::collections::BTreeSet;

use super::{Checker, Seen};
use crate::model::{MessageId, Model};
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "salvage";

#[derive(Default)]
pub(super) struct Salvage {
    /// What the damaged batches should hold, if they are all the damage that there is.
    batches: Option<Vec<u8>>,
    owed: Option<BTreeSet<MessageId>>,
}

impl Checker<'_> for Salvage {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(What::Ruined(batches)) => self.batches.clone_from(batches),
            Seen::Salvaging(image) => {
                let Some(batches) = &self.batches else { return Ok(()) };
                let known =
                    model.survivors(image).filter(|&(id, _)| model.queues[id].has_known_name());
                let intact: BTreeSet<_> = known
                    .map(|(queue, position)| model.queues[queue].copy(position).message)
                    .filter(|&id| !model.messages[id].lies_in(batches))
                    .collect();
                // A crash during a repair may leave less for the next.
                self.owed.get_or_insert_with(|| intact.clone()).retain(|id| intact.contains(id));
            }
            Seen::Salvaged(content) => {
                let Some(id) = model.messages.iter().position(|it| it.content == *content) else {
                    let name = content.name();
                    broken!(
                        NAME,
                        "Damage is never delivered",
                        "nobody published {name} as it came"
                    );
                };
                self.owed.as_mut().map(|owed| owed.remove(&id));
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
