//! Giving up on the messages that damage has touched.
//!
//! Such a message leaves an empty place in its page. One that is unacked is not lost yet, since its
//! consumer has it: its place stays, and counts as a loss only if the message is needed again.

use super::env::{Env, PageKey};
use super::{Position, Queue};
use crate::host::manage::Discard;
use crate::marks::Mark;
use crate::store::StoredEntry;

impl Queue {
    /// Every message that is lost to damage is counted here, once. Returns `count`.
    pub fn note_damaged(&mut self, count: u64) -> u64 {
        if count > 0 {
            Mark::PageLost.hit();
        }
        self.count_dropped(Discard::Damaged, count);
        count
    }

    /// Forgets the damaged messages of a page that are dead or in back-off, and says how many they
    /// were.
    pub(super) fn forget_set_aside_in(&mut self, key: PageKey, env: &mut Env) -> u64 {
        let Some(features) = &mut self.features else { return 0 };
        let mut count = 0;
        let mut stays = |position: Position| {
            let is_lost =
                self.backlog.page(position).0 == key && self.backlog.delivery(position).is_none();
            if is_lost {
                self.backlog.settle(position, env);
                count += 1;
            }
            !is_lost
        };
        if let Some(dead_letters) = &mut features.dead_letters {
            dead_letters.pending.retain(|&(position, _)| stays(position));
            dead_letters.held.letters.retain(|&position, _| stays(position));
        }
        if let Some(retry) = &mut features.retry {
            retry.waiting.retain(|&(_, position)| stays(position));
        }
        count
    }

    /// Forgets a message whose record in the journal is damaged. Returns 0 if it had left anyway.
    pub fn replay_damaged(&mut self, entry: StoredEntry, env: &mut Env) -> u64 {
        let Some(position) = self.replay_take(entry) else { return 0 };
        self.backlog.settle(position, env);
        self.note_damaged(1)
    }
}
