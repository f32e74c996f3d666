//! The checkers, one to a file. Each sees every observation together with the model, and objects
//! to what breaks its own promises.

mod ack_timeouts;
mod backpressure;
mod blocking;
mod bounds;
mod chaos;
mod checkpoints;
mod clock;
mod confirms;
mod conservation;
mod consumers;
#[cfg(test)]
mod control_tests;
mod controls;
mod diagnosis;
mod durability;
mod expiry;
#[cfg(test)]
mod extension_tests;
mod fairness;
mod greeting;
mod hashing;
mod headroom;
mod hoarding;
mod integrity;
mod isolation;
mod judge;
mod leaks;
mod liveness;
mod logging;
mod management;
#[cfg(test)]
mod management_tests;
mod metering;
mod order;
mod overflow;
mod precedence;
mod prefetch;
mod protocol;
mod replay;
mod replies;
#[cfg(test)]
mod report_tests;
mod reports;
mod republishing;
mod retries;
mod routing;
mod salvage;
#[cfg(test)]
mod storage_tests;
mod syncs;
mod tape;
#[cfg(test)]
mod tests;
mod timeouts;
mod transactions;

use std::fmt::Display;

use leveret_core::manage::{Answer, Refusal};
use leveret_core::wire::Method;
use leveret_core::{Event, QueueEvent, Usage};

use crate::history::{Content, Heard};
use crate::model::{
    Chance, ChannelId, Draw, Errand, Handover, Image, MessageId, Model, QueueId, Request,
};
use crate::recording::{Conn, Gauges, What};
use crate::violation::{Verdict, Violation};
pub(crate) use judge::judge;

/// The first to object gives the verdict, so those that explain a fault best come first.
fn checkers<'a>() -> Vec<Box<dyn Checker<'a> + 'a>> {
    vec![
        Box::new(integrity::Integrity::default()),
        Box::new(durability::Durability::default()),
        Box::new(clock::Clock::default()),
        Box::new(salvage::Salvage::default()),
        Box::new(protocol::Protocol::default()),
        Box::new(isolation::check),
        Box::new(management::Management::default()),
        Box::new(reports::Reports::default()),
        Box::new(diagnosis::check),
        Box::new(controls::check),
        Box::new(chaos::Chaos::default()),
        Box::new(replies::Replies::default()),
        Box::new(greeting::check),
        Box::new(consumers::Consumers::default()),
        Box::new(transactions::check),
        Box::new(routing::Routing::default()),
        Box::new(hashing::check),
        Box::new(expiry::check),
        Box::new(overflow::check),
        Box::new(retries::check),
        Box::new(republishing::check),
        Box::new(ack_timeouts::check),
        Box::new(conservation::check),
        Box::new(order::check),
        Box::new(prefetch::check),
        Box::new(precedence::check),
        Box::new(fairness::Fairness::default()),
        Box::new(confirms::Confirms::default()),
        Box::new(syncs::Syncs::default()),
        Box::new(backpressure::Backpressure::default()),
        Box::new(timeouts::Timeouts::default()),
        Box::new(blocking::Blocking::default()),
        Box::new(headroom::Headroom::default()),
        Box::new(checkpoints::Checkpoints::default()),
        Box::new(hoarding::Hoarding::default()),
        Box::new(liveness::check),
        Box::new(bounds::Bounds::default()),
        Box::new(metering::Metering::default()),
        Box::new(leaks::check),
        Box::new(logging::Logging::default()),
        Box::new(replay::check),
    ]
}

trait Checker<'a> {
    fn check(&mut self, model: &Model<'a>, seen: &Seen<'_, 'a>) -> Verdict;
}

impl<F: Fn(&Model<'_>, &Seen<'_, '_>) -> Verdict> Checker<'_> for F {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        self(model, seen)
    }
}

/// An observation. The model is as it was at that point in the broker's own order of work.
enum Seen<'s, 'a> {
    /// A request that is owed an answer, with the broker's next answer on its channel. There is
    /// none if the connection ended first.
    Answer {
        request: &'s Request<'a>,
        answer: Option<(u16, &'s Method<'a>)>,
    },
    /// A message leaves a queue. The model has not followed it yet.
    Delivery(&'s Delivery<'s, 'a>),
    /// A delivery names a consumer that does not exist.
    StrayDelivery {
        conn: Conn,
        channel: u16,
        tag: &'a str,
    },
    /// A queue does something in its own time. The model has not followed it yet.
    QueueEvent {
        queue: QueueId,
        deed: QueueEvent,
    },
    /// A message has passed an exchange that hashes.
    Draw(&'s Draw),
    /// A publish or an ack has given chaos a chance.
    Chance(&'s Chance),
    /// A management request has done its work. A get has not settled its messages yet.
    Concluded(&'s Errand<'a>),
    /// It has its answer. One that a shutdown turns away was never begun. With `promised`, it
    /// vouches for that moment.
    Told {
        errand: Option<&'s Errand<'a>>,
        answer: &'s Result<Answer, Refusal>,
        promised: Option<&'s Image<'a>>,
    },
    /// The broker has put something out. The model may be some frames ahead of it.
    Output(&'s Output<'s, 'a>),
    /// The broker takes a connection's next frame. The model has not followed it yet.
    Frame(Conn),
    /// That frame was a content header, and the broker has let its message in.
    Admitted {
        conn: Conn,
        size_bytes: usize,
    },
    /// The broker closes a connection for sitting on memory. The model has not followed it yet.
    Evicted(Conn),
    /// The broker forgets a connection, with whatever is unwritten.
    Forgotten(Conn),
    /// The log has this. The model has followed the end of a connection, if it is about that.
    Logged(&'s Event),
    /// The broker gives up a connection that has broken no rule.
    Dropped(Conn),
    /// A step, or something that befalls the process or its disk.
    Event(&'s What),
    /// A broker has read its disk, and the model is about to go back to this moment.
    Recovering(&'s Image<'a>),
    /// The model has gone back. `log` is what the broker says that it found.
    Recovered {
        image: &'s Image<'a>,
        log: Option<&'s Event>,
    },
    /// The broker says that corruption cost a queue `count` messages. The page that it
    /// misread held `touched` of them.
    Loss {
        queue: QueueId,
        touched: usize,
        count: u64,
    },
    /// The model has stopped following, and a repair has read the journal as far as this moment.
    Salvaging(&'s Image<'a>),
    /// A delivery after the model has stopped following.
    Salvaged(&'s Content<'a>),
    /// The broker has had time to give disk space back.
    Tidied(&'s Gauges),
    Rest(&'s Usage),
    Emptied {
        usage: &'s Usage,
        fresh: &'s Usage,
    },
    End {
        stopped: bool,
    },
}

struct Delivery<'s, 'a> {
    handover: Handover,
    redelivered: bool,
    exchange: &'a [u8],
    routing_key: &'a [u8],
    content: &'s Content<'a>,
    /// The published message that has this one's id, and the position of its copy in the queue.
    message: Option<MessageId>,
    position: Option<usize>,
}

impl Delivery<'_, '_> {
    /// The start of a sentence about it.
    fn describe(&self, model: &Model<'_>) -> String {
        let (receiver, queue) = (model.label(self.handover.channel), self.handover.queue);
        format!("{receiver} got {} from queue {:?}", self.content.name(), model.queues[queue].name)
    }
}

struct Output<'s, 'a> {
    conn: Conn,
    /// The opening of the channel that the client, reading in order, takes this to belong to.
    channel: Option<ChannelId>,
    heard: &'s Heard<'a>,
    /// Whether this was seen before, as an answer or a delivery.
    accounted: bool,
}

/// The entry at `index`, made if need be. The model's ids are dense.
fn entry<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if index >= table.len() {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}

/// Whether memory is so short that a queue may be waiting to read its messages.
fn reads_may_wait(model: &Model<'_>, usage: &Usage) -> bool {
    let config = &model.recording.config;
    config.storage.is_some() && usage.memory_bytes > config.memory_limit_bytes / 2
}

/// Without a disk, copies wait for memory, as long as a consumer could free some.
fn may_be_held(model: &Model<'_>, usage: &Usage) -> bool {
    let config = &model.recording.config;
    config.storage.is_none()
        && usage.memory_bytes > config.memory_limit_bytes + config.memory_limit_bytes / 4
        && model.all_queues().filter(|queue| queue.live_count() > 0).count() > 1
}

/// A violation that concerns one message, so that a page can show its history.
fn about(
    (checker, promise): (&'static str, &str),
    model: &Model<'_>,
    message: MessageId,
    fate: impl Display,
) -> Verdict {
    let name = model.messages[message].content.name();
    let mut violation = Violation::new(checker, promise.into(), format!("{name} {fate}"));
    violation.message = Some(name);
    Err(violation)
}

/// The channels that neither side has closed.
fn open_channels<'m>(model: &'m Model<'_>) -> impl Iterator<Item = ChannelId> + 'm {
    let channels = model.present().flat_map(|(_, connection)| connection.channels.values());
    channels.copied().filter(|&id| !model.channels[id].closed)
}

/// Whether a method answers a request, as opposed to coming unasked.
fn is_answer(method: &Method<'_>) -> bool {
    !matches!(
        method,
        Method::BasicDeliver(_)
            | Method::BasicReturn(_)
            | Method::BasicAck(_)
            | Method::BasicNack(_)
            | Method::BasicCancel(_)
            | Method::ConnectionBlocked(_)
            | Method::ConnectionUnblocked(_)
    )
}
