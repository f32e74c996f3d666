//! The loop that drives all producers and consumers, and the clock around it.

use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Error, Result, anyhow, ensure};
use cpu_time::ProcessTime;
use indicatif::{ProgressBar, ProgressStyle};
use mio::{Events, Poll, Token};

use super::args::{Args, Mode};
use super::checker::Checker;
use super::client::Client;
use super::consumer::Consumer;
use super::producer::Producer;
use super::report::{Latency, Report};
use super::schedule::Schedule;
use super::topology::Topology;
use crate::client::{Connection, Interrupt};

/// How late the loop may notice a deadline while the broker is silent.
const TICK: Duration = Duration::from_millis(50);
/// How much too long a poll with a timeout, and a sleep, may take. The rest is spent awake.
const POLL_SLACK: Duration = Duration::from_micros(1_300);
const SLEEP_SLACK: Duration = Duration::from_micros(300);

pub(super) struct Load<'a> {
    args: &'a Args,
    poll: Poll,
    events: Events,
    /// A client's token is its index.
    clients: Vec<Client>,
    /// Who gets the first chance at room in the backlog, so that all have their turn.
    next_client: usize,
    checker: Checker,
    /// The messages that were in the queues at the start.
    waiting: u64,
    bar: ProgressBar,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Progress {
    /// Published, or found in the queues.
    offered: u64,
    confirmed: u64,
    deliveries: u64,
    unanswered: usize,
    is_blocked: bool,
}

impl Progress {
    /// Messages that are delivered, or in a fill confirmed.
    fn arrived(&self, args: &Args) -> u64 {
        if args.mode() == Mode::Fill { self.confirmed } else { self.deliveries / args.copies() }
    }

    fn backlog(&self, args: &Args) -> u64 {
        self.offered.saturating_sub(self.arrived(args))
    }

    fn unconfirmed(&self, args: &Args) -> u64 {
        args.confirm_window().map_or(0, |_| self.offered - self.confirmed)
    }

    fn is_idle(&self, args: &Args) -> bool {
        self.backlog(args) == 0 && self.unconfirmed(args) == 0
    }
}

impl<'a> Load<'a> {
    pub fn new(
        args: &'a Args,
        topology: &Topology,
        waiting: u64,
        connect: impl Fn() -> Result<Connection>,
    ) -> Result<Self> {
        let (poll, mut clients) = (Poll::new()?, Vec::new());
        for (producer, consumer) in args.roles() {
            let mut connection = connect()?;
            let producer = producer.map(|it| Producer::new(&mut connection, args, it, topology));
            let producer = producer.transpose()?;
            let consumer = consumer.map(|it| Consumer::new(&mut connection, args, it, topology));
            let consumer = consumer.transpose()?;
            connection.register(poll.registry(), Token(clients.len()))?;
            clients.push(Client { connection, producer, consumer });
        }
        Ok(Self {
            args,
            poll,
            events: Events::with_capacity(clients.len()),
            clients,
            next_client: 0,
            checker: Checker::new(args.sources(), args.from),
            waiting,
            bar: ProgressBar::hidden(),
        })
    }

    pub fn run(mut self, interrupt: &Interrupt) -> Result<Report> {
        let args = self.args;
        let answered = |progress: Progress| (progress.unanswered > 0).then_some(0);
        if args.mode() == Mode::Flow {
            self.drive(interrupt, answered)?;
        }

        let template = "{elapsed:>4} {human_pos:>14} messages {per_sec:>16}";
        let style = ProgressStyle::with_template(template).expect("a valid template");
        self.bar = ProgressBar::no_length().with_style(style);
        let (start_time, started, cpu) = (SystemTime::now(), Instant::now(), ProcessTime::now());
        self.checker.schedule =
            args.rate.map(|it| Schedule::new(it, args.producer_assignment(), started));
        let blocked = self.drive(interrupt, |progress| {
            let publishing = match args.total() {
                _ if !args.publishes() => false,
                Some(messages) => progress.offered < messages,
                None => started.elapsed() < args.duration,
            };
            if publishing {
                Some(args.backlog() - progress.backlog(args))
            } else {
                (!progress.is_idle(args)).then_some(0)
            }
        })?;
        let (seconds, cpu) = (started.elapsed().as_secs_f64(), cpu.elapsed());
        let schedule = self.checker.schedule.take();
        self.bar = ProgressBar::hidden();

        for Client { connection, consumer, .. } in &mut self.clients {
            consumer.iter_mut().for_each(|consumer| consumer.cancel(connection));
        }
        self.drive(interrupt, answered)?;
        self.checker.check_for_gaps()?;
        let Progress { offered, deliveries, .. } = self.progress();
        let expected = offered * args.copies();
        ensure!(deliveries <= expected, "{deliveries} messages arrived, not {expected}");
        self.clients.into_iter().try_for_each(|client| client.connection.close())?;

        let body_bytes = match args.mode() {
            Mode::Fill => offered * u64::from(args.size),
            Mode::Flow | Mode::Drain | Mode::Replay => self.checker.body_bytes,
        };
        Ok(Report {
            version: Report::VERSION,
            messages: offered,
            deliveries,
            start_unix_seconds: start_time.duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64(),
            seconds,
            messages_per_second: offered as f64 / seconds,
            body_bytes_per_second: body_bytes as f64 / seconds,
            blocked_seconds: blocked.as_secs_f64(),
            generator_cpu_seconds: cpu.as_secs_f64(),
            delivery_latency_seconds: schedule.as_ref().and_then(|it| Latency::of(&it.deliveries)),
            confirm_latency_seconds: schedule.as_ref().and_then(|it| Latency::of(&it.confirms)),
        })
    }

    /// Moves bytes until `room` returns `None` instead of how many messages may be published.
    /// Returns for how long a producer was blocked.
    fn drive(
        &mut self,
        interrupt: &Interrupt,
        room: impl Fn(Progress) -> Option<u64>,
    ) -> Result<Duration> {
        let mut blocked = Duration::ZERO;
        let (mut last_progress, mut progressed_at) = (self.progress(), Instant::now());
        loop {
            ensure!(!interrupt.is_raised(), "interrupted");
            let (progress, now) = (self.progress(), Instant::now());
            let Some(room) = room(progress) else { return Ok(blocked) };
            if progress != last_progress {
                (last_progress, progressed_at) = (progress, now);
                self.bar.set_position(progress.arrived(self.args));
            } else if now - progressed_at > self.args.timeout {
                return Err(self.explain_stall());
            }
            let published = self.send(room)?;
            let is_busy =
                published || self.clients.iter().any(|client| client.connection.is_readable());
            self.wait(if is_busy { Duration::ZERO } else { self.pause(progress, now) })?;
            self.clients.iter_mut().try_for_each(|client| client.receive(&mut self.checker))?;
            if progress.is_blocked {
                blocked += now.elapsed();
            }
        }
    }

    /// Writes acks, and at most one batch for each producer. Returns whether any published.
    fn send(&mut self, mut room: u64) -> Result<bool> {
        let (first, mut published) = (self.next_client, false);
        for index in (first..self.clients.len()).chain(0..first) {
            let Client { connection, producer, .. } = &mut self.clients[index];
            connection.flush()?;
            let Some(producer) = producer else { continue };
            let count = producer.publish(connection, room, self.checker.schedule.as_ref());
            if count > 0 {
                connection.flush()?;
                room -= count;
                published = true;
                self.next_client = index + 1;
            }
        }
        Ok(published)
    }

    /// How long a poll may take without making a message late. With nothing on its way, this sleeps
    /// instead, since a sleep is more exact.
    fn pause(&self, progress: Progress, now: Instant) -> Duration {
        let Some(schedule) = &self.checker.schedule else { return TICK };
        let due = schedule.next_due(now);
        let left = due.saturating_duration_since(Instant::now());
        if left > POLL_SLACK {
            return TICK.min(left - POLL_SLACK);
        } else if left > SLEEP_SLACK && progress.is_idle(self.args) {
            thread::sleep(left - SLEEP_SLACK);
        } else {
            thread::yield_now();
        }
        Duration::ZERO
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        self.events
            .iter()
            .for_each(|event| self.clients[event.token().0].connection.note_readiness(event));
        Ok(())
    }

    fn progress(&self) -> Progress {
        let (offered, deliveries) = (self.waiting, self.checker.messages);
        let mut all = Progress { offered, deliveries, ..Default::default() };
        for Client { connection, producer, consumer } in &self.clients {
            all.offered += producer.as_ref().map_or(0, |it| it.published);
            all.confirmed += producer.as_ref().map_or(0, Producer::confirmed);
            all.unanswered += consumer.as_ref().map_or(0, |it| it.unanswered);
            all.is_blocked |= connection.blocked().is_some();
        }
        all
    }

    fn explain_stall(&self) -> Error {
        let (args, progress) = (self.args, self.progress());
        let Progress { offered, .. } = progress;
        let cause = if let Some(reason) = self.clients.iter().find_map(|it| it.connection.blocked())
        {
            anyhow!("the broker is blocking publishers: {reason:?}")
        } else if let Err(gap) = self.checker.check_for_gaps() {
            gap
        } else if progress.unanswered > 0 {
            anyhow!("the broker has not answered a consumer")
        } else if let unconfirmed @ 1.. = progress.unconfirmed(args) {
            anyhow!("{unconfirmed} of {offered} messages are not confirmed")
        } else {
            anyhow!("only {} of {offered} messages have arrived", progress.arrived(args))
        };
        cause.context(format!("no progress for {:?} (see --timeout)", args.timeout))
    }
}
