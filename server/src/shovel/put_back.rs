//! Leaving messages at the source without using up their delivery limit.
//!
//! A message that goes back unacked counts as a failed delivery, and a few runs of the shovel would
//! drop it. So it is published to its own queue again instead, and then acked. That puts it last,
//! so the rest of the queue is moved behind it in the same way.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use leveret_core::wire::Properties;

use super::reader::SourceQueue;
use super::source::{Delivery, Source};
use super::target::Target;
use super::transfer::{Outcome, Transfer, TransferOptions};
use crate::client::{Interrupt, Remote};

pub(super) struct PutBack<'a> {
    pub broker: &'a Remote,
    pub timeout: Duration,
    pub prefetch: u16,
    pub interrupt: &'a Interrupt,
}

impl PutBack<'_> {
    /// Closes the source, and warns of whatever could not be left as it was. Says whether some went
    /// back unacked.
    pub fn run(&self, mut source: Source, unmoved: Vec<Delivery>) -> Result<bool> {
        if unmoved.is_empty() {
            return source.close().map(|()| false);
        }
        let indices: BTreeSet<_> = unmoved.iter().map(|it| it.queue).collect();
        let names: Vec<_> = indices.iter().map(|&it| source.queue(it).name.clone()).collect();
        source.connection.set_blocking()?;
        let depths = source.connection.depths(&names)?;
        let queues: Vec<_> = indices.iter().map(|&it| source.queue(it).clone()).collect();
        let returned = self.copy_and_close(source, unmoved)?;
        for ((index, queue), depth) in indices.iter().zip(queues).zip(depths) {
            if depth == 0 {
                continue;
            }
            let name = queue.name.clone();
            // Taking a returned message again would count against it twice.
            let why = match returned.contains(index) {
                true => Some("some messages could not be published again".into()),
                false => self.move_behind(queue, depth).err().map(|error| format!("{error:#}")),
            };
            if let Some(why) = why {
                eprintln!("warning: the order in {name:?} may have changed: {why}");
            }
        }
        Ok(!returned.is_empty())
    }

    /// Returns the queues to which some went back unacked after all.
    fn copy_and_close(
        &self,
        mut source: Source,
        mut unmoved: Vec<Delivery>,
    ) -> Result<BTreeSet<usize>> {
        let mut returned = BTreeSet::new();
        while !unmoved.is_empty() {
            let outcome = match self.own_queues(&source.names()) {
                Ok(target) => self.transfer(&mut source, target, unmoved, None)?,
                Err(error) => Outcome {
                    result: Err(error),
                    unmoved,
                    is_first_refused: false,
                    is_all_answered: true,
                },
            };
            unmoved = outcome.unmoved;
            let (Some(first), Err(error)) = (unmoved.first(), outcome.result) else { break };
            // Unless the refusal was about one `user_id`, the other messages would be refused too.
            let refused_user = user_id(first).filter(|_| outcome.is_first_refused).map(Vec::from);
            let would_be_refused = |it: &mut Delivery| {
                refused_user.is_none() || user_id(it) == refused_user.as_deref()
            };
            let refused: Vec<_> =
                unmoved.extract_if(.., would_be_refused).map(|it| it.queue).collect();
            eprintln!(
                "warning: {} messages go back unacked, which counts if their queue has a delivery \
                 limit, so fix the cause before the next run. The source would not take copies: {}",
                refused.len(),
                error.root_cause()
            );
            returned.extend(refused);
        }
        source.close().map(|()| returned)
    }

    /// Moves the first `count` messages of a queue to its end.
    fn move_behind(&self, queue: SourceQueue, count: u64) -> Result<()> {
        eprintln!("restoring the order of {count} messages in {:?} at the source", queue.name);
        let target = self.own_queues(std::slice::from_ref(&queue.name))?;
        let connection = self.broker.connect(self.timeout)?;
        let mut source = Source::start(connection, vec![(queue, Some(count))], self.prefetch)?;
        let outcome = self.transfer(&mut source, target, Vec::new(), Some(self.interrupt))?;
        self.copy_and_close(source, outcome.unmoved)?;
        outcome.result
    }

    fn own_queues(&self, names: &[String]) -> Result<Target> {
        let connection = self.broker.connect(self.timeout).context("cannot connect again")?;
        Target::new(connection, names, "", |_, _| Ok(None))
    }

    fn transfer(
        &self,
        source: &mut Source,
        target: Target,
        taken: Vec<Delivery>,
        interrupt: Option<&Interrupt>,
    ) -> Result<Outcome> {
        Transfer::new(source, target, taken)?.run(&TransferOptions {
            timeout: self.timeout,
            follows: false,
            waits_while_blocked: false,
            check: check_is_no_duplicate,
            interrupt,
            progress: &ProgressBar::hidden(),
        })
    }
}

fn user_id(delivery: &Delivery) -> Option<&[u8]> {
    Properties::decode(&delivery.properties).ok()?.user_id
}

/// A source that deduplicates would confirm the copy and drop it, and the original would then be acked.
fn check_is_no_duplicate(delivery: &Delivery) -> Result<()> {
    let headers = Properties::decode(&delivery.properties).ok().and_then(|it| it.headers);
    let has_key = headers.is_some_and(|it| it.get("x-deduplication-header").is_some());
    ensure!(!has_key, "it might drop one with an x-deduplication-header as a duplicate");
    Ok(())
}
