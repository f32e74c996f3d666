//! What a change of policy does, in sentences that the command line and the console share.

use std::collections::BTreeMap;

use leveret_core::manage::*;
use serde_json::{Value, json};

use super::words::{amount, span};

/// How many queues or exchanges a sentence names.
const MAX_NAMES: usize = 5;
/// How many are listed in `effects`. The counts and the sentences cover all.
const MAX_LISTED: usize = 1_000;

/// A queue, with what the change does to it.
type Affected<'a> = (&'a str, &'a QueueEffect);

pub(super) struct Preview<'a> {
    policy: &'a PolicySpec,
    is_deletion: bool,
    effects: &'a [PolicyEffect],
    remarks: Vec<Value>,
}

impl<'a> Preview<'a> {
    pub fn render(policy: &'a PolicySpec, is_deletion: bool, effects: &'a [PolicyEffect]) -> Value {
        let mut preview = Self { policy, is_deletion, effects, remarks: Vec::new() };
        preview.reach();
        preview.rivals();
        preview.lengths();
        preview.expiry();
        preview.ttl();
        preview.dead_letters();
        preview.federation();

        let reached = effects.iter().filter(|it| preview.is_in_force(&it.after));
        let queues = reached.clone().filter(|it| it.queue.is_some()).count();
        let mut listed: Vec<_> = effects.iter().collect();
        listed.sort_by_key(|it| std::cmp::Reverse(it.queue.as_ref().map(|it| it.over_limit)));
        json!({
            "queues": queues, "exchanges": reached.count() - queues,
            "messages_over_limit": preview.queues().map(|it| it.1.over_limit).sum::<u64>(),
            "effects": listed.iter().take(MAX_LISTED).map(|it| preview.effect(it)).collect::<Value>(),
            "remarks": preview.remarks,
        })
    }

    fn effect(&self, effect: &PolicyEffect) -> Value {
        let mut entry = json!({
            "name": effect.name, "kind": if effect.queue.is_some() { "queue" } else { "exchange" },
            "policy_before": self.in_force(&effect.before), "policy_after": self.in_force(&effect.after),
        });
        if let Some(queue) = &effect.queue {
            entry["messages"] = queue.all_messages.into();
            entry["messages_over_limit"] = queue.over_limit.into();
        }
        entry
    }

    /// Of the same kind as the one that changes.
    fn in_force<'r>(&self, report: &'r PolicyReport) -> Option<&'r str> {
        if self.policy.is_operator { &report.operator_policy } else { &report.policy }.as_deref()
    }

    fn is_in_force(&self, report: &PolicyReport) -> bool {
        self.in_force(report) == Some(&self.policy.name)
    }

    fn queues(&self) -> impl Iterator<Item = Affected<'a>> + use<'a> {
        self.effects.iter().filter_map(|it| Some((&*it.name, it.queue.as_ref()?)))
    }

    /// The queues for which `key` gives something, grouped by that.
    fn queues_by<K: Ord>(
        &self,
        key: impl Fn(&'a QueueEffect) -> Option<K>,
    ) -> BTreeMap<K, Vec<Affected<'a>>> {
        group(self.queues(), |it| key(it.1))
    }

    /// `is_warning` if messages can be lost or refused, or if it is likely to surprise.
    fn say(&mut self, code: &str, is_warning: bool, sentence: String) {
        self.remarks.push(json!({"code": code, "warning": is_warning, "sentence": sentence}));
    }

    fn reach(&mut self) {
        let effects = self.effects.iter();
        let reached: Vec<_> = effects.clone().filter(|it| self.is_in_force(&it.after)).collect();
        let left =
            effects.filter(|it| self.is_in_force(&it.before) && !self.is_in_force(&it.after));
        let left = group(left, |it| Some(self.in_force(&it.after)));
        if !reached.is_empty() {
            let why = if self.policy.pattern.is_empty() {
                " An empty pattern matches every name."
            } else {
                ""
            };
            self.say("applies", false, format!("It applies to {}.{why}", objects(&reached)));
        } else if !self.is_deletion || left.is_empty() {
            self.say("applies_to_nothing", false, "It applies to nothing that exists now.".into());
        }
        for (successor, effects) in left {
            let then = successor.map_or("No other policy takes over there.".into(), |it| {
                format!("The policy '{it}' takes over there.")
            });
            self.say(
                "stops_applying",
                false,
                format!("It stops applying to {}. {then}", objects(&effects)),
            );
        }
    }

    fn rivals(&mut self) {
        let rival = |it: &'a Option<Rival>| it.as_ref().map(|it| (&*it.name, it.priority));
        let (own, is_deletion) = (self.policy.priority, self.is_deletion);
        let why = |priority: i64| match priority == own {
            true => format!("Both have the priority {own}, so the name that sorts first wins."),
            false => format!("That has the priority {priority}, and this one {own}."),
        };
        let effects = self.effects.iter().filter(|_| !is_deletion);
        for ((name, priority), effects) in group(effects.clone(), |it| rival(&it.displaces)) {
            let (objects, why) = (objects(&effects), why(priority));
            let sentence = format!(
                "It displaces the policy '{name}', none of whose keys then applies to {objects}. {why}"
            );
            self.say("displaces", true, sentence);
        }
        for ((name, priority), effects) in group(effects, |it| rival(&it.outranked_by)) {
            let (objects, why) = (objects(&effects), why(priority));
            let sentence =
                format!("It matches, but loses to the policy '{name}' on {objects}. {why}");
            self.say("outranked", false, sentence);
        }
    }

    fn lengths(&mut self) {
        let fates = self.queues_by(|it| (it.over_limit > 0).then(|| Fate::of(it)));
        for (fate, mut queues) in fates {
            queues.sort_by_key(|it| std::cmp::Reverse(it.1.over_limit));
            let about = if queues.iter().any(|it| it.1.is_estimate) { "about " } else { "" };
            let count = amount(queues.iter().map(|it| it.1.over_limit).sum(), "message");
            let each = queues.iter().map(|(name, it)| format!("'{name}' ({})", it.over_limit));
            let (code, verb, then) = fate.words();
            let from = named("queue", each);
            let sentence =
                format!("It {verb} {about}{count} at once, oldest first, from {from}.{then}");
            self.say(code, true, sentence);
        }
        let full = self.queues_by(|it| it.begins_to_refuse.then_some(()));
        for queues in full.values() {
            let queues = names(queues);
            let sentence = format!("Publishes are refused at once, for lack of room in {queues}.");
            self.say("refuses", true, sentence);
        }
        let ages = self.queues_by(|it| {
            let is_lower = |ms: &u64| it.before.max_age_ms.is_none_or(|before| *ms < before);
            it.after.max_age_ms.filter(|ms| is_lower(ms) && it.all_messages > 0)
        });
        for (ms, queues) in ages {
            let (age, queues) = (span(ms), names(&queues));
            let sentence = format!(
                "It drops all that is older than {age} from {queues}. That is not counted here."
            );
            self.say("max_age", true, sentence);
        }
    }

    fn expiry(&mut self) {
        let changed = self.queues_by(|it| {
            let ms = it.after.expires_ms.filter(|_| it.after.expires_ms != it.before.expires_ms)?;
            Some((it.consumers > 0, ms))
        });
        for ((has_consumers, ms), queues) in changed {
            let (time, messages, queues) = (span(ms), waiting(&queues), names(&queues));
            let sentence = match has_consumers {
                true => {
                    format!("After {time} without a consumer or other use, it deletes {queues}.")
                }
                false => format!(
                    "It deletes {queues} in {time}, with {messages}, unless a client consumes, \
                     gets or declares there first. Publishing does not count as use."
                ),
            };
            self.say("expires", true, sentence);
        }
    }

    fn ttl(&mut self) {
        let changed = self.queues_by(|it| {
            let (before, after) = (it.before.message_ttl_ms, it.after.message_ttl_ms);
            (before != after).then_some((before, after))
        });
        for ((before, after), queues) in changed {
            let is_waiting = queues.iter().any(|it| it.1.all_messages > 0);
            let (messages, queues) = (waiting(&queues), names(&queues));
            let mut sentence = match after {
                Some(ms) => format!("New messages expire after {} in {queues}.", span(ms)),
                None => format!("New messages have no TTL in {queues}."),
            };
            if is_waiting {
                sentence += &match before {
                    None => format!(" The {messages} there already will not get this TTL."),
                    Some(ms) => format!(
                        " The {messages} there already will still expire as before, by the TTL of {} \
                         or whichever held on arrival.",
                        span(ms)
                    ),
                };
            }
            self.say("message_ttl", is_waiting, sentence);
        }
    }

    fn dead_letters(&mut self) {
        let missing = self.queues_by(|it| {
            let exchange = it.after.dead_letter_exchange.as_deref();
            let is_new = it.after.dead_letter_exchange != it.before.dead_letter_exchange;
            let exchange = exchange.filter(|_| it.lacks_dead_letter_exchange)?;
            Some((exchange, it.after.at_least_once, is_new))
        });
        for ((exchange, is_held, is_new), queues) in missing {
            let (exchange, queues) = (String::from_utf8_lossy(exchange), names(&queues));
            let fate = if is_held { "held" } else { "dropped" };
            let sentence = format!(
                "The dead-letter exchange '{exchange}' does not exist. Until it does, dead letters \
                 are {fate} in {queues}."
            );
            self.say("no_dead_letter_exchange", is_new, sentence);
        }
        let ended = self.queues_by(|it| {
            it.before
                .dead_letter_exchange
                .as_deref()
                .filter(|_| it.after.dead_letter_exchange.is_none())
        });
        for (exchange, queues) in ended {
            let may_hold = queues.iter().any(|it| it.1.before.at_least_once);
            let held = if may_hold { " Any held dead letters become ready again." } else { "" };
            let (exchange, queues) = (String::from_utf8_lossy(exchange), names(&queues));
            let sentence = format!(
                "Messages that die are dropped, and no longer sent to '{exchange}', in {queues}.{held}"
            );
            self.say("ends_dead_lettering", true, sentence);
        }
    }

    fn federation(&mut self) {
        let loses_upstream = |it: &&PolicyEffect| {
            let [before, after] = [&it.before, &it.after].map(|it| it.effective_definition.view());
            ["federation-upstream", "federation-upstream-set", "federation-upstream-pattern"]
                .iter()
                .any(|key| before.get(key).is_some() && before.get(key) != after.get(key))
        };
        let exchanges = self.effects.iter().filter(|it| it.queue.is_none());
        let exchanges: Vec<_> = exchanges.filter(loses_upstream).collect();
        if !exchanges.is_empty() {
            let sentence = format!(
                "It ends or changes the federation of {}. Each link that ends deletes its queue at \
                 the upstream, with the messages that have not come over.",
                objects(&exchanges)
            );
            self.say("ends_federation", true, sentence);
        }
    }
}

/// Of the messages that are over a new limit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Dropped,
    DeadLettered,
    DeadLetteredOrHeld,
}

impl Fate {
    fn of(QueueEffect { after, lacks_dead_letter_exchange, .. }: &QueueEffect) -> Self {
        match after.dead_letter_exchange {
            Some(_) if after.at_least_once => Self::DeadLetteredOrHeld,
            Some(_) if !lacks_dead_letter_exchange => Self::DeadLettered,
            _ => Self::Dropped,
        }
    }

    /// The remark's code, its verb, and what follows.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Dropped => ("drops", "drops", ""),
            Self::DeadLettered => {
                ("dead_letters", "dead-letters", " Any that no queue takes is dropped.")
            }
            Self::DeadLetteredOrHeld => {
                ("dead_letters", "dead-letters", " Any that no queue takes is held.")
            }
        }
    }
}

fn group<T, K: Ord>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> Option<K>,
) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        if let Some(key) = key(&item) {
            groups.entry(key).or_default().push(item);
        }
    }
    groups
}

fn waiting(queues: &[Affected]) -> String {
    amount(queues.iter().map(|it| it.1.all_messages).sum(), "message")
}

fn names(queues: &[Affected]) -> String {
    named("queue", queues.iter().map(|(name, _)| format!("'{name}'")))
}

fn objects(effects: &[&PolicyEffect]) -> String {
    let kinds =
        [("queue", true), ("exchange", false)].into_iter().filter_map(|(noun, is_queue)| {
            let own = effects.iter().filter(|it| it.queue.is_some() == is_queue);
            let own: Vec<_> = own.map(|it| format!("'{}'", it.name)).collect();
            (!own.is_empty()).then(|| named(noun, own.into_iter()))
        });
    kinds.collect::<Vec<_>>().join(", and ")
}

/// Such as "the queue 'a'", or "the 7 queues 'a', 'b', 'c', 'd', 'e' and 2 more".
fn named(noun: &str, names: impl ExactSizeIterator<Item = String>) -> String {
    let count = names.len();
    let mut shown: Vec<_> = names.take(MAX_NAMES).collect();
    shown.extend((count > MAX_NAMES).then(|| format!("{} more", count - MAX_NAMES)));
    let last = shown.pop().unwrap_or_default();
    match count {
        1 => format!("the {noun} {last}"),
        _ => format!("the {count} {noun}s {} and {last}", shown.join(", ")),
    }
}
