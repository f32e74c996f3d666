//! Turns steps into management requests, and hands those to the core.

use leveret_core::manage::*;
use leveret_core::wire::Properties;
use leveret_core::{ConnectionId, Input, RequestId};

use super::channel::Names;
use super::host::Host;
use crate::recording::{Conn, What};
use crate::scenario::op::Settling;
use crate::scenario::{Fields, Op, VHOSTS, Value};
use crate::violation::Verdict;

impl Host<'_> {
    /// `conn` is the connection of the step's client, if it has one.
    pub fn manage(&mut self, mut op: Op, conn: Option<Conn>, names: &mut Names) -> Verdict {
        let mut text = |wanted| match op.fields().iter().find(|it| it.0 == wanted)?.1.get()? {
            Value::Text(text) => Some(text),
            _ => None,
        };
        let actor = text("by").map_or(Actor::Host, Actor::User);
        let vhost = text("vhost").unwrap_or(VHOSTS[0].into());
        let (index, request) = (self.recording.requests.len(), request(op, vhost, conn, names));
        self.recording.requests.push((actor.clone(), request.clone()));
        let input = Input::Manage { id: RequestId(index as u64), actor, request: request.into() };
        self.handle(What::Asked(index), input)
    }
}

fn set(setting: Setting, remove: bool) -> Request {
    if remove {
        Request::DeleteSetting(setting.key())
    } else {
        Request::Put(Definition::Setting(setting))
    }
}

fn request(op: Op, vhost: String, conn: Option<Conn>, names: &mut Names) -> Request {
    let max_body_bytes = usize::MAX;
    match op {
        Op::PutUser(it) => {
            let password =
                Some(PasswordHash { algorithm: "none".into(), bytes: Vec::new().into() });
            set(Setting::User(UserSpec { name: it.user, password, tags: vec![it.tag] }), it.remove)
        }
        Op::PutVhost(it) => {
            set(Setting::Vhost(VhostSpec { name: vhost, ..Default::default() }), it.remove)
        }
        Op::Permit(it) => {
            let (user, configure, write, read) = (it.user, it.configure, it.write, it.read);
            let setting = match it.exchange {
                Some(exchange) => Setting::TopicPermission(TopicPermissionSpec {
                    user,
                    vhost,
                    exchange,
                    write,
                    read,
                }),
                None => Setting::Permission(PermissionSpec { user, vhost, configure, write, read }),
            };
            set(setting, it.remove)
        }
        Op::PutPolicy(it) => {
            let policy = PolicySpec {
                vhost,
                name: it.name,
                is_operator: it.operator,
                pattern: it.pattern,
                apply_to: it.apply_to.unwrap_or("all".into()),
                priority: it.priority.into(),
                definition: it.args.encode(),
            };
            set(Setting::Policy(policy), it.remove)
        }
        Op::ListQueues(_) => Request::Queues(Scope::default()),
        Op::AdminPurge(it) => Request::Purge { vhost, queue: it.queue },
        Op::AdminDelete(it) => {
            Request::DeleteQueue { vhost, name: it.queue, if_unused: false, if_empty: false }
        }
        Op::AdminPublish(it) => {
            let id = format!("m{}", names.next_message());
            let delivery_mode = it.persistent.then_some(Properties::PERSISTENT);
            let properties =
                Properties { message_id: Some(id.as_bytes()), delivery_mode, ..Default::default() };
            Request::Publish {
                vhost,
                exchange: it.exchange,
                routing_key: it.key.into(),
                properties: properties.encode(),
                body: id.bytes().cycle().take(it.size.into()).collect(),
            }
        }
        Op::AdminGet(it) => {
            let then = match it.then {
                Settling::Requeue => Settlement::Requeue,
                Settling::Ack => Settlement::Ack,
                Settling::Reject => Settlement::Reject,
            };
            Request::Get { vhost, queue: it.queue, count: it.count.into(), then, max_body_bytes }
        }
        Op::Browse(it) => {
            let (skip, count) = (it.skip.into(), it.count.into());
            Request::Browse { vhost, queue: it.queue, skip, count, max_body_bytes }
        }
        Op::Move(it) => {
            let to = it.to.map_or(MoveTarget::Origin, MoveTarget::Queue);
            Request::Move { vhost, queue: it.queue, to, count: it.count.into() }
        }
        Op::AdminClose(_) => {
            let connection = ConnectionId(conn.map_or(u64::MAX, |conn| conn as u64));
            Request::CloseConnection { connection, reason: "an operator said so".into() }
        }
        _ => unreachable!("{} is no management request", op.word()),
    }
}
