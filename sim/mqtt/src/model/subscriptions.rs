//! When each subscription is in force.

use crate::history::{Change, Message, NEVER, Session, Source};
use crate::scenario::Subscribe;
use crate::topics;

pub struct Subscription<'a> {
    pub change: &'a Change,
    pub options: &'a Subscribe,
    /// When the client asked for the next change of it, and when it got the first answer to one.
    sure_until_ms: u64,
    possible_until_ms: u64,
    /// Whether the session had it already, if that is known.
    pub is_new: Option<bool>,
}

pub fn all_of(session: &Session) -> Vec<Subscription<'_>> {
    let changes = session
        .changes
        .iter()
        .enumerate()
        .filter(|(_, it)| !it.step.unsubscribe && !it.step.forbidden);
    let all = changes.map(|(at, change)| {
        let options = &change.step;
        let is_same = |it: &&Change| (&it.filter, it.step.group) == (&change.filter, options.group);
        let later = || session.changes[at + 1..].iter().filter(is_same);
        let last = session.changes[..at].iter().rfind(is_same);
        Subscription {
            change,
            options,
            sure_until_ms: later().next().map_or(NEVER, |it| it.asked_ms),
            possible_until_ms: later().map(|it| it.answered_ms).min().unwrap_or(NEVER),
            is_new: last.map_or(Some(true), |it| {
                (it.answered_ms < NEVER || it.connection == change.connection)
                    .then_some(it.step.unsubscribe)
            }),
        }
    });
    all.collect()
}

impl Subscription<'_> {
    pub fn matches(&self, message: &Message) -> bool {
        topics::matches(&self.change.filter, &message.topic)
    }

    pub fn is_shared(&self) -> bool {
        self.options.group > 0
    }

    /// Whether no-local keeps the message from it.
    pub fn excludes(&self, message: &Message) -> bool {
        let own = [Source::Client(self.options.client), Source::Will(self.options.client)];
        self.options.no_local && own.contains(&message.source)
    }

    pub fn qos_of(&self, message: &Message) -> u8 {
        message.qos.min(self.options.qos as u8)
    }

    /// Whether it may have been in force at some moment of the span.
    pub fn is_possible(&self, from_ms: u64, to_ms: u64) -> bool {
        self.change.asked_ms <= to_ms && from_ms <= self.possible_until_ms
    }

    /// Whether it was in force all through the span.
    pub fn is_sure(&self, from_ms: u64, to_ms: u64) -> bool {
        self.change.answered_ms < from_ms && to_ms < self.sure_until_ms
    }

    /// Whether it brings retained messages, if that is known.
    pub fn brings_retained(&self) -> Option<bool> {
        match (self.is_shared(), self.options.retain_handling) {
            (false, 0) => Some(true),
            (false, 1) => self.is_new,
            _ => Some(false),
        }
    }
}
