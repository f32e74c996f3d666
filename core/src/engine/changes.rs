//! Noting who changes what: in the audit log, and as events for the event exchange.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

use super::notices::Notices;
use crate::actions::Actions;
use crate::host::manage::{AuditEntry, Change, EVENT_EXCHANGE};
use crate::host::{Config, Event};
use crate::ids::VhostId;
use crate::marks::Mark;
use crate::topology::Topology;
use crate::wire::{OwnedTable, Properties, Table, Value};

/// The headers of an event must fit in the smallest frame that a consumer can ask for.
const MAX_HEADER_BYTES: usize = 3 * 1024;
/// Events that wait may take this share of the memory limit, on top of it.
const PENDING_SHARE_DIVISOR: usize = 16;
const MAX_PENDING_BYTES: usize = 16 << 20;
/// RabbitMQ's name for itself.
const NO_USER: &str = "rmq-internal";

/// In the order in which they are worth an entry in the audit log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ChangeKind {
    /// What an operator has asked for, where the changes that follow do not tell that.
    Request,
    Setting,
    /// A purge, a pause, or the deletion of a durable queue or exchange.
    Loss,
    /// Any other change of exchanges, queues and bindings.
    Topology,
    /// Of connections, channels and consumers.
    Activity,
}

#[derive(Debug)]
pub(crate) struct Author {
    /// `None` for the host.
    pub user: Option<String>,
    pub from: Option<IpAddr>,
    /// The last kind of this author's changes that is audited.
    pub audited: ChangeKind,
}

#[derive(Debug)]
pub(super) struct PendingEvent {
    pub routing_key: &'static str,
    at_ms: u64,
    headers: OwnedTable,
}

impl PendingEvent {
    /// Details that are too large, or nested too deep for a message, are left out.
    fn new(change: &Change, user: &str, at_ms: u64) -> Self {
        let mut headers = OwnedTable::new()
            .with("timestamp_in_ms", Value::I64(at_ms.cast_signed()))
            .with("user_who_performed_action", Value::text(&user[..user.floor_char_boundary(255)]));
        for (key, value) in change.details.view().iter() {
            let entry = OwnedTable::new().with(key, value);
            let (bytes, used_bytes) = (entry.view().as_bytes(), headers.view().as_bytes().len());
            if used_bytes + bytes.len() <= MAX_HEADER_BYTES && Table::parse(bytes).is_ok() {
                headers.push(key, value);
            }
        }
        Self { routing_key: change.action, at_ms, headers }
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties {
            headers: Some(self.headers.view()),
            delivery_mode: Some(Properties::PERSISTENT),
            timestamp: Some(self.at_ms / 1000),
            ..Properties::default()
        }
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.headers.view().as_bytes().len()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Changes {
    author: Option<Author>,
    /// The present author's entries so far.
    audit: Vec<AuditEntry>,
    /// The vhost of the event exchange, if events are published.
    pub event_vhost: Option<Box<str>>,
    /// Events wait here for a turn, and for memory and disk.
    pending: VecDeque<PendingEvent>,
    pending_bytes: usize,
    max_pending_bytes: usize,
    /// How many have found no room there since the log was last told.
    dropped: u64,
    /// The time of the latest input.
    pub(super) wall_ms: u64,
}

/// How much has been noted.
#[derive(Debug, Clone, Copy)]
pub(super) struct Noted {
    audit: usize,
    pending: usize,
    pending_bytes: usize,
    dropped: u64,
}

impl Changes {
    pub fn new(config: &Config) -> Self {
        Self {
            event_vhost: config.event_vhost.as_deref().map(Box::from),
            max_pending_bytes: MAX_PENDING_BYTES
                .min(config.memory_limit_bytes / PENDING_SHARE_DIVISOR),
            ..Self::default()
        }
    }

    /// What is noted until [`end`](Self::end) is this author's doing.
    pub fn begin(&mut self, author: Author) {
        self.author = Some(author);
    }

    pub fn end(&mut self, actions: &mut Actions) {
        self.author = None;
        core::mem::take(&mut self.audit)
            .into_iter()
            .for_each(|it| actions.log(Event::Audit(it.into())));
    }

    /// `describe` is called only if something has a use for it.
    pub(super) fn note(
        &mut self,
        kind: ChangeKind,
        topology: &Topology,
        describe: impl FnOnce(&Topology) -> Change,
    ) {
        let auditor = self.author.as_ref().filter(|it| kind <= it.audited);
        let has_listeners = self.listened_vhost(topology).is_some();
        if auditor.is_none() && !has_listeners {
            return;
        }
        let (change, at_ms) = (describe(topology), self.wall_ms);
        if has_listeners {
            let user = self.author.as_ref().and_then(|it| it.user.as_deref());
            let user = user.or_else(|| {
                change.details.view().get("user")?.as_str().filter(|_| kind == ChangeKind::Activity)
            });
            let event = PendingEvent::new(&change, user.unwrap_or(NO_USER), at_ms);
            if self.pending.is_empty() || self.pending_bytes < self.max_pending_bytes {
                self.pending_bytes += event.size_bytes();
                self.pending.push_back(event);
            } else {
                Mark::EventDropped.hit();
                self.dropped += 1;
            }
        }
        if let Some(Author { user, from, .. }) = auditor {
            self.audit.push(AuditEntry { at_ms, user: user.clone(), from: *from, change });
        }
    }

    /// The vhost of the event exchange, if anything is bound to that.
    pub(super) fn listened_vhost(&self, topology: &Topology) -> Option<VhostId> {
        let vhost = topology.find_vhost(self.event_vhost.as_deref()?)?;
        let exchange = topology.find_exchange(vhost, EVENT_EXCHANGE.as_bytes())?;
        (!topology.exchange(exchange).router.is_empty()).then_some(vhost)
    }

    pub(super) fn noted(&self) -> Noted {
        let Self { pending_bytes, dropped, .. } = *self;
        Noted { audit: self.audit.len(), pending: self.pending.len(), pending_bytes, dropped }
    }

    /// Forgets the changes that have been taken back.
    pub(super) fn go_back_to(&mut self, noted: Noted) {
        self.audit.truncate(noted.audit);
        self.pending.truncate(noted.pending);
        (self.pending_bytes, self.dropped) = (noted.pending_bytes, noted.dropped);
    }

    pub fn pending_events(&self) -> usize {
        self.pending.len()
    }

    #[inline]
    pub(super) fn next_event(&self) -> Option<&PendingEvent> {
        self.pending.front()
    }

    /// With the last one, the log is told of those that were dropped.
    pub(super) fn take_event(&mut self, notices: &mut Notices) -> Option<PendingEvent> {
        let event = self.pending.pop_front()?;
        self.pending_bytes -= event.size_bytes();
        if self.pending.is_empty() {
            self.pending = VecDeque::new();
            if let count @ 1.. = core::mem::take(&mut self.dropped) {
                notices.log(Event::EventsDropped { count });
            }
        }
        Some(event)
    }
}
