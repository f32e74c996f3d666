//! The order of the steps of a retry ladder.
//!
//! A message expires only at the head of its queue. If an upper step were moved first, what falls from
//! it in Leveret would start a whole TTL ahead of the lower step's messages, and hold those up.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use super::batch::Backlog;
use super::queue::Queue;
use crate::ctl::text::items;
use crate::ctl::{Api, route};

/// Tells each backlog of a vhost how many steps its messages may yet fall through.
pub(super) fn rank(leveret: &Api, queues: &[Queue], backlogs: &mut [Backlog]) -> Result<()> {
    let mut waiting: Vec<_> = backlogs.iter_mut().filter(|it| it.queue.is_for_waiting()).collect();
    if waiting.len() < 2 {
        return Ok(());
    }
    let vhost = &queues[0].vhost;
    let exchanges = leveret.get(route(&["exchanges", vhost]).with("columns", "name,type"))?;
    let bindings = leveret.get(route(&["bindings", vhost]))?;
    let routes = Routes::new(queues, &exchanges, &bindings);
    waiting.iter_mut().for_each(|it| it.steps_below = routes.steps_below(&it.queue));
    Ok(())
}

/// Where dead letters may go, whatever their own keys and headers.
struct Routes<'a> {
    steps: BTreeMap<&'a str, &'a Queue>,
    /// The exchanges that go by the routing key.
    keyed: BTreeSet<&'a str>,
    /// By source, those that lead to a step or to another exchange.
    bindings: BTreeMap<&'a str, Vec<&'a Value>>,
}

impl<'a> Routes<'a> {
    fn new(queues: &'a [Queue], exchanges: &'a Value, all_bindings: &'a Value) -> Self {
        let steps = queues.iter().filter(|it| it.is_for_waiting()).map(|it| (&*it.name, it));
        let (steps, mut bindings) = (BTreeMap::from_iter(steps), BTreeMap::<_, Vec<_>>::new());
        for it in items(all_bindings) {
            if it["destination_type"] != "queue" || steps.contains_key(text(it, "destination")) {
                bindings.entry(text(it, "source")).or_default().push(it);
            }
        }
        let keyed =
            items(exchanges).iter().filter(|it| matches!(text(it, "type"), "direct" | "topic"));
        Self { steps, keyed: keyed.map(|it| text(it, "name")).collect(), bindings }
    }

    /// It counts the queue itself, so that all in a cycle have the same number.
    fn steps_below(&self, queue: &Queue) -> usize {
        fn way_out(queue: &Queue) -> Option<(&str, Option<&str>)> {
            queue.dead_letters.as_ref().map(|it| (&*it.exchange, it.routing_key.as_deref()))
        }
        let (mut steps, mut seen) = (BTreeSet::from([&*queue.name]), BTreeSet::new());
        let mut open = Vec::from_iter(way_out(queue));
        while let Some((exchange, key)) = open.pop() {
            if !seen.insert((exchange, key)) {
                continue;
            }
            for binding in self.bindings.get(exchange).into_iter().flatten() {
                let (pattern, name) = (text(binding, "routing_key"), text(binding, "destination"));
                let is_exact = self.keyed.contains(exchange) && !pattern.contains(['*', '#']);
                if is_exact && key.is_some_and(|it| it != pattern) {
                    continue;
                } else if binding["destination_type"] != "queue" {
                    open.push((name, key));
                } else if steps.insert(name) {
                    open.extend(way_out(self.steps[name]));
                }
            }
        }
        steps.len()
    }
}

fn text<'a>(item: &'a Value, field: &str) -> &'a str {
    item[field].as_str().unwrap_or_default()
}
