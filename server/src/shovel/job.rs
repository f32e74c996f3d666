//! One move from start to end: the transfer, and then leaving the source in order.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;

use super::put_back::PutBack;
use super::reader::SourceQueue;
use super::source::Source;
use super::target::Target;
use super::transfer::{Transfer, TransferOptions};
use crate::client::{Interrupt, Remote};

pub(crate) struct Job<'a> {
    pub from: &'a Remote,
    pub timeout: Duration,
    pub prefetch: u16,
    pub follows: bool,
    pub interrupt: &'a Interrupt,
    pub progress: &'a ProgressBar,
}

pub(crate) struct Moved {
    /// Each queue, with how many of its messages have arrived.
    pub queues: Vec<(SourceQueue, u64)>,
    pub result: Result<()>,
    /// The counts are certain, and no message is in both brokers.
    pub is_exact: bool,
    /// Messages may have gone back unacked.
    pub has_returned: bool,
}

impl Job<'_> {
    pub fn run(&self, mut source: Source, target: Target) -> Moved {
        let &Self { from: broker, timeout, prefetch, follows, interrupt, progress } = self;
        let options = TransferOptions {
            timeout,
            follows,
            waits_while_blocked: true,
            check: |_| Ok(()),
            interrupt: Some(interrupt),
            progress,
        };
        let transfer = Transfer::new(&mut source, target, Vec::new());
        let outcome = transfer.map_err(Into::into).and_then(|it| it.run(&options));
        let queues = source.moved();
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error) => {
                // If the source is only slow, the last acks still prevent duplicates.
                _ = source.close();
                return Moved { queues, result: Err(error), is_exact: false, has_returned: true };
            }
        };
        let put_back = PutBack { broker, timeout, prefetch, interrupt };
        let closed = put_back.run(source, outcome.unmoved).context("the source");
        let is_exact = outcome.is_all_answered && closed.is_ok();
        let has_returned = *closed.as_ref().unwrap_or(&true);
        let result = match (outcome.result, closed.map(drop)) {
            (Ok(()), closed) => closed,
            (Err(error), Ok(())) => Err(error.context("the rest is still at the source")),
            (Err(error), Err(also)) => Err(anyhow!("{error:#}; and then {also:#}")),
        };
        Moved { queues, result, is_exact, has_returned }
    }
}
