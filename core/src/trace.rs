//! The one sink for what the simulator observes inside the core.
//!
//! Without the `trace` feature its types have no size and its methods are empty. The core never
//! reads the trace, so tracing cannot change what the core does.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;

use crate::host::{Action, QueueEvent, TraceEvent};
use if_traced::IfTraced;

/// Enough for most inputs.
const KEPT_EVENTS: usize = 32;

#[cfg(feature = "trace")]
mod if_traced {
    #[derive(Debug, Clone)]
    pub struct IfTraced<T>(Option<T>);

    impl<T> IfTraced<T> {
        pub fn new(value: Option<T>) -> Self {
            Self(value)
        }

        #[inline(always)]
        pub fn get(&self) -> Option<&T> {
            self.0.as_ref()
        }
    }
}

#[cfg(not(feature = "trace"))]
mod if_traced {
    #[derive(Debug, Clone)]
    pub struct IfTraced<T>(core::marker::PhantomData<T>);

    impl<T> IfTraced<T> {
        pub fn new(_: Option<T>) -> Self {
            Self(core::marker::PhantomData)
        }

        #[inline(always)]
        pub fn get(&self) -> Option<&T> {
            None
        }
    }
}

#[derive(Debug, Default)]
struct Sink {
    events: Vec<TraceEvent>,
    /// The last that was reported since the broker began to recover.
    journal_end: Option<(u64, u64)>,
}

/// A handle on the sink. Its clones share it.
#[derive(Debug, Clone)]
pub(crate) struct Trace(IfTraced<Rc<RefCell<Sink>>>);

impl Trace {
    pub fn new(is_enabled: bool) -> Self {
        Self(IfTraced::new(is_enabled.then(Rc::default)))
    }

    #[inline(always)]
    pub fn emit(&self, event: impl FnOnce() -> TraceEvent) {
        self.emit_all(|| [event()]);
    }

    #[inline(always)]
    pub fn emit_all<I: IntoIterator<Item = TraceEvent>>(&self, events: impl FnOnce() -> I) {
        if let Some(sink) = self.0.get() {
            sink.borrow_mut().events.extend(events());
        }
    }

    /// Reports where the journal ends, if that has changed. The first report after a recovery also
    /// gives the time on the clock of queues.
    #[inline(always)]
    pub fn journal_end(&self, end: impl FnOnce() -> Option<(u64, u64)>, queue_ms: u64) {
        if let Some(sink) = self.0.get()
            && let Some(end) = end()
        {
            let mut sink = sink.borrow_mut();
            let last = sink.journal_end.replace(end);
            sink.events.extend(last.is_none().then_some(TraceEvent::Clock(queue_ms)));
            sink.events.extend((last != Some(end)).then_some(TraceEvent::JournalEnd(end.0, end.1)));
        }
    }

    pub fn crash(&self) {
        self.emit(|| TraceEvent::Crash);
        self.0.get().into_iter().for_each(|sink| sink.borrow_mut().journal_end = None);
    }

    /// A position for [`discard_from`](Self::discard_from).
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.0.get().map_or(0, |sink| sink.borrow().events.len())
    }

    /// Discards the events of work that was tried and not done.
    pub fn discard_from(&self, position: usize) {
        self.0.get().into_iter().for_each(|sink| sink.borrow_mut().events.truncate(position));
    }

    /// Moves the events so far to the end of `actions`.
    #[inline(always)]
    pub fn flush(&self, actions: &mut VecDeque<Action>) {
        if let Some(sink) = self.0.get() {
            actions.extend(sink.borrow_mut().events.drain(..).map(Action::Trace));
        }
    }

    /// Gives back the room that a busy input's events took, here and in `actions`, so that it does not
    /// pass for memory of the broker's.
    #[inline(always)]
    pub fn shrink(&self, actions: &mut VecDeque<Action>) {
        if let Some(sink) = self.0.get() {
            sink.borrow_mut().events.shrink_to(KEPT_EVENTS);
            actions.shrink_to(KEPT_EVENTS);
        }
    }

    /// A copy of bytes that are about to leave memory, if the simulator is to see them.
    pub fn keep(&self, bytes: &[u8]) -> TracedBytes {
        TracedBytes(IfTraced::new(self.0.get().map(|_| bytes.into())))
    }

    pub fn for_queue(&self, vhost: &str, queue: &str, is_delay_queue: bool) -> QueueTrace {
        QueueTrace(IfTraced::new(self.0.get().map(|_| {
            let (vhost, queue) = (vhost.into(), queue.into());
            Box::new(TracedQueue { trace: self.clone(), vhost, queue, is_delay_queue })
        })))
    }
}

#[derive(Debug)]
pub(crate) struct TracedBytes(IfTraced<Box<[u8]>>);

impl TracedBytes {
    pub fn get(&self) -> &[u8] {
        self.0.get().map_or(&[], |bytes| bytes)
    }
}

#[derive(Debug)]
struct TracedQueue {
    trace: Trace,
    vhost: String,
    queue: String,
    is_delay_queue: bool,
}

/// A handle that adds one queue's name to its events.
#[derive(Debug)]
pub(crate) struct QueueTrace(IfTraced<Box<TracedQueue>>);

impl QueueTrace {
    #[inline(always)]
    pub fn emit(&self, event: impl FnOnce() -> QueueEvent) {
        if let Some(it) = self.0.get() {
            let (vhost, queue) = (it.vhost.clone(), it.queue.clone());
            let (is_delay_queue, event) = (it.is_delay_queue, event());
            it.trace.emit(|| TraceEvent::Queue { vhost, queue, is_delay_queue, event });
        }
    }
}
