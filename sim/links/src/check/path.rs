//! The links that a message has come over. In a federation of exchanges it follows links, makes no more than
//! `max-hops`, and comes to no place twice.

use leveret_core::wire::{Table, Value};
use leveret_sim_kit::{Verdict, require};

use crate::flow::{Flow, Place, Port};
use crate::scenario::step::Kind;

const CHECKER: &str = "path";

/// The last link comes first. A federated queue's message tells only of that one.
pub(super) fn of(
    flow: &Flow,
    (origin, place): (Place, Place),
    headers: Table,
) -> Verdict<Vec<usize>> {
    let hops = match headers.get("x-received-from") {
        Some(Value::Array(all)) => all.iter().filter_map(as_table).collect(),
        _ => Vec::new(),
    };
    match flow.spec.kind {
        Kind::Shovel => Ok(Vec::from_iter((place > 0).then_some(0))),
        Kind::Exchange => between_exchanges(flow, (origin, place), &hops),
        Kind::Queue => {
            let link = hops.first().and_then(|&it| last_into_queue(flow, place, it));
            require!(
                link.is_some() || (origin == place && hops.is_empty()),
                "A message says where it has been",
                "one of {} has come from {origin} to {place} with {hops:?}",
                flow.name
            );
            Ok(Vec::from_iter(link))
        }
    }
}

fn as_table(value: Value<'_>) -> Option<Table<'_>> {
    if let Value::Table(it) = value { Some(it) } else { None }
}

fn last_into_queue(flow: &Flow, place: Place, hop: Table) -> Option<usize> {
    let address = hop.get("uri")?.as_str()?.strip_prefix("amqp://")?.split('/').next()?;
    let link =
        address.split_once(':').and_then(|it| it.1.parse().ok()).map(|it| Port::of_number(it).link);
    flow.links_into(place).find(|&it| link.map_or(flow.is_local(it), |link| link == it))
}

fn between_exchanges(
    flow: &Flow,
    (origin, place): (Place, Place),
    hops: &[Table],
) -> Verdict<Vec<usize>> {
    let (mut places, mut links) = (vec![place], Vec::new());
    for hop in hops {
        let text = |key| hop.get(key).and_then(|it| it.as_str()).unwrap_or_default();
        let from = flow
            .sites
            .iter()
            .position(|it| (it.node().word(), it.vhost()) == (text("cluster-name"), text("vhost")));
        links.extend(from.and_then(|it| flow.link_between(it, places[places.len() - 1])));
        require!(
            from.is_none_or(|it| !places.contains(&it)) && hops.len() <= flow.spec.hops as usize,
            "A message makes no more than max-hops, and no loop",
            "one of {} has come to {place} by {hops:?}",
            flow.name
        );
        places.extend(from);
    }
    require!(
        links.len() == hops.len() && places.last() == Some(&origin),
        "A message says where it has been",
        "one of {} has come from {origin} to {place} with {hops:?}",
        flow.name
    );
    Ok(links)
}
