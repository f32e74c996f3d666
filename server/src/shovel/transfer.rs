//! The loop between the two ends.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use mio::{Events, Poll, Token};

use super::Args;
use super::source::Source;
use super::target::Target;
use crate::client::Interrupt;

const SOURCE: Token = Token(0);
const TARGET: Token = Token(1);
/// How long both brokers are silent before the source is asked whether anything is left.
const TICK: Duration = Duration::from_millis(200);

pub(super) struct Transfer {
    source: Source,
    target: Target,
    poll: Poll,
    events: Events,
}

impl Transfer {
    pub fn new(source: Source, target: Target) -> io::Result<Self> {
        let poll = Poll::new()?;
        source.link.register(poll.registry(), SOURCE)?;
        target.link.register(poll.registry(), TARGET)?;
        Ok(Self { source, target, poll, events: Events::with_capacity(2) })
    }

    /// Returns how many messages of each queue were moved, and how it ended.
    pub fn run(mut self, args: &Args, interrupt: &Interrupt) -> (Vec<u64>, Result<()>) {
        let (bar, template) = if args.follow {
            (ProgressBar::no_length(), "{human_pos} moved")
        } else {
            (
                ProgressBar::new(self.source.backlog),
                "{wide_bar} {human_pos}/{human_len}, {eta} left",
            )
        };
        bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        let outcome = self.pump(args, interrupt, &bar);
        bar.finish_and_clear();
        let moved = self.source.moved().collect();
        // Closing sends the last acks, and gives the source back all that has none.
        let source_closed = self.source.link.close().context("the source");
        let target_closed = self.target.close().context("the target");
        (moved, outcome.and(source_closed).and(target_closed))
    }

    fn pump(&mut self, args: &Args, interrupt: &Interrupt, bar: &ProgressBar) -> Result<()> {
        let mut progressed_at = Instant::now();
        let mut source_failure = None;
        loop {
            let is_stopping =
                interrupt.has_come() || self.target.refusal.is_some() || source_failure.is_some();
            if self.target.unconfirmed() == 0 && (is_stopping || self.source.is_over()) {
                break;
            }
            self.target.link.flush().context("the target")?;
            self.source.link.flush().context("the source")?;
            // A slow target holds the source back, so large messages do not pile up here.
            let is_taking = !is_stopping && self.target.link.output.is_empty();
            let was_silent = self.wait(is_taking)?;

            let (was_blocked, mut progress) = (self.target.link.blocked.is_some(), 0);
            let arrived = self.target.receive(|receipt| {
                self.source.acknowledge(receipt);
                progress += 1;
            });
            bar.inc(progress);
            arrived.context("the target")?;
            if is_taking && self.target.refusal.is_none() {
                let taken = self.source.receive(|delivery| {
                    progress += 1;
                    self.target.publish(delivery)
                });
                source_failure = taken.context("the source").err();
            }

            let blocked = self.target.link.blocked.as_ref();
            if let Some(reason) = blocked.filter(|_| !was_blocked) {
                bar.suspend(|| eprintln!("waiting: the target is blocking publishers: {reason:?}"));
            }
            let is_idle = self.target.unconfirmed() == 0;
            if progress > 0 || (blocked.is_some() && !is_stopping) || (is_idle && args.follow) {
                progressed_at = Instant::now();
            } else if progressed_at.elapsed() > args.timeout {
                return Err(source_failure.unwrap_or_else(|| self.explain_stall(args)));
            } else if is_idle && was_silent {
                self.source.probe();
            }
        }
        if let Some(error) = self.target.refusal.take() {
            return Err(error.context("the target").context("the rest is still at the source"));
        }
        source_failure.map_or(Ok(()), Err)?;
        ensure!(
            args.follow || self.source.is_over(),
            "interrupted; the rest is still at the source"
        );
        Ok(())
    }

    /// Returns whether a whole tick passed in silence.
    fn wait(&mut self, is_taking: bool) -> io::Result<bool> {
        let is_busy = self.target.link.readable || (is_taking && self.source.link.readable);
        match self.poll.poll(&mut self.events, Some(if is_busy { Duration::ZERO } else { TICK })) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(false),
            outcome => outcome?,
        }
        for event in &self.events {
            let is_source = event.token() == SOURCE;
            (if is_source { &mut self.source.link } else { &mut self.target.link }).notice(event);
        }
        Ok(!is_busy && self.events.is_empty())
    }

    fn explain_stall(&self, args: &Args) -> Error {
        let cause = match (self.target.unconfirmed(), self.source.unfinished()) {
            (0, Some(queue)) => anyhow!(
                "the source delivers nothing from {queue:?}; another consumer may be the active one"
            ),
            (0, None) => anyhow!("the source does not answer"),
            (count, _) => anyhow!("the target has not confirmed {count} messages"),
        };
        cause.context(format!("no progress for {:?} (see --timeout)", args.timeout))
    }
}
