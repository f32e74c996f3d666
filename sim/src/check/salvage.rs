//! What still holds after damage that the model cannot follow: the auditor gets only intact
//! messages, and a repair saves every message that the damage missed.

use std::collections::BTreeSet;

use leveret_core::Event;
use leveret_core::wire::Properties;

use super::{Checker, Seen};
use crate::history::Content;
use crate::model::{MessageId, Model};
use crate::recording::{Undamaged, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "salvage";

#[derive(Default)]
pub(super) struct Salvage {
    undamaged: Option<Undamaged>,
    /// An operator has changed something before the damage was found.
    is_managed: bool,
    /// The model has stopped following a broker whose clients go on publishing.
    misses_publishes: bool,
    must_survive: Option<BTreeSet<MessageId>>,
}

impl Checker<'_> for Salvage {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(&What::Step(index)) => {
                let step = &model.recording().steps[index];
                self.is_managed |= step.is_admin() && !step.is_read_only();
            }
            // A damaged batch may have made or removed the vhost, or a policy that drops messages.
            Seen::Event(What::ModelAbandoned(undamaged)) if !self.is_managed => {
                self.undamaged.clone_from(undamaged)
            }
            Seen::Salvaging(snapshot) => {
                let Some(undamaged) = &self.undamaged else { return Ok(()) };
                // Where the broker drops messages of its own accord, only the model could tell.
                let intact: BTreeSet<_> = (snapshot.survivors(&model.engine).into_keys())
                    .map(|(id, position)| (model.queue(id), model.queue(id).copy(position)))
                    .filter(|(queue, _)| queue.arguments.is_empty() && queue.stream.is_none())
                    .filter(|(_, copy)| copy.deadline_ms.is_none())
                    .map(|(_, copy)| copy.message)
                    .filter(|&id| match undamaged {
                        Undamaged::AllBut(bytes) => !model.message(id).occurs_in(bytes),
                        Undamaged::Only(bytes) => model.message(id).occurs_in(bytes),
                    })
                    .collect();
                // A crash during a repair may leave less for the next.
                self.must_survive
                    .get_or_insert_with(|| intact.clone())
                    .retain(|id| intact.contains(id));
            }
            Seen::Logged(Event::Corruption(damage)) => {
                self.misses_publishes |= damage.cause.contains("beyond the end")
            }
            Seen::Salvaged(content) => {
                let is_known =
                    || model.engine.messages().iter().any(|it| Some(it.id) == content.id());
                if !is_intact(model, content) && (!self.misses_publishes || is_known()) {
                    let name = content.name();
                    broken!(
                        NAME,
                        "Damage is never delivered",
                        "nobody published {name} as it came"
                    );
                }
                if let Some(must_survive) = &mut self.must_survive {
                    must_survive.retain(|&id| Some(model.message(id).id) != content.id());
                }
            }
            Seen::Event(What::Emptied(_)) => {
                if let Some(&id) = self.must_survive.iter().flatten().next() {
                    let name = model.message(id).content.name();
                    broken!(NAME, "A repair saves all that is intact", "{name} is gone");
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether a client published this, but for the headers that the broker may have added since.
fn is_intact(model: &Model<'_>, content: &Content<'_>) -> bool {
    let headers = Properties::decode(&content.properties).ok().and_then(|it| it.headers);
    let has_broker_headers = ["x-death", "x-delay", "x-delivery-count", "x-stream-offset"]
        .iter()
        .any(|it| headers.unwrap_or_default().get(it).is_some());
    model.engine.messages().iter().any(|it| {
        (Some(it.id), &it.content.body) == (content.id(), &content.body)
            && (has_broker_headers || it.difference(&content.properties, 0).is_none())
    })
}
