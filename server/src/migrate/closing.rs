//! The last look at both brokers, from which the table is made.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::broker::Broker;
use super::mover::Mover;
use super::queue::{self, Queue};
use super::table::Table;
use crate::ctl::route;
use crate::ctl::text::items;

/// `are_ends_fresh` says that the last pass has just looked at every stream.
pub(super) fn table(mover: &mut Mover, are_ends_fresh: bool) -> Result<Table> {
    let queues = mover.source.survey_after_moving().context("the source")?;
    let mut table = Table::default();
    mover.ledger.rows().iter().for_each(|it| table.add_row(it));
    let otherwise = match mover.interrupt.is_raised() {
        true => "the run was interrupted",
        false => "they came during the last pass, or see the warnings",
    };
    for of_vhost in queues.chunk_by(|a, b| a.vhost == b.vhost) {
        if !are_ends_fresh {
            let streams: Vec<_> =
                of_vhost.iter().filter(|it| it.is_stream() && it.obstacle().is_none()).collect();
            mover.refresh_ends(&streams, Duration::ZERO);
        }
        for queue in of_vhost {
            let (left, problem) = (mover.left_in(queue), mover.problems.get(&queue.key()));
            let cause = queue.obstacle().or(problem.map(|it| it.text.clone()));
            table.leave(queue, left, Some(cause.unwrap_or(otherwise.into())));
            // The counts of these do not show all that can be wrong with them.
            if let Some(problem) =
                problem.filter(|_| queue.is_stream() || queue.delayed_exchange().is_some())
            {
                table.line(queue.key()).problem = Some(problem.text.clone());
            }
        }
    }
    for (key, count) in mover.source.hidden_delays().context("the source")? {
        table.leave_delayed(key, count);
    }
    add_depths(&mut table, &queues, mover)?;
    Ok(table)
}

/// Leveret's depths of the queues that the source has or had.
fn add_depths(table: &mut Table, queues: &[Queue], mover: &Mover) -> Result<()> {
    let leveret = &mover.account.leveret;
    for there in queue::list(leveret)? {
        let key = there.key();
        if mover.ledger.get(&key).is_some() || queues.binary_search_by_key(&key, Queue::key).is_ok()
        {
            table.line(key).in_leveret = there.messages();
        }
    }
    for queue in queues {
        if let Some(exchange) = queue.delayed_exchange() {
            let listed =
                leveret.api.get(route(&["exchanges", &queue.vhost, exchange])).unwrap_or_default();
            table.line(queue.key()).in_leveret = listed["messages_delayed"].as_u64().unwrap_or(0);
        }
    }
    Ok(())
}

pub(super) fn paused_links(leveret: &Broker) -> Result<Vec<Value>> {
    let parameters = leveret.api.get(route(&["parameters"]))?;
    let paused = items(&parameters).iter().filter(|it| it["paused"] == true);
    Ok(paused
        .map(|it| json!({"vhost": it["vhost"], "component": it["component"], "name": it["name"]}))
        .collect())
}
