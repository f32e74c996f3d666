//! The beginning and the end of a backup. The host copies the files in between.

use super::job::Step;
use super::refusals::{Result, conflict, invalid, not_found, unavailable};
use super::rights::Rights;
use crate::engine::{ChangeKind, Engine};
use crate::host::manage::{Answer, Change};

/// Each keeps files from being deleted.
const MAX_BACKUPS: usize = 4;

pub(super) fn begin(rights: &Rights, id: u64, engine: &mut Engine) -> Result<Step> {
    rights.need_administrator()?;
    let Some(store) = engine.log().store() else {
        return Err(invalid("the broker runs in memory, and has no data to back up"));
    };
    if store.has_backup(id) {
        return Err(conflict("that backup has begun already"));
    } else if store.backup_count() >= MAX_BACKUPS {
        return Err(unavailable(format_args!("{MAX_BACKUPS} backups are under way already")));
    }
    let Some(files) = engine.begin_backup(id) else {
        return Err(unavailable("a checkpoint is being written first; try again in a moment"));
    };
    let count = files.len() as u64;
    engine.note(ChangeKind::Request, |_| Change::new("backup.started").count("files", count));
    Ok(Step::Done(Answer::Backup(files)))
}

pub(super) fn end(rights: &Rights, id: u64, engine: &mut Engine) -> Result<Step> {
    rights.need_administrator()?;
    if !engine.log().store().is_some_and(|it| it.has_backup(id)) {
        return Err(not_found("there is no such backup"));
    }
    engine.end_backup(id);
    Ok(Step::Done(Answer::Done))
}
