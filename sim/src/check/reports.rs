//! Listings, counters, incidents, exports and traces show exactly what is there and may be seen.

use std::collections::BTreeMap;
use std::fmt::Debug;

use leveret_core::Shortage;
use leveret_core::manage::*;
use leveret_core::wire::{Method, OwnedTable};

use super::{Checker, Output, Seen, entry, is_for_shortage};
use crate::model::{
    AdminRequest, Cache, Consumer, ExpectedAnswer, Mode, Model, QueueId, trace_route,
};
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "reports";

/// What the reports need and only the broker's output shows.
#[derive(Default)]
pub(super) struct Reports {
    /// For each connection, where its output ends and whether it has been told that it is blocked.
    outputs: Vec<(usize, bool)>,
    /// For each channel, the last publish that has had its outcome.
    confirmed: Vec<u64>,
    /// The queue that each `instance` has stood for since the broker started.
    instances: BTreeMap<u64, QueueId>,
}

impl Checker<'_> for Reports {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Output(output) => self.follow_output(output),
            Seen::Event(What::Died(_) | What::Crashed) => self.instances.clear(),
            Seen::AdminAnswer { call: Some(call), answer: Ok(answer), .. } => {
                return self.compare(model, call, answer);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Reports {
    fn follow_output(&mut self, &Output { conn, channel, item, .. }: &Output<'_, '_>) {
        let (end, is_blocked) = entry(&mut self.outputs, conn);
        *end = item.end;
        match (item.method(), channel) {
            (Some(Method::ConnectionBlocked(it)), _) => *is_blocked = is_for_shortage(it),
            (Some(Method::ConnectionUnblocked(_)), _) => *is_blocked = false,
            (Some(Method::BasicAck(it)), Some(id)) => {
                *entry(&mut self.confirmed, id) = it.delivery_tag
            }
            (Some(Method::BasicNack(it)), Some(id)) => {
                *entry(&mut self.confirmed, id) = it.delivery_tag
            }
            _ => {}
        }
    }

    fn compare(&mut self, model: &Model<'_>, call: &AdminRequest<'_>, actual: &Answer) -> Verdict {
        let mut expected = match (&call.expected, call.request, actual) {
            (Ok(ExpectedAnswer::Report(expected)), ..) => (**expected).clone(),
            (
                Ok(ExpectedAnswer::Route),
                Request::Trace { vhost, exchange, routing_key, headers },
                Answer::Route(actual),
            ) => Answer::Route(trace_route(
                &model.engine,
                (vhost, exchange),
                routing_key,
                headers.view(),
                actual,
            )),
            (Ok(ExpectedAnswer::Route), ..) => Answer::Route(RouteReport::default()),
            _ => return Ok(()),
        };
        match (&mut expected, actual) {
            (Answer::Overview(expected), Answer::Overview(actual)) => {
                fill_overview(expected, actual);
                for report in &mut expected.vhosts {
                    let channels = model.sessions.channels_in(&report.name);
                    report.unconfirmed_messages =
                        channels.map(|id| self.unconfirmed(model, id)).sum();
                }
            }
            (Answer::Connections(expected), Answer::Connections(actual)) => {
                expected
                    .iter_mut()
                    .zip(actual)
                    .for_each(|(expected, actual)| self.fill_connection(model, expected, actual));
            }
            (Answer::Exchanges(expected), Answer::Exchanges(actual)) => {
                for it in expected {
                    let Some(actual) = actual.iter().find(|actual| actual.spec == it.spec) else {
                        continue;
                    };
                    // A dead letter that is held back is counted each time that it is tried.
                    if model.env.may_hold_dead_letters() {
                        it.published = it.published.max(actual.published);
                    }
                    let cache =
                        model.engine.duplicates.exchange_cache(&it.spec.vhost, &it.spec.name);
                    fill_keys(model, &cache, &mut it.deduplication_keys, actual.deduplication_keys);
                }
            }
            (Answer::Queues(expected), Answer::Queues(actual)) => {
                for it in expected {
                    let actual = actual.iter().find(|actual| actual.spec == it.spec);
                    if let Some((actual, id)) = actual
                        .zip(model.engine.topology().find_queue(&it.spec.vhost, &it.spec.name))
                    {
                        self.follow_instance(id, actual)?;
                        it.instance = actual.instance;
                        fill_keys(
                            model,
                            &model.queue(id).keys,
                            &mut it.deduplication_keys,
                            actual.deduplication_keys,
                        );
                    }
                }
            }
            (Answer::PolicyEffects(expected), Answer::PolicyEffects(actual)) => {
                let queues = expected.iter_mut().zip(actual);
                for (it, actual) in
                    queues.filter_map(|it| it.0.queue.as_mut().zip(it.1.queue.as_ref()))
                {
                    fill_estimate(it, actual);
                }
            }
            (Answer::Consumers(expected), Answer::Consumers(actual)) => {
                expected.iter_mut().for_each(|it| fill_progress(model, it, actual))
            }
            (_, Answer::Incidents(actual))
                if !actual.incidents.is_sorted_by(|a, b| a.at_ms >= b.at_ms) =>
            {
                broken!(NAME, "The newest incident comes first", "they are {actual:?}");
            }
            _ => {}
        }
        let mut actual = actual.clone();
        if !model.engine.stats.knows_redeliveries() {
            [&mut expected, &mut actual]
                .into_iter()
                .flat_map(traffic)
                .for_each(|it| it.redelivered = 0);
        }
        let items = [&mut expected, &mut actual].map(sort_items);
        if expected != actual {
            let [expected, actual] = items;
            let lacking: Vec<_> = expected.iter().filter(|it| !actual.contains(it)).collect();
            let extra: Vec<_> = actual.iter().filter(|it| !expected.contains(it)).collect();
            broken!(
                NAME,
                "A report has exactly what is there and may be seen",
                "one of {} items, for {}, has {extra:?} in place of {lacking:?}",
                actual.len(),
                expected.len()
            );
        }
        Ok(())
    }

    fn follow_instance(&mut self, id: QueueId, report: &QueueReport) -> Verdict {
        let known = *self.instances.entry(report.instance).or_insert(id);
        if known != id || self.instances.values().filter(|&&it| it == id).count() > 1 {
            let promise = "A queue has one instance, which tells it from its namesakes";
            broken!(NAME, promise, "{:?} has {}", report.spec.name, report.instance);
        }
        Ok(())
    }

    fn fill_connection(
        &mut self,
        model: &Model<'_>,
        expected: &mut ConnectionReport,
        actual: &ConnectionReport,
    ) {
        let conn = model.recording().conn(expected.id);
        let (connection, (end, is_notified)) =
            (model.connection(conn), *entry(&mut self.outputs, conn));
        expected.is_blocked =
            is_notified || actual.is_blocked && connection.next_content().is_some();
        // Deliveries may have been made since the output was last seen.
        let all = (actual.sent_bytes as usize + actual.unsent_bytes)
            .clamp(end, model.recording().streams[conn].output.len());
        expected.sent_bytes = actual.sent_bytes.min(end as u64);
        expected.unsent_bytes = all - expected.sent_bytes as usize;
        for (report, &id) in expected.channels.iter_mut().zip(connection.channels.values()) {
            report.unconfirmed_messages = self.unconfirmed(model, id);
        }
    }

    fn unconfirmed(&mut self, model: &Model<'_>, id: usize) -> u64 {
        let channel = model.channel(id);
        if channel.publisher.mode != Mode::Confirm || channel.closed {
            return 0;
        }
        channel.publisher.to_confirm.len() as u64 - *entry(&mut self.confirmed, id)
    }
}

fn fill_keys(
    model: &Model<'_>,
    cache: &Cache,
    expected: &mut Option<usize>,
    actual: Option<usize>,
) {
    let evicted_at = model.engine.duplicates.foresight.evicted_at(model.env.event);
    let (least, most) = cache.count(model.clock_ms(), evicted_at);
    *expected = expected.map(|_| actual.unwrap_or(0).clamp(least, most));
}

/// Only a limit in bytes that is exceeded excuses an estimate, which is never none or more than all.
fn fill_estimate(expected: &mut QueueEffect, actual: &QueueEffect) {
    expected.is_estimate &= actual.is_estimate;
    if expected.is_estimate {
        let least = expected.over_limit.min(1);
        expected.over_limit = actual.over_limit.clamp(least, expected.ready_messages);
    }
}

fn fill_progress(model: &Model<'_>, expected: &mut ConsumerReport, all: &[ConsumerReport]) {
    let place = |it: &ConsumerReport| (it.connection, it.channel, it.tag.clone());
    let actual = all.iter().find(|it| place(it) == place(expected)).and_then(|it| it.stream);
    let channel = model
        .connection(model.recording().conn(expected.connection))
        .channels
        .get(&expected.channel);
    let consumer = channel.and_then(|&id| model.receiver(id).consumers.get(&*expected.tag));
    let Some(Consumer { reader: Some(reader), queue, .. }) = consumer.map(|&id| model.consumer(id))
    else {
        expected.stream = actual.filter(|_| consumer.is_none());
        return;
    };
    if actual.is_some() || !reader.may_be_seeking() {
        let (least, most) = reader.whereabouts(&model.engine).into_inner();
        let offset = actual.map_or(least, |it| it.offset.clamp(least, most));
        expected.stream = Some(StreamProgress {
            offset,
            lag: model.queue(*queue).committed_end().saturating_sub(offset),
        });
    }
}

/// Copies from `actual` the plausible values that the model cannot know.
fn fill_overview(expected: &mut Overview, actual: &Overview) {
    expected.memory_bytes = actual.memory_bytes;
    expected.disk_free_bytes =
        expected.disk_free_limit_bytes.map(|_| actual.disk_free_bytes.unwrap_or(0));
    // `slow_disk` judges this one.
    let slow = actual.shortage.filter(|&it| it == Shortage::SlowDisk);
    expected.shortage = slow.or(expected.shortage).or(match expected.disk_free_bytes {
        Some(_) => actual.shortage.filter(|&it| it == Shortage::Disk),
        None => (actual.memory_bytes > expected.memory_limit_bytes).then_some(Shortage::Memory),
    });
}

fn traffic(answer: &mut Answer) -> Vec<&mut Traffic> {
    match answer {
        Answer::Overview(it) => {
            it.vhosts.iter_mut().map(|it| &mut it.traffic).chain([&mut it.traffic]).collect()
        }
        Answer::Queues(all) => all.iter_mut().map(|it| &mut it.traffic).collect(),
        _ => Vec::new(),
    }
}

/// Puts an answer's items into an order that does not depend on the broker's, and returns them as
/// text.
fn sort_items(answer: &mut Answer) -> Vec<String> {
    fn sorted<T: Debug>(all: &mut [T]) -> Vec<String> {
        all.sort_by_cached_key(|it| format!("{it:?}"));
        all.iter().map(|it| format!("{it:?}")).collect()
    }
    /// Two bindings may differ only in the type of an argument, which their texts do not show.
    fn encoded_arguments(binding: &BindingSpec) -> Vec<u8> {
        binding.arguments.view().as_bytes().to_vec()
    }
    fn sort(table: &mut OwnedTable) {
        let mut entries: Vec<_> = table.view().iter().collect();
        entries.sort_by_key(|it| it.0);
        *table = entries.into_iter().collect();
    }
    match answer {
        Answer::Overview(it) => {
            let rest = format!("{:?}", Overview { vhosts: Vec::new(), ..it.clone() });
            [sorted(&mut it.vhosts), vec![rest]].concat()
        }
        Answer::Exchanges(all) => {
            all.iter_mut().for_each(|it| sort(&mut it.policies.effective_definition));
            sorted(all)
        }
        Answer::Queues(all) => {
            all.iter_mut().for_each(|it| sort(&mut it.policies.effective_definition));
            sorted(all)
        }
        Answer::PolicyEffects(all) => {
            let reports = all.iter_mut().flat_map(|it| [&mut it.before, &mut it.after]);
            reports.for_each(|it| sort(&mut it.effective_definition));
            all.iter().map(|it| format!("{it:?}")).collect()
        }
        Answer::Bindings(all) => {
            all.sort_by_key(encoded_arguments);
            sorted(all)
        }
        Answer::Connections(all) => sorted(all),
        Answer::Consumers(all) => sorted(all),
        Answer::Unacked(all) => sorted(all),
        Answer::Definitions(all) => {
            all.sort_by_key(|it| {
                if let Definition::Binding(it) = it { encoded_arguments(it) } else { Vec::new() }
            });
            sorted(all)
        }
        Answer::Incidents(it) => {
            [sorted(&mut it.incidents), vec![format!("since {}", it.since_ms)]].concat()
        }
        Answer::Route(it) => {
            // A key that a message has twice may be named twice.
            it.bindings.sort_by_key(encoded_arguments);
            sorted(&mut it.bindings);
            it.bindings.dedup();
            it.alternates.sort();
            vec![format!("{it:?}")]
        }
        other => vec![format!("{other:?}")],
    }
}
