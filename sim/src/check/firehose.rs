//! While something is bound to the trace exchange, it gets one true copy of each traced publish and
//! delivery, in order. The log counts those for which there was no room.

use leveret_core::Event;
use leveret_core::manage::Party;
use leveret_core::wire::{Properties, Table, Value};

use super::{Checker, Seen};
use crate::model::{Copied, Model, Passage, is_alike, property_texts};
use crate::recording::{TraceCopy, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "firehose";

#[derive(Default)]
pub(super) struct Firehose {
    /// The first of the model's copies that has neither come nor been passed over.
    next: usize,
    /// How many were passed over, without and with those of deleted vhosts, and how many the log admits.
    missed: u64,
    missed_or_void: u64,
    dropped: u64,
}

impl Checker<'_> for Firehose {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let all = &model.engine.lives.copied;
        match *seen {
            Seen::TraceCopy(copy) => {
                let Some(gap) = all[self.next..].iter().position(|it| is_copy(model, it, copy))
                else {
                    let (key, next) = (copy.routing_key.escape_ascii(), all.get(self.next));
                    let headers = Properties::decode(&copy.properties).map(|it| it.headers);
                    let promise = "The firehose has one true copy of each publish and delivery";
                    broken!(NAME, promise, "{key} with {headers:?} came for {next:?}");
                };
                self.pass_over(&all[self.next..][..gap]);
                self.next += 1;
            }
            Seen::Logged(&Event::TraceCopiesDropped { count, .. }) => self.dropped += count,
            Seen::Event(What::Died(_) | What::Crashed) => {
                *self = Self { next: all.len(), ..Self::default() }
            }
            Seen::Idle(usage) if usage.pending_copies == 0 => {
                self.pass_over(&all[self.next..]);
                let Self { missed, dropped, .. } = *self;
                if !(missed..=self.missed_or_void).contains(&dropped) {
                    let promise = "The firehose lacks only the copies that the log counts";
                    broken!(NAME, promise, "it lacks {missed}, and the log has {dropped}");
                }
            }
            Seen::Idle(_) if !model.env.may_block() => {
                broken!(NAME, "A copy waits only for memory or disk", "one waits with room in both")
            }
            _ => {}
        }
        Ok(())
    }
}

impl Firehose {
    fn pass_over(&mut self, copies: &[Copied]) {
        self.next += copies.len();
        self.missed_or_void += copies.len() as u64;
        self.missed += copies.iter().filter(|it| !it.is_void).count() as u64;
    }
}

fn texts<'t>(headers: Table<'t>, name: &str) -> Option<Vec<&'t [u8]>> {
    let Value::Array(items) = headers.get(name)? else { return None };
    items.iter().map(|it| if let Value::String(text) = it { Some(text) } else { None }).collect()
}

fn is_copy(model: &Model<'_>, expected: &Copied, it: &TraceCopy) -> bool {
    let message = model.message(expected.message);
    let Ok(outer) = Properties::decode(&it.properties) else { return false };
    let headers = outer.headers.unwrap_or_default();
    let has = |name, text: &[u8]| headers.get(name) == Some(Value::String(text));
    let number = |name| headers.get(name).map(|it| it.to_string());
    let (key, is_told) = match expected.passage {
        Passage::Publish(ref queues) => {
            let routed = queues.iter().map(|&id| model.queue(id).name.as_bytes());
            let mut both = [Some(routed.collect()), texts(headers, "routed_queues")];
            both.iter_mut().flatten().for_each(|it| it.sort());
            ([b"publish.", message.exchange].concat(), both[0] == both[1])
        }
        Passage::Delivery { queue, redelivered } => {
            let key = [b"deliver.", model.queue(queue).name.as_bytes()].concat();
            let is_it = |flag| number("redelivered") == Some(u8::from(flag).to_string());
            (key, redelivered.map_or(is_it(false) || is_it(true), is_it))
        }
    };
    let names_party = match &expected.party {
        Party::Client(client) => {
            let connection = headers.get("connection").and_then(|it| it.as_str());
            has("user", client.user.as_bytes())
                && number("channel") == Some(client.channel.to_string())
                && connection.is_some_and(|it| it.contains(&client.peer.to_string()))
        }
        Party::Operator(Some(user)) => has("user", user.as_bytes()),
        _ => true,
    };
    let Some(Value::Table(inner)) = headers.get("properties") else { return false };
    is_told
        && names_party
        && (message.vhost, &key[..key.len().min(255)], &*message.content.body)
            == (&*it.vhost, &*it.routing_key, &*it.body)
        && outer.delivery_mode != Some(Properties::PERSISTENT)
        && has("exchange_name", message.exchange)
        && has("vhost", message.vhost.as_bytes())
        && texts(headers, "routing_keys").is_some_and(|all| all.first() == Some(&message.key))
        && has_properties(message.properties(), inner)
}

/// A delivery may add headers of its own.
fn has_properties(expected: Properties<'_>, table: Table<'_>) -> bool {
    let has = |(name, value): (&str, Option<Vec<u8>>)| {
        table.get(name).map(|it| it.to_string())
            == value.map(|it| String::from_utf8_lossy(&it).into())
    };
    let headers = match table.get("headers") {
        Some(Value::Table(headers)) => headers,
        _ => Table::default(),
    };
    let is_added = |name: &[u8]| matches!(name, b"x-delivery-count" | b"x-stream-offset");
    let mut own = expected.headers.unwrap_or_default().iter().filter(|it| !is_added(it.0));
    property_texts(expected).into_iter().all(has)
        && own.all(|(name, value)| headers.get(name).is_some_and(|it| is_alike(it, value)))
}
