//! The bindings of a federated exchange, which its link copies upstream.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;

use super::context::LinkContext;
use super::plan::{FederatedExchange, Plan};
use super::rewrite::{MAX_HISTORY, prepend};
use crate::log::LogIndex;
use crate::routing::{Rule, has_visited};
use crate::wire::{ExchangeBind, ExchangeUnbind, Method, OwnedTable, Value};

/// The argument with a table for each link that a binding has come over, the latest first.
const BOUND_FROM: &str = "x-bound-from";

#[derive(Debug, Default)]
pub(super) struct Bindings {
    /// How many destinations are bound by each rule.
    counts: BTreeMap<Rule, usize>,
    /// A crash could bring these back, so they still count until their removal is committed.
    leaving: VecDeque<(LogIndex, Rule)>,
    /// The rules that the upstream lacks.
    added: BTreeSet<Rule>,
    /// Those that it should no longer have.
    removed: BTreeSet<Rule>,
}

impl Bindings {
    pub fn add(&mut self, rule: &Rule) {
        let count = self.counts.entry(rule.clone()).or_default();
        *count += 1;
        if *count == 1 && !self.removed.remove(rule) {
            self.added.insert(rule.clone());
        }
    }

    pub fn remove(&mut self, rule: &Rule, index: LogIndex) {
        self.leaving.push_back((index, rule.clone()));
    }

    pub fn follow_log(&mut self, lx: &mut LinkContext) {
        while let Some((_, rule)) = self.leaving.pop_front_if(|(index, _)| lx.is_committed(*index))
        {
            let count = self.counts.get_mut(&rule).expect("it was added");
            *count -= 1;
            if *count == 0 {
                self.counts.remove(&rule);
                if !self.added.remove(&rule) {
                    self.removed.insert(rule);
                }
            }
        }
    }

    /// For an upstream that starts afresh.
    pub fn take_all(&mut self) -> impl Iterator<Item = &Rule> {
        self.added.clear();
        self.removed.clear();
        self.counts.keys()
    }

    /// A rule, and whether it is bound now. New ones come first, since one may replace another.
    pub fn pop_change(&mut self) -> Option<(Rule, bool)> {
        let added = self.added.pop_first().map(|it| (it, true));
        added.or_else(|| self.removed.pop_first().map(|it| (it, false)))
    }
}

/// How bindings travel over one connection.
pub(super) struct Propagation<'a> {
    pub plan: &'a Plan,
    pub exchange: &'a FederatedExchange,
    pub upstream_name: &'a str,
    pub upstream_vhost: &'a str,
}

impl Propagation<'_> {
    /// Binds or unbinds the copy of a rule, if it has one. Neither has a reply.
    pub fn send(&self, rule: &Rule, is_bound: bool, destination: &str, send: impl FnOnce(Method)) {
        let Some(arguments) = self.arguments(rule, destination) else { return };
        let (source, routing_key) = (&*self.exchange.upstream.name, &*rule.key);
        let (ticket, no_wait, arguments) = (0, true, arguments.view());
        send(match is_bound {
            true => {
                ExchangeBind { ticket, destination, source, routing_key, no_wait, arguments }.into()
            }
            false => {
                ExchangeUnbind { ticket, destination, source, routing_key, no_wait, arguments }
                    .into()
            }
        })
    }

    /// A binding goes as far upstream as a message could come from, and to no broker twice. Each link notes
    /// how many hops a message may have made once it has crossed that link.
    ///
    /// The copies for the link's two exchanges differ, because a RabbitMQ that passes equal ones further on
    /// unbinds both when either goes.
    fn arguments(&self, rule: &Rule, destination: &str) -> Option<OwnedTable> {
        let mut hops = self.exchange.hop_limit.max_hops.cast_signed();
        let mut paths =
            rule.arguments.view().iter().filter(|(key, _)| *key == BOUND_FROM.as_bytes());
        if let Some((_, path)) = paths.next() {
            // A path that no link has written could give two rules the same copy.
            let Value::Array(path) = path else { return None };
            let Value::Table(last) = path.iter().next()? else { return None };
            if paths.next().is_some()
                || path.iter().count() >= MAX_HISTORY
                || has_visited(path, self.upstream_name.as_bytes(), self.upstream_vhost.as_bytes())
            {
                return None;
            }
            hops = hops.min(last.get("hops")?.as_integer()?.saturating_sub(1));
        }
        let name = &self.plan.name;
        let suffix = destination.rsplit(' ').next()?;
        let entry = OwnedTable::new()
            .with("cluster-name", Value::text(&self.plan.broker_name))
            .with("vhost", Value::text(&name.vhost))
            .with("exchange", Value::text(&format!("{}:{} {suffix}", name.vhost, name.subject)))
            .with("hops", Value::I16(hops as i16));
        (hops > 0).then(|| prepend(rule.arguments.view(), BOUND_FROM, &entry, |_| true))
    }
}
