//! Publishing into this broker. It needs no session, and so a local source can be acked in the same step.

use alloc::format;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use core::net::Ipv4Addr;

use super::context::LinkContext;
use super::plan::{Plan, QueuePlan};
use super::remote_target::no_queue;
use crate::access::{Bearer, Grant, Principal, Right};
use crate::context::Context;
use crate::engine::{Engine, Publication, Sender, WhenFull, check_properties, check_size};
use crate::exception::{Exception, ReplyCode, Result, raise};
use crate::host::Shortage;
use crate::host::manage::{LinkUser, Party};
use crate::log::LogIndex;
use crate::message::Draft;
use crate::topology::{QueueDefinition, Route};

pub(super) enum Outcome {
    /// It is safe once this is committed.
    Taken(LogIndex),
    /// A queue is full, and none has taken it.
    Refused,
    /// The link gets a turn when that may have changed.
    Waiting,
}

#[derive(Debug)]
pub(super) struct LocalTarget {
    user: LinkUser,
    vhost: String,
    /// The link's, to be shown as that of a connection.
    name: String,
    principal: Principal,
    /// Of the settings from which that comes.
    version: u64,
    route: Route,
    /// The size of the message that waits for memory or disk.
    waiting_bytes: Option<usize>,
}

/// As a remote broker's refusal is shown.
pub(super) fn describe(exception: Exception) -> String {
    format!("{} {}", exception.code as u16, exception.text)
}

fn principal(user: &LinkUser, vhost: &str, engine: &mut Engine) -> Result<Principal> {
    let Some(id) = engine.topology().find_vhost(vhost) else {
        raise!(NotAllowed, "vhost {vhost} not found");
    };
    let grant = match Bearer::of_link(user) {
        Some(bearer) if bearer.is_admitted(vhost) => Rc::new(Grant::of_bearer(&bearer, vhost)),
        None if engine.settings().admits(&user.name, vhost) => engine.grant(&user.name, vhost),
        _ => raise!(NotAllowed, "access to vhost '{vhost}' refused for user '{}'", user.name),
    };
    Ok(Principal::new(id, grant, None))
}

fn ensure_queue(it: &QueuePlan, principal: &Principal, engine: &mut Engine) -> Result {
    if engine.topology().find_queue(principal, &it.name)?.is_some() {
        return Ok(());
    } else if it.is_predeclared || it.name.starts_with("amq.") {
        return Err(engine.topology().no_queue(principal.vhost, &it.name));
    }
    let (name, arguments) = ((*it.name).into(), it.arguments.clone());
    let definition =
        QueueDefinition { name, durable: true, arguments, ..QueueDefinition::default() };
    let id = engine.edit().declare_queue(principal, definition)?;
    engine.renew_lease(id);
    Ok(())
}

impl LocalTarget {
    pub fn open(user: LinkUser, vhost: &str, plan: &Plan, engine: &mut Engine) -> Result<Self> {
        let principal = principal(&user, vhost, engine)?;
        if let Some(exchange) = &plan.exchange {
            principal.grant.exchange(Right::Write, exchange)?;
            if !exchange.is_empty() {
                engine.topology().exchange_named(principal.vhost, exchange.as_bytes())?;
            }
        }
        plan.target_queue.iter().try_for_each(|it| ensure_queue(it, &principal, engine))?;
        Ok(Self {
            user,
            vhost: vhost.into(),
            name: plan.name.to_string(),
            principal,
            version: engine.settings().version(),
            route: Route::default(),
            waiting_bytes: None,
        })
    }

    /// Takes up changes of permissions. Call it in each turn.
    pub fn refresh(&mut self, engine: &mut Engine) -> Result {
        if self.version != engine.settings().version() {
            self.principal = principal(&self.user, &self.vhost, engine)?;
            self.version = engine.settings().version();
        }
        Ok(())
    }

    pub fn shortage(&self, engine: &Engine) -> Option<Shortage> {
        engine.publish_block(self.waiting_bytes?, true)?.shortage(false)
    }

    /// The draft stays whole unless it is taken.
    pub fn publish(&mut self, draft: &mut Draft, lx: &mut LinkContext) -> Result<Outcome> {
        let (size_bytes, vhost) = (draft.view().record().len(), self.principal.vhost);
        check_size(draft.view().body().len() as u64, 0, &lx.cx.config)?;
        if lx.cx.engine.has_urgent_work() {
            lx.sessions.pump(lx.cx);
        }
        let has_waited = self.waiting_bytes.take().is_some();
        if lx.cx.engine.publish_block(size_bytes, has_waited).is_some() {
            self.waiting_bytes = Some(size_bytes);
            lx.schedule.wait_to_publish(lx.id, size_bytes);
            return Ok(Outcome::Waiting);
        } else if lx.cx.engine.leads_to_locked(vhost, draft.view(), &mut self.route) {
            lx.schedule.wait_until(lx.id, lx.now_ms());
            return Ok(Outcome::Waiting);
        } else if !lx.spend_on(size_bytes) {
            return Ok(Outcome::Waiting);
        }
        self.enqueue(draft, lx.cx)
    }

    fn enqueue(
        &mut self,
        draft: &mut Draft,
        Context { engine, totals, .. }: &mut Context,
    ) -> Result<Outcome> {
        check_properties(&self.principal, &draft.view().properties())?;
        draft.check_routing_headers()?;
        engine.route(&self.principal, draft, &mut self.route)?;
        let (vhost, message, targets) = (self.principal.vhost, draft.view(), &*self.route.queues);
        let peer = (Ipv4Addr::UNSPECIFIED, 0).into();
        let sender = Sender { peer, user: &self.user.name, name: &self.name, channel: 0 };
        if targets.is_empty() && message.exchange().is_empty() {
            return Err(ReplyCode::NotFound.because(no_queue(message.routing_key())));
        } else if targets.is_empty() {
            totals.unroutable_dropped += 1;
            engine.incidents().note_unroutable(&self.vhost, Some(sender), message, false);
        }
        let publication = Publication { vhost, message, targets, in_transaction: false };
        engine.note_published(publication, || Party::Client(sender.to_client()));
        let receipt =
            engine.enqueue(draft, (targets, self.route.passage().as_ref()), WhenFull::AllOrNone);
        if !receipt.is_accepted() {
            return Ok(Outcome::Refused);
        }
        totals.published += 1;
        Ok(Outcome::Taken(engine.confirm_index(receipt)))
    }
}
