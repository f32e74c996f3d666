//! A hash of all the core's output.

use core::fmt::{self, Write};

use xxhash_rust::xxh3::Xxh3Default;

use crate::{Action, Broker, DiskRequest, Input};

/// Covers every byte written to a client or a file, and every other action, in order. Of a
/// management answer it covers the refusal, or only that there was none.
#[derive(Clone, Default)]
pub struct Digest(Xxh3Default);

impl Digest {
    pub fn value(&self) -> u64 {
        self.0.digest()
    }

    /// Call this before `broker` handles the input. Returns `false` if the input claims to have
    /// written more than there is.
    pub fn note_input(&mut self, broker: &Broker, input: &Input) -> bool {
        let Input::Written { connection, mut count } = *input else { return true };
        self.numbers(0, connection.0);
        for slice in broker.output(connection) {
            if count == 0 {
                break;
            }
            let written = &slice[..count.min(slice.len())];
            self.0.update(written);
            count -= written.len();
        }
        count == 0
    }

    pub fn note_action(&mut self, action: &Action) {
        match action {
            Action::Write(connection) => self.numbers(1, connection.0),
            // A replay never sees the password.
            Action::CheckPassword { connection, .. } => self.numbers(2, connection.0),
            Action::Disk { id, request: DiskRequest::Write { file, offset, parts } } => {
                self.numbers(3, id.0);
                self.numbers(file.number, *offset);
                parts.iter().for_each(|part| self.0.update(part));
            }
            // Formatting a list of 100,000 queues would stall the broker.
            Action::Answer { id, answer } if answer.is_ok() => self.numbers(4, id.0),
            Action::Trace(_) => {}
            rare => write!(self, "{rare:?}").expect("a hash takes any text"),
        }
    }

    fn numbers(&mut self, first: u64, second: u64) {
        self.0.update([first, second].map(u64::to_le_bytes).as_flattened());
    }
}

impl Write for Digest {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.update(text.as_bytes());
        Ok(())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.value())
    }
}
