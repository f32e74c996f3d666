//! What a move, a revival or a deletion of chosen messages would do, read before it is made.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::Session;
use super::failure::Exit;
use super::slices::{Groups, Kind};
use super::text::messages;

/// Of more targets than this, only the counts are shown.
const MAX_TARGETS_READ: usize = 100;

pub(super) enum Action {
    Move { to: String },
    Revive,
    Discard,
}

impl Action {
    /// The last part of its route, and the field of the answer that counts.
    pub fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::Move { .. } => ("move", "moved"),
            Self::Revive => ("revive", "moved"),
            Self::Discard => ("discard", "deleted"),
        }
    }
}

pub(super) struct Removal {
    pub queue: String,
    pub action: Action,
    pub at_most: Option<u64>,
    /// Without a condition, a move takes what browsing shows.
    pub takes_back_off: bool,
}

#[derive(Default)]
pub(super) struct Plan {
    pub count: u64,
    /// How many would stay, by the API's name of the cause.
    pub staying: BTreeMap<&'static str, u64>,
    /// What will happen.
    pub sentences: Vec<String>,
    /// How the messages could then be lost.
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn to_json(&self) -> Value {
        json!({"count": self.count, "sentences": self.sentences, "warnings": self.warnings})
    }
}

impl Removal {
    /// Why the messages of this kind would stay.
    fn obstacle(&self, Kind { death, state }: &Kind) -> Option<&'static str> {
        let died_elsewhere = death.as_ref().is_some_and(|(queue, _)| *queue != self.queue);
        match (&self.action, &**state) {
            (_, "unacked") => Some("unacked"),
            (_, "back_off") if !self.takes_back_off => Some("back_off"),
            (Action::Move { .. } | Action::Revive, "expired") => Some("expired"),
            (Action::Revive, _) if !died_elsewhere => Some("not_dead"),
            _ => None,
        }
    }

    fn count(&self, groups: &Groups) -> u64 {
        groups.iter().filter(|it| self.obstacle(it.0).is_none()).map(|it| it.1.count).sum()
    }

    pub fn has_enough(&self, groups: &Groups) -> bool {
        self.at_most.is_some_and(|most| most > 0 && self.count(groups) >= most)
    }

    /// `is_durable` is about the source.
    pub fn plan(&self, session: &Session, groups: &Groups, is_durable: bool) -> Result<Plan> {
        let (queue, matched) = (&self.queue, self.count(groups));
        let count = matched.min(self.at_most.unwrap_or(u64::MAX));
        let (mut targets, mut staying) = (BTreeMap::<&str, u64>::new(), BTreeMap::<_, u64>::new());
        for (kind, sum) in groups {
            match (self.obstacle(kind), &self.action, &kind.death) {
                (Some(why), ..) => *staying.entry(why).or_default() += sum.count,
                (None, Action::Revive, Some((to, _))) => {
                    *targets.entry(to).or_default() += sum.count
                }
                _ => {}
            }
        }
        let mut plan = Plan { count, ..Plan::default() };
        let chosen = messages(count);
        plan.sentences.push(match &self.action {
            Action::Move { to } => {
                targets.insert(to, count);
                format!("This moves {chosen} from '{queue}' to '{to}'.")
            }
            Action::Revive => format!("This sends {chosen} back from '{queue}'."),
            Action::Discard => {
                format!("This deletes {chosen} from '{queue}' for good, with no dead-lettering.")
            }
        });
        if matches!(self.action, Action::Revive) {
            let bound = if count < matched { "at most " } else { "" };
            let each =
                targets.iter().map(|(to, it)| format!("To '{to}': {bound}{}.", it.min(&count)));
            plan.sentences.extend(each);
        }
        let stays = staying.iter().map(|(why, count)| format!("Left in place as {why}: {count}."));
        plan.sentences.extend(stays);
        plan.staying = staying;
        for (name, taken) in targets.into_iter().take(MAX_TARGETS_READ) {
            self.add_target(&mut plan, session, (name, taken.min(count)), is_durable)?;
        }
        Ok(plan)
    }

    fn add_target(
        &self,
        plan: &mut Plan,
        session: &Session,
        (name, count): (&str, u64),
        is_source_durable: bool,
    ) -> Result<()> {
        // A publisher may have written any name into `x-death`.
        let is_origin = matches!(self.action, Action::Revive);
        let target = match session.api.get(session.object("queues", name)) {
            Err(it) if is_origin && (name.is_empty() || Exit::of(&it) == Some(Exit::NotFound)) => {
                plan.sentences.push(format!("'{name}' does not exist, so its dead letters stay."));
                return Ok(());
            }
            target => target?,
        };
        let (terms, ready) = (&target["terms"], target["messages_ready"].as_u64().unwrap_or(0));
        let room = terms["max_length"].as_u64().map(|limit| limit.saturating_sub(ready));
        if target["full"] == true {
            plan.sentences.push(format!("'{name}' is full, so what it does not take stays."));
        } else if let Some(room) = room.filter(|room| *room < count) {
            plan.sentences.push(format!("'{name}' has room for {room}, so the rest stays."));
        }
        if count > 0 {
            plan.warnings.extend(risks(name, &target, is_source_durable));
        }
        Ok(())
    }
}

/// How a queue could lose the messages that are put into it, which are safe so far if `is_durable`.
pub(super) fn risks(name: &str, queue: &Value, is_durable: bool) -> Vec<String> {
    let (terms, mut risks) = (&queue["terms"], Vec::new());
    let time = |key: &str| {
        terms[key].as_u64().map(|ms| humantime::format_duration(Duration::from_millis(ms)))
    };
    if is_durable && queue["durable"] == false {
        risks.push(format!("'{name}' is transient, so a restart loses its messages."));
    }
    if let Some(ttl) = time("message_ttl") {
        let fate =
            if terms["dead_letter_exchange"].is_null() { "dropped" } else { "dead-lettered" };
        risks.push(format!("In '{name}' a message is {fate} after {ttl}."));
    }
    if let Some(time) = time("expires") {
        risks.push(format!("'{name}' is deleted with its messages once it is unused for {time}."));
    }
    if queue["auto_delete"] == true || queue["exclusive"] == true {
        risks.push(format!("'{name}' is deleted with its messages when its client leaves."));
    }
    risks
}
