//! Putting management requests to the core from other threads.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use leveret_core::manage::{Actor, Answer, Refusal, RefusalKind, Request};
use leveret_core::{Input, RequestId};
use mio::Waker;

pub(crate) type Outcome = Result<Answer, Refusal>;

/// Who asks, and from where.
#[derive(Debug, Clone)]
pub(crate) struct Asker {
    pub actor: Actor,
    pub from: Option<IpAddr>,
}

impl From<Actor> for Asker {
    fn from(actor: Actor) -> Self {
        Self { actor, from: None }
    }
}

/// Sends management requests to a host's core, from any thread.
#[derive(Clone)]
pub(crate) struct Control {
    queue: mpsc::Sender<QueuedRequest>,
    waker: Arc<Waker>,
    has_started: Arc<AtomicBool>,
    is_stopping: Arc<AtomicBool>,
}

impl Control {
    /// Before the start a request waits, for as long as recovery takes.
    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    /// A host that is stopping refuses every request.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    pub fn note_started(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    /// Returns at once. `then` is called exactly once, usually on the loop's thread, so it must
    /// only pass the outcome on.
    pub fn ask(
        &self,
        asker: impl Into<Asker>,
        request: Request,
        then: impl FnOnce(Outcome) + Send + 'static,
    ) {
        let queued = QueuedRequest {
            asker: asker.into(),
            request: request.into(),
            reply: Reply(Some(Box::new(then))),
        };
        if self.queue.send(queued).is_ok() {
            self.waker.wake().expect("the loop's waker is open for as long as a control is");
        }
    }

    /// Waits for the outcome.
    pub fn call(&self, actor: Actor, request: Request) -> Outcome {
        let (sender, receiver) = mpsc::channel();
        self.ask(actor, request, move |outcome| drop(sender.send(outcome)));
        receiver.recv().expect("every request has an outcome")
    }
}

struct QueuedRequest {
    asker: Asker,
    request: Box<Request>,
    reply: Reply,
}

/// The callback for an outcome. If it is dropped unused, the outcome is that the broker has
/// stopped.
struct Reply(Option<Box<dyn FnOnce(Outcome) + Send>>);

impl Reply {
    fn send(&mut self, outcome: impl FnOnce() -> Outcome) {
        if let Some(then) = self.0.take() {
            then(outcome());
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.send(|| {
            Err(Refusal { kind: RefusalKind::Unavailable, reason: "the broker has stopped".into() })
        });
    }
}

/// Receives the requests of every [`Control`] on the event loop, and hands back their outcomes.
pub(crate) struct RequestQueue {
    queue: mpsc::Receiver<QueuedRequest>,
    control: Control,
    unanswered: HashMap<RequestId, Reply>,
    next_id: u64,
}

impl RequestQueue {
    pub fn new(waker: Arc<Waker>) -> Self {
        let (sender, queue) = mpsc::channel();
        let (has_started, is_stopping) = Default::default();
        let control = Control { queue: sender, waker, has_started, is_stopping };
        Self { queue, control, unanswered: HashMap::new(), next_id: 0 }
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// The oldest request that has come, as an input for the core.
    pub fn take(&mut self) -> Option<Input<'static>> {
        self.queue.try_recv().ok().map(|queued| self.register(queued))
    }

    /// Gives the loop another turn, for the requests that it has left.
    pub fn wake(&self) {
        self.control.waker.wake().expect("the loop's waker is open for as long as a control is");
    }

    /// Refuses the requests that have not been taken, and all later ones.
    pub fn close(&mut self) {
        self.control.is_stopping.store(true, Ordering::Relaxed);
        self.queue = mpsc::channel().1;
    }

    /// Makes the input for a request of the host's own, which does not wait in the queue.
    pub fn submit_own(
        &mut self,
        request: Request,
        then: impl FnOnce(Outcome) + Send + 'static,
    ) -> Input<'static> {
        let (asker, reply) = (Actor::Host.into(), Reply(Some(Box::new(then))));
        self.register(QueuedRequest { asker, request: request.into(), reply })
    }

    fn register(
        &mut self,
        QueuedRequest { asker: Asker { actor, from }, request, reply }: QueuedRequest,
    ) -> Input<'static> {
        self.next_id += 1;
        let id = RequestId(self.next_id);
        self.unanswered.insert(id, reply);
        Input::Manage { id, actor, from, request }
    }

    pub fn answer(&mut self, id: RequestId, outcome: Outcome) {
        self.unanswered.remove(&id).expect("the core answers each request once").send(|| outcome);
    }
}
