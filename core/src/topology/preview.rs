//! Which policies would apply to a queue or an exchange after a change, and with what features.

use alloc::boxed::Box;

use super::Topology;
use super::policies::{Policy, Target};
use crate::host::manage::{PolicyEffect, PolicySpec, Rival};
use crate::ids::Destination;
use crate::queue::Features;

/// For `new` in place of the policy that has the name in `spec`. `None` if neither concerns `to`. The
/// effect on a queue's messages is left to be filled in, from the features that it would have.
pub(crate) fn preview_policy(
    topology: &Topology,
    (spec, new): (&PolicySpec, Option<&Policy>),
    to: Destination,
) -> Option<(PolicyEffect, Option<Box<Features>>)> {
    let (vhost, target, queue) = match to {
        Destination::Exchange(id) => (topology.exchange(id).vhost, Target::Exchange, None),
        Destination::Queue(id) => {
            let entry = topology.queue(id);
            (entry.vhost, Target::Queue(entry.queue_type), Some(&entry.definition))
        }
    };
    let (vhost, name) = (topology.vhost(vhost), topology.destination_name(to));
    let before = vhost.policies.applied(target, name, vhost.rules);
    let is_it = |it: &PolicySpec| it.name == spec.name;
    let matches = new.is_some_and(|it| it.applies_to(target, name, vhost.rules));
    if !matches && !before.of_kind(spec.is_operator).is_some_and(is_it) {
        return None;
    }
    let after = vhost.policies.applied_after((spec, new), target, name, vhost.rules);
    let [old_rival, new_rival] = [before, after].map(|applied| {
        let other = applied.of_kind(spec.is_operator).filter(|it| matches && !is_it(it));
        other.map(|it| Rival { name: it.name.clone(), priority: it.priority })
    });
    let effect = PolicyEffect {
        name: name.into(),
        before: before.report(),
        after: after.report(),
        displaces: old_rival.filter(|_| new_rival.is_none()),
        outranked_by: new_rival,
        queue: None,
    };
    let features = queue.and_then(|it| {
        vhost.under(after, it, vhost.own_features(it).expect("they were checked at declare"))
    });
    Some((effect, features))
}
