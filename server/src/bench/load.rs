//! The loop that drives all producers and consumers, and the clock around it.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use cpu_time::ProcessTime;
use mio::{Events, Poll, Token};

use super::args::{Args, Mode};
use super::consumer::Consumer;
use super::ledger::Ledger;
use super::producer::Producer;
use super::report::Report;
use crate::client::{Interrupt, Link};

/// How late the loop may notice a deadline while the broker is silent.
const TICK: Duration = Duration::from_millis(50);

pub(super) struct Load {
    poll: Poll,
    events: Events,
    /// A link's token is its index among the producers followed by the consumers.
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    /// Who gets the first chance at room in the backlog, so that all have their turn.
    next_producer: usize,
    ledger: Ledger,
    /// The messages that were in the queues at the start.
    waiting: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Progress {
    /// Published, or found in the queues.
    offered: u64,
    confirmed: u64,
    received: u64,
    unanswered: usize,
}

impl Progress {
    /// Published messages that have not reached the end of their way.
    fn backlog(&self, args: &Args) -> u64 {
        let arrived = if args.mode() == Mode::Fill { self.confirmed } else { self.received };
        self.offered.saturating_sub(arrived)
    }

    fn unconfirmed(&self, args: &Args) -> u64 {
        args.confirm_window().map_or(0, |_| self.offered - self.confirmed)
    }
}

impl Load {
    pub fn new(
        args: &Args,
        queues: &[String],
        waiting: u64,
        connect: impl Fn() -> Result<Link>,
    ) -> Result<Self> {
        let unless = |mode, count| 0..if args.mode() == mode { 0 } else { count };
        let producers: Vec<_> = unless(Mode::Drain, args.producers)
            .map(|index| Producer::new(connect()?, args, index, queues))
            .collect::<Result<_>>()?;
        let consumers: Vec<_> = unless(Mode::Fill, args.consumers)
            .map(|index| Consumer::new(connect()?, args, index, queues))
            .collect::<Result<_>>()?;
        let load = Self {
            poll: Poll::new()?,
            events: Events::with_capacity(producers.len() + consumers.len()),
            producers,
            consumers,
            next_producer: 0,
            ledger: Ledger::new(args.queues),
            waiting,
        };
        for (index, link) in load.links().enumerate() {
            link.register(load.poll.registry(), Token(index))?;
        }
        Ok(load)
    }

    pub fn run(mut self, args: &Args, interrupt: &Interrupt) -> Result<Report> {
        let answered = |progress: Progress| (progress.unanswered > 0).then_some(0);
        if args.mode() == Mode::Flow {
            self.drive(args, interrupt, answered)?;
        }

        let (started, cpu) = (Instant::now(), ProcessTime::now());
        let blocked = self.drive(args, interrupt, |progress| {
            let publishing = match args.messages {
                _ if args.mode() == Mode::Drain => false,
                Some(messages) => progress.offered < messages,
                None => started.elapsed() < args.duration,
            };
            let backlog = progress.backlog(args);
            if publishing {
                Some(args.backlog() - backlog)
            } else {
                (backlog > 0 || progress.unconfirmed(args) > 0).then_some(0)
            }
        })?;
        let (elapsed, cpu) = (started.elapsed(), cpu.elapsed());

        self.consumers.iter_mut().for_each(Consumer::cancel);
        self.drive(args, interrupt, answered)?;
        self.ledger.check_for_gaps()?;
        let Progress { offered, received, .. } = self.progress();
        ensure!(received <= offered, "{received} messages arrived, but {offered} were expected");
        self.producers.into_iter().try_for_each(|producer| producer.link.close())?;
        self.consumers.into_iter().try_for_each(|consumer| consumer.link.close())?;

        let body_bytes = match args.mode() {
            Mode::Fill => offered * u64::from(args.size),
            Mode::Flow | Mode::Drain => self.ledger.body_bytes,
        };
        Ok(Report::new(offered, body_bytes, elapsed, cpu, blocked))
    }

    /// Moves bytes until `room` returns `None` instead of how many messages may be published.
    /// Returns for how long a producer was blocked.
    fn drive(
        &mut self,
        args: &Args,
        interrupt: &Interrupt,
        room: impl Fn(Progress) -> Option<u64>,
    ) -> Result<Duration> {
        let mut blocked = Duration::ZERO;
        let (mut last_progress, mut progressed_at) = (self.progress(), Instant::now());
        loop {
            ensure!(!interrupt.has_come(), "interrupted");
            let (progress, now) = (self.progress(), Instant::now());
            let Some(room) = room(progress) else { return Ok(blocked) };
            if progress != last_progress {
                (last_progress, progressed_at) = (progress, now);
            } else if now - progressed_at > args.timeout {
                return Err(self.explain_stall(args));
            }
            let was_blocked = self.block_reason().is_some();
            let published = self.send(room)?;
            self.wait(published)?;
            self.receive()?;
            if was_blocked {
                blocked += now.elapsed();
            }
        }
    }

    /// Writes acks, then at most one batch for each producer. Returns whether any published.
    fn send(&mut self, mut room: u64) -> Result<bool> {
        self.consumers.iter_mut().try_for_each(|consumer| consumer.link.flush())?;
        let (first, mut published) = (self.next_producer, false);
        for index in (first..self.producers.len()).chain(0..first) {
            let producer = &mut self.producers[index];
            producer.link.flush()?;
            let count = producer.publish(room);
            if count > 0 {
                producer.link.flush()?;
                room -= count;
                published = true;
                self.next_producer = index + 1;
            }
        }
        Ok(published)
    }

    fn wait(&mut self, published: bool) -> Result<()> {
        let busy = published || self.links().any(|link| link.readable);
        match self.poll.poll(&mut self.events, Some(if busy { Duration::ZERO } else { TICK })) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.events {
            let Token(index) = event.token();
            let link = match index.checked_sub(self.producers.len()) {
                None => &mut self.producers[index].link,
                Some(index) => &mut self.consumers[index].link,
            };
            link.notice(event);
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        self.producers.iter_mut().try_for_each(Producer::receive)?;
        self.consumers.iter_mut().try_for_each(|consumer| consumer.receive(&mut self.ledger))
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        let producers = self.producers.iter().map(|producer| &producer.link);
        producers.chain(self.consumers.iter().map(|consumer| &consumer.link))
    }

    fn block_reason(&self) -> Option<&str> {
        self.producers.iter().find_map(|producer| producer.link.blocked.as_deref())
    }

    fn progress(&self) -> Progress {
        Progress {
            offered: self.waiting + self.producers.iter().map(|it| it.published).sum::<u64>(),
            confirmed: self.producers.iter().map(Producer::confirmed).sum(),
            received: self.ledger.messages,
            unanswered: self.consumers.iter().map(|consumer| consumer.unanswered).sum(),
        }
    }

    fn explain_stall(&self, args: &Args) -> Error {
        let progress = self.progress();
        let Progress { offered, received, .. } = progress;
        let cause = if let Some(reason) = self.block_reason() {
            anyhow!("the broker is blocking publishers: {reason:?}")
        } else if let Err(gap) = self.ledger.check_for_gaps() {
            gap
        } else if progress.unanswered > 0 {
            anyhow!("the broker has not answered a consumer")
        } else if let unconfirmed @ 1.. = progress.unconfirmed(args) {
            anyhow!("{unconfirmed} of {offered} messages are not confirmed")
        } else {
            anyhow!("only {received} of {offered} messages have arrived")
        };
        cause.context(format!("no progress for {:?} (see --timeout)", args.timeout))
    }
}
