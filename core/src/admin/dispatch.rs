//! Sending each request where it belongs, and the short ones that belong nowhere else.

use alloc::vec::Vec;

use super::batch::Batch;
use super::job::Step;
use super::preparation::Prepared;
use super::publish::Publisher;
use super::refusals::{Result, denied, not_found};
use super::rights::Rights;
use super::{
    backup, definitions, import, life, links, listing, messages, mqtt, overview, preview, publish,
    purge, removal, search, settings, test_controls,
};
use crate::access::{Bearer, Right};
use crate::context::Context;
use crate::engine::Engine;
use crate::host::ConnectionId;
use crate::host::manage::{
    Actor, Answer, Definition, NewMessage, Request, SettingKey, Source, UserSpec,
};
use crate::ids::{QueueId, VhostId};
use crate::links::Links;
use crate::session::{Sessions, diagnose};
use crate::topology::{Topology, not_default};

/// An import's definitions go to `leftovers`, since even freeing them may take long.
pub(super) fn dispatch(
    actor: Actor,
    request: Request,
    prepared: Prepared,
    leftovers: &mut Vec<Vec<Definition>>,
    sessions: &mut Sessions,
    all_links: &mut Links,
    cx: &mut Context,
) -> Result<Step> {
    let engine = &mut cx.engine;
    if request == Request::WhoAmI {
        return who_am_i(actor, engine).map(|it| Step::Done(Answer::User(it)));
    }
    let rights = &Rights::of(actor, engine)?;
    let may_see = |user: &str| rights.sees_connections_of(user);
    match request {
        Request::WhoAmI => unreachable!("it needs no tag, and was answered above"),
        Request::Overview => {
            Ok(Step::Done(Answer::Overview(overview::overview(rights, sessions, cx))))
        }
        Request::Settings { kind, vhost } => settings::list(rights, kind, vhost.as_deref(), engine),
        Request::Setting(key) => settings::get(rights, &key, engine),
        Request::Authorize { vhost, need } => {
            rights.authorize(&vhost, &need, engine).map(|()| Step::Done(Answer::Done))
        }
        Request::Exchanges(scope) => listing::exchanges(rights, &scope, engine),
        Request::Queues(scope) => listing::queues(rights, &scope, engine),
        Request::Bindings(scope) => listing::bindings(rights, &scope, engine),
        Request::Connections(scope) => listing::connections(rights, &scope, sessions, engine),
        Request::Consumers(scope) => listing::consumers(rights, &scope, sessions, engine),
        Request::MqttSessions(scope) => mqtt::sessions(rights, &scope, sessions, engine),
        Request::MqttCounts => mqtt::counts(rights, sessions, engine),
        Request::Links { vhost } => links::list(rights, vhost.as_deref(), all_links, cx),
        Request::Export { vhost } => listing::export(rights, vhost, engine),
        Request::Diagnose { vhost, queue } => {
            let id = any_queue(engine.topology(), rights.visible_vhost(&vhost, engine)?, &queue)?;
            let mut diagnosis = diagnose(sessions, id, &may_see, cx);
            links::add_to_diagnosis(&mut diagnosis, id, rights, all_links, cx);
            Ok(Step::Done(Answer::Diagnosis(diagnosis)))
        }
        Request::Unacked { vhost, queue } => {
            let id = any_queue(engine.topology(), rights.visible_vhost(&vhost, engine)?, &queue)?;
            Ok(Step::Done(Answer::Unacked(sessions.unacked_reports(
                id,
                may_see,
                cx.now.monotonic_ms,
            ))))
        }
        Request::Trace { vhost, exchange, routing_key, headers } => publish::explain(
            rights.visible_vhost(&vhost, engine)?,
            &exchange,
            &routing_key,
            &headers,
            engine,
        ),
        Request::Incidents { vhost } => overview::incidents(rights, vhost.as_deref(), engine),
        Request::Life { vhost, id } => life::start(rights, &vhost, id, engine),
        Request::PreviewPolicy { policy, is_deletion } => {
            preview::start(rights, policy, is_deletion, engine)
        }

        Request::Put(definition) => {
            let created = match definition {
                Definition::Setting(setting) => {
                    settings::put(rights, setting, prepared, sessions, cx)?
                }
                Definition::Exchange(spec) => {
                    let principal = rights.principal(&spec.vhost, engine)?;
                    definitions::put_exchange(engine, &principal, &spec)?
                }
                Definition::Queue(spec) => {
                    let principal = rights.principal(&spec.vhost, engine)?;
                    definitions::put_queue(engine, &principal, &spec)?
                }
                Definition::Binding(spec) => {
                    let principal = rights.principal(&spec.vhost, engine)?;
                    definitions::bind(engine, &principal, &spec)?
                }
            };
            Ok(Step::Durable(Answer::Put { created }))
        }
        Request::Import(definitions) => {
            rights.need_administrator()?;
            let answer = import::import(&definitions, prepared, sessions, cx);
            leftovers.push(definitions);
            answer.map(Step::Durable)
        }
        Request::Replace { key, old, new } => {
            settings::replace(rights, &key, old, (new, prepared), sessions, cx)
        }
        Request::DeleteSetting(key) => settings::delete(rights, &key, sessions, cx),
        Request::DeleteExchange { vhost, name, if_unused } => {
            let principal = rights.principal(&vhost, engine)?;
            // The right is checked first, so that a refusal does not tell what exists.
            principal.grant.exchange(Right::Configure, not_default(&name)?)?;
            engine.topology().exchange_named(principal.vhost, name.as_bytes())?;
            engine.edit().delete_exchange(&principal, &name, if_unused)?;
            Ok(Step::Durable(Answer::Done))
        }
        Request::DeleteQueue { vhost, name, if_unused, if_empty } => {
            let principal = rights.principal(&vhost, engine)?;
            principal.grant.queue(Right::Configure, &name)?;
            let id = any_queue(engine.topology(), principal.vhost, &name)?;
            Ok(Step::Durable(Answer::Count(engine.edit().delete_queue(id, if_unused, if_empty)?)))
        }
        Request::Unbind(spec) => {
            let principal = rights.principal(&spec.vhost, engine)?;
            definitions::unbind(engine, &principal, &spec)?;
            Ok(Step::Durable(Answer::Done))
        }
        Request::Purge { vhost, queue, count } => {
            let id = rights.consumable_queue(&vhost, &queue, "a purge", engine)?;
            Ok(match count {
                Some(count) => purge::first(id, count, engine),
                None => Step::Durable(Answer::Count(engine.purge(id))),
            })
        }
        Request::Pause { vhost, queue, is_paused } => {
            let principal = rights.principal(&vhost, engine)?;
            principal.grant.queue(Right::Configure, &queue)?;
            let id = any_queue(engine.topology(), principal.vhost, &queue)?;
            engine.edit().pause(id, is_paused);
            Ok(Step::Durable(Answer::Done))
        }
        Request::DeleteMqttSession { vhost, client_id } => {
            mqtt::delete(rights, &vhost, &client_id, sessions, cx)
        }
        Request::ControlLink { vhost, component, name, control } => {
            let key = SettingKey::Parameter { vhost, component, name };
            links::control(rights, &key, control, all_links, cx)
        }
        Request::CloseConnection { connection, reason } => {
            close_connection(rights, connection, &reason, sessions, cx)
        }

        Request::Publish { vhost, exchange, routing_key, properties, body } => {
            let message = NewMessage { exchange, routing_key, properties, body };
            Publisher::new(rights, &vhost, sessions, cx)?.publish_one(&message)
        }
        Request::PublishMany { vhost, into, messages } => {
            Publisher::new(rights, &vhost, sessions, cx)?.publish_many(into.as_deref(), &messages)
        }
        Request::Get { vhost, queue, count, then, max_body_bytes } => {
            let id = rights.consumable_queue(&vhost, &queue, "a get", engine)?;
            let batch = Batch::new(id, count, max_body_bytes, engine);
            Ok(messages::get(id, then, rights.party(), batch))
        }
        Request::Browse { vhost, queue, skip, count, max_body_bytes } => {
            let id = rights.readable_queue(&vhost, &queue, engine)?;
            Ok(messages::browse(id, skip, Batch::new(id, count, max_body_bytes, engine)))
        }
        Request::BrowseStream { vhost, queue, from, count, max_body_bytes } => {
            let id = rights.readable_queue(&vhost, &queue, engine)?;
            messages::browse_stream(id, from, Batch::new(id, count, max_body_bytes, engine), engine)
        }
        Request::BrowseDelayed { vhost, exchange, skip, count, max_body_bytes } => Ok(match rights
            .readable_delay_queue(
            &vhost, &exchange, engine,
        )? {
            Some(id) => messages::browse(id, skip, Batch::new(id, count, max_body_bytes, engine)),
            None => Step::Done(Answer::Messages([].into())),
        }),
        Request::Search { vhost, source, selection, count, max_body_bytes } => {
            let id = match source {
                Source::Queue(name) => Some(rights.readable_queue(&vhost, &name, engine)?),
                Source::DelayedExchange(name) => {
                    rights.readable_delay_queue(&vhost, &name, engine)?
                }
            };
            match id {
                Some(id) => search::start(id, selection, (count, max_body_bytes), cx),
                None => Ok(Step::Done(Answer::Found(Default::default()))),
            }
        }
        Request::Move { vhost, queue, to, count } => {
            removal::start(rights, (&vhost, &queue), None, (Some(to), count), cx)
        }
        Request::Remove { vhost, queue, selection, to, count } => {
            removal::start(rights, (&vhost, &queue), Some(selection), (to, count), cx)
        }
        Request::Ack { vhost, queue, ids } => removal::ack(rights, (&vhost, &queue), ids, cx),
        Request::BeginBackup { id } => backup::begin(rights, id, engine),
        Request::EndBackup { id } => backup::end(rights, id, engine),
        Request::Reconfigure(_) if rights.user.is_some() => Err(denied("only the host may")),
        Request::Reconfigure(live) => {
            cx.config = cx.config.with_live_settings(live);
            cx.engine.reconfigure(&cx.config);
            sessions.reconfigure(cx);
            Ok(Step::Done(Answer::Done))
        }
        Request::Test(control) => test_controls::handle(rights, control, sessions, cx),
    }
}

fn who_am_i(actor: Actor, engine: &Engine) -> Result<UserSpec> {
    let found = match actor {
        Actor::Host => None,
        Actor::User(name) => engine.settings().user(&name).cloned(),
        Actor::Bearer(token) => {
            let bearer = Bearer::new(token);
            Some(UserSpec { tags: bearer.tags(), name: bearer.token.user, password: None })
        }
    };
    found.ok_or_else(|| not_found("there is no such user"))
}

/// A queue, even if it is exclusive.
fn any_queue(topology: &Topology, vhost: VhostId, name: &str) -> Result<QueueId> {
    Ok(topology.find_any_queue(vhost, name).ok_or_else(|| topology.no_queue(vhost, name))?)
}

fn close_connection(
    rights: &Rights,
    connection: ConnectionId,
    reason: &str,
    sessions: &mut Sessions,
    cx: &mut Context,
) -> Result<Step> {
    let (id, user, vhost) =
        sessions.find_open(connection).ok_or_else(|| not_found("there is no such connection"))?;
    if !rights.owns_connection(user, vhost) {
        rights.need_administrator()?;
    }
    sessions.close(id, reason, cx);
    Ok(Step::Done(Answer::Done))
}
