//! What a change of policy would do to each queue and exchange, without making it.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::job::{Job, JobContext, SLICE, Step};
use super::refusals::{Result, invalid, not_found};
use super::rights::Rights;
use crate::engine::{CompiledSetting, Engine, Wait, spend};
use crate::host::manage::{
    Answer, Overflow, PolicyEffect, PolicySpec, QueueEffect, QueueTerms, Setting,
};
use crate::ids::{Destination, QueueId};
use crate::queue::{Features, Queue};
use crate::topology::{Policy, preview_policy};

/// So many policies of the vhost count for one more object in a slice.
const POLICIES_PER_COST: usize = 8;

pub(super) fn start(
    rights: &Rights,
    spec: PolicySpec,
    is_deletion: bool,
    engine: &Engine,
) -> Result<Step> {
    let (setting, topology) = (Setting::Policy(spec.clone()), engine.topology());
    rights.check_change(&setting.key(), engine)?;
    let exists = engine.settings().get(&setting.key()).is_some();
    let new = match (is_deletion, exists) {
        (true, true) => None,
        (true, false) => return Err(not_found("Object Not Found")),
        (false, _) => {
            let compiled = CompiledSetting::new(setting.clone()).map_err(invalid)?;
            engine.settings().check(&setting).map_err(invalid)?;
            if !exists {
                topology.check_room_for_policy(&spec).map_err(invalid)?;
            }
            compiled.policy
        }
    };
    let vhost = rights.visible_vhost(&spec.vhost, engine).map_err(invalid)?;
    let cost = 1 + topology.vhost(vhost).policy_count() / POLICIES_PER_COST;
    let untried = topology.named_in(vhost).collect();
    Ok(Step::Start(Box::new(Preview { spec, new, cost, untried, effects: Vec::new() })))
}

#[derive(Debug)]
struct Preview {
    spec: PolicySpec,
    new: Option<Policy>,
    /// Of each object.
    cost: usize,
    untried: Vec<Destination>,
    effects: Vec<PolicyEffect>,
}

impl Job for Preview {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let (engine, topology, mut slice) = (&*cx.engine, cx.engine.topology(), SLICE);
        while slice > 0
            && let Some(to) = self.untried.pop()
        {
            spend(&mut slice, self.cost);
            if !topology.exists(to) {
                continue;
            }
            let queue = if let Destination::Queue(id) = to { Some(id) } else { None };
            if let Some(new) = &self.new {
                new.try_match(queue.is_some(), topology.destination_name(to)).map_err(invalid)?;
            }
            let found = preview_policy(topology, (&self.spec, self.new.as_ref()), to);
            self.effects.extend(found.map(|(effect, features)| {
                let after = features.as_deref();
                PolicyEffect { queue: queue.map(|id| effect_on(id, after, engine)), ..effect }
            }));
        }
        if !self.untried.is_empty() {
            return Ok(Step::Wait(Wait::Tick));
        }
        self.effects.sort_unstable_by(|a, b| {
            (a.queue.is_none(), &a.name).cmp(&(b.queue.is_none(), &b.name))
        });
        Ok(Step::Done(Answer::PolicyEffects(mem::take(&mut self.effects))))
    }
}

fn effect_on(id: QueueId, features: Option<&Features>, engine: &Engine) -> QueueEffect {
    let after = features.map(Features::terms).unwrap_or_default();
    let (queue, topology) = (engine.queue(id), engine.topology());
    let is_missing = |name: &[u8]| {
        !name.is_empty() && topology.find_exchange(topology.queue(id).vhost, name).is_none()
    };
    let (over_limit, is_estimate) = over_limit(queue, &after);
    let refuses = |terms: &QueueTerms, is_full| is_full && terms.overflow != Overflow::DropHead;
    QueueEffect {
        before: queue.terms(),
        is_stream: queue.is_stream(),
        consumers: queue.consumer_count(),
        ready_messages: queue.ready_messages(),
        all_messages: queue.all_messages(),
        over_limit,
        is_estimate,
        begins_to_refuse: refuses(&after, queue.is_full_with(features))
            && !refuses(&queue.terms(), queue.is_full()),
        lacks_dead_letter_exchange: after.dead_letter_exchange.as_deref().is_some_and(is_missing),
        after,
    }
}

/// How many messages must go, and whether their sizes decide that.
fn over_limit(queue: &Queue, terms: &QueueTerms) -> (u64, bool) {
    if terms.overflow != Overflow::DropHead {
        return (0, false);
    }
    let (count, bytes) = (queue.ready_messages(), queue.ready_bytes());
    let by_count = count.saturating_sub(terms.max_length.unwrap_or(u64::MAX));
    let surplus_bytes = bytes.saturating_sub(terms.max_length_bytes.unwrap_or(u64::MAX));
    let by_bytes = (u128::from(surplus_bytes) * u128::from(count)).div_ceil(bytes.max(1).into());
    // A stream keeps its newest message whatever the limit.
    let most = count.saturating_sub(queue.is_stream().into());
    (by_count.max(by_bytes as u64).min(most), surplus_bytes > 0 && by_count < most)
}
