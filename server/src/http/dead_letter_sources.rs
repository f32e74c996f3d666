//! The queues whose dead letters can reach a queue.

use std::collections::{BTreeSet, HashMap, HashSet};

use axum::extract::Path;
use leveret_core::manage::*;
use leveret_core::wire::OwnedTable;
use serde_json::json;

use super::caller::Caller;
use super::error::{Error, Result};
use super::list::View;

const ALTERNATE: &str = "alternate-exchange";

/// Where dead letters can go.
#[derive(Clone, Copy, Default)]
struct Reach {
    /// To the queue that is asked about.
    target: bool,
    others: bool,
}

impl Reach {
    fn of<'a>(queues: impl IntoIterator<Item = &'a str>, target: &str) -> Self {
        queues.into_iter().fold(Self::default(), |reach, queue| Self {
            target: reach.target || queue == target,
            others: reach.others || queue != target,
        })
    }
}

/// What lies downstream of an exchange, whatever the key.
#[derive(Clone, Copy, Default)]
struct Downstream {
    reach: Reach,
    /// Headers or chance have a say somewhere, so the key alone does not tell the way.
    is_uncertain: bool,
}

/// A vhost's exchanges and bindings.
struct Graph<'a> {
    exchanges: HashMap<&'a str, &'a ExchangeReport>,
    bindings: HashMap<&'a str, Vec<&'a BindingSpec>>,
}

impl<'a> Graph<'a> {
    fn new(exchanges: &'a [ExchangeReport], all: &'a [BindingSpec]) -> Self {
        let mut bindings = HashMap::<_, Vec<_>>::new();
        all.iter().for_each(|it| bindings.entry(&*it.source).or_default().push(it));
        Self { exchanges: exchanges.iter().map(|it| (&*it.spec.name, it)).collect(), bindings }
    }

    fn downstream(&self, start: &'a str, target: &str) -> Downstream {
        let (mut waiting, mut seen, mut queues) = (vec![start], HashSet::new(), BTreeSet::new());
        let mut is_uncertain = false;
        while let Some(name) = waiting.pop() {
            let Some(exchange) = self.exchanges.get(name).filter(|_| seen.insert(name)) else {
                continue;
            };
            is_uncertain |= !["direct", "topic", "fanout"].contains(&&*exchange.spec.kind);
            let tables = [&exchange.spec.arguments, &exchange.policies.effective_definition];
            waiting.extend(tables.into_iter().find_map(|it| it.view().get(ALTERNATE)?.as_str()));
            for binding in self.bindings.get(name).into_iter().flatten() {
                match binding.to_queue {
                    true => _ = queues.insert(&*binding.destination),
                    false => waiting.push(&binding.destination),
                }
            }
        }
        Downstream { reach: Reach::of(queues, target), is_uncertain }
    }
}

pub(super) async fn list(
    caller: Caller,
    Path((vhost, target)): Path<(String, String)>,
    view: View,
) -> Result {
    let scope = || Scope { vhost: Some(vhost.clone()), name: None };
    let mut queues: Vec<QueueReport> = caller.ask(Request::Queues(scope())).await?;
    if queues.iter().all(|it| it.spec.name != target) {
        return Err(Error::no_such("queue", &target, &vhost));
    }
    queues.retain(|it| it.terms.dead_letter_exchange.is_some() && it.spec.name != target);
    if queues.is_empty() {
        return view.values([]);
    }
    queues.sort_unstable_by(|a, b| a.spec.name.cmp(&b.spec.name));
    let exchanges: Vec<ExchangeReport> = caller.ask(Request::Exchanges(scope())).await?;
    let bindings: Vec<BindingSpec> = caller.ask(Request::Bindings(scope())).await?;
    let graph = Graph::new(&exchanges, &bindings);
    // A dead letter without a key of its own keeps the one by which it came to its queue.
    let by_targets_name =
        bindings.iter().filter(|it| it.to_queue && it.routing_key == target.as_bytes());
    let by_targets_name: HashSet<_> = by_targets_name.map(|it| &*it.destination).collect();

    let (mut downstreams, mut traces, mut sources) = (HashMap::new(), HashMap::new(), Vec::new());
    for QueueReport { spec, terms, .. } in &queues {
        let name = terms.dead_letter_exchange.as_deref().map(str::from_utf8);
        let Some(Ok(exchange)) = name else { continue };
        let reach = match (exchange, terms.dead_letter_routing_key.as_deref()) {
            ("", Some(key)) => Reach::of([&*String::from_utf8_lossy(key)], &target),
            ("", None) => Reach { target: by_targets_name.contains(&*spec.name), others: true },
            (_, key) => {
                let Downstream { reach, is_uncertain } = *downstreams
                    .entry(exchange)
                    .or_insert_with(|| graph.downstream(exchange, &target));
                match key.filter(|_| reach.target && !is_uncertain) {
                    None => reach,
                    Some(key) if traces.contains_key(&(exchange, key)) => traces[&(exchange, key)],
                    Some(key) => {
                        let reach = trace(&caller, &vhost, (exchange, key), &target).await?;
                        *traces.entry((exchange, key)).or_insert(reach)
                    }
                }
            }
        };
        if reach.target {
            sources.push(json!({
                "queue": spec.name, "exchange": exchange,
                "is_only_route": !reach.others, "at_least_once": terms.at_least_once,
            }));
        }
    }
    view.values(sources)
}

async fn trace(
    caller: &Caller,
    vhost: &str,
    (exchange, key): (&str, &[u8]),
    target: &str,
) -> Result<Reach> {
    let (vhost, exchange, routing_key) = (vhost.into(), exchange.into(), key.into());
    let request = Request::Trace { vhost, exchange, routing_key, headers: OwnedTable::new() };
    let route: RouteReport = caller.ask(request).await?;
    Ok(Reach::of(route.queues.iter().map(String::as_str), target))
}
