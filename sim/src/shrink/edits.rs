//! Rewritings of a scenario that are likely to keep what it does.

use std::collections::BTreeMap;

use crate::scenario::op::{Publish, Wait};
use crate::scenario::{Fields, Op, Scenario, Step};

/// One wait for as long as `steps` wait, if that is fewer steps. Otherwise the first of them.
pub(super) fn time_of(steps: &[Step]) -> Option<Step> {
    let ms = steps.iter().map(|it| if let Op::Wait(wait) = &it.op { wait.ms } else { 0 }).sum();
    match steps {
        [only] => Some(only.clone()),
        _ => (ms > 0).then(|| Step::of_world(Wait { ms })),
    }
}

pub(super) fn merge_waits(scenario: &mut Scenario) {
    scenario.steps.dedup_by(|later, earlier| match (&later.op, &mut earlier.op) {
        (Op::Wait(later), Op::Wait(earlier)) => {
            earlier.ms += later.ms;
            true
        }
        _ => false,
    });
}

/// Gives the field of this name its default, if `op` has one.
pub(super) fn reset(op: &mut Op, name: &str) {
    for (_, field) in op.fields().into_iter().filter(|it| it.0 == name) {
        field.set(None).expect("every field takes its default");
    }
}

/// Makes one step, with a count, of a channel's publishes to the same place. It stands where the
/// first or the last of them did. None is moved past the message `kept_id`.
pub(super) fn merge_publishes(scenario: &mut Scenario, kept_id: Option<&str>, to_the_front: bool) {
    let mut steps = std::mem::take(&mut scenario.steps);
    if !to_the_front {
        steps.reverse();
    }
    let mut firsts = BTreeMap::new();
    for step in steps {
        if let Op::Publish(it) = &step.op {
            let route = (step.client, step.channel, it.exchange.clone(), it.key.clone());
            if kept_id.is_some()
                && [&it.id, &it.correlation_id].iter().any(|id| id.as_deref() == kept_id)
            {
                firsts.clear();
            } else if let Some(&first) = firsts.get(&route) {
                let Step { op: Op::Publish(first), .. } = &mut scenario.steps[first] else {
                    unreachable!("only publishes are noted");
                };
                let count = first.count.unwrap_or(1).saturating_add(it.count.unwrap_or(1));
                (first.count, first.id) = (Some(count), None);
                continue;
            } else {
                firsts.insert(route, scenario.steps.len());
            }
        }
        scenario.steps.push(step);
    }
    if !to_the_front {
        scenario.steps.reverse();
    }
    merge_waits(scenario);
}

/// Writes out the ids that messages get by their number, so that they keep them when others are
/// removed. A step with a count is left alone, except that the message `wanted` is taken out of it.
pub(super) fn fix_ids(scenario: &mut Scenario, wanted: Option<&str>) {
    let wanted = wanted.and_then(|id| id.strip_prefix('m')?.parse::<u32>().ok());
    let mut published = 0u32;
    for step in std::mem::take(&mut scenario.steps) {
        let publish = match &step.op {
            Op::Publish(it) => it,
            other => {
                if let Op::AdminPublish(it) = other {
                    published = published.saturating_add(it.count.unwrap_or(1));
                }
                scenario.steps.push(step);
                continue;
            }
        };
        let (first, count) = (published.saturating_add(1), publish.count.unwrap_or(1));
        published = published.saturating_add(count);
        let fixed = if count == 1 { Some(first) } else { wanted };
        let Some(fixed) =
            fixed.filter(|it| (first..=published).contains(it) && publish.id.is_none())
        else {
            scenario.steps.push(step);
            continue;
        };
        let others = |count| Publish { count: Some(count), ..publish.clone() };
        let one =
            Publish { count: None, id: Some(format!("m{fixed}")), no_id: false, ..publish.clone() };
        let parts = [others(fixed - first), one, others(published - fixed)];
        let parts = parts.into_iter().filter(|it| it.count != Some(0));
        scenario.steps.extend(parts.map(|it| Step { op: it.into(), ..step.clone() }));
    }
}
