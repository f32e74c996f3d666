//! What the audit log says of management requests, besides the changes that they make.

use alloc::string::{String, ToString};

use super::job::Submission;
use crate::engine::{Author, ChangeKind};
use crate::host::manage::{
    Actor, Change, LinkControl, MoveTarget, Request, Selection, Settlement, TestControl,
};
use crate::session::Sessions;

/// An import may declare a million queues, and a test suite resets all the time.
pub(super) fn author(Submission { actor, from, request, .. }: &Submission) -> Author {
    let audited = match **request {
        Request::Import(_) => ChangeKind::Setting,
        Request::Test(_) | Request::ControlLink { .. } => ChangeKind::Request,
        _ => ChangeKind::Topology,
    };
    Author { user: actor.user().map(String::from), from: *from, audited }
}

/// The entry of a request, if it is granted. One that goes on in slices is logged as it begins.
pub(super) fn summary(it: &Submission, sessions: &Sessions) -> Option<Change> {
    let of_queue = |action, vhost: &str, queue: &str, at_most: u64| {
        let change = Change::new(action).text("vhost", vhost).text("name", queue);
        if at_most == u64::MAX { change } else { change.count("at_most", at_most) }
    };
    let of_move = |vhost: &str, queue: &str, to: &MoveTarget, at_most| {
        let change = of_queue("queue.messages.moved", vhost, queue, at_most);
        if let MoveTarget::Queue(to) = to { change.text("to", to) } else { change }
    };
    let at_most = |count: u64, Selection { ids, .. }: &Selection| {
        ids.as_ref().map_or(count, |ids| count.min(ids.len() as u64))
    };
    Some(match &*it.request {
        Request::Import(all) => {
            Change::new("definitions.imported").count("count", all.len() as u64)
        }
        Request::Test(TestControl::Reset { .. }) => Change::new("broker.reset"),
        Request::Purge { vhost, queue, count: Some(count) } => {
            of_queue("queue.purged", vhost, queue, *count)
        }
        Request::Get {
            vhost, queue, count, then: Settlement::Ack | Settlement::Reject, ..
        } => of_queue("queue.messages.taken", vhost, queue, *count as u64),
        Request::Ack { vhost, queue, ids } => {
            of_queue("queue.messages.taken", vhost, queue, ids.len() as u64)
        }
        Request::Remove { vhost, queue, to: None, count, selection } => {
            of_queue("queue.messages.deleted", vhost, queue, at_most(*count, selection))
        }
        Request::Remove { vhost, queue, to: Some(to), count, selection } => {
            of_move(vhost, queue, to, at_most(*count, selection))
        }
        Request::Move { vhost, queue, to, count } => of_move(vhost, queue, to, *count),
        Request::DeleteMqttSession { vhost, client_id } => {
            Change::new("session.deleted").text("vhost", vhost).text("client_id", client_id)
        }
        Request::ControlLink { vhost, component, name, control } => {
            let action = match control {
                LinkControl::Pause => "link.paused",
                LinkControl::Resume => "link.resumed",
                LinkControl::Restart { .. } => "link.restarted",
            };
            Change::new(action).text("vhost", vhost).text("component", component).text("name", name)
        }
        // The host closes connections only to drain, which has an entry of its own.
        Request::CloseConnection { connection, reason } if it.actor != Actor::Host => {
            let (peer, user) = sessions.find_client(*connection)?;
            let change = Change::new("connection.terminated").text("name", &peer.to_string());
            change.text("user", user).text("reason", reason)
        }
        _ => return None,
    })
}
