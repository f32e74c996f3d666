//! A program that follows the event exchange knows what exists, for as long as something is bound
//! to that and no event is dropped.

use std::collections::BTreeMap;

use leveret_core::Event;
use leveret_core::manage::{EVENT_EXCHANGE, Request, Setting};
use leveret_core::wire::{Properties, Table, Value};

use super::{Checker, Seen};
use crate::model::Model;
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "events";

/// How many there are of each kind of thing, by its vhost and its name.
type Census = BTreeMap<(&'static str, String, String), i64>;

#[derive(Default)]
pub(super) struct Events {
    /// What existed at an idle moment, with the events since.
    known: Option<Census>,
}

impl Checker<'_> for Events {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let Some(vhost) = model.config().event_vhost.as_deref() else { return Ok(()) };
        let topology = model.engine.topology();
        let is_bound = topology.has_vhost(vhost) && topology[vhost].is_source(EVENT_EXCHANGE);
        match *seen {
            Seen::Event(&What::EventPublished(index)) => {
                let (key, properties) = &model.recording().published_events[index];
                let headers = Properties::decode(properties).ok().and_then(|it| it.headers);
                let Some(headers) =
                    headers.filter(|it| it.get("user_who_performed_action").is_some())
                else {
                    broken!(NAME, "An event names who has caused it", "{key} does not");
                };
                self.known.iter_mut().for_each(|known| follow(known, key, headers));
            }
            _ if !is_bound => self.known = None,
            Seen::Event(What::Died(_) | What::Crashed)
            | Seen::Logged(Event::EventsDropped { .. }) => self.known = None,
            Seen::AdminFinished(call) if matches!(call.request, Request::Test(_)) => {
                self.known = None
            }
            Seen::Idle(usage) if usage.pending_events == 0 => {
                let mut actual = census(model);
                let Some(mut known) = self.known.replace(actual.clone()) else { return Ok(()) };
                [&mut known, &mut actual]
                    .into_iter()
                    .for_each(|it| it.retain(|_, count| *count != 0));
                let mut keys = known.keys().chain(actual.keys());
                if let Some(key) = keys.find(|&it| known.get(it) != actual.get(it)) {
                    let (known, actual) = (known.get(key), actual.get(key));
                    broken!(
                        NAME,
                        "Events tell what comes and goes",
                        "of {key:?} they leave {known:?} for {actual:?}"
                    );
                }
            }
            Seen::Idle(_) if !model.env.may_block() => {
                broken!(
                    NAME,
                    "An event waits only for memory or disk",
                    "one waits with room in both"
                );
            }
            _ => {}
        }
        Ok(())
    }
}

fn follow(known: &mut Census, key: &'static str, headers: Table<'_>) {
    let text = |name| headers.get(name).and_then(|it| it.as_str()).unwrap_or_default().to_owned();
    let (kind, change) = match key.split_once('.') {
        Some((kind, "created")) => (kind, 1),
        Some((kind, "deleted" | "closed")) => (kind, -1),
        _ => return,
    };
    let (vhost, name) = match kind {
        "exchange" if text("name").starts_with("amq.") => return,
        "vhost" | "user" | "queue" | "exchange" | "connection" => (text("vhost"), text("name")),
        "channel" if let Some(Value::I64(number)) = headers.get("number") => {
            (text("vhost"), number.to_string())
        }
        "consumer" => (String::new(), text("consumer_tag")),
        _ => return,
    };
    *known.entry((kind, vhost, name)).or_default() += change;
}

fn census(model: &Model<'_>) -> Census {
    let mut all = Census::new();
    let mut add = |kind, vhost: &str, name: &str| {
        *all.entry((kind, vhost.into(), name.into())).or_default() += 1
    };
    for (_, setting) in model.engine.access().settings() {
        if let Setting::User(it) = setting {
            add("user", "", &it.name);
        }
    }
    for vhost in model.engine.topology().vhost_names() {
        add("vhost", "", vhost);
        model.engine.named_queues(vhost).for_each(|it| add("queue", vhost, &it.name));
        let exchanges = model.engine.topology()[vhost].exchanges.keys();
        exchanges.filter(|it| !it.starts_with("amq.")).for_each(|it| add("exchange", vhost, it));
    }
    for it in model.sessions.open_connections() {
        add("connection", it.vhost, &it.streams.peer.to_string());
        for (number, &id) in &it.channels {
            add("channel", it.vhost, &number.to_string());
            model.receiver(id).consumers.keys().for_each(|tag| add("consumer", "", tag));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use crate::check::tests::assert_caught;
    use crate::recording::What;

    #[test]
    fn catches_a_missing_event() {
        let steps = "set event-vhost=/; a1 queue.declare queue=q; \
                     a1 queue.bind queue=q exchange=amq.rabbitmq.event; a1 queue.declare queue=r";
        assert_caught(steps, "events: Events tell what comes and goes", |h| {
            h.events.to_mut().retain(|it| !matches!(it.what, What::EventPublished(_)))
        });
    }
}
