//! A slow tour that reads every file. A follower reads its files for nothing else, so damage there would
//! stay hidden until the other copies had gone too.

use leveret_core::DiskReply;

use crate::StoredFile;
use crate::checksum::Checksum;
use crate::context::Context;
use crate::disk::Job;
use crate::state::Files;

#[derive(Debug)]
pub(super) struct Scrub {
    /// The ids of the files that this tour has yet to read.
    rest: Vec<u64>,
    current: Option<(StoredFile, Checksum)>,
    /// When to read next. `None` while a read is under way.
    due_ms: Option<u64>,
    is_between_tours: bool,
}

impl Scrub {
    pub fn new(cx: &Context) -> Self {
        let due_ms = Some(cx.now_ms + cx.config.scrub_pause_ms);
        Self { rest: Vec::new(), current: None, due_ms, is_between_tours: true }
    }

    pub fn tick(&mut self, files: &Files, cx: &mut Context) {
        if self.due_ms.take_if(|&mut due_ms| due_ms <= cx.now_ms).is_none() {
            return;
        } else if std::mem::take(&mut self.is_between_tours) {
            self.rest = files.iter().map(|it| it.id).collect();
        }
        while self.current.is_none() {
            let Some(id) = self.rest.pop() else { return *self = Self::new(cx) };
            let start =
                |it: StoredFile| (it, Checksum::new(it.name, it.len, cx.config.chunk_bytes));
            self.current = files.by_id(id).map(start);
        }
        cx.start(Job::Scrub, self.current.as_ref().map(|(_, checksum)| checksum.read()));
    }

    /// Returns the id of a file that is damaged, or has been renamed or deleted meanwhile.
    pub fn handle_reply(&mut self, reply: DiskReply, cx: &Context) -> Option<u64> {
        self.due_ms = Some(cx.now_ms + cx.config.scrub_read_pause_ms);
        let (file, mut checksum) = self.current.take().expect("a read is under way");
        let is_read = checksum.add_reply(&reply);
        if is_read && checksum.value().is_none() {
            self.current = Some((file, checksum));
            return None;
        }
        (!is_read || checksum.value() != Some(file.checksum)).then_some(file.id)
    }
}
