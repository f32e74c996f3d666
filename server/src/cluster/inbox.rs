//! What other threads tell the cluster's thread.

use std::io;
use std::sync::{Arc, mpsc};

use leveret_cluster::{Command, LinkId, Refusal, Run};
use leveret_core::{DiskReply, DiskRequest, RequestId};
use mio::{Poll, Token, Waker};
use tokio::sync::oneshot;

use super::link::Secured;

/// No link's token comes near this.
const WAKER: Token = Token(usize::MAX);

pub(super) enum Message {
    /// `None` if it has failed.
    Dialed(LinkId, Option<Secured>),
    Accepted(Secured),
    Disk(RequestId, DiskReply),
    Request {
        run: Run,
        id: RequestId,
        request: DiskRequest,
        wall_ms: u64,
    },
    BrokerReady(Run),
    BrokerStopped(Run),
    /// The sender is used once this node's files have all that the broker has written.
    AwaitFiles(Run, oneshot::Sender<DiskReply>),
    Command(Command, oneshot::Sender<Result<(), Refusal>>),
    Shutdown,
}

#[derive(Clone)]
pub(super) struct Inbox {
    messages: mpsc::Sender<Message>,
    waker: Arc<Waker>,
}

/// The end that the cluster's thread has. Its poll is woken after each message.
pub(super) struct Mailbox {
    pub poll: Poll,
    pub messages: mpsc::Receiver<Message>,
}

impl Inbox {
    pub fn new() -> io::Result<(Self, Mailbox)> {
        let (poll, (sender, messages)) = (Poll::new()?, mpsc::channel());
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        Ok((Self { messages: sender, waker }, Mailbox { poll, messages }))
    }

    /// Once the node has ended, the message is dropped.
    pub fn send(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            self.waker.wake().expect("the waker is open for as long as it is held");
        }
    }
}
