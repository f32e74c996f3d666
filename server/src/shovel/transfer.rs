//! The loop between the two ends.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use indicatif::ProgressBar;
use mio::{Events, Poll, Token};

use super::source::{Delivery, Source};
use super::target::Target;
use crate::client::Interrupt;

const SOURCE: Token = Token(0);
const TARGET: Token = Token(1);
/// How often a quiet source is asked whether anything is left.
const TICK: Duration = Duration::from_millis(200);
/// The source is not read while the unconfirmed messages are larger than this.
const MAX_HELD_BYTES: usize = 64 << 20;

pub(super) struct TransferOptions<'a> {
    pub timeout: Duration,
    /// A source with nothing to deliver is no failure.
    pub follows: bool,
    /// A target that blocks publishers is no failure.
    pub waits_while_blocked: bool,
    /// The transfer stops at a message for which this fails.
    pub check: fn(&Delivery) -> Result<()>,
    pub interrupt: Option<&'a Interrupt>,
    pub progress: &'a ProgressBar,
}

/// How a transfer ended, with the source's channel still open.
pub(super) struct Outcome {
    pub result: Result<()>,
    /// The messages that did not arrive, and that the source may count if they go back unacked.
    pub unmoved: Vec<Delivery>,
    /// The target refused the first of them, and might take others.
    pub is_first_refused: bool,
    /// The target answered every publish, so no message is in both brokers.
    pub is_all_answered: bool,
}

/// Ctrl-C ended a transfer before the end of the backlog, and nothing else went wrong.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(crate) struct Interrupted;

pub(super) struct Transfer<'a> {
    source: &'a mut Source,
    target: Target,
    /// Taken, and not yet published.
    waiting: VecDeque<Delivery>,
    held_bytes: usize,
    is_stopping: bool,
    poll: Poll,
    events: Events,
}

impl<'a> Transfer<'a> {
    /// `taken` are messages of this source that go first.
    pub fn new(source: &'a mut Source, target: Target, taken: Vec<Delivery>) -> io::Result<Self> {
        let poll = Poll::new()?;
        source.connection.register(poll.registry(), SOURCE)?;
        target.connection.register(poll.registry(), TARGET)?;
        Ok(Self {
            source,
            target,
            held_bytes: taken.iter().map(Delivery::size_bytes).sum(),
            waiting: taken.into(),
            is_stopping: false,
            poll,
            events: Events::with_capacity(2),
        })
    }

    /// Fails if the source does, which has then taken back all that has no ack.
    pub fn run(mut self, options: &TransferOptions) -> Result<Outcome> {
        let moved = self.move_messages(options);
        let Self { source, mut target, waiting, .. } = self;
        let mut unmoved: Vec<_> = target.refused.drain(..).chain(waiting).collect();
        let (failure, is_first_refused) = (target.failure.take(), target.has_closed_channel());
        let is_all_answered = target.is_open();
        let closed = target.close(failure.is_none() && moved.is_ok());
        let is_cut_short = moved.context("the source")?;
        unmoved.retain(|it| source.queue(it.queue).may_count_returns);
        unmoved.sort_by_key(|it| it.tag);
        let result = match (failure.or(closed.err()), source.failure.take()) {
            (Some(error), _) => Err(error.context("the target")),
            (_, Some(error)) => Err(error.context("the source")),
            _ if is_cut_short => Err(Interrupted.into()),
            _ => Ok(()),
        };
        Ok(Outcome { result, unmoved, is_first_refused, is_all_answered })
    }

    /// Returns whether it stopped before the end of the backlog.
    fn move_messages(&mut self, options: &TransferOptions) -> Result<bool> {
        let (mut progressed_at, mut ticked_at) = (Instant::now(), Instant::now());
        let mut is_cut_short = false;
        loop {
            self.publish(options);
            let has_failed = self.target.failure.is_some() || self.source.failure.is_some();
            let is_interrupted = options.interrupt.is_some_and(Interrupt::is_raised);
            if (has_failed || is_interrupted) && !self.is_stopping {
                (self.is_stopping, is_cut_short) = (true, self.source.stop());
            }
            if !self.target.has_unanswered_requests() && self.source.is_over() {
                return Ok(is_cut_short);
            }
            // A slow target holds the source back, so large messages do not pile up here.
            let is_taking = self.held_bytes < MAX_HELD_BYTES || self.target.failure.is_some();
            if is_taking {
                self.source.send_gets();
            }
            self.source.connection.flush()?;
            self.wait(is_taking)?;
            let has_progressed =
                self.receive_confirms(options) | (is_taking && self.receive_messages()?);

            let now = Instant::now();
            let is_idle = !self.target.has_unanswered_requests() && self.waiting.is_empty();
            let is_blocked =
                self.target.connection.blocked().is_some() && options.waits_while_blocked;
            let may_wait = is_blocked || (is_idle && options.follows);
            if has_progressed || (may_wait && !self.is_stopping) {
                progressed_at = now;
            } else if now - progressed_at > options.timeout {
                self.give_up_waiting(options.timeout)?;
                progressed_at = now;
            }
            if now - ticked_at >= TICK && (!has_progressed || options.follows) {
                self.source.tick();
                ticked_at = now;
            }
        }
    }

    fn publish(&mut self, options: &TransferOptions) {
        while let Some(delivery) = self.waiting.pop_front() {
            if let Err(error) = (options.check)(&delivery) {
                self.source.failure.get_or_insert(error);
                self.waiting.push_front(delivery);
                break;
            }
            if let Some(delivery) = self.target.offer(delivery) {
                self.waiting.push_front(delivery);
                break;
            }
        }
        if self.target.is_open()
            && let Err(error) = self.target.connection.flush()
        {
            self.target.give_up(error);
        }
    }

    fn wait(&mut self, is_taking: bool) -> io::Result<()> {
        let is_busy = (self.target.is_open() && self.target.connection.is_readable())
            || (is_taking && self.source.connection.is_readable());
        match self.poll.poll(&mut self.events, Some(if is_busy { Duration::ZERO } else { TICK })) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.events {
            let is_source = event.token() == SOURCE;
            (if is_source { &mut self.source.connection } else { &mut self.target.connection })
                .note_readiness(event);
        }
        Ok(())
    }

    /// Returns whether any message has arrived.
    fn receive_confirms(&mut self, TransferOptions { progress, .. }: &TransferOptions) -> bool {
        if !self.target.is_open() {
            return false;
        }
        let (was_blocked, mut count) = (self.target.connection.blocked().is_some(), 0);
        let received = self.target.receive(|delivery| {
            self.source.acknowledge(&delivery);
            self.held_bytes -= delivery.size_bytes();
            count += 1;
        });
        progress.inc(count);
        if let Err(error) = received {
            self.target.give_up(error);
        } else if let Some(reason) = self.target.connection.blocked().filter(|_| !was_blocked) {
            progress
                .suspend(|| eprintln!("waiting: the broker is blocking publishers: {reason:?}"));
        }
        count > 0
    }

    /// Returns whether any message has come.
    fn receive_messages(&mut self) -> Result<bool> {
        let before = self.waiting.len();
        self.source.receive(|delivery| {
            self.held_bytes += delivery.size_bytes();
            self.waiting.push_back(delivery);
        })?;
        let has_any_come = self.waiting.len() > before;
        if self.target.failure.is_some() {
            self.waiting.retain(|it| self.source.queue(it.queue).may_count_returns);
        }
        Ok(has_any_come)
    }

    fn give_up_waiting(&mut self, timeout: Duration) -> Result<()> {
        let stall = |cause: &str| -> Error {
            anyhow!("no progress for {timeout:?} (see --timeout): {cause}")
        };
        if self.target.has_unanswered_requests() {
            self.target.give_up(stall("it does not answer"));
        } else if let Some(queue) = self.source.unfinished().filter(|_| !self.is_stopping) {
            let cause = format!(
                "nothing comes from {queue:?}; it may be paused, another consumer may be the active one, \
                 or a stream's retention may have removed the rest"
            );
            self.source.failure = Some(stall(&cause));
        } else {
            bail!(stall("it does not answer"));
        }
        Ok(())
    }
}
