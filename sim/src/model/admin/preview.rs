//! What a change of policy would do, found by making it to a copy of the settings.

use leveret_core::manage::RefusalKind::{Invalid, NotFound};
use leveret_core::manage::*;
use leveret_core::wire::Table;

use super::rights::{AdminResult, Operator, ensure};
use super::settings;
use crate::model::arguments::Arguments;
use crate::model::engine::{Access, Engine, Queue, is_refusing, terms};

pub(super) fn policy_report(
    access: &Access<'_>,
    vhost: &str,
    kinds: &[&str],
    name: &str,
) -> PolicyReport {
    let found = access.policies(vhost, kinds, name);
    let [operator_policy, policy] = found.map(|it| it.map(|it| it.name.clone()));
    let definitions = found.map(|it| it.map_or(Table::default(), |it| it.definition.view()));
    PolicyReport { policy, operator_policy, effective_definition: Arguments::merge(definitions) }
}

/// `over_limit` is exact here, and the broker may estimate it where `is_estimate` says so.
pub(super) fn preview(
    operator: Operator<'_>,
    policy: &PolicySpec,
    is_deletion: bool,
    engine: &Engine<'_>,
) -> AdminResult<Vec<PolicyEffect>> {
    let (setting, vhost) = (Setting::Policy(policy.clone()), &*policy.vhost);
    operator.may_change(&setting.key(), engine)?;
    let (before, mut after) = (engine.access(), engine.access().clone());
    if is_deletion {
        ensure(after.remove_with_dependents(&setting.key()), NotFound)?;
    } else {
        ensure(settings::is_valid(&setting) && engine.topology().has_vhost(vhost), Invalid)?;
        after.put(&setting);
    }
    let effect = |kinds: &[&str], name: &str, queue: Option<&Queue<'_>>| {
        let [old, new] = [before, &after]
            .map(|it| it.policies(vhost, kinds, name)[usize::from(!policy.is_operator)]);
        let is_this = |it: Option<&PolicySpec>| it.is_some_and(|it| it.name == policy.name);
        let rival = |it: &PolicySpec| Rival { name: it.name.clone(), priority: it.priority };
        let fits = !is_deletion && after.policy_fits(policy, kinds, name);
        (fits || is_this(old)).then(|| PolicyEffect {
            name: name.into(),
            before: policy_report(before, vhost, kinds, name),
            after: policy_report(&after, vhost, kinds, name),
            displaces: old.filter(|_| is_this(new) && !is_this(old)).map(rival),
            outranked_by: new.filter(|_| fits && !is_this(new)).map(rival),
            queue: queue.map(|it| {
                queue_effect(it, after.with_policies(it.arguments, vhost, kinds, name), engine)
            }),
        })
    };
    let queues = engine.named_queues(vhost);
    let of_queues =
        queues.filter_map(|it| effect(&it.arguments.policy_targets(), &it.name, Some(it)));
    let exchanges = engine.topology()[vhost].exchanges.keys();
    Ok(of_queues.chain(exchanges.filter_map(|it| effect(&["exchanges"], it, None))).collect())
}

fn queue_effect(queue: &Queue<'_>, arguments: Arguments<'_>, engine: &Engine<'_>) -> QueueEffect {
    let (after, is_stream) = (terms(arguments), queue.stream.is_some());
    let mut sizes = queue.limited_sizes();
    let bytes = |sizes: &[usize]| sizes.iter().sum::<usize>();
    let drops = is_stream || arguments.overflow() == "drop-head";
    let is_estimate = drops && after.max_length_bytes.is_some_and(|max| bytes(&sizes) as u64 > max);
    let mut over_limit = 0;
    // A stream keeps its last message, however large.
    while drops
        && sizes.len() > is_stream.into()
        && arguments.is_too_much(sizes.len(), bytes(&sizes))
    {
        sizes.remove(0);
        over_limit += 1;
    }
    let exists = |name: &Vec<u8>| {
        let all = &engine.topology()[queue.vhost].exchanges;
        name.is_empty() || all.contains_key(&*String::from_utf8_lossy(name))
    };
    QueueEffect {
        before: terms(queue.arguments),
        is_stream,
        consumers: queue.consumers.len(),
        ready_messages: queue.ready_count() as u64,
        all_messages: queue.live_count() as u64,
        over_limit,
        is_estimate,
        begins_to_refuse: is_refusing(queue, arguments) && !is_refusing(queue, queue.arguments),
        lacks_dead_letter_exchange: !after.dead_letter_exchange.iter().all(exists),
        after,
    }
}
