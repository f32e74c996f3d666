//! The bytes of links' connections, and the requests for more of them that the host has not answered.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::mem;
use core::ops::{Index, IndexMut};

use crate::actions::Actions;
use crate::client::Client;
use crate::host::{Action, ConnectionId, RequestId};
use crate::ids::LinkId;

/// No more is read while so much waits for its link's turn. It is more than any frame.
const MAX_UNREAD_BYTES: usize = 256 << 10;

pub(super) fn is_local(connection: ConnectionId) -> bool {
    connection >= ConnectionId::FIRST_LOCAL
}

#[derive(Debug)]
pub(super) struct Socket {
    pub link: LinkId,
    pub client: Client,
    pub is_lost: bool,
    /// The link has no room for another message.
    pub is_stalled: bool,
    /// What the host has been told.
    pub is_paused: bool,
    is_writing: bool,
}

impl Socket {
    pub fn handle_written(&mut self, count: usize) {
        self.client.handle_written(count);
        self.is_writing &= !self.client.poll_transmit().is_empty();
    }

    pub fn ask_to_write(&mut self, id: ConnectionId, actions: &mut Actions) {
        let has_output = !self.is_lost && !self.client.poll_transmit().is_empty();
        if has_output && !mem::replace(&mut self.is_writing, true) {
            actions.push(Action::Write(id));
        }
    }

    pub fn regulate_reading(&mut self, id: ConnectionId, actions: &mut Actions) {
        let pause = self.client.unread_bytes() > if self.is_stalled { 0 } else { MAX_UNREAD_BYTES };
        if !self.is_lost && mem::replace(&mut self.is_paused, pause) != pause {
            actions.push(if pause { Action::PauseReading(id) } else { Action::ResumeReading(id) });
        }
    }
}

/// A connection, or none if only a password was checked.
pub(super) type Answer = Result<Option<ConnectionId>, String>;

#[derive(Debug)]
struct Request {
    link: LinkId,
    /// For the connection that is asked for.
    client: Option<Client>,
    answer: Option<Answer>,
}

#[derive(Debug, Default)]
pub(super) struct Sockets {
    open: BTreeMap<ConnectionId, Socket>,
    requests: BTreeMap<RequestId, Request>,
    last_request: u64,
}

impl Sockets {
    #[inline]
    pub fn get(&self, id: ConnectionId) -> Option<&Socket> {
        self.open.get(&id)
    }

    pub fn add(&mut self, id: ConnectionId, link: LinkId, client: Client) {
        let (is_lost, is_stalled, is_paused, is_writing) = Default::default();
        self.open.insert(id, Socket { link, client, is_lost, is_stalled, is_paused, is_writing });
    }

    pub fn close(&mut self, id: ConnectionId, actions: &mut Actions) {
        if self.open.remove(&id).is_some_and(|it| !it.is_lost) && !is_local(id) {
            actions.push(Action::Close(id));
        }
    }

    /// An answer that is still to come will find no request.
    pub fn close_all(&mut self, actions: &mut Actions) {
        self.requests.clear();
        while let Some(&id) = self.open.keys().next() {
            self.close(id, actions);
        }
    }

    pub fn ask(&mut self, link: LinkId, client: Option<Client>) -> RequestId {
        self.last_request += 1;
        let id = RequestId(self.last_request);
        self.requests.insert(id, Request { link, client, answer: None });
        id
    }

    /// Returns the link that has asked, unless that has given up.
    pub fn handle_connected(
        &mut self,
        id: RequestId,
        connection: ConnectionId,
        actions: &mut Actions,
    ) -> Option<LinkId> {
        let Some(request) = self.requests.get_mut(&id) else {
            actions.push(Action::Close(connection));
            return None;
        };
        request.answer = Some(Ok(Some(connection)));
        let (link, client) = (request.link, request.client.take());
        self.add(
            connection,
            link,
            client.expect("the host connects once, and only if it is asked to"),
        );
        Some(link)
    }

    /// For any other answer.
    pub fn handle_answer(&mut self, id: RequestId, answer: Result<(), &str>) -> Option<LinkId> {
        let request = self.requests.get_mut(&id)?;
        request.answer = Some(answer.map(|()| None).map_err(String::from));
        Some(request.link)
    }

    pub fn take_answer(&mut self, id: RequestId) -> Option<Answer> {
        let answer = self.requests.get_mut(&id)?.answer.take()?;
        self.requests.remove(&id);
        Some(answer)
    }

    pub fn cancel(&mut self, id: RequestId, actions: &mut Actions) {
        if let Some(Request { answer: Some(Ok(Some(connection))), .. }) = self.requests.remove(&id)
        {
            self.close(connection, actions);
        }
    }

    pub fn remote_count(&self) -> usize {
        self.open.range(..ConnectionId::FIRST_LOCAL).count()
    }

    pub fn memory_bytes(&self) -> usize {
        self.open.values().map(|it| it.client.memory_bytes()).sum()
    }
}

impl Index<ConnectionId> for Sockets {
    type Output = Socket;

    fn index(&self, id: ConnectionId) -> &Socket {
        &self.open[&id]
    }
}

impl IndexMut<ConnectionId> for Sockets {
    fn index_mut(&mut self, id: ConnectionId) -> &mut Socket {
        self.open.get_mut(&id).expect("the socket is open")
    }
}
