//! The backups that are under way.

use std::collections::BTreeSet;

use leveret_core::manage::RefusalKind::{Conflict, Invalid, NotFound, Unavailable};

use super::rights::{AdminResult, ensure};
use crate::model::env::Env;
use crate::scenario::Op;

const MAX_BACKUPS: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Backups(BTreeSet<u64>);

impl Backups {
    /// `is_unavailable` says that the core is going to refuse. It may if a fault has cost the
    /// checkpoint its mirror.
    pub fn begin(&mut self, id: u64, is_unavailable: bool, env: &Env<'_>) -> AdminResult<()> {
        ensure(env.has_storage(), Invalid)?;
        ensure(!self.0.contains(&id), Conflict)?;
        let is_fault = |op: &Op| matches!(op, Op::Damage(_) | Op::Disk(_));
        let may_lack_mirror = || env.recording.steps.iter().any(|it| is_fault(&it.op));
        ensure(self.0.len() < MAX_BACKUPS && !(is_unavailable && may_lack_mirror()), Unavailable)?;
        self.0.insert(id);
        Ok(())
    }

    pub fn end(&mut self, id: u64) -> AdminResult<()> {
        ensure(self.0.remove(&id), NotFound)
    }
}
