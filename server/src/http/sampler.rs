//! Asks the core for its counters at intervals, so that rates are there when someone wants them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_core::manage::*;
use tokio::task::AbortHandle;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::Api;
use super::error::Result;
use super::rates::{self, Figure, Subject};
use super::turn::Turn;

const TOTALS_PERIOD: Duration = Duration::from_secs(2);
const OBJECTS_PERIOD: Duration = Duration::from_secs(5);
/// The period grows with the number of objects, which keeps sampling a small share of the work.
const PERIOD_PER_OBJECT: Duration = Duration::from_micros(500);

/// A sample that fails, because the broker is starting or stopping, is simply not taken.
pub(super) fn spawn(api: &Arc<Api>) -> [AbortHandle; 2] {
    let (for_totals, for_objects) = (api.clone(), api.clone());
    let totals = tokio::spawn(async move {
        let mut ticks = interval(TOTALS_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            sample_totals(&for_totals).await.ok();
        }
    });
    let objects = tokio::spawn(async move {
        loop {
            let count = sample_objects(&for_objects).await.unwrap_or(0);
            sleep(OBJECTS_PERIOD + PERIOD_PER_OBJECT.mul_f64(count as f64)).await;
        }
    });
    [totals.abort_handle(), objects.abort_handle()]
}

fn about<'a>(
    subject: Subject<'a>,
    figures: impl IntoIterator<Item = Figure>,
) -> impl Iterator<Item = (Subject<'a>, Figure)> {
    figures.into_iter().map(move |figure| (subject, figure))
}

async fn sample_totals(api: &Api) -> Result<()> {
    let overview: Overview = api.core.ask(Actor::Host, Request::Overview).await?;
    let of_broker = rates::totals(&overview).into_iter().chain(rates::syncs(&api.node.host_stats));
    let of_vhosts = overview.vhosts.iter().map(rates::vhost).flat_map(|(it, all)| about(it, all));
    let figures = about(Subject::Broker, of_broker).chain(of_vhosts);
    api.samples.totals.send_replace(api.samples.totals().next(Instant::now(), figures).into());
    Ok(())
}

/// Returns how many objects there are.
async fn sample_objects(api: &Api) -> Result<usize> {
    // One turn lasts for as long as the reports do.
    let (core, all, turn) = (&api.core, Scope::default, Turn::default());
    let queues: Vec<QueueReport> =
        core.ask_in(turn.clone(), Actor::Host, Request::Queues(all())).await?;
    let exchanges: Vec<ExchangeReport> =
        core.ask_in(turn.clone(), Actor::Host, Request::Exchanges(all())).await?;
    let connections: Vec<ConnectionReport> =
        core.ask_in(turn.clone(), Actor::Host, Request::Connections(all())).await?;
    let links: Vec<LinkReport> =
        core.ask_in(turn.clone(), Actor::Host, Request::Links { vhost: None }).await?;

    let of_queues = queues.iter().flat_map(|it| about(Subject::of_queue(it), rates::queue(it)));
    let of_exchanges = exchanges.iter().map(|ExchangeReport { spec, published, .. }| {
        (Subject::Exchange(&spec.vhost, &spec.name), ("publish_in", *published))
    });
    let of_connections = connections.iter().flat_map(|connection| {
        let of_channels = connection.channels.iter().flat_map(|channel| {
            about(Subject::Channel(connection.id, channel.number), rates::channel(channel))
        });
        about(Subject::Connection(connection.id), rates::octets(connection)).chain(of_channels)
    });
    let of_links = links.iter().flat_map(|it| about(Subject::of_link(it), rates::link(it)));
    let figures = of_queues.chain(of_exchanges).chain(of_connections).chain(of_links);
    api.samples.objects.send_replace(api.samples.objects().next(Instant::now(), figures).into());

    let channels: usize = connections.iter().map(|connection| connection.channels.len()).sum();
    Ok(queues.len() + exchanges.len() + connections.len() + channels + links.len())
}
