//! Management requests: who may make them, what they change, and what they must be told.

use leveret_core::manage::RefusalKind::{Denied, Invalid, NotFound, Unavailable};
use leveret_core::manage::*;

use super::access::{Agent, Right};
use super::reply_to::is_address;
use super::{Arguments, Message, MessageId, Model, Phase, QueueId, State, Vhost, code};
use crate::history::Content;

type Decision<T> = Result<T, RefusalKind>;

impl From<super::Refusal> for RefusalKind {
    fn from(refusal: super::Refusal) -> Self {
        match refusal.0 {
            code::ACCESS_REFUSED => Denied,
            code::NOT_FOUND => NotFound,
            _ => Invalid,
        }
    }
}

/// What a listing says of a queue: its vhost and name, then its consumers, ready messages and
/// bytes, other messages, and those of them in back-off.
pub(crate) type Census = (String, String, [u64; 5]);

#[derive(Debug, PartialEq)]
pub(crate) enum Due {
    Answer(Answer),
    Queues(Vec<Census>),
    /// As many as the errand has seen.
    Messages,
}

/// A request that the core has begun.
#[derive(Debug)]
pub(crate) struct Errand<'a> {
    pub request: &'a Request,
    pub due: Decision<Due>,
    /// The queue that it reads, and the one that it moves messages to.
    pub queue: Option<QueueId>,
    target: Option<QueueId>,
    /// The positions that it has seen, each with its message and whether that had been out before.
    pub seen: Vec<(usize, MessageId, bool)>,
    /// How many messages were ready when it began.
    pub ready: usize,
    /// It has waited, so that its queue may have changed under it.
    pub has_waited: bool,
    /// Whether its answer vouches for the disk.
    pub is_durable: bool,
}

fn need(condition: bool, otherwise: RefusalKind) -> Decision<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl<'a> Model<'a> {
    /// Begins or continues a request. `is_turned_away` says that the broker will call itself
    /// unavailable, which only a publish or a shutdown excuses.
    pub fn attend(&mut self, index: usize, is_turned_away: bool) {
        self.errand = index;
        if let Some(errand) = self.errands.get_mut(&index) {
            errand.has_waited = true;
            if is_turned_away && self.shutting_down {
                errand.due = Err(Unavailable);
            }
            return;
        }
        let (actor, request) = &self.recording.requests[index];
        let user = if let Actor::User(name) = actor { Some(&**name) } else { None };
        let mut errand = Errand {
            request,
            due: Ok(Due::Messages),
            queue: None,
            target: None,
            seen: Vec::new(),
            ready: 0,
            has_waited: false,
            is_durable: !matches!(
                request,
                Request::Queues(_)
                    | Request::Browse { .. }
                    | Request::CloseConnection { .. }
                    | Request::Get { then: Settlement::Requeue, .. }
            ),
        };
        errand.due = self.begin(user, &mut errand, is_turned_away);
        errand.ready = errand.queue.map_or(0, |id| self.queues[id].ready_count());
        self.errands.insert(index, errand);
    }

    fn is_tagged(&self, user: Option<&str>, tag: &str) -> bool {
        user.is_none_or(|user| self.access.has_tag(user, tag))
    }

    fn is_admitted(&self, user: Option<&str>, vhost: &str) -> bool {
        user.is_none_or(|user| self.access.admits(user.as_bytes(), vhost))
    }

    fn enter(&self, user: Option<&'a str>, vhost: &'a str) -> Decision<Agent<'_, 'a>> {
        need(self.vhosts.contains_key(vhost), NotFound)?;
        need(self.is_admitted(user, vhost), Denied)?;
        Ok(Agent { model: self, user: user.map(str::as_bytes), vhost })
    }

    /// A queue that no connection has to itself.
    fn shared_queue(&self, vhost: &str, name: &str) -> Decision<QueueId> {
        let id = self.find_live_queue(vhost, name, false).ok_or(NotFound)?;
        need(self.queues[id].owner.is_none(), Invalid).map(|()| id)
    }

    fn readable_queue(
        &self,
        user: Option<&'a str>,
        vhost: &'a str,
        name: &str,
    ) -> Decision<QueueId> {
        self.enter(user, vhost)?.may(Right::Read, name)?;
        self.shared_queue(vhost, name)
    }

    fn begin(
        &mut self,
        user: Option<&'a str>,
        errand: &mut Errand<'a>,
        is_turned_away: bool,
    ) -> Decision<Due> {
        need(
            ["management", "policymaker", "monitoring"].iter().any(|it| self.is_tagged(user, it)),
            Denied,
        )?;
        let request = errand.request;
        Ok(Due::Answer(match request {
            Request::Queues(_) => return Ok(Due::Queues(self.census(user))),
            Request::Put(Definition::Setting(setting)) => {
                Answer::Put { created: self.put_setting(user, setting)? }
            }
            Request::DeleteSetting(key) => self.delete_setting(user, key).map(|()| Answer::Done)?,
            Request::Purge { vhost, queue } => {
                let id = self.readable_queue(user, vhost, queue)?;
                let count = self.queues[id].waiting_count();
                self.queues[id].purge();
                Answer::Count(count as u64)
            }
            Request::DeleteQueue { vhost, name, .. } => {
                self.enter(user, vhost)?.may(Right::Configure, name)?;
                let id = self.find_live_queue(vhost, name, false).ok_or(NotFound)?;
                self.remove_queue(id);
                Answer::Count(self.queues[id].waiting_count() as u64)
            }
            Request::CloseConnection { connection, .. } => {
                let conn = connection.0 as usize;
                let found = self.connections.get(conn).filter(|it| it.phase == Phase::Open);
                let is_own = user.map(str::as_bytes) == Some(found.ok_or(NotFound)?.user);
                need(is_own || self.is_tagged(user, "administrator"), Denied)?;
                self.connections[conn].is_doomed = true;
                Answer::Done
            }
            Request::Publish { vhost, exchange, routing_key, properties, body } => {
                let (agent, config) = (self.enter(user, vhost)?, &self.recording.config);
                need(
                    body.len() <= config.max_message_bytes.min(config.memory_limit_bytes / 2),
                    Invalid,
                )?;
                agent.may_route(Right::Write, exchange.as_bytes(), &[routing_key])?;
                need(!is_turned_away || !self.may_block(), Unavailable)?;
                self.vhosts[&**vhost].admit_publish(exchange.as_bytes())?;
                let content = Content { properties: properties.into(), body: body.into() };
                let mut message =
                    Message::new(vhost, exchange.as_bytes(), routing_key, properties, content);
                message.queues = self.route(exchange.as_bytes(), &message);
                let (id, routed) = (self.messages.len(), !message.queues.is_empty());
                self.messages.push(message);
                let accepted = self.enqueue(id) == 0;
                errand.is_durable = self.messages[id].is_stored;
                Answer::Published { routed, accepted }
            }
            Request::Get { vhost, queue, .. } | Request::Browse { vhost, queue, .. } => {
                errand.queue = Some(self.readable_queue(user, vhost, queue)?);
                return Ok(Due::Messages);
            }
            Request::Move { vhost, queue, to, .. } => {
                let source = self.readable_queue(user, vhost, queue)?;
                self.enter(user, vhost)?.may(Right::Write, "")?;
                if let MoveTarget::Queue(name) = to {
                    need(name != queue, Invalid)?;
                    errand.target = Some(self.shared_queue(vhost, name)?);
                }
                errand.queue = Some(source);
                Answer::Count(0)
            }
            other => unreachable!("no step makes the request {other:?}"),
        }))
    }

    fn census(&self, user: Option<&str>) -> Vec<Census> {
        let sees = |vhost| self.is_tagged(user, "monitoring") || self.is_admitted(user, vhost);
        let visible = self.live_queues().filter(|it| sees(it.vhost) && !is_address(&it.name));
        visible
            .map(|it| {
                let ready = it.ready_count();
                let counts = [
                    it.consumers.len(),
                    ready,
                    it.ready_bytes(),
                    it.live_count() - ready,
                    it.waiting_count() - ready,
                ];
                (it.vhost.into(), it.name.to_string(), counts.map(|count| count as u64))
            })
            .collect()
    }

    fn may_change(&self, user: Option<&str>, key: &SettingKey) -> Decision<()> {
        let is_administrator = self.is_tagged(user, "administrator");
        let SettingKey::Policy { vhost, is_operator: false, .. } = key else {
            return need(is_administrator, Denied);
        };
        need(self.is_tagged(user, "policymaker"), Denied)?;
        need(self.vhosts.contains_key(&**vhost), NotFound)?;
        need(is_administrator || self.is_admitted(user, vhost), Denied)
    }

    /// Says whether it is new.
    fn put_setting(&mut self, user: Option<&'a str>, setting: &'a Setting) -> Decision<bool> {
        let key = setting.key();
        self.may_change(user, &key)?;
        match setting {
            Setting::Vhost(it) if self.vhosts.contains_key(&*it.name) => return Ok(false),
            Setting::Vhost(it) => {
                need(!it.name.is_empty(), Invalid)?;
                self.durable_vhosts.take();
                self.vhosts.insert(&it.name, Vhost::new());
                user.into_iter()
                    .for_each(|user| self.access_mut().permit(user, &it.name, [".*"; 3]));
                return Ok(true);
            }
            Setting::User(it) => need(!it.name.is_empty(), Invalid)?,
            Setting::Policy(it) => need(
                !it.name.is_empty() && Arguments::of_policy(it.definition.view()).is_ok(),
                Invalid,
            )?,
            _ => need(self.access.users.iter().any(|it| Some(it.0) == key.user()), Invalid)?,
        }
        need(key.vhost().is_none_or(|it| self.vhosts.contains_key(it)), Invalid)?;
        let is_new = self.access_mut().put(setting);
        self.apply_all_policies();
        Ok(is_new)
    }

    fn delete_setting(&mut self, user: Option<&str>, key: &SettingKey) -> Decision<()> {
        self.may_change(user, key)?;
        let (user, vhost) = match key {
            SettingKey::Vhost { name } => (None, Some(&**name)),
            SettingKey::User { name } => (Some(&**name), None),
            _ => (None, None),
        };
        need(
            self.access_mut().remove(key) || vhost.is_some_and(|it| self.vhosts.contains_key(it)),
            NotFound,
        )?;
        self.access_mut().disown(user, vhost);
        for it in self.connections.iter_mut().filter(|it| it.phase <= Phase::Open) {
            it.is_doomed |= Some(it.user) == user.map(str::as_bytes) || Some(it.vhost) == vhost;
        }
        if vhost.is_none() {
            self.apply_all_policies();
        }
        Ok(())
    }

    /// The errand in hand has taken or looked at a ready copy.
    pub(super) fn see(&mut self, id: QueueId, position: usize) {
        let errand = self.errands.get_mut(&self.errand).expect("the checkers want an errand");
        let copy = self.queues[id].copy(position);
        errand.seen.push((position, copy.message, copy.returns > 0));
        match errand.request {
            Request::Get { .. } => self.queues[id].deliver(position, State::Held),
            Request::Move { .. } => {
                let target = errand.target;
                let is_moved = self.transfer(id, position, target);
                if let Some(Errand { due: Ok(Due::Answer(Answer::Count(count))), .. }) =
                    self.errands.get_mut(&self.errand)
                {
                    *count += u64::from(is_moved);
                }
            }
            _ => {}
        }
    }

    /// Moves a copy, unless the target would have to refuse or drop something.
    fn transfer(&mut self, id: QueueId, position: usize, target: Option<QueueId>) -> bool {
        let copy = self.queues[id].copy(position);
        let old = &self.messages[copy.message];
        let moved = match (target, old.homecoming()) {
            (Some(target), _) => {
                Some((target, Message { must_persist: copy.is_persistent, ..old.successor() }))
            }
            (None, Some((home, message))) => {
                self.find_live_queue(old.vhost, home, false).map(|it| (it, message))
            }
            (None, None) => None,
        };
        let has_room = |&(to, _): &(QueueId, _)| {
            let queue = &self.queues[to];
            to != id
                && self.is_live(to)
                && !queue
                    .arguments
                    .is_too_much(queue.ready_count() + 1, queue.ready_bytes() + copy.body_bytes)
        };
        let Some((target, message)) = moved.filter(has_room) else { return false };
        self.messages.push(Message { queues: vec![target], ..message });
        self.enqueue(self.messages.len() - 1);
        self.queues[id].set_state(position, State::Gone("moved"));
        true
    }

    /// Ends the errand in hand. The connections that it closes have ended by now.
    pub fn conclude(&mut self) {
        let (clock_ms, errand) = (self.clock_ms(), &self.errands[&self.errand]);
        let request = errand.request;
        match (request, errand.queue) {
            (Request::Get { then, .. }, Some(id)) => {
                let (queue, is_aborted) = (&mut self.queues[id], errand.due.is_err());
                for &(position, ..) in &errand.seen {
                    match then {
                        Settlement::Ack if !is_aborted => {
                            queue.set_state(position, State::Gone("acknowledged"))
                        }
                        Settlement::Reject if !is_aborted => queue.discard(position, "rejected"),
                        _ => queue.give_back(position, None, clock_ms),
                    }
                }
            }
            (Request::DeleteSetting(SettingKey::Vhost { name }), _) if errand.due.is_ok() => {
                let queues: Vec<_> = self.vhosts[&**name].queues.values().copied().collect();
                queues.into_iter().for_each(|id| self.remove_queue(id));
                self.durable_vhosts.take();
                self.vhosts.remove(&**name);
            }
            _ => {}
        }
    }

    fn access_mut(&mut self) -> &mut super::Access<'a> {
        std::rc::Rc::make_mut(&mut self.access)
    }

    pub(super) fn apply_all_policies(&mut self) {
        let live: Vec<_> = self.vhosts.values().flat_map(Vhost::all_queues).collect();
        live.into_iter().for_each(|id| self.apply_policies(id));
    }
}
