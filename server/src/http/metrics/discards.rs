//! The metrics of messages that left without being consumed.
//!
//! Every reason has a series from the start, since `increase` misses the first rise of a new one.

use std::sync::Arc;

use leveret_core::manage::{Discard, Discards, ExchangeReport, QueueReport};

use super::series::{Family, family, of_queues};
use super::text::{Labels, Page};

/// The `family` that asks for these at `/metrics/detailed`.
pub(super) const GROUP: &str = "queue_discard_metrics";
const DROPPED: &str = "Messages that are gone without having been consumed.";
const DEAD_LETTERED: &str = "Dead letters that another queue has taken.";

fn by_reason(
    page: &mut Page,
    name: &str,
    labels: Labels,
    counts: impl IntoIterator<Item = (Discard, u64)>,
) {
    for (reason, count) in counts {
        page.sample(name, &[labels, &[("reason", reason.name())]].concat(), count);
    }
}

fn dropped(discards: &Discards) -> impl IntoIterator<Item = (Discard, u64)> {
    Discard::ALL.map(|reason| (reason, discards.dropped(reason)))
}

fn dead_lettered(discards: &Discards) -> impl IntoIterator<Item = (Discard, u64)> {
    Discard::DEATHS.map(|reason| (reason, discards.dead_lettered(reason)))
}

pub(super) fn write_totals(page: &mut Page, discards: &Discards) {
    let name = "leveret_messages_dropped_total";
    page.family(name, DROPPED);
    by_reason(page, name, &[], dropped(discards));
    let name = "leveret_messages_dead_lettered_total";
    page.family(name, DEAD_LETTERED);
    by_reason(page, name, &[], dead_lettered(discards));

    for reason in Discard::DEATHS {
        let name = format!("rabbitmq_global_messages_dead_lettered_{}_total", reason.name());
        page.family(&name, "Messages that died for this reason.");
        for (strategy, count) in [
            ("disabled", discards.dropped(reason)),
            ("at_most_once", discards.dead_lettered(reason)),
        ] {
            page.sample(&name, &[("dead_letter_strategy", strategy)], count);
        }
    }
}

/// Whether an exchange has series here.
pub(super) fn concerns(exchange: &ExchangeReport) -> bool {
    exchange.spec.kind == "x-delayed-message"
        || exchange.deduplication_keys.is_some()
        || exchange.discards != Discards::default()
}

pub(super) fn each(
    queues: &Arc<Vec<QueueReport>>,
    exchanges: &Arc<Vec<ExchangeReport>>,
) -> [Family; 4] {
    fn labels(queue: &QueueReport) -> [(&str, &str); 2] {
        [("vhost", &queue.spec.vhost), ("queue", &queue.spec.name)]
    }
    let held = "At-least-once dead letters that no queue has taken yet.";
    let of_exchange =
        "Duplicates, and delayed messages that are gone without having reached a queue.";
    [
        family("leveret_queue_messages_dropped_total", DROPPED, queues, |page, name, it| {
            by_reason(page, name, &labels(it), dropped(&it.discards));
        }),
        family(
            "leveret_queue_messages_dead_lettered_total",
            DEAD_LETTERED,
            queues,
            |page, name, it| {
                by_reason(page, name, &labels(it), dead_lettered(&it.discards));
            },
        ),
        of_queues("leveret_queue_dead_letters_held", held, queues, |it| Some(it.held_messages)),
        family(
            "leveret_exchange_messages_dropped_total",
            of_exchange,
            exchanges,
            |page, name, it| {
                let labels = [("vhost", &*it.spec.vhost), ("exchange", &it.spec.name)];
                by_reason(page, name, &labels, dropped(&it.discards));
            },
        ),
    ]
}
