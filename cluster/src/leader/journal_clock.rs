//! Which wall clock the journal goes by, for the entries that tell it to the next leader.
//!
//! The next broker subtracts the journal's last reading from that clock, to learn how long the failover
//! took. So a step forwards must not be passed on before the journal has it, or messages expire early.

use leveret_core::FileKind;

use crate::StoredFile;
use crate::state::Files;

#[derive(Debug)]
pub(super) struct JournalClock {
    /// The wall clock of the last append to a journal, and the monotonic time then.
    last: Option<(u64, u64)>,
    is_stopping: bool,
}

impl JournalClock {
    /// `wall_ms` is the last leader's.
    pub fn new(wall_ms: Option<u64>, now_ms: u64) -> Self {
        Self { last: wall_ms.map(|it| (it, now_ms)), is_stopping: false }
    }

    /// A broker that stops still writes to its journal, but takes no more readings.
    pub fn note_stopping(&mut self) {
        self.is_stopping = true;
    }

    /// The wall clock to log with an append to `file`, for which the broker has asked at `wall_ms`.
    pub fn note_append(
        &mut self,
        file: StoredFile,
        files: &Files,
        wall_ms: u64,
        now_ms: u64,
    ) -> u64 {
        if file.name.kind() != FileKind::Journal {
            return wall_ms;
        }
        // The header of a new journal has no reading, and the last batch of an old one may have been
        // closed before the clock stepped. Any other batch is written as soon as it is closed.
        let is_later = |it: StoredFile| it.name.kind() == FileKind::Journal && it.name > file.name;
        let may_lag = self.is_stopping || file.len == 0 || files.iter().any(is_later);
        let before =
            self.last.filter(|_| may_lag).map(|(wall, at)| wall.saturating_add(now_ms - at));
        let wall_ms = before.map_or(wall_ms, |it| it.min(wall_ms));
        self.last = Some((wall_ms, now_ms));
        wall_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_forwards_counts_only_with_a_batch_of_the_newest_journal() {
        let journal =
            |id, len| StoredFile { name: FileKind::Journal.file(id), id, len, checksum: 0 };
        let (mut clock, mut files) = (JournalClock::new(Some(1_000), 0), Files::default());
        [journal(1, 500), journal(2, 0)].into_iter().for_each(|it| files.insert(it));
        assert_eq!(clock.note_append(journal(2, 0), &files, 9_010, 10), 1_010);
        assert_eq!(clock.note_append(journal(1, 500), &files, 9_020, 20), 1_020);
        assert_eq!(clock.note_append(journal(1, 600), &files, 30, 30), 30);
        assert_eq!(clock.note_append(journal(2, 64), &files, 9_040, 40), 9_040);
        clock.note_stopping();
        assert_eq!(clock.note_append(journal(2, 99), &files, 20_050, 50), 9_050);
    }
}
