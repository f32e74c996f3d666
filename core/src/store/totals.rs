//! Running counts of a journal's records. Each batch starts with the counts so far, so the first
//! batch after a damaged one tells how many records were lost.

use super::record::{Record, Var};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Totals {
    /// A message counts once for each queue that it entered.
    pub messages: u64,
    /// Changes to vhosts, users, permissions, limits, policies and parameters.
    pub settings: u64,
}

impl Totals {
    #[inline]
    pub fn count(&mut self, record: &Record) {
        match record {
            Record::Enqueue { .. } => self.messages = self.messages.wrapping_add(1),
            Record::Setting { .. } | Record::DeleteSetting { .. } => {
                self.settings = self.settings.wrapping_add(1);
            }
            _ => {}
        }
    }

    pub fn add(&mut self, other: Self) {
        self.messages = self.messages.wrapping_add(other.messages);
        self.settings = self.settings.wrapping_add(other.settings);
    }

    pub fn record(self) -> Record<'static> {
        Record::Totals { messages: Var(self.messages), settings: Var(self.settings) }
    }
}
