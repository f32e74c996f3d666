//! An operator's publish waits while the journal is behind, as a client's does.

use leveret_core::manage::Request;

use super::{Checker, Seen};
use crate::model::{AdminRequest, Model};
use crate::recording::What;
use crate::violation::{Verdict, broken};

#[derive(Default)]
pub(super) struct DiskBacklog {
    /// How many messages there were when the journal last ended a batch.
    written: usize,
}

impl Checker<'_> for DiskBacklog {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let (messages, Some(storage)) = (model.engine.messages(), &model.config().storage) else {
            return Ok(());
        };
        match seen {
            Seen::Event(What::Journal(_)) | Seen::Recovered { .. } => self.written = messages.len(),
            Seen::AdminFinished(AdminRequest {
                request: Request::Publish { .. },
                expected: Ok(_),
                ..
            }) => {
                // The last message is the operator's own.
                let earlier = messages.iter().skip(self.written).rev().skip(1);
                let bytes: usize =
                    earlier.filter(|it| it.is_stored).map(|it| it.content.body.len()).sum();
                if bytes > storage.page_out_bytes {
                    let promise = "An operator's publish waits while the journal is behind";
                    broken!("disk-backlog", promise, "{bytes} bytes were unwritten");
                }
            }
            _ => {}
        }
        Ok(())
    }
}
