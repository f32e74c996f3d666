//! Where a message would go, and by which bindings.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;

use super::{Destination, REPLY_PREFIX, VhostId, Vhosts};
use crate::exception::Result;
use crate::host::manage::RouteReport;
use crate::message::Message;

impl Vhosts {
    /// Asks the matchers that a publish would ask. A delay is noted, and taken to be over.
    pub fn trace(&mut self, vhost: VhostId, message: Message) -> Result<RouteReport> {
        let (mut report, mut seen, mut pending) =
            (RouteReport::default(), BTreeSet::new(), VecDeque::new());
        let mut by_name = message.exchange().is_empty();
        if !by_name {
            pending
                .push_back(Destination::Exchange(self.exchange_named(vhost, message.exchange())?));
        }
        while let Some(destination) = pending.pop_front() {
            let (true, Destination::Exchange(id)) = (seen.insert(destination), destination) else {
                continue;
            };
            let mut found = Vec::new();
            self.exchanges[id].router.route(message, &mut found);
            let found = BTreeSet::from_iter(found);
            let exchange = &self.exchanges[id];
            let name = || String::from(&*exchange.definition.name);
            if exchange.delay_queue.is_some() && message.delay_ms() > 0 {
                report.delayed_in.get_or_insert_with(name);
            }
            for &next in &found {
                let rules = exchange
                    .router
                    .rules_to(next)
                    .filter(|rule| exchange.router.explains(rule, message, &self.seed));
                report.bindings.extend(rules.map(|rule| self.binding_spec(id, next, rule)));
            }
            if let Some(alternate) = exchange.alternate.as_deref().filter(|_| found.is_empty()) {
                report.alternates.push((name(), String::from_utf8_lossy(alternate).into()));
                pending.extend(self.find_exchange(vhost, alternate).map(Destination::Exchange));
                by_name |= alternate.is_empty();
            }
            pending.extend(found);
        }
        message.each_routing_key(|key| {
            if let Some(&id) = self.vhosts[vhost]
                .queues
                .get(key)
                .filter(|_| by_name && !key.starts_with(REPLY_PREFIX.as_bytes()))
            {
                seen.insert(Destination::Queue(id));
                report.bindings.extend(self.default_binding(id));
            }
        });
        for destination in seen {
            if let Destination::Queue(id) = destination {
                report.queues.push((*self.queue(id).definition.name).into());
            }
        }
        report.queues.sort();
        Ok(report)
    }
}
