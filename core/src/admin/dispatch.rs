//! Sending each request where it belongs, and the short ones that belong nowhere else.

use alloc::vec::Vec;

use super::rights::Rights;
use super::{Desk, Result, Step, definitions, messages, not_found};
use crate::access::Right;
use crate::connection::not_default;
use crate::host::ConnectionId;
use crate::host::manage::*;
use crate::vhost::{QueueId, VhostId};

impl Desk<'_> {
    pub(super) fn dispatch(&mut self, actor: Actor, request: Request) -> Result {
        if let (Request::WhoAmI, Actor::User(name)) = (&request, &actor)
            && let Some(user) = self.cx.vhosts.settings.user(name)
        {
            return Ok(Step::Done(Answer::User(user.clone())));
        } else if request == Request::WhoAmI {
            return Err(not_found("there is no such user"));
        }
        let vhosts = &mut self.cx.vhosts;
        let rights = &Rights::of(actor, vhosts)?;
        match request {
            Request::WhoAmI => unreachable!("it needs no tag, and was answered above"),
            Request::Overview => Ok(Step::Done(Answer::Overview(self.overview(rights)))),
            Request::Settings { kind, vhost } => self.list_settings(rights, kind, vhost.as_deref()),
            Request::Setting(key) => self.get_setting(rights, &key),
            Request::Authorize { vhost, need } => {
                rights.authorize(&vhost, &need, vhosts).map(|()| Step::Done(Answer::Done))
            }
            Request::Exchanges(scope) => self.list_exchanges(rights, &scope),
            Request::Queues(scope) => self.list_queues(rights, &scope),
            Request::Bindings(scope) => self.list_bindings(rights, &scope),
            Request::Connections(scope) => self.list_connections(rights, &scope),
            Request::Consumers(scope) => self.list_consumers(rights, &scope),
            Request::Export { vhost } => self.export(rights, vhost),
            Request::Diagnose { vhost, queue } => {
                let vhost = rights.visit(&vhost, vhosts)?;
                let id = self.any_queue(vhost, &queue)?;
                let may_see = |user: &str| rights.sees_connections_of(user);
                Ok(Step::Done(Answer::Diagnosis(self.connections.diagnose(id, &may_see, self.cx))))
            }
            Request::Unacked { vhost, queue } => {
                let vhost = rights.visit(&vhost, vhosts)?;
                let id = self.any_queue(vhost, &queue)?;
                let is_visible = |user: &str| rights.sees_connections_of(user);
                let found = self.connections.unacked_reports(id, is_visible, self.cx);
                Ok(Step::Done(Answer::Unacked(found)))
            }
            Request::Trace { vhost, exchange, routing_key, headers } => {
                self.trace(rights, &vhost, &exchange, &routing_key, &headers)
            }
            Request::Incidents { vhost } => {
                let scope = rights.scope(vhost.as_deref(), vhosts)?;
                let is_wanted =
                    |name: &str| vhosts.find_vhost(name).is_some_and(|id| scope.contains(&id));
                let mut found = self.cx.incidents.report(is_wanted);
                found.retain(|it| it.client.iter().all(|it| rights.sees_connections_of(&it.user)));
                found.extend(vhosts.losses.report(is_wanted));
                found.sort_by_key(|it| core::cmp::Reverse(it.at_ms));
                Ok(Step::Done(Answer::Incidents(found)))
            }

            Request::Put(definition) => {
                let created = match definition {
                    Definition::Setting(setting) => self.put_setting(rights, setting)?,
                    Definition::Exchange(spec) => {
                        let (vhost, grant) = rights.enter(&spec.vhost, vhosts)?;
                        definitions::put_exchange(vhosts, vhost, &grant, &spec)?
                    }
                    Definition::Queue(spec) => {
                        let (vhost, grant) = rights.enter(&spec.vhost, vhosts)?;
                        definitions::put_queue(vhosts, vhost, &grant, &spec)?
                    }
                    Definition::Binding(spec) => {
                        let (vhost, grant) = rights.enter(&spec.vhost, vhosts)?;
                        definitions::bind(vhosts, vhost, &grant, &spec)?
                    }
                };
                Ok(Step::Durable(Answer::Put { created }))
            }
            Request::Import(definitions) => {
                rights.need_administrator()?;
                self.import(definitions).map(Step::Durable)
            }
            Request::Replace { key, old, new } => self.replace_setting(rights, &key, old, new),
            Request::DeleteSetting(key) => self.delete_setting(rights, &key),
            Request::DeleteExchange { vhost, name, if_unused } => {
                let (vhost, grant) = rights.enter(&vhost, vhosts)?;
                grant.exchange(Right::Configure, not_default(&name)?)?;
                vhosts.exchange_named(vhost, name.as_bytes())?;
                vhosts.delete_exchange(vhost, &name, if_unused)?;
                Ok(Step::Durable(Answer::Done))
            }
            Request::DeleteQueue { vhost, name, if_unused, if_empty } => {
                let (vhost, grant) = rights.enter(&vhost, vhosts)?;
                grant.queue(Right::Configure, &name)?;
                let id = self.any_queue(vhost, &name)?;
                Ok(Step::Durable(Answer::Count(
                    self.cx.vhosts.delete_queue(id, if_unused, if_empty)?,
                )))
            }
            Request::Unbind(spec) => {
                let (vhost, grant) = rights.enter(&spec.vhost, vhosts)?;
                definitions::unbind(vhosts, vhost, &grant, &spec)?;
                Ok(Step::Durable(Answer::Done))
            }
            Request::Purge { vhost, queue, count } => {
                let id = self.readable_queue(rights, &vhost, &queue)?;
                Ok(match count {
                    Some(count) => super::purge::first(id, count, &self.cx.vhosts),
                    None => Step::Durable(Answer::Count(self.cx.vhosts.purge(id))),
                })
            }
            Request::CloseConnection { connection, reason } => {
                self.close_connection(rights, connection, &reason)
            }

            Request::Publish { vhost, exchange, routing_key, properties, body } => {
                self.publish(rights, &vhost, &exchange, &routing_key, &properties, &body)
            }
            Request::Get { vhost, queue, count, then, max_body_bytes } => {
                let id = self.readable_queue(rights, &vhost, &queue)?;
                Ok(messages::get(id, then, count, max_body_bytes))
            }
            Request::Browse { vhost, queue, skip, count, max_body_bytes } => {
                let id = self.readable_queue(rights, &vhost, &queue)?;
                Ok(messages::browse(id, skip, count, max_body_bytes))
            }
            Request::BrowseDelayed { vhost, exchange, skip, count, max_body_bytes } => {
                let (vhost, grant) = rights.enter(&vhost, vhosts)?;
                grant.exchange(Right::Read, &exchange)?;
                Ok(match vhosts.delay_queue(vhosts.exchange_named(vhost, exchange.as_bytes())?) {
                    Some(id) => messages::browse(id, skip, count, max_body_bytes),
                    None => Step::Done(Answer::Messages([].into())),
                })
            }
            Request::Move { vhost, queue, to, count } => {
                self.start_move(rights, &vhost, &queue, to, count)
            }
            Request::Test(control) => self.control(rights, control),
        }
    }

    /// A queue, even if it is exclusive.
    fn any_queue(&self, vhost: VhostId, name: &str) -> Result<QueueId> {
        let vhosts = &self.cx.vhosts;
        Ok(vhosts
            .peek_queue(vhost, name)
            .map_or_else(|| vhosts.queue_named(vhost, name, None), Ok)?)
    }

    pub(super) fn readable_queue(
        &mut self,
        rights: &Rights,
        vhost: &str,
        name: &str,
    ) -> Result<QueueId> {
        let (vhost, grant) = rights.enter(vhost, &mut self.cx.vhosts)?;
        grant.queue(Right::Read, name)?;
        Ok(self.cx.vhosts.queue_named(vhost, name, None)?)
    }

    fn overview(&self, rights: &Rights) -> Overview {
        let (cx, vhosts) = (&*self.cx, &self.cx.vhosts);
        let mut reports = vhosts.vhost_reports();
        self.connections.count_into(&mut reports);
        let mut traffic = vhosts.past_traffic();
        let mut discards = vhosts.past_discards();
        for report in reports.values() {
            traffic += report.traffic;
            discards += report.discards;
        }
        let visible = vhosts.vhosts().filter(|(name, _)| rights.sees(name, vhosts));
        let visible: Vec<_> = visible.filter_map(|(_, id)| reports.remove(id)).collect();
        let (totals, traffic, discards, queue_churn) = match reports.is_empty() {
            true => (cx.totals, traffic, discards, vhosts.queue_churn()),
            false => Default::default(),
        };
        Overview {
            vhosts: visible,
            totals: Totals { blocked_ms: cx.blocked_ms(), ..totals },
            queue_churn,
            traffic,
            discards,
            memory_bytes: cx.meter.used_bytes(),
            memory_limit_bytes: cx.config.memory_limit_bytes,
            disk_free_bytes: vhosts.store().map(|it| it.free_bytes()),
            disk_free_limit_bytes: cx.config.storage.as_ref().map(|it| it.free_limit_bytes),
            shortage: cx.current_shortage(),
        }
    }

    fn close_connection(&mut self, rights: &Rights, id: ConnectionId, reason: &str) -> Result {
        let found =
            self.connections.key(id).and_then(|key| Some((key, self.connections.open_one(key)?)));
        let (key, connection) = found.ok_or_else(|| not_found("there is no such connection"))?;
        if !rights.is(connection.identity().0) {
            rights.need_administrator()?;
        }
        self.connections.close(key, reason, self.cx);
        Ok(Step::Done(Answer::Done))
    }
}
