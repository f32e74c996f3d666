//! Going over all vhosts again and again: until the source is empty, or with `--follow` until Ctrl-C.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::import::Importer;
use super::ladder::Ladders;
use super::mover::Mover;
use super::queue::{self, Key, Queue};
use super::report::Report;
use super::steps;

/// A source whose publishers go on is never empty.
const MAX_PASSES: usize = 12;
/// Long enough for a dead letter that was between two queues to reach the second.
const DEAD_LETTER_TIME: Duration = Duration::from_millis(200);
/// With `--follow`: the pause between passes, and how often the slower things are done.
const PASS_INTERVAL: Duration = Duration::from_millis(500);
const IMPORT_INTERVAL: Duration = Duration::from_secs(10);
const STREAM_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Passes<'a, 'b> {
    pub mover: &'a mut Mover<'b>,
    pub importer: Importer,
    pub report: &'a mut Report,
    /// The queues that Leveret lacked, and for which the definitions have been read again.
    pub sought: BTreeSet<Key>,
}

#[derive(Default)]
struct Pass {
    has_moved: bool,
    /// Messages may go from one queue to another by themselves.
    has_ladders: bool,
}

impl Passes<'_, '_> {
    pub fn until_empty(&mut self) -> Result<()> {
        let mut was_empty = false;
        for _ in 0..MAX_PASSES {
            let Pass { has_moved, has_ladders } = self.pass(Duration::ZERO)?;
            if self.mover.interrupt.is_raised() || (!has_moved && (was_empty || !has_ladders)) {
                break;
            }
            was_empty = !has_moved;
            if was_empty {
                self.pause(DEAD_LETTER_TIME);
            }
        }
        Ok(())
    }

    /// A broker that is away for a while, as for a restart, is waited for.
    pub fn follow(&mut self) {
        let mut imported_at = Instant::now();
        while !self.mover.interrupt.is_raised() {
            let problems = &mut self.mover.problems;
            problems.retain(|_, it| it.failed_at.is_none_or(|it| it.elapsed() < RETRY_INTERVAL));
            let mut outcome = Ok(());
            if imported_at.elapsed() >= IMPORT_INTERVAL {
                self.sought.clear();
                (outcome, imported_at) = (self.import(&BTreeSet::new()), Instant::now());
            }
            let outcome =
                outcome.and(self.pass(STREAM_INTERVAL).and_then(|pass| match pass.has_moved {
                    true => Ok(()),
                    false => self.mover.ledger.save(&self.mover.account.leveret.api),
                }));
            if let Err(error) = outcome {
                self.report.warn(format!("{error:#}; trying again"));
            }
            for ((vhost, name), problem) in &self.mover.problems {
                self.report.warn(format!("queue {name:?} in vhost {vhost:?}: {}", problem.text));
            }
            self.pause(PASS_INTERVAL);
        }
    }

    fn pause(&self, time: Duration) {
        let start = Instant::now();
        while start.elapsed() < time && !self.mover.interrupt.is_raised() {
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn pass(&mut self, max_age_of_ends: Duration) -> Result<Pass> {
        let mut queues = self.mover.source.queues().context("the source")?;
        let mut pass =
            Pass { has_ladders: queues.iter().any(Queue::is_for_waiting), ..Pass::default() };
        for queues in queues.chunk_by_mut(|a, b| a.vhost == b.vhost) {
            if self.mover.interrupt.is_raised() {
                break;
            }
            match self.move_vhost(queues, max_age_of_ends) {
                Ok(has_moved) => pass.has_moved |= has_moved,
                Err(error) => self.report.warn(format!("vhost {:?}: {error:#}", queues[0].vhost)),
            }
        }
        Ok(pass)
    }

    fn move_vhost(&mut self, queues: &mut [Queue], max_age_of_ends: Duration) -> Result<bool> {
        let mut backlogs = self.mover.find_backlogs(queues, max_age_of_ends)?;
        if backlogs.is_empty() {
            return Ok(false);
        }
        let progress = self.mover.progress;
        if let Some(length) = progress.length() {
            let count: u64 = backlogs.iter().map(|it| it.count).sum();
            progress.set_length(length.max(progress.position() + count));
        }
        let vhost = &queues[0].vhost;
        let mut targets = queue::of_vhost(&self.mover.account.leveret, vhost)?;
        let missing =
            backlogs.iter().map(|it| &it.queue).filter(|it| !targets.contains_key(&it.name));
        let missing: Vec<_> = missing.filter(|it| self.sought.insert(it.key())).collect();
        if !missing.is_empty() {
            self.import(&missing.iter().filter(|it| it.may_vanish()).map(|it| it.key()).collect())?;
            targets = queue::of_vhost(&self.mover.account.leveret, vhost)?;
        }
        if !targets.is_empty() {
            self.mover.account.grant(vhost)?;
            steps::rank(&self.mover.account.leveret.api, queues, &mut backlogs)?;
        }
        self.mover.move_all(backlogs, &targets, &Ladders::new(queues))
    }

    /// Takes over what is new or changed at the source.
    fn import(&mut self, vanished: &BTreeSet<Key>) -> Result<()> {
        let definitions = self.mover.source.definitions().context("the source")?;
        let leveret = &self.mover.account.leveret.api;
        let plan = self.importer.plan(leveret, definitions, vanished)?;
        self.report.skip(&plan.conflicts);
        if plan.has_news {
            self.report.add_import(&self.importer.import(leveret, plan).context("the import")?);
        }
        Ok(())
    }
}
