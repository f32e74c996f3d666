//! Turns what `leveret` has recorded into a scenario.
//!
//! ```text
//! recordings ─▶ reader ─▶ Tape ─▶ builder ─┬▶ plain:  frames, requests, faults and waits
//!                 │                        └▶ script: every input, in the recorded order
//!              witness (a replay, for what the broker did)
//! ```

mod aliases;
mod builder;
mod client;
mod directory;
mod frames;
mod handshake;
mod methods;
mod plain;
mod prelude;
mod reader;
mod recovered;
mod requests;
mod script;
mod shortener;
mod tape;
mod witness;

use crate::Scenario;
use crate::run::play;
use crate::view::{Detail, Difference, View, first_difference};
use crate::world::Extent;
use builder::Conversation;
pub use reader::ExtractError;
use tape::Tape;

/// Recordings that have been read.
#[derive(Debug)]
pub struct Extraction {
    tape: Tape,
    conversations: Vec<Conversation>,
}

/// How well a scenario repeats a recording.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Likeness {
    Same,
    Differs(Difference),
    /// What the recorded broker put out is not known.
    Unknown,
}

impl Extraction {
    /// `files` are the recordings of one broker and its restarts, oldest first.
    pub fn of(files: &[Vec<u8>]) -> Result<Self, ExtractError> {
        let mut tape = reader::read(files)?;
        let problem = "it has more connections at once than a scenario has names for".into();
        let conversations =
            builder::conversations(&mut tape).ok_or(ExtractError { file: 0, problem })?;
        Ok(Self { tape, conversations })
    }

    /// What a reader of the scenario should know. It has none of the user's names.
    pub fn notes(&self) -> &[String] {
        &self.tape.notes
    }

    /// An ordinary scenario, which is easy to read and to edit. A race may end otherwise in it.
    pub fn plain(&self) -> Scenario {
        plain::scenario(&self.tape, &self.conversations)
    }

    /// A scripted scenario, in which every race ends as it did. It needs a replay from an empty broker.
    pub fn script(&self) -> Option<Scenario> {
        let is_possible = self.tape.is_replayed && self.tape.start.is_none();
        is_possible.then(|| script::scenario(&self.tape, &self.conversations))
    }

    /// The plain scenario if that shows clients the same, and otherwise the script if that does.
    pub fn best(&self) -> (Scenario, Likeness) {
        let plain = self.plain();
        let likeness = self.compare(&plain);
        let script = (likeness != Likeness::Same).then(|| self.script()).flatten();
        match script.filter(|it| self.compare(it) == Likeness::Same) {
            Some(script) => (script, Likeness::Same),
            None => (plain, likeness),
        }
    }

    /// Runs `scenario`, and compares what its clients see with what the recorded ones saw.
    pub fn compare(&self, scenario: &Scenario) -> Likeness {
        if !self.tape.is_replayed {
            return Likeness::Unknown;
        }
        let recorded = self.conversations.iter().zip(&self.tape.streams).map(|(it, stream)| {
            // Only a script ends a connection at the very byte at which it did end.
            let is_cut = stream.replayed.is_output_cut && !scenario.settings.scripted;
            let mut view = View::new(
                it.client,
                &stream.replayed.output,
                &self.tape.config,
                Detail::Everything,
            );
            view.is_cut = is_cut;
            view
        });
        let now = View::of_run(&play(scenario, Extent::Steps).0, Detail::Everything);
        first_difference(&Vec::from_iter(recorded), &now).map_or(Likeness::Same, Likeness::Differs)
    }
}
