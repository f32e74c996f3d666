//! Turns steps into management requests, and hands those to the core.

use std::mem::take;

use leveret_core::manage::*;
use leveret_core::wire::Properties;
use leveret_core::{Config, ConnectionId};

use super::context::Names;
use super::encode;
use super::selection::selection;
use crate::recording::{Conn, Recording, What};
use crate::scenario::op::{
    AdminPublish, AdminView, GetSettlement, LimitedResource, Reconfigure, Select, StreamStart, View,
};
use crate::scenario::{Fields, Op, VHOSTS, Value, password_hash};

#[derive(Debug, Default)]
pub(super) struct Operator {
    /// The definitions that wait for an import, once a step has begun to gather them.
    draft: Option<Vec<Definition>>,
    /// The scopes of the token for the next user's request.
    scopes: Option<Vec<String>>,
    /// For the next search or removal.
    select: Select,
    /// For the next `admin.publish-many`.
    kept: Vec<NewMessage>,
}

impl Operator {
    /// The request of a step, unless the step only prepares one. `conn` is the connection of
    /// the step's client, if it has one.
    pub fn request(
        &mut self,
        mut op: Op,
        conn: Option<Conn>,
        names: &mut Names,
        recording: &Recording,
    ) -> Option<(Actor, Request)> {
        let draft = &mut self.draft;
        for (_, field) in op.fields() {
            if let Some(Value::Text(alias)) = field.get() {
                drop(field.set(Some(&Value::Text(names.resolve_alias(&alias).into()))));
            }
        }
        let mut text = |wanted| match op.fields().iter().find(|it| it.0 == wanted)?.1.get()? {
            Value::Text(text) => Some(text),
            _ => None,
        };
        let actor = text("by").map_or(Actor::Host, |user| match self.scopes.take() {
            Some(scopes) => Actor::Bearer(Token { user, scopes, expires_at_ms: u64::MAX }),
            None => Actor::User(user),
        });
        let vhost = text("vhost").unwrap_or(VHOSTS[0].into());
        let request = match op {
            Op::Draft(_) => {
                draft.get_or_insert_default();
                return None;
            }
            Op::AdminToken(it) => {
                self.scopes = Some(it.scopes);
                return None;
            }
            Op::Select(it) => {
                self.select = it;
                return None;
            }
            Op::AdminPublish(it) if it.keep => {
                self.kept.push(message(it, names));
                return None;
            }
            Op::PublishMany(it) => {
                Request::PublishMany { vhost, into: it.to, messages: take(&mut self.kept) }
            }
            Op::Search(it) => Request::Search {
                vhost,
                source: if it.delayed { Source::DelayedExchange } else { Source::Queue }(it.queue),
                selection: selection(take(&mut self.select), recording),
                count: it.count as usize,
                max_body_bytes: body_limit(it.max_body),
            },
            Op::Remove(it) => Request::Remove {
                vhost,
                queue: it.queue,
                selection: selection(take(&mut self.select), recording),
                to: it.to.map(MoveTarget::Queue).or(it.back.then_some(MoveTarget::Origin)),
                count: it.count.unwrap_or(u64::MAX),
            },
            Op::AdminAck(it) => {
                let ids = selection(take(&mut self.select), recording).ids.unwrap_or_default();
                Request::Ack { vhost, queue: it.queue, ids }
            }
            Op::Reconfigure(it) => Request::Reconfigure(live_settings(it, &recording.config)),
            Op::Import(it) if it.save => {
                save(draft.take().unwrap_or_default(), last_export(recording))
            }
            Op::Import(it) => {
                let mut definitions = draft.take().unwrap_or_default();
                definitions.extend(it.export.then(|| last_export(recording)).into_iter().flatten());
                match it.reset {
                    true => Request::Test(TestControl::Reset { definitions }),
                    false => Request::Import(definitions),
                }
            }
            op => request(op, vhost, conn.map(|it| recording.connection_id(it)), names),
        };
        if let (Request::Put(definition), Some(draft)) = (&request, draft) {
            draft.push(definition.clone());
            return None;
        }
        Some((actor, request))
    }
}

fn live_settings(it: Reconfigure, config: &Config) -> LiveSettings {
    let first = config.live_settings();
    let size = |bytes: Option<u64>, first| bytes.map_or(first, |it| it as usize);
    LiveSettings {
        heartbeat_s: it.heartbeat_s.unwrap_or(first.heartbeat_s),
        max_message_bytes: size(it.max_message_bytes, first.max_message_bytes),
        memory_limit_bytes: size(it.memory_limit_bytes, first.memory_limit_bytes),
        consumer_timeout_ms: (it.consumer_timeout_ms)
            .map_or(first.consumer_timeout_ms, |ms| (ms > 0).then_some(ms)),
        logged_connections: it.logged_connections.unwrap_or(first.logged_connections),
        free_limit_bytes: it.free_limit_bytes.unwrap_or(first.free_limit_bytes),
        page_out_bytes: size(it.page_out_bytes, first.page_out_bytes),
    }
}

fn last_export(recording: &Recording) -> Vec<Definition> {
    let export = recording.events.iter().rev().find_map(|event| match &event.what {
        What::Answered(_, answer) if let Ok(Answer::Definitions(all)) = &**answer => Some(all),
        _ => None,
    });
    export.cloned().unwrap_or_default()
}

/// What a console sends that shows `export` and has the settings in `draft` to save.
fn save(draft: Vec<Definition>, export: Vec<Definition>) -> Request {
    let settings = |all: Vec<Definition>| {
        all.into_iter()
            .filter_map(|it| if let Definition::Setting(it) = it { Some(it) } else { None })
    };
    let new: Vec<_> = settings(draft).collect();
    let key = new.first().map_or(SettingKey::Vhost { name: VHOSTS[1].into() }, Setting::key);
    Request::Replace { old: settings(export).find(|it| it.key() == key), key, new }
}

fn set(setting: Setting, remove: bool) -> Request {
    if remove {
        Request::DeleteSetting(setting.key())
    } else {
        Request::Put(Definition::Setting(setting))
    }
}

fn view(AdminView { what, vhost, name, .. }: AdminView) -> Request {
    let kind = match what {
        View::Overview => return Request::Overview,
        View::Exchanges => return Request::Exchanges(Scope { vhost, name }),
        View::Queues => return Request::Queues(Scope { vhost, name }),
        View::Bindings => return Request::Bindings(Scope { vhost, name }),
        View::Connections => return Request::Connections(Scope { vhost, name }),
        View::Consumers => return Request::Consumers(Scope { vhost, name }),
        View::Incidents => return Request::Incidents { vhost },
        View::Export => return Request::Export { vhost },
        View::Oneself => return Request::WhoAmI,
        View::Diagnosis => {
            let (vhost, queue) = (vhost.unwrap_or(VHOSTS[0].into()), name.unwrap_or_default());
            return Request::Diagnose { vhost, queue };
        }
        View::Unacked => {
            let (vhost, queue) = (vhost.unwrap_or(VHOSTS[0].into()), name.unwrap_or_default());
            return Request::Unacked { vhost, queue };
        }
        View::Vhosts => SettingKind::Vhost,
        View::Users => SettingKind::User,
        View::Permissions => SettingKind::Permission,
        View::TopicPermissions => SettingKind::TopicPermission,
        View::Limits => SettingKind::Limit,
        View::Policies => SettingKind::Policy,
        View::Parameters => SettingKind::Parameter,
    };
    Request::Settings { kind, vhost }
}

fn body_limit(bytes: Option<u64>) -> usize {
    bytes.map_or(usize::MAX, |it| it as usize)
}

fn message(it: AdminPublish, names: &mut Names) -> NewMessage {
    let serial = names.next_message();
    let id = it.id.unwrap_or_else(|| format!("m{serial}"));
    let headers = it.headers.map(|headers| headers.encode());
    let properties = Properties {
        message_id: Some(id.as_bytes()).filter(|id| !id.is_empty()),
        delivery_mode: it.persistent.then_some(Properties::PERSISTENT),
        correlation_id: it.correlation_id.as_deref().map(str::as_bytes),
        reply_to: it.reply_to.as_deref().map(str::as_bytes),
        user_id: it.user_id.as_deref().map(str::as_bytes),
        priority: it.priority,
        expiration: it.expiration.as_deref().map(str::as_bytes),
        headers: headers.as_ref().map(|headers| headers.view()),
        ..Default::default()
    };
    NewMessage {
        exchange: it.exchange,
        routing_key: it.key.into(),
        properties: properties.encode(),
        body: encode::body(&id, it.size),
    }
}

fn request(op: Op, vhost: String, connection: Option<ConnectionId>, names: &mut Names) -> Request {
    match op {
        Op::PutUser(it) => {
            let password = (!it.no_password).then(password_hash);
            let tags = it.tag.split(',').map(String::from).collect();
            set(Setting::User(UserSpec { name: it.user, password, tags }), it.remove)
        }
        Op::PutVhost(it) => {
            let default_queue_type = it.queue_type;
            let (description, tags) = match &default_queue_type {
                Some(kind) => (format!("for {kind} queues"), vec![kind.clone()]),
                None => Default::default(),
            };
            let spec = VhostSpec {
                name: vhost,
                description,
                tags,
                default_queue_type,
                is_protected: it.protected,
                lavinmq_rules: it.lavinmq,
                tracing: it.tracing,
            };
            set(Setting::Vhost(spec), it.remove)
        }
        Op::Permit(it) => {
            let (user, configure, write, read) = (it.user, it.configure, it.write, it.read);
            let syntax = if it.old_syntax { PatternSyntax::Rust } else { PatternSyntax::Pcre };
            let setting = match it.exchange {
                Some(exchange) => Setting::TopicPermission(TopicPermissionSpec {
                    user,
                    vhost,
                    exchange,
                    write,
                    read,
                    syntax,
                }),
                None => Setting::Permission(PermissionSpec {
                    user,
                    vhost,
                    configure,
                    write,
                    read,
                    syntax,
                }),
            };
            set(setting, it.remove)
        }
        Op::PutPolicy(it) => {
            let policy = PolicySpec {
                vhost,
                name: it.name,
                is_operator: it.operator,
                pattern: it.pattern,
                syntax: PatternSyntax::Pcre,
                apply_to: it.apply_to.unwrap_or("all".into()),
                priority: it.priority,
                definition: it.args.encode(),
            };
            match it.preview {
                true => Request::PreviewPolicy { policy, is_deletion: it.remove },
                false => set(Setting::Policy(policy), it.remove),
            }
        }
        Op::PutLimit(it) => {
            let kind = match it.of {
                LimitedResource::Connections => LimitKind::VhostConnections,
                LimitedResource::Queues => LimitKind::VhostQueues,
                LimitedResource::UserConnections => LimitKind::UserConnections,
                LimitedResource::UserChannels => LimitKind::UserChannels,
            };
            let spec = LimitSpec { kind, owner: it.owner, value: it.value };
            set(Setting::Limit(spec), it.remove)
        }
        Op::PutParameter(it) => {
            let component = if vhost.is_empty() { "" } else { "notes" }.into();
            let (name, value) = (it.name, it.value.into_bytes().into());
            set(
                Setting::Parameter(ParameterSpec { vhost, component, name, value, link: None }),
                it.remove,
            )
        }
        Op::PutExchange(it) if it.remove => {
            Request::DeleteExchange { vhost, name: it.exchange, if_unused: it.if_unused }
        }
        Op::PutExchange(it) => Request::Put(Definition::Exchange(ExchangeSpec {
            vhost,
            name: it.exchange,
            kind: it.kind.unwrap_or("direct".into()),
            durable: it.durable,
            auto_delete: it.auto_delete,
            internal: it.internal,
            arguments: it.args.encode(),
        })),
        Op::PutQueue(it) => Request::Put(Definition::Queue(QueueSpec {
            vhost,
            name: it.queue,
            durable: it.durable,
            auto_delete: it.auto_delete,
            arguments: it.args.encode(),
        })),
        Op::PutBinding(it) => {
            let spec = BindingSpec {
                vhost,
                source: it.source,
                destination: it.destination,
                to_queue: !it.to_exchange,
                routing_key: it.key.into(),
                arguments: it.args.encode(),
            };
            if it.remove { Request::Unbind(spec) } else { Request::Put(Definition::Binding(spec)) }
        }
        Op::AdminView(it) => view(it),
        Op::Backup(it) if it.end => Request::EndBackup { id: it.id },
        Op::Backup(it) => Request::BeginBackup { id: it.id },
        Op::Trace(it) => {
            let (routing_key, headers) = (it.key.into(), it.headers.encode());
            Request::Trace { vhost, exchange: it.exchange, routing_key, headers }
        }
        Op::Advance(it) => Request::Test(TestControl::AdvanceClock { by_ms: it.ms }),
        Op::AwaitDepth(it) => {
            let (depth, timeout_ms) = (it.depth, it.ms);
            Request::Test(TestControl::AwaitDepth { vhost, queue: it.queue, depth, timeout_ms })
        }
        Op::Inject(it) => {
            Request::Test(TestControl::Inject { fault: it.fault.into(), queue: it.queue })
        }
        Op::ExpectDepth(it) => Request::Queues(Scope {
            vhost: Some(vhost),
            name: Some(names.resolve(&it.queue).into()),
        }),
        Op::ListQueues(_) => Request::Queues(Scope::default()),
        Op::AdminPurge(it) => Request::Purge { vhost, queue: it.queue, count: it.count },
        Op::AdminDelete(it) => {
            let (if_unused, if_empty) = (it.if_unused, it.if_empty);
            Request::DeleteQueue { vhost, name: it.queue, if_unused, if_empty }
        }
        Op::AdminPublish(it) => {
            let NewMessage { exchange, routing_key, properties, body } = message(it, names);
            Request::Publish { vhost, exchange, routing_key, properties, body }
        }
        Op::Life(it) => Request::Life { vhost, id: it.id.into() },
        Op::AdminGet(it) => {
            let then = match it.then {
                GetSettlement::Requeue => Settlement::Requeue,
                GetSettlement::Ack => Settlement::Ack,
                GetSettlement::Reject => Settlement::Reject,
            };
            let max_body_bytes = body_limit(it.max_body);
            Request::Get { vhost, queue: it.queue, count: it.count as usize, then, max_body_bytes }
        }
        Op::Browse(it) => {
            let (skip, count) = (it.skip, it.count as usize);
            let (queue, max_body_bytes) = (it.queue, body_limit(it.max_body));
            match it.delayed {
                true => {
                    Request::BrowseDelayed { vhost, exchange: queue, skip, count, max_body_bytes }
                }
                false => Request::Browse { vhost, queue, skip, count, max_body_bytes },
            }
        }
        Op::BrowseStream(it) => {
            let from = match it.from {
                StreamStart::First => StreamOffset::First,
                StreamStart::Last => StreamOffset::Last(it.at),
                StreamStart::Next => StreamOffset::Next,
                StreamStart::Offset => StreamOffset::Offset(it.at),
                StreamStart::Time => StreamOffset::Time { unix_ms: it.at },
                StreamStart::Age => StreamOffset::Age { ms: it.at },
            };
            let (count, max_body_bytes) = (it.count as usize, body_limit(it.max_body));
            Request::BrowseStream { vhost, queue: it.queue, from, count, max_body_bytes }
        }
        Op::PauseQueue(it) => Request::Pause { vhost, queue: it.queue, is_paused: !it.resume },
        Op::Move(it) => {
            let to = it.to.map_or(MoveTarget::Origin, MoveTarget::Queue);
            Request::Move { vhost, queue: it.queue, to, count: it.count }
        }
        Op::AdminClose(it) => {
            let connection = connection.unwrap_or(ConnectionId(u64::MAX));
            let reason = it.reason.unwrap_or("an operator said so".into());
            Request::CloseConnection { connection, reason }
        }
        _ => unreachable!("{} is no management request", op.word()),
    }
}
