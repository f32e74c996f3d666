//! Finding, adding and removing exchanges and their bindings.

use alloc::string::String;
use alloc::vec::Vec;

use super::entries::Exchange;
use super::entries::Tracing;
use super::exchange_definition::ExchangeDefinition;
use super::news::News;
use super::policies::Target;
use super::policy_keys::ALTERNATE_EXCHANGE;
use super::{Topology, check_room};
use crate::arguments::Arguments;
use crate::deduplication::Deduplication;
use crate::exception::{Result, raise};
use crate::hash;
use crate::host::manage::BindingSpec;
use crate::ids::{Destination, ExchangeId, QueueId, VhostId};
use crate::routing::{Router, Rule};

impl Topology {
    pub fn exchange(&self, id: ExchangeId) -> &Exchange {
        &self.exchanges[id]
    }

    pub fn has_exchange(&self, id: ExchangeId) -> bool {
        self.exchanges.contains_key(id)
    }

    /// Those of all vhosts.
    pub fn exchanges(&self) -> impl ExactSizeIterator<Item = (ExchangeId, &Exchange)> {
        self.exchanges.iter()
    }

    /// In an order that no hash decides.
    pub fn exchanges_in(&self, vhost: VhostId) -> Vec<ExchangeId> {
        let mut ids: Vec<_> = self.vhosts[vhost].exchanges.values().copied().collect();
        ids.sort_unstable();
        ids
    }

    #[inline]
    pub fn find_exchange(&self, vhost: VhostId, name: &[u8]) -> Option<ExchangeId> {
        self.vhosts[vhost].exchanges.get(name).copied()
    }

    #[inline]
    pub fn exchange_named(&self, vhost: VhostId, name: &[u8]) -> Result<ExchangeId> {
        let Some(id) = self.find_exchange(vhost, name) else {
            let name = String::from_utf8_lossy(name);
            raise!(NotFound, "no {}", self.vhosts[vhost].resource("exchange", &name));
        };
        Ok(id)
    }

    /// Whether topic permissions apply to the exchange of this name.
    pub fn is_topic(&self, vhost: VhostId, name: &[u8]) -> bool {
        self.find_exchange(vhost, name).is_some_and(|id| self.exchanges[id].router.is_topic())
    }

    /// Reads the type and the arguments. Stored exchanges come through here too, so it may never
    /// refuse what it once accepted.
    pub fn build_exchange(&self, id: VhostId, definition: ExchangeDefinition) -> Result<Exchange> {
        let vhost = &self.vhosts[id];
        let subject = &vhost.resource("exchange", &definition.name);
        let arguments = Arguments { table: definition.arguments.view(), subject };
        let mut router = Router::new(definition.routing_kind(arguments)?, arguments, &self.seed)?;
        router.match_any_by_default(definition.matches_any(vhost.rules), &self.seed);
        router.trim_topic_keys(vhost.rules.trims_topic_keys());
        let (alternate, vhost_version) = (None, None);
        Ok(Exchange {
            vhost: id,
            definition,
            router,
            alternate,
            vhost_version,
            delay_queue: None,
            published: 0,
            deduplication: None,
            tracing: Tracing::Off,
            duplicates: 0,
        })
    }

    /// Brings an exchange under the latest policies. A change of them leaves that until it is needed.
    #[inline]
    pub(super) fn apply_policies(&mut self, id: ExchangeId) {
        let exchange = &mut self.exchanges[id];
        let vhost = &self.vhosts[exchange.vhost];
        if exchange.vhost_version.replace(vhost.version) != Some(vhost.version) {
            exchange.alternate = vhost.alternate_of(&exchange.definition);
            exchange.deduplication = vhost.deduplication_of(&exchange.definition);
            exchange.tracing = vhost.tracing(Target::Exchange, &exchange.definition.name);
        }
    }

    pub fn exchange_tracing(&mut self, id: ExchangeId) -> Tracing {
        self.apply_policies(id);
        self.exchanges[id].tracing
    }

    /// `None` also if the exchange is gone.
    pub fn deduplication(&mut self, id: ExchangeId) -> Option<&Deduplication> {
        self.has_exchange(id).then(|| self.apply_policies(id))?;
        self.exchanges[id].deduplication.as_deref()
    }

    pub fn count_duplicate(&mut self, id: ExchangeId) {
        self.exchanges[id].duplicates += 1;
    }

    /// Checks a request's declaration. Returns the exchange to add, unless an equivalent one exists.
    pub fn check_exchange(
        &self,
        vhost: VhostId,
        definition: ExchangeDefinition,
    ) -> Result<Option<Exchange>> {
        let exchange = self.build_exchange(vhost, definition)?;
        let new = &exchange.definition;
        let subject = self.vhosts[vhost].resource("exchange", &new.name);
        let arguments = Arguments { table: new.arguments.view(), subject: &subject };
        arguments.short_string(ALTERNATE_EXCHANGE)?;
        Deduplication::parse(arguments, new.is_of_deduplicating_type())?;
        if let Some(id) = self.find_exchange(vhost, new.name.as_bytes()) {
            return new.check_equivalent(&self.exchanges[id].definition, subject).map(|()| None);
        } else if new.is_built_in() {
            raise!(AccessRefused, "exchange name '{}' contains reserved prefix 'amq.*'", new.name);
        }
        self.vhosts[vhost].check_name(false, &new.name)?;
        check_room("exchanges", self.exchanges.len(), self.limits.exchanges)?;
        Ok(Some(exchange))
    }

    pub fn add_exchange(&mut self, exchange: Exchange) -> ExchangeId {
        let (vhost, name) = (exchange.vhost, exchange.definition.name.as_bytes().into());
        self.news.extend(self.vhosts[vhost].news_of(false, &exchange.definition.name));
        let id = self.exchanges.insert(exchange);
        self.vhosts[vhost].exchanges.insert(name, id);
        id
    }

    /// A queue without bindings is not marked, since nothing would remove the mark with it.
    pub fn set_offline(&mut self, source: ExchangeId, queue: QueueId, is_offline: bool) {
        let (router, queue) = (&mut self.exchanges[source].router, Destination::Queue(queue));
        router.set_offline(queue, is_offline && router.leads_to(queue));
    }

    pub fn set_delay_queue(&mut self, id: ExchangeId, queue: Option<QueueId>) {
        self.exchanges[id].delay_queue = queue;
    }

    /// Removes an exchange and the bindings from it. Those to it stay, for `unbind_all`.
    pub fn remove_exchange(&mut self, id: ExchangeId) -> Exchange {
        let exchange = self.exchanges.remove(id).expect("an exchange is removed once");
        self.news.extend(self.vhosts[exchange.vhost].news_of(false, &exchange.definition.name));
        let names = &mut self.vhosts[exchange.vhost].exchanges;
        names.remove(exchange.definition.name.as_bytes());
        hash::shrink(names);
        self.binding_count -= exchange.router.bindings().count();
        for destination in exchange.router.destinations() {
            self.sources.remove(destination, id);
        }
        exchange
    }

    /// Brings a vhost's exchanges under its rules.
    pub(super) fn reconfigure_exchanges(&mut self, id: VhostId) {
        self.vhosts[id].version += 1;
        let vhost = &self.vhosts[id];
        for &id in vhost.exchanges.values() {
            let Exchange { definition, router, .. } = &mut self.exchanges[id];
            router.match_any_by_default(definition.matches_any(vhost.rules), &self.seed);
            router.trim_topic_keys(vhost.rules.trims_topic_keys());
        }
    }

    pub fn binding_count(&self) -> usize {
        self.binding_count
    }

    /// How many bindings have been removed while both their ends stayed.
    pub fn unbinds(&self) -> u64 {
        self.unbinds
    }

    pub fn exists(&self, destination: Destination) -> bool {
        match destination {
            Destination::Queue(id) => self.has_queue(id),
            Destination::Exchange(id) => self.has_exchange(id),
        }
    }

    pub fn destination_name(&self, destination: Destination) -> &str {
        match destination {
            Destination::Queue(id) => &self.queues[id].definition.name,
            Destination::Exchange(id) => &self.exchanges[id].definition.name,
        }
    }

    pub fn check_room_for_binding(
        &self,
        source: ExchangeId,
        destination: Destination,
        rule: &Rule,
    ) -> Result {
        match self.exchanges[source].router.has(destination, rule) {
            true => Ok(()),
            false => check_room("bindings", self.binding_count, self.limits.bindings),
        }
    }

    /// Says whether the binding is new.
    pub fn bind(
        &mut self,
        source: ExchangeId,
        destination: Destination,
        rule: &Rule,
    ) -> Result<bool> {
        let name = String::from(self.destination_name(destination));
        let is_new = self.exchanges[source].router.bind(destination, &name, rule)?;
        if is_new {
            self.binding_count += 1;
            self.sources.insert(destination, source);
            self.news.extend(self.has_news(source).then(|| News::Bound(source, rule.clone())));
        }
        Ok(is_new)
    }

    /// Says whether there was such a binding.
    pub fn unbind(&mut self, source: ExchangeId, destination: Destination, rule: &Rule) -> bool {
        let router = &mut self.exchanges[source].router;
        let was_bound = router.unbind(destination, rule);
        self.binding_count -= usize::from(was_bound);
        self.unbinds += u64::from(was_bound);
        if !router.leads_to(destination) {
            self.sources.remove(destination, source);
        }
        if was_bound && self.has_news(source) {
            self.news.push(News::Unbound(source, rule.clone()));
        }
        was_bound
    }

    fn has_news(&self, id: ExchangeId) -> bool {
        self.vhosts[self.exchanges[id].vhost].is_federated
    }

    /// Removes every binding to `destination`, and returns the exchanges that they came from.
    pub fn unbind_all(&mut self, destination: Destination) -> Vec<ExchangeId> {
        let sources: Vec<_> = self.sources.all(destination).collect();
        for &source in &sources {
            if self.has_news(source) {
                let rules = self.exchanges[source].router.rules_to(destination);
                self.news.extend(rules.map(|it| News::Unbound(source, it.clone())));
            }
            self.sources.remove(destination, source);
            self.binding_count -= self.exchanges[source].router.unbind_all(destination);
        }
        sources
    }

    pub fn binding_spec(
        &self,
        source: ExchangeId,
        destination: Destination,
        rule: &Rule,
    ) -> BindingSpec {
        let source = &self.exchanges[source];
        BindingSpec {
            vhost: (*self.vhosts[source.vhost].name).into(),
            source: (*source.definition.name).into(),
            destination: self.destination_name(destination).into(),
            to_queue: matches!(destination, Destination::Queue(_)),
            routing_key: rule.key.to_vec(),
            arguments: rule.arguments.clone(),
        }
    }

    /// The binding that every queue has to the default exchange. `None` if the queue is gone.
    pub fn default_binding(&self, id: QueueId) -> Option<BindingSpec> {
        let queue = self.queues.get(id)?;
        let name = &*queue.definition.name;
        Some(BindingSpec {
            vhost: (*self.vhosts[queue.vhost].name).into(),
            destination: name.into(),
            to_queue: true,
            routing_key: name.into(),
            ..BindingSpec::default()
        })
    }

    /// The source and rule of each binding to `destination`.
    pub fn rules_to(&self, destination: Destination) -> impl Iterator<Item = (ExchangeId, &Rule)> {
        self.sources.all(destination).flat_map(move |source| {
            self.exchanges[source].router.rules_to(destination).map(move |rule| (source, rule))
        })
    }

    /// As [`rules_to`](Self::rules_to), from the binding that follows `after`.
    #[cfg(feature = "recording")]
    pub fn rules_after(
        &self,
        to: Destination,
        after: Option<&(ExchangeId, Rule)>,
    ) -> impl Iterator<Item = (ExchangeId, &Rule)> {
        let sources = self.sources.all(to).filter(move |&id| after.is_none_or(|it| id >= it.0));
        sources.flat_map(move |source| {
            let after = after.filter(|it| it.0 == source).map(|it| &it.1);
            self.exchanges[source].router.rules_after(to, after).map(move |rule| (source, rule))
        })
    }

    /// Nothing, if the destination is gone.
    pub fn bindings_to(&self, destination: Destination) -> Vec<BindingSpec> {
        let rules = self.rules_to(destination);
        rules.map(|(source, rule)| self.binding_spec(source, destination, rule)).collect()
    }

    pub fn bindings_from(&self, source: ExchangeId) -> impl Iterator<Item = BindingSpec> {
        self.exchanges[source]
            .router
            .bindings()
            .map(move |(destination, rule)| self.binding_spec(source, destination, rule))
    }
}
