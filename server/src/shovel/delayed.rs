//! The messages that wait in a delayed exchange of LavinMQ, which keeps them in an internal queue.
//!
//! That queue can be consumed, but ignores acks: a message that was taken no longer falls due, stays
//! on disk, and is back after a restart. A purge closes the queue with an error, and deleting it makes
//! the exchange drop what it should delay. So only declaring the exchange anew removes those copies.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use leveret_core::wire::{ExchangeDeclare, OwnedTable, Properties, Value};
use serde_json::json;

use super::clock::Clock;
use super::reader::SourceQueue;
use crate::client::{Connection, Refusal};
use crate::ctl::text::{items, messages};
use crate::ctl::{Api, route};

pub(crate) const EXCHANGE_TYPE: &str = "x-delayed-message";
const DELAY: &str = "x-delay";
/// How long after its due time LavinMQ may still hold a message.
const RELEASE_SLACK_MS: i64 = 2000;

/// The exchange whose messages wait in a queue of this name. No client can declare such a queue.
pub(crate) fn exchange_of(queue: &str) -> Option<&str> {
    queue.strip_prefix("amq.delayed")?.strip_prefix(['-', '.'])
}

pub(crate) fn source_queue(name: &str, clock: Clock) -> SourceQueue {
    let mut queue = SourceQueue::plain(name);
    queue.revise =
        Some(Rc::new(move |_, _, properties| with_rest_of_delay(properties, clock.now_ms())));
    queue
}

/// LavinMQ shows when a message came only in its `timestamp`. Without one the whole delay starts again.
fn with_rest_of_delay(properties: &[u8], now_ms: i64) -> Option<Vec<u8>> {
    let properties = Properties::decode(properties).ok()?;
    let delay_ms = properties.headers?.get(DELAY)?.as_integer()?;
    let due_ms = Clock::end_of_second_ms(properties.timestamp?).saturating_add(delay_ms);
    let rest_ms = due_ms.saturating_sub(now_ms);
    // If it would have been released by now, the publisher meant some other time.
    if !(-RELEASE_SLACK_MS..delay_ms).contains(&rest_ms) {
        return None;
    }
    let headers = properties.headers?.replacing(DELAY, Some(Value::I64(rest_ms.max(1))));
    Some(Properties { headers: Some(headers.view()), ..properties }.encode())
}

/// Fails unless the target's exchange exists and delays. Any other would route the messages at once.
pub(super) fn check_exchange(connection: &mut Connection, exchange: &str) -> Result<()> {
    let arguments = OwnedTable::new().with("x-delayed-type", Value::text("direct"));
    let (kind, arguments) = (EXCHANGE_TYPE, arguments.view());
    connection.send(ExchangeDeclare { exchange, passive: true, ..Default::default() });
    (connection.expect("exchange.declare-ok"))
        .context("the delayed exchange must exist; import the definitions first")?;
    connection.send(ExchangeDeclare {
        exchange,
        kind,
        durable: true,
        arguments,
        ..Default::default()
    });
    let Err(error) = connection.expect("exchange.declare-ok") else { return Ok(()) };
    match error.downcast::<Refusal>()? {
        Refusal { text, .. } if text.contains("arg 'type'") => {
            bail!("{exchange:?} is no delayed exchange, so the messages would arrive early")
        }
        Refusal { code: 406, .. } => connection.open_channel(),
        refusal => Err(refusal).with_context(|| format!("cannot tell whether {exchange:?} delays")),
    }
}

/// The internal queue, as the source's HTTP API shows it.
pub(crate) struct DelayedQueue<'a> {
    pub api: &'a Api,
    pub vhost: &'a str,
    pub name: &'a str,
}

impl DelayedQueue<'_> {
    /// How many messages wait, and how many were taken since LavinMQ started or the copies were removed.
    pub fn counts(&self) -> Result<(u64, u64)> {
        let queue = self.api.get(route(&["queues", self.vhost, self.name]))?;
        let count = |value: &serde_json::Value| value.as_u64().unwrap_or(0);
        // Every delivery counts as a redelivery. A lost connection lowers only the other count.
        let taken = count(&queue["message_stats"]["redeliver"]);
        Ok((count(&queue["messages_ready"]), taken.max(count(&queue["messages_unacknowledged"]))))
    }

    /// Removes the copies of the `arrived` messages that are known to be at the target, if nothing
    /// else can be lost with them.
    pub fn remove_copies(&self, arrived: u64) -> Result<()> {
        let &Self { api, vhost, name } = self;
        let is_client = |it: &&serde_json::Value| {
            !it["client_properties"]["product"]
                .as_str()
                .is_some_and(|it| it.starts_with("leveret "))
        };
        let connections = api.get(route(&["vhosts", vhost, "connections"]))?;
        let clients = items(&connections).iter().filter(is_client).count();
        let (waiting, taken) = self.counts()?;
        if taken == 0 {
            return Ok(());
        }
        ensure!(taken <= arrived, "{}", describe_stranded(taken - arrived));
        let exchange = exchange_of(name).expect("it is the queue of a delayed exchange");
        let cause = match (waiting, clients) {
            (0, 0) => return redeclare(api, vhost, exchange, || Ok(self.counts()? == (0, taken))),
            (0, _) => "clients are connected to the vhost",
            _ => "others still wait there",
        };
        bail!(
            "LavinMQ keeps copies of {} that it would deliver after a restart. They go with the \
             exchange {exchange:?}, which was not declared anew because {cause}",
            messages(taken)
        )
    }
}

pub(crate) fn describe_stranded(count: u64) -> String {
    format!(
        "{} may have been taken by a run that broke off. LavinMQ has them back after a restart, \
         along with copies of those that were moved; restart it, and run this again",
        messages(count)
    )
}

fn redeclare(
    api: &Api,
    vhost: &str,
    name: &str,
    is_unchanged: impl Fn() -> Result<bool>,
) -> Result<()> {
    let path = || route(&["exchanges", vhost, name]);
    let exchange = api.get(path())?;
    let mut bindings = Vec::new();
    for end in ["source", "destination"] {
        bindings.extend_from_slice(items(&api.get(path().and("bindings").and(end))?));
    }
    let declare = || {
        let fields = ["type", "durable", "auto_delete", "internal", "arguments"];
        api.put(path(), fields.into_iter().map(|it| (it, exchange[it].clone())).collect())?;
        for binding in &bindings {
            let text = |key: &str| binding[key].as_str().unwrap_or_default();
            let kind = if text("destination_type") == "queue" { "q" } else { "e" };
            let arguments = binding["arguments"].as_object().cloned().unwrap_or_default();
            api.post(
                route(&["bindings", vhost, "e", text("source"), kind, text("destination")]),
                json!({"routing_key": text("routing_key"), "arguments": arguments}),
            )?;
        }
        anyhow::Ok(())
    };
    // This changes nothing, and fails without the rights that the second time needs.
    declare().with_context(|| format!("cannot declare the exchange {name:?}"))?;
    ensure!(is_unchanged()?, "messages have come to {name:?} meanwhile; run this again");
    api.delete(path())?;
    // As text, so that a 404 does not pass for a queue that is gone.
    declare()
        .map_err(|it| anyhow!("the exchange {name:?} was deleted, and is not all back: {it:#}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_shortened_only_by_a_timestamp_that_can_be_the_arrival() {
        const NOW_S: u64 = 1_800_000_000;
        for (timestamp, expected) in [
            (Some(NOW_S - 600), Some(3_001_000)),
            (Some(NOW_S - 3602), Some(1)),
            (Some(NOW_S - 7200), None),
            (Some(NOW_S * 1000), None),
            (Some(u64::MAX), None),
            (None, None),
        ] {
            let headers = OwnedTable::new().with(DELAY, Value::I32(3_600_000));
            let old = Properties { headers: Some(headers.view()), timestamp, ..Default::default() };
            let new = with_rest_of_delay(&old.encode(), NOW_S as i64 * 1000);
            let delay =
                |it: &Vec<u8>| Properties::decode(it).ok()?.headers?.get(DELAY)?.as_integer();
            assert_eq!(new.as_ref().and_then(delay), expected, "{timestamp:?}");
        }
    }
}
