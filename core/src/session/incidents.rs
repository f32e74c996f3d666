//! The latest unroutable publishes and channel errors, kept for diagnosis.

use alloc::borrow::ToOwned;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use super::login::Login;
use crate::exception::Exception;
use crate::host::manage::{Incident, IncidentKind};
use crate::message::Message;

#[derive(Debug)]
struct Entry {
    at_ms: u64,
    count: u64,
    login: Rc<Login>,
    channel: u16,
    kind: IncidentKind,
}

/// Oldest first.
#[derive(Debug)]
struct Ring {
    entries: VecDeque<Entry>,
    max_len: usize,
}

impl Ring {
    /// Counts a repeat of the last entry, or else adds one. `make` may reuse the entry that falls out.
    fn note(
        &mut self,
        (login, channel, at_ms): Origin,
        is_same: impl FnOnce(&IncidentKind) -> bool,
        make: impl FnOnce(Option<IncidentKind>) -> IncidentKind,
    ) {
        if let Some(last) = self.entries.back_mut()
            && Rc::ptr_eq(&last.login, login)
            && last.channel == channel
            && is_same(&last.kind)
        {
            (last.at_ms, last.count) = (at_ms, last.count + 1);
            return;
        }
        let is_full = self.entries.len() == self.max_len;
        let kind = make(self.entries.pop_front_if(|_| is_full).map(|it| it.kind));
        self.entries.push_back(Entry { at_ms, count: 1, login: login.clone(), channel, kind });
    }
}

/// Who, on which channel, and at what wall time.
type Origin<'a> = (&'a Rc<Login>, u16, u64);

#[derive(Debug)]
pub(super) struct Incidents {
    unroutable: Ring,
    errors: Ring,
}

impl Incidents {
    /// Keeps `max_len` of each kind.
    pub fn new(max_len: usize) -> Self {
        let ring = || Ring { entries: VecDeque::new(), max_len };
        Self { unroutable: ring(), errors: ring() }
    }

    /// Allocates nothing once the ring is full: some programs publish to nobody all day.
    pub fn note_unroutable(&mut self, origin: Origin, message: Message, returned: bool) {
        let route = (message.exchange(), message.routing_key(), returned);
        self.unroutable.note(
            origin,
            |last| matches!(last, IncidentKind::Unroutable { exchange, routing_key, returned } if (&**exchange, &**routing_key, *returned) == route),
            |old| {
                let (mut exchange, mut routing_key) = match old {
                    Some(IncidentKind::Unroutable { exchange, routing_key, .. }) => (exchange, routing_key),
                    _ => Default::default(),
                };
                route.0.clone_into(&mut exchange);
                route.1.clone_into(&mut routing_key);
                IncidentKind::Unroutable { exchange, routing_key, returned }
            },
        );
    }

    pub fn note_error(&mut self, origin: Origin, exception: &Exception) {
        let text = String::from_utf8_lossy(exception.short_text()).into();
        let kind = IncidentKind::ChannelError { code: exception.code as u16, text };
        self.errors.note(origin, |last| *last == kind, |_| kind.clone());
    }

    /// Those in the vhosts that `is_wanted` accepts, newest first.
    pub fn report(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Incident> {
        let entries = self
            .unroutable
            .entries
            .iter()
            .chain(&self.errors.entries)
            .filter(|it| is_wanted(&it.login.vhost));
        let mut found: Vec<_> = entries
            .rev()
            .map(|it| Incident {
                at_ms: it.at_ms,
                count: it.count,
                vhost: (*it.login.vhost).into(),
                client: Some(it.login.client(it.channel)),
                kind: it.kind.clone(),
            })
            .collect();
        found.sort_by_key(|it| core::cmp::Reverse(it.at_ms));
        found
    }

    pub fn forget(&mut self, is_gone: impl Fn(&str) -> bool) {
        for Ring { entries, .. } in [&mut self.unroutable, &mut self.errors] {
            entries.retain(|it| !is_gone(&it.login.vhost));
        }
    }
}
