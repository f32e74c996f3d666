//! No message is let in while the broker has reason to know that the disk is at its limit.

use super::{Checker, Seen};
use crate::model::Model;
use crate::recording::What;
use crate::violation::{Verdict, broken};

#[derive(Default)]
pub(super) struct Headroom {
    /// The last measurement.
    free_bytes: u64,
}

impl Checker<'_> for Headroom {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let Some(storage) = &model.recording.config.storage else { return Ok(()) };
        match *seen {
            Seen::Event(&What::Measured(bytes)) => self.free_bytes = bytes,
            Seen::Admitted { conn, size_bytes }
                if self.free_bytes < storage.free_limit_bytes + size_bytes as u64
                    && !model.connections[conn].has_hung_up =>
            {
                broken!(
                    "headroom",
                    "Publishers wait rather than use the last of the disk",
                    "{} sent {size_bytes} bytes with {} free",
                    model.recording.label(conn, 0),
                    self.free_bytes
                );
            }
            _ => {}
        }
        Ok(())
    }
}
