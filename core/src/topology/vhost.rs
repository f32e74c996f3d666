//! One namespace, and what its policies and rules make of a queue or an exchange in it.

use alloc::boxed::Box;

use super::entries::Tracing;
use super::exchange_definition::ExchangeDefinition;
use super::news::News;
use super::policies::{self, Applied, Policies, Target};
use super::policy_keys::{self, ALTERNATE_EXCHANGE};
use super::queue_definition::QueueDefinition;
use super::resource::Resource;
use crate::arguments::Arguments;
use crate::deduplication::Deduplication;
use crate::exception::{ReplyCode, Result};
use crate::hash::{HashMap, HashSeed};
use crate::host::manage::PolicyReport;
use crate::ids::{ExchangeId, QueueId};
use crate::queue::{Features, QueueType};
use crate::rules::Rules;
use crate::wire::{OwnedTable, Table, Value};

/// Names are keyed as bytes because a publish does not check its text.
#[derive(Debug)]
pub(crate) struct Vhost {
    pub name: Box<str>,
    pub rules: Rules,
    /// All of its exchanges and queues are.
    pub is_traced: bool,
    /// How many of its policies turn tracing on.
    pub(super) tracing_policies: usize,
    pub(super) exchanges: HashMap<Box<[u8]>, ExchangeId>,
    pub(super) queues: HashMap<Box<[u8]>, QueueId>,
    /// How many of `queues` are behind direct reply-to.
    pub(super) reply_queues: usize,
    pub(super) policies: Policies,
    /// Counts the changes of its policies and rules.
    pub(super) version: u64,
    /// It has lost its name, and is being emptied.
    pub(super) is_deleted: bool,
    /// It has upstreams, so its changes are news.
    pub(super) is_federated: bool,
}

impl Vhost {
    pub(super) fn new(name: &str, rules: Rules, seed: &HashSeed) -> Self {
        Self {
            name: name.into(),
            rules,
            is_traced: false,
            tracing_policies: 0,
            exchanges: HashMap::with_hasher(seed.clone()),
            queues: HashMap::with_hasher(seed.clone()),
            reply_queues: 0,
            policies: Policies::default(),
            version: 0,
            is_deleted: false,
            is_federated: false,
        }
    }

    pub(super) fn news_of(&self, is_queue: bool, name: &str) -> Option<News> {
        self.is_federated.then(|| News::Named {
            vhost: self.name.clone(),
            is_queue,
            name: name.into(),
        })
    }

    /// Whether anything in it can be traced.
    #[inline]
    pub fn may_trace(&self) -> bool {
        self.is_traced || self.tracing_policies > 0
    }

    pub(super) fn tracing(&self, target: Target, name: &str) -> Tracing {
        if self.is_traced || self.tracing_policies == 0 {
            return if self.is_traced { Tracing::StepsAndCopies } else { Tracing::Off };
        }
        let applied = self.policies.applied(target, name, self.rules);
        match applied.of_kind(true) {
            Some(it) if policy_keys::is_tracing(it.definition.view()) => Tracing::StepsAndCopies,
            _ if policy_keys::is_tracing(applied.definition().view()) => Tracing::Steps,
            _ => Tracing::Off,
        }
    }

    pub fn policy_count(&self) -> usize {
        self.policies.iter().len()
    }

    /// With the default exchange.
    pub fn exchange_count(&self) -> usize {
        self.exchanges.len() + 1
    }

    /// Of those that clients can name.
    pub fn queue_count(&self) -> usize {
        self.queues.len() - self.reply_queues
    }

    pub fn resource<'a>(&'a self, kind: &'static str, name: &'a str) -> Resource<'a> {
        Resource { kind, name, vhost: &self.name }
    }

    /// Refuses a new queue or exchange for which it could not be told which policy applies.
    pub(super) fn check_name(&self, is_queue: bool, name: &str) -> Result {
        let outcome = self.policies.iter().try_for_each(|it| it.try_match(is_queue, name));
        outcome.map_err(|cause| ReplyCode::PreconditionFailed.because(cause))
    }

    /// What a queue's own arguments ask for.
    pub fn own_features(&self, definition: &QueueDefinition) -> Result<Option<Box<Features>>> {
        let subject = &self.resource("queue", &definition.name);
        let rules = if definition.is_reply_queue() { Rules::default() } else { self.rules };
        Features::parse(Arguments { table: definition.arguments.view(), subject }, rules)
    }

    /// A queue's features with its policies applied. Where their back-off contradicts its `own`,
    /// that part of them is left out.
    pub fn with_policies(
        &self,
        definition: &QueueDefinition,
        own: Option<Box<Features>>,
    ) -> Option<Box<Features>> {
        let target = Target::Queue(Features::queue_type_of(&own));
        self.under(self.policies.applied(target, &definition.name, self.rules), definition, own)
    }

    pub(super) fn under(
        &self,
        policies: Applied,
        definition: &QueueDefinition,
        own: Option<Box<Features>>,
    ) -> Option<Box<Features>> {
        let (queue_type, rules) = (Features::queue_type_of(&own), self.rules);
        let (applied, deciding) =
            (policies.definition(), policies.deciding_keys(queue_type, rules));
        if applied.view().is_empty() || definition.is_reply_queue() {
            return own;
        }
        let parse = |applied: Table| {
            let table = policies::overlay(definition.arguments.view(), applied, deciding);
            Features::parse(Arguments { table: table.view(), subject: &"" }, rules)
        };
        let others = applied.view().iter().filter(|(key, _)| !key.starts_with(b"delayed-retry-"));
        parse(applied.view())
            .or_else(|_| parse(others.collect::<OwnedTable>().view()))
            .unwrap_or(own)
    }

    /// The name of an exchange's alternate, from its arguments or else from its policies.
    pub(super) fn alternate_of(&self, definition: &ExchangeDefinition) -> Option<Box<[u8]>> {
        let own = definition.arguments.view();
        let applied =
            self.policies.applied(Target::Exchange, &definition.name, self.rules).definition();
        let alias =
            own.get("x-alternate-exchange").filter(|_| self.rules.reads_more_exchange_arguments());
        let all = [own.get(ALTERNATE_EXCHANGE), alias, applied.view().get(ALTERNATE_EXCHANGE)];
        all.into_iter().flatten().find_map(Value::as_short_string).map(Box::from)
    }

    /// How an exchange deduplicates, by its arguments and its policies. The arguments were once kept
    /// and ignored, whatever they were.
    pub fn deduplication_of(&self, definition: &ExchangeDefinition) -> Option<Box<Deduplication>> {
        let applied =
            self.policies.applied(Target::Exchange, &definition.name, self.rules).definition();
        let table = policies::overlay(definition.arguments.view(), applied.view(), &[]);
        let arguments = Arguments { table: table.view(), subject: &"" };
        Deduplication::parse(arguments, definition.is_of_deduplicating_type()).unwrap_or(None)
    }

    pub fn exchange_policies(&self, name: &str) -> PolicyReport {
        self.policies.applied(Target::Exchange, name, self.rules).report()
    }

    pub fn queue_policies(&self, name: &str, queue_type: QueueType) -> PolicyReport {
        self.policies.applied(Target::Queue(queue_type), name, self.rules).report()
    }
}
