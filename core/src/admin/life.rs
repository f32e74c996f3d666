//! Looking up what has become of a message, as far as the asker may know.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::job::{Job, JobContext, SLICE, Step};
use super::refusals::{Result, not_found};
use super::rights::Rights;
use crate::access::{Principal, Right};
use crate::engine::{Engine, Wait};
use crate::host::manage::{Answer, LifeEvent, LifeReport, LifeStep, Party, Place};
use crate::tracing::Lookup;

/// How many steps are looked at in one slice.
const SLICE_STEPS: usize = 8 * SLICE;

pub(super) fn start(
    rights: &Rights,
    vhost: &str,
    id: Vec<u8>,
    engine: &mut Engine,
) -> Result<Step> {
    let principal = rights.principal(vhost, engine)?;
    let lookup = Lookup::new(principal.vhost, id);
    let asker = Asker { principal, sees_everyone: rights.sees_all_connections() };
    Ok(Step::Start(Box::new(Life { vhost: vhost.into(), asker, lookup, steps: Vec::new() })))
}

#[derive(Debug)]
struct Asker {
    principal: Principal,
    sees_everyone: bool,
}

impl Asker {
    fn is(&self, party: &Party) -> bool {
        let user = match party {
            Party::Client(client) => Some(&client.user),
            Party::Operator(user) => user.as_ref(),
            Party::Hidden => None,
        };
        user.is_some_and(|it| it == self.principal.user())
    }

    /// A step is shown to whoever could have got the message there, and a publish to its publisher too.
    fn may_see(&self, LifeStep { place, event, .. }: &LifeStep) -> bool {
        let grant = &self.principal.grant;
        match (place, event) {
            (_, LifeEvent::Published { by, route, .. }) => {
                self.is(by) || grant.may_read_key(&route.exchange, &route.routing_key)
            }
            (Place::Queue(name), _) => grant.queue(Right::Read, name).is_ok(),
            (Place::Exchange(name) | Place::DelayedExchange(name), _) => {
                grant.exchange(Right::Read, name).is_ok()
            }
        }
    }

    fn hide_others(&self, event: &mut LifeEvent) {
        let (party, tag) = match event {
            LifeEvent::Published { by, .. }
            | LifeEvent::Moved { by, .. }
            | LifeEvent::Deleted { by } => (by, None),
            LifeEvent::Delivered { to, consumer_tag, .. } => (to, consumer_tag.as_mut()),
            _ => return,
        };
        if !self.sees_everyone && !self.is(party) {
            **party = Party::Hidden;
            tag.into_iter().for_each(|it| *it = Box::default());
        }
    }
}

#[derive(Debug)]
struct Life {
    vhost: Box<str>,
    asker: Asker,
    lookup: Lookup,
    /// Newest first.
    steps: Vec<LifeStep>,
}

impl Job for Life {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let Self { vhost, asker, lookup, steps } = self;
        if cx.engine.topology().find_vhost(vhost) != Some(lookup.vhost) {
            return Err(not_found(format_args!("there is no vhost '{vhost}'")));
        }
        let has_more = cx.engine.tracer().look_up(lookup, SLICE_STEPS, |step| {
            steps.extend(asker.may_see(&step).then_some(step));
        });
        let is_cut = steps.len() > LifeReport::MAX_STEPS;
        if has_more && !is_cut {
            return Ok(Step::Wait(Wait::Tick));
        }
        steps.truncate(LifeReport::MAX_STEPS);
        steps.reverse();
        steps.iter_mut().for_each(|it| asker.hide_others(&mut it.event));
        Ok(Step::Done(Answer::Life(LifeReport {
            steps: mem::take(steps),
            is_cut,
            since_ms: cx.engine.tracer().forgotten_ms().max(cx.engine.incidents().started_ms()),
            is_tracing: cx.engine.topology().vhost(lookup.vhost).may_trace(),
        })))
    }
}
