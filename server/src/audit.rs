//! The audit log: each entry goes to the log, and the latest stay in memory for the API.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use leveret_core::manage::{AuditEntry, Change};
use tracing::info;

const MAX_ENTRIES: usize = 1000;
/// Of their details, together.
const MAX_BYTES: usize = 2 << 20;
/// Any client can make many of these, so they are kept apart from the changes of users and rights.
const ROUTINE: [&str; 3] = ["queue.", "exchange.", "binding."];

#[derive(Debug, Default)]
pub(crate) struct AuditLog(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    routine: Latest,
    others: Latest,
    count: u64,
}

#[derive(Debug, Default)]
struct Latest {
    /// Each with its number, the newest first.
    entries: VecDeque<(u64, AuditEntry)>,
    size_bytes: usize,
}

impl Latest {
    fn add(&mut self, number: u64, entry: AuditEntry) {
        let size_of = |it: &AuditEntry| it.change.details.view().as_bytes().len();
        self.size_bytes += size_of(&entry);
        self.entries.push_front((number, entry));
        while (self.entries.len() > MAX_ENTRIES || self.size_bytes > MAX_BYTES)
            && let Some((_, oldest)) = self.entries.pop_back()
        {
            self.size_bytes -= size_of(&oldest);
        }
    }
}

impl AuditLog {
    pub fn add(&self, entry: AuditEntry) {
        info!("{entry}");
        let Kept { routine, others, count } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *count += 1;
        let is_routine = ROUTINE.iter().any(|it| entry.change.action.starts_with(it));
        if is_routine { routine } else { others }.add(*count, entry);
    }

    /// For what the host does without the core. `by` is the user who asked, and from where.
    pub fn add_own(&self, change: Change, by: Option<(&str, IpAddr)>) {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (user, from) = by.map(|(user, from)| (user.into(), from)).unzip();
        self.add(AuditEntry { at_ms: since_epoch.as_millis() as u64, user, from, change });
    }

    /// The newest first.
    pub fn latest(&self) -> Vec<AuditEntry> {
        let kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut all = Vec::from_iter(kept.routine.entries.iter().chain(&kept.others.entries));
        all.sort_by_key(|it| Reverse(it.0));
        all.into_iter().map(|it| it.1.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn purges_push_no_change_of_a_user_out() {
        let log = AuditLog::default();
        log.add_own(Change::new("user.created"), None);
        (0..2 * MAX_ENTRIES).for_each(|_| log.add_own(Change::new("queue.purged"), None));
        let all = log.latest();
        assert_eq!((all.len(), all[MAX_ENTRIES].change.action), (MAX_ENTRIES + 1, "user.created"));
    }
}
