//! What a checker is, and the observations that the judge shows it.

use leveret_core::manage::{Answer, Refusal};
use leveret_core::wire::Method;
use leveret_core::{Event, QueueEvent, Usage};

use crate::history::{Content, OutputItem};
use crate::model::{
    AdminRequest, ChannelId, ClientRequest, Decision, DeliveryTarget, FaultPoint, HashChoice,
    MessageId, Model, QueueId, Snapshot,
};
use crate::recording::{Conn, Gauges, TraceCopy, What};
use crate::violation::Verdict;

pub(super) trait Checker<'a> {
    fn check(&mut self, model: &Model<'a>, seen: &Seen<'_, 'a>) -> Verdict;
}

impl<F: Fn(&Model<'_>, &Seen<'_, '_>) -> Verdict> Checker<'_> for F {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        self(model, seen)
    }
}

/// An observation. The model is as it was at that point in the broker's own order of work.
pub(super) enum Seen<'s, 'a> {
    /// A request that must be answered, with the broker's next answer on its channel. There is none
    /// if the connection ended first.
    Answer {
        request: &'s ClientRequest<'a>,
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
    /// A queue does something by itself. The model has not followed it yet.
    QueueEvent {
        queue: QueueId,
        event: QueueEvent,
    },
    /// The broker publishes a copy to the firehose. The model has not followed it yet.
    TraceCopy(&'a TraceCopy),
    /// The current request takes up the next of its messages. Nor has it followed that.
    NextMessage,
    /// A message has passed an exchange that hashes.
    HashChoice(&'s HashChoice),
    /// A queue or an exchange has dropped a message with a key, or has let it pass.
    Decision(&'s Decision),
    /// The broker has forgotten keys for lack of memory, and the model has those that it had.
    KeysEvicted,
    /// A publish or an ack at which chaos could inject a fault.
    FaultPoint(&'s FaultPoint),
    /// A management request has done its work. A get has not settled its messages yet.
    AdminFinished(&'s AdminRequest<'a>),
    /// A management request is answered. There is no `call` if a shutdown refused it before it
    /// began. With `promised`, that state must now be on disk.
    AdminAnswer {
        call: Option<&'s AdminRequest<'a>>,
        answer: &'s Result<Answer, Refusal>,
        promised: Option<&'s Snapshot<'a>>,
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
    /// The broker closes a connection whose unfinished messages hold memory. The model has not
    /// followed it yet.
    Evicted(Conn),
    /// The broker releases a lost or cut connection, and discards its unwritten output.
    Released(Conn),
    /// The broker logs an event. If it is the end of a connection, the model has followed that
    /// already.
    Logged(&'s Event),
    /// The broker closes, without an exception, a connection that has broken no rule.
    Dropped(Conn),
    /// A step, or an event of the process or its disk.
    Event(&'s What),
    /// A broker has read its disk, and the model is about to go back to this snapshot.
    Recovering(&'s Snapshot<'a>),
    /// The model has gone back. `log` is what the broker says that it found.
    Recovered {
        snapshot: &'s Snapshot<'a>,
        log: Option<&'s Event>,
    },
    /// The broker says that corruption cost a queue `count` messages. The damage touched `touched`
    /// of them.
    Loss {
        queue: QueueId,
        touched: usize,
        count: u64,
    },
    /// The model has stopped following, and a repair has read the journal as far as this snapshot.
    Salvaging(&'s Snapshot<'a>),
    /// A delivery after the model has stopped following.
    Salvaged(&'s Content<'a>),
    /// The broker has had time to give disk space back.
    CleanedUp(&'s Gauges),
    Idle(&'s Usage),
    Emptied {
        usage: &'s Usage,
        fresh: &'s Usage,
    },
    End {
        stopped: bool,
    },
}

pub(super) struct Delivery<'s, 'a> {
    pub target: DeliveryTarget,
    pub redelivered: bool,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub content: &'s Content<'a>,
    /// The published message that has this one's id, and the position of its copy in the queue.
    pub message: Option<MessageId>,
    pub position: Option<usize>,
}

impl Delivery<'_, '_> {
    /// The start of a sentence about the delivery, for a violation.
    pub fn describe(&self, model: &Model<'_>) -> String {
        let (receiver, queue) = (model.label(self.target.channel), self.target.queue);
        format!("{receiver} got {} from queue {:?}", self.content.name(), model.queue(queue).name)
    }
}

pub(super) struct Output<'s, 'a> {
    pub conn: Conn,
    /// The opening of the channel that the client, reading in order, takes this to belong to.
    pub channel: Option<ChannelId>,
    pub item: &'s OutputItem<'a>,
    /// Whether the judge has already shown this as an answer or a delivery.
    pub is_paired: bool,
}
