//! The latest unroutable publishes, channel errors and unasked-for losses of each vhost.

use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::mem;
use core::net::SocketAddr;

use crate::exception::Exception;
use crate::host::manage::{Client, Incident, IncidentKind, IncidentReport};
use crate::marks::Mark;
use crate::message::Message;

/// A [`Client`] that is borrowed, since some programs publish to nobody all day.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sender<'a> {
    pub peer: SocketAddr,
    pub user: &'a str,
    pub name: &'a str,
    pub channel: u16,
}

impl Sender<'_> {
    pub fn to_client(self) -> Client {
        let Self { peer, user, name, channel } = self;
        Client { peer, user: user.into(), name: name.into(), channel }
    }

    /// A program that connects anew after each error is still the same.
    fn is_like(self, client: &Client) -> bool {
        (self.peer.ip(), self.user, self.name) == (client.peer.ip(), &client.user, &client.name)
    }
}

/// Each has a list of its own, so that a flood of one hides no other.
#[derive(Debug, Clone, Copy)]
enum Sort {
    Unroutable,
    ChannelError,
    UnroutableRequest,
    Dropped,
}

#[derive(Debug, Default)]
struct OfVhost {
    /// For each [`Sort`], the oldest first.
    lists: [VecDeque<Incident>; 4],
    /// The time of the latest one that has had to make room.
    forgotten_ms: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Incidents {
    vhosts: BTreeMap<Box<str>, OfVhost>,
    /// Of each list.
    max_len: usize,
    /// The times of the first input and of the latest.
    started_ms: Option<u64>,
    wall_ms: u64,
}

impl Incidents {
    pub(super) fn new(max_len: usize) -> Self {
        Self { max_len, ..Self::default() }
    }

    #[inline]
    pub(super) fn set_time(&mut self, wall_ms: u64) {
        self.started_ms.get_or_insert(wall_ms);
        self.wall_ms = wall_ms;
    }

    /// When the broker started, by the wall clock.
    pub fn started_ms(&self) -> u64 {
        self.started_ms.unwrap_or_default()
    }

    /// Without a `sender` it came by a management request. No client hears that it was dropped then.
    pub fn note_unroutable(
        &mut self,
        vhost: &str,
        sender: Option<Sender>,
        message: Message,
        returned: bool,
    ) {
        let route = (message.exchange(), message.routing_key());
        let is_same = |kind: &IncidentKind| match kind {
            IncidentKind::Unroutable { returned: was, .. } if *was != returned => false,
            kind => kind.unroutable() == Some(route),
        };
        let make = |old| {
            let (mut exchange, mut routing_key) = match old {
                Some(IncidentKind::Unroutable { exchange, routing_key, .. }) => {
                    (exchange, routing_key)
                }
                _ => Default::default(),
            };
            route.0.clone_into(&mut exchange);
            route.1.clone_into(&mut routing_key);
            match sender {
                Some(_) => IncidentKind::Unroutable { exchange, routing_key, returned },
                None => IncidentKind::UnroutableRequest { exchange, routing_key },
            }
        };
        let sort = if sender.is_some() { Sort::Unroutable } else { Sort::UnroutableRequest };
        let incident = self.note((vhost, sender, sort), 1, is_same, make);
        let headers = Some(message.properties().headers.unwrap_or_default())
            .filter(|it| it.as_bytes().len() <= Incident::MAX_HEADER_BYTES);
        if incident.headers.as_ref().map(|it| it.view().as_bytes())
            != headers.map(|it| it.as_bytes())
        {
            incident.headers = headers.map(|it| it.to_owned());
        }
    }

    pub fn note_error(&mut self, vhost: &str, sender: Sender, exception: &Exception) {
        let text = String::from_utf8_lossy(exception.short_text()).into();
        let kind = IncidentKind::ChannelError { code: exception.code as u16, text };
        self.note((vhost, Some(sender), Sort::ChannelError), 1, |it| *it == kind, |_| kind.clone());
    }

    pub(super) fn note_dropped(&mut self, vhost: &str, kind: &IncidentKind, count: u64) {
        self.note((vhost, None, Sort::Dropped), count, |it| it == kind, |_| kind.clone());
    }

    /// Counts a repeat, or else adds an incident. `make` may reuse the buffers of one that makes room.
    fn note(
        &mut self,
        (vhost, sender, sort): (&str, Option<Sender>, Sort),
        count: u64,
        is_same: impl Fn(&IncidentKind) -> bool,
        make: impl FnOnce(Option<IncidentKind>) -> IncidentKind,
    ) -> &mut Incident {
        if !self.vhosts.contains_key(vhost) {
            self.vhosts.insert(vhost.into(), OfVhost::default());
        }
        let OfVhost { lists, forgotten_ms } = self.vhosts.get_mut(vhost).expect("it is there");
        let (list, at_ms) = (&mut lists[sort as usize], self.wall_ms);
        let is_from_sender = |it: &Incident| {
            sender.zip(it.client.as_ref()).is_none_or(|(sender, client)| sender.is_like(client))
        };
        let repeated = list.iter().rposition(|it| is_same(&it.kind) && is_from_sender(it));
        let is_full = list.len() >= self.max_len;
        let mut incident = if let Some(old) = repeated.and_then(|at| list.remove(at)) {
            Incident { at_ms, count: old.count + count, ..old }
        } else if let Some(mut old) = list.pop_front_if(|_| is_full) {
            Mark::IncidentForgotten.hit();
            *forgotten_ms = old.at_ms.max(*forgotten_ms);
            let client =
                mem::take(&mut old.client).filter(|it| sender.is_some_and(|s| s.is_like(it)));
            Incident { at_ms, first_at_ms: at_ms, count, client, kind: make(Some(old.kind)), ..old }
        } else {
            let (vhost, kind) = (vhost.into(), make(None));
            Incident { at_ms, first_at_ms: at_ms, count, vhost, client: None, kind, headers: None }
        };
        if let Some(sender) = sender {
            let client = incident.client.get_or_insert_with(|| sender.to_client());
            (client.peer, client.channel) = (sender.peer, sender.channel);
        }
        list.push_back(incident);
        list.back_mut().expect("it is there")
    }

    /// Those of the vhosts that `is_wanted` accepts.
    pub fn report(&self, is_wanted: impl Fn(&str) -> bool) -> IncidentReport {
        let wanted = || self.vhosts.iter().filter(|(name, _)| is_wanted(name)).map(|(_, it)| it);
        let lists = wanted().flat_map(|it| &it.lists);
        let mut incidents: Vec<_> = lists.flat_map(|it| it.iter().rev()).cloned().collect();
        incidents.sort_by_key(|it| Reverse(it.at_ms));
        let since_ms = wanted().map(|it| it.forgotten_ms).fold(self.started_ms(), u64::max);
        IncidentReport { incidents, since_ms }
    }

    pub(super) fn forget_vhost(&mut self, vhost: &str) {
        self.vhosts.remove(vhost);
    }
}
