//! An MQTT subscription as a binding. Its key is what AMQP would call the filter, and its arguments say
//! the rest. So it is stored, listed, permitted and federated as any other binding is.

use alloc::vec::Vec;

use super::rule::Rule;
use crate::mqtt::{as_text, topic};
use crate::wire::{OwnedTable, Value};

const FILTER: &str = "x-mqtt-filter";
const QOS: &str = "x-mqtt-qos";
const NO_LOCAL: &str = "x-mqtt-no-local";
const RETAIN_AS_PUBLISHED: &str = "x-mqtt-retain-as-published";
const ID: &str = "x-mqtt-subscription-id";
const MAX_ID: i64 = 0x0FFF_FFFF;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Subscription<'a> {
    /// As the client wrote it.
    pub text: &'a str,
    pub options: Options,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<u32>,
}

impl<'a> Subscription<'a> {
    /// Permissions are judged by the key, so a binding whose key says something else is an ordinary one.
    pub fn of(rule: &'a Rule) -> Option<Self> {
        let arguments = rule.arguments.view();
        let text = as_text(arguments.get(FILTER)?.as_str()?.as_bytes())?;
        let number =
            |key, max| arguments.get(key)?.as_integer().filter(|it| (1..=max).contains(it));
        let flag = |key| arguments.get(key) == Some(Value::Bool(true));
        let options = Options {
            qos: number(QOS, 2).unwrap_or(0) as u8,
            no_local: flag(NO_LOCAL),
            retain_as_published: flag(RETAIN_AS_PUBLISHED),
            id: number(ID, MAX_ID).map(|it| it as u32),
        };
        let (_, filter) = topic::split_filter(text)?;
        topic::to_key(filter.as_bytes())
            .eq(rule.key.iter().copied())
            .then_some(Self { text, options })
    }

    /// The group of a shared one, and the filter proper.
    pub fn parts(&self) -> (Option<&'a str>, &'a str) {
        topic::split_filter(self.text).expect("it has been checked")
    }

    pub fn to_rule(self) -> Rule {
        let Options { qos, no_local, retain_as_published, id } = self.options;
        let arguments = [
            (FILTER, Some(Value::text(self.text))),
            (QOS, (qos > 0).then_some(Value::I32(qos.into()))),
            (NO_LOCAL, no_local.then_some(Value::Bool(true))),
            (RETAIN_AS_PUBLISHED, retain_as_published.then_some(Value::Bool(true))),
            (ID, id.map(|it| Value::I32(it.cast_signed()))),
        ];
        let arguments: OwnedTable =
            arguments.into_iter().filter_map(|(key, it)| Some((key, it?))).collect();
        Rule::new(&Vec::from_iter(topic::to_key(self.parts().1.as_bytes())), arguments.view())
    }
}

pub(crate) fn queue_checksum(name: &str) -> u32 {
    crc32fast::hash(name.as_bytes())
}

/// Stands for one session's shared subscription, in the messages that come to the session by it. A message
/// may come by another of its subscriptions too, while it is another member's turn.
pub(crate) fn turn(queue_checksum: u32, text: &str) -> u32 {
    let mut checksum = crc32fast::Hasher::new_with_initial(queue_checksum);
    checksum.update(b"\0");
    checksum.update(text.as_bytes());
    checksum.finalize()
}
