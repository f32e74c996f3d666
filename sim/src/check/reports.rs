//! Listings, counters, incidents, exports and traces show exactly what is there and may be seen.

use std::fmt::Debug;

use leveret_core::Shortage;
use leveret_core::manage::*;
use leveret_core::wire::{Method, OwnedTable};

use super::{Checker, Output, Seen, entry};
use crate::model::{Due, Errand, Mode, Model};
use crate::recording::Conn;
use crate::violation::{Verdict, broken};

const NAME: &str = "reports";

/// What the model does not know, and the broker's output does.
#[derive(Default)]
pub(super) struct Reports {
    /// For each connection, where its output ends and whether it has been told that it is blocked.
    outputs: Vec<(usize, bool)>,
    /// For each channel, the last publish that has had its outcome.
    confirmed: Vec<u64>,
}

impl Checker<'_> for Reports {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Output(output) => self.hear(output),
            Seen::Told { errand: Some(errand), answer: Ok(answer), .. } => {
                return self.compare(model, errand, answer);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Reports {
    fn hear(&mut self, &Output { conn, channel, heard, .. }: &Output<'_, '_>) {
        let (end, is_blocked) = entry(&mut self.outputs, conn);
        *end = heard.end;
        match (heard.method(), channel) {
            (Some(Method::ConnectionBlocked(it)), _) => *is_blocked = it.reason != "chaos",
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

    fn compare(&mut self, model: &Model<'_>, errand: &Errand<'_>, told: &Answer) -> Verdict {
        let mut due = match (&errand.due, errand.request, told) {
            (Ok(Due::View(due)), ..) => (**due).clone(),
            (
                Ok(Due::Route),
                Request::Trace { vhost, exchange, routing_key, headers },
                Answer::Route(told),
            ) => Answer::Route(model.trace((vhost, exchange), routing_key, headers.view(), told)),
            (Ok(Due::Route), ..) => Answer::Route(RouteReport::default()),
            _ => return Ok(()),
        };
        match (&mut due, told) {
            (Answer::Overview(due), Answer::Overview(told)) => {
                fill_overview(due, told);
                for report in &mut due.vhosts {
                    let channels = model.open_channels_in(&report.name);
                    report.unconfirmed_messages =
                        channels.map(|id| self.unconfirmed(model, id)).sum();
                }
            }
            (Answer::Connections(due), Answer::Connections(told)) => {
                due.iter_mut()
                    .zip(told)
                    .for_each(|(due, told)| self.fill_connection(model, due, told));
            }
            (Answer::Exchanges(due), Answer::Exchanges(told)) if model.may_hold_dead_letters() => {
                // A dead letter that is held back is counted each time that it is tried.
                for it in due {
                    let told = told.iter().find(|told| told.spec == it.spec);
                    it.published = it.published.max(told.map_or(0, |told| told.published));
                }
            }
            (_, Answer::Incidents(told)) if !told.is_sorted_by(|a, b| a.at_ms >= b.at_ms) => {
                broken!(NAME, "The newest incident comes first", "they are {told:?}");
            }
            _ => {}
        }
        let mut told = told.clone();
        if !model.knows_redeliveries() {
            [&mut due, &mut told].into_iter().flat_map(traffic).for_each(|it| it.redelivered = 0);
        }
        let (due, told) = (items(due), items(told));
        if due != told {
            let lacking: Vec<_> = due.iter().filter(|it| !told.contains(it)).collect();
            let extra: Vec<_> = told.iter().filter(|it| !due.contains(it)).collect();
            broken!(
                NAME,
                "A report has exactly what is there and may be seen",
                "one of {} items, for {}, has {extra:?} in place of {lacking:?}",
                told.len(),
                due.len()
            );
        }
        Ok(())
    }

    fn fill_connection(
        &mut self,
        model: &Model<'_>,
        due: &mut ConnectionReport,
        told: &ConnectionReport,
    ) {
        let conn = due.id.0 as Conn;
        let (connection, (end, is_told)) =
            (&model.connections[conn], *entry(&mut self.outputs, conn));
        due.is_blocked = is_told || told.is_blocked && connection.next_content().is_some();
        // Deliveries may have been made since the output was last seen.
        let all = (told.sent_bytes as usize + told.unsent_bytes)
            .clamp(end, model.recording.streams[conn].output.len());
        due.sent_bytes = told.sent_bytes.min(end as u64);
        due.unsent_bytes = all - due.sent_bytes as usize;
        for (report, &id) in due.channels.iter_mut().zip(connection.channels.values()) {
            report.unconfirmed_messages = self.unconfirmed(model, id);
        }
    }

    fn unconfirmed(&mut self, model: &Model<'_>, id: usize) -> u64 {
        let channel = &model.channels[id];
        if channel.mode != Mode::Confirm || channel.closed {
            return 0;
        }
        channel.to_confirm.len() as u64 - *entry(&mut self.confirmed, id)
    }
}

/// Takes from `told` what is plausible and cannot be known.
fn fill_overview(due: &mut Overview, told: &Overview) {
    due.memory_bytes = told.memory_bytes;
    due.disk_free_bytes = due.disk_free_limit_bytes.map(|_| told.disk_free_bytes.unwrap_or(0));
    due.shortage = due.shortage.or(match due.disk_free_bytes {
        Some(_) => told.shortage.filter(|&it| it == Shortage::Disk),
        None => (told.memory_bytes > due.memory_limit_bytes).then_some(Shortage::Memory),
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

/// An answer's items as text, in an order that does not depend on the broker's.
fn items(answer: Answer) -> Vec<String> {
    fn texts<T: Debug>(all: impl IntoIterator<Item = T>) -> Vec<String> {
        all.into_iter().map(|it| format!("{it:?}")).collect()
    }
    fn sort(table: &mut OwnedTable) {
        let mut entries: Vec<_> = table.view().iter().collect();
        entries.sort_by_key(|it| it.0);
        *table = entries.into_iter().collect();
    }
    let mut all = match answer {
        Answer::Overview(mut it) => [texts(std::mem::take(&mut it.vhosts)), texts([it])].concat(),
        Answer::Exchanges(mut all) => {
            all.iter_mut().for_each(|it| sort(&mut it.policies.effective_definition));
            texts(all)
        }
        Answer::Queues(mut all) => {
            all.iter_mut().for_each(|it| sort(&mut it.policies.effective_definition));
            texts(all)
        }
        Answer::Bindings(all) => texts(all),
        Answer::Connections(all) => texts(all),
        Answer::Consumers(all) => texts(all),
        Answer::Unacked(all) => texts(all),
        Answer::Definitions(all) => texts(all),
        Answer::Incidents(all) => texts(all),
        Answer::Route(mut it) => {
            // A key that a message has twice may be named twice.
            it.bindings.sort_by_cached_key(|it| format!("{it:?}"));
            it.bindings.dedup();
            it.alternates.sort();
            texts([it])
        }
        other => texts([other]),
    };
    all.sort_unstable();
    all
}
