//! Which of a stream's messages are committed. Readers see only those, so that no crash or failover
//! can give an offset that someone has read to another message.

use alloc::collections::VecDeque;

use crate::host::QueueEvent;
use crate::log::LogIndex;
use crate::queue::env::Env;
use crate::tally::Tally;

/// Consecutive messages that are committed together.
#[derive(Debug)]
struct Run {
    /// `None` while their records are held back.
    index: Option<LogIndex>,
    end: u64,
    tally: Tally,
}

#[derive(Debug)]
pub(super) struct Commits {
    end: u64,
    runs: VecDeque<Run>,
}

impl Commits {
    pub fn up_to(end: u64) -> Self {
        Self { end, runs: VecDeque::new() }
    }

    /// The offset after the last committed message.
    #[inline]
    pub fn end(&self) -> u64 {
        self.end
    }

    #[inline]
    pub fn uncommitted(&self) -> Tally {
        let mut sum = Tally::default();
        self.runs.iter().for_each(|run| sum += run.tally);
        sum
    }

    /// Adds a message whose record has just been appended.
    #[inline]
    pub fn add(&mut self, offset: u64, tally: Tally, env: &mut Env) {
        if !env.log.has_disk() {
            self.end = offset + 1;
            return;
        }
        let index = (!env.log.is_diverted()).then(|| env.log.commit());
        if let Some(run) = self.runs.back_mut().filter(|run| run.index == index) {
            run.end = offset + 1;
            run.tally += tally;
        } else {
            self.runs.push_back(Run { index, end: offset + 1, tally });
            index.into_iter().for_each(|index| env.log.watch(index, env.id));
        }
    }

    pub fn follow_log(&mut self, env: &mut Env) {
        let (old_end, committed) = (self.end, env.log.committed());
        while let Some(run) =
            self.runs.pop_front_if(|it| it.index.is_some_and(|it| it <= committed))
        {
            self.end = run.end;
        }
        if self.end > old_end {
            env.trace.emit(|| QueueEvent::Commit(self.end));
        }
    }

    /// Notes that the records which were held back have been appended.
    pub fn note_appended(&mut self, env: &mut Env) {
        if let Some(run) = self.runs.back_mut().filter(|run| run.index.is_none()) {
            let index = *run.index.insert(env.log.commit());
            env.log.watch(index, env.id);
        }
    }
}
