//! Changing settings, and what follows for vhosts, queues and exchanges.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::policies::{self, Policies, Policy, Target};
use super::policy_keys::ALTERNATE_EXCHANGE;
use super::{ExchangeDefinition, REPLY_PREFIX, Vhost, VhostId, Vhosts};
use crate::access::{Pattern, encode_setting};
use crate::arguments::Arguments;
use crate::exception::{self, ReplyCode};
use crate::hash::HashMap;
use crate::host::Config;
use crate::host::manage::{PolicySpec, Setting, SettingKey, VhostSpec};
use crate::memory::Meter;
use crate::queue::{Features, Queue, QueueDefinition};
use crate::rules::Rules;
use crate::store::Record;
use crate::wire::{OwnedTable, Table};

fn try_match(
    spec: &PolicySpec,
    pattern: &Pattern,
    is_queue: bool,
    name: &str,
) -> Result<(), String> {
    if spec.apply_to != "all" && is_queue == (spec.apply_to == "exchanges") {
        return Ok(());
    }
    let refuse = |cause| format!("{cause}: that of policy '{}', for the name '{name}'", spec.name);
    pattern.try_matches(name.as_bytes()).map(drop).map_err(refuse)
}

impl Vhosts {
    /// Puts a setting that a request brings. Says whether it is new.
    pub fn put_setting(&mut self, setting: Setting) -> Result<bool, String> {
        self.settings.check(&setting)?;
        if let Setting::Policy(spec) = &setting {
            policies::check(spec)?;
            if let Some(vhost) = self.find_vhost(&spec.vhost)
                && self.settings.get(&setting.key()).is_none()
            {
                self.vhosts[vhost].policies.check_room()?;
            }
            self.check_policy_steps(spec)?;
        }
        self.apply_setting(setting)
    }

    /// Refuses a policy of which it could not be told whether it applies to something that exists.
    fn check_policy_steps(&self, spec: &PolicySpec) -> Result<(), String> {
        let Some(vhost) = self.find_vhost(&spec.vhost) else { return Ok(()) };
        let pattern = Pattern::of_policy(spec)?;
        let queues =
            self.queues_in(vhost).into_iter().map(|id| (true, &self.queue(id).definition.name));
        let exchanges = self.exchanges_in(vhost).into_iter();
        let exchanges = exchanges.map(|id| (false, &self.exchanges[id].definition.name));
        queues
            .chain(exchanges)
            .try_for_each(|(is_queue, name)| try_match(spec, &pattern, is_queue, name))
    }

    /// Refuses a new queue or exchange for which it could not be told which policy applies.
    pub(super) fn check_name_steps(
        &self,
        vhost: VhostId,
        is_queue: bool,
        name: &str,
    ) -> exception::Result {
        let mut policies = self.vhosts[vhost].policies.patterns();
        let outcome =
            policies.try_for_each(|(spec, pattern)| try_match(spec, pattern, is_queue, name));
        outcome.map_err(|cause| ReplyCode::PreconditionFailed.because(format_args!("{cause}")))
    }

    /// Puts a setting without the checks on requests, which may have been looser when it was
    /// stored. Says whether it is new.
    pub(super) fn apply_setting(&mut self, setting: Setting) -> Result<bool, String> {
        self.settings.check_usable(&setting)?;
        match self.settings.get(&setting.key()) {
            // Only a policy is costly to put again.
            Some(old @ Setting::Policy(_)) if *old == setting => return Ok(false),
            old => match &setting {
                Setting::Vhost(spec) if old.is_none() => {
                    self.add_vhost(&spec.name, Rules::of(spec.lavinmq_rules))
                }
                Setting::Vhost(spec) => {
                    self.set_rules(self.names[&*spec.name], Rules::of(spec.lavinmq_rules))
                }
                Setting::Policy(spec) => self.replace_policy(spec, Some(Policy::new(spec)?)),
                _ => {}
            },
        }
        self.env.record_topology(Record::Setting { fields: encode_setting(&setting).view() });
        Ok(self.settings.put(setting).is_none())
    }

    /// Says whether there was such a setting. A vhost must have no connections left.
    pub fn delete_setting(&mut self, key: &SettingKey) -> bool {
        let Some(setting) = self.settings.remove(key) else { return false };
        match &setting {
            Setting::Vhost(spec) => self.remove_vhost(&spec.name),
            Setting::Policy(spec) => self.replace_policy(spec, None),
            _ => {}
        }
        self.env.record_topology(Record::DeleteSetting { fields: encode_setting(&setting).view() });
        true
    }

    /// The vhost of this name, made anew if damage has swallowed its record.
    pub(super) fn ensure_vhost(&mut self, name: &str) -> Option<VhostId> {
        if !self.names.contains_key(name) {
            self.apply_setting(Setting::Vhost(VhostSpec {
                name: name.into(),
                ..VhostSpec::default()
            }))
            .ok()?;
        }
        self.find_vhost(name)
    }

    pub(super) fn add_vhost(&mut self, name: &str, rules: Rules) {
        let id = self.vhosts.insert(Vhost {
            name: name.into(),
            exchanges: HashMap::with_hasher(self.seed.clone()),
            queues: HashMap::with_hasher(self.seed.clone()),
            reply_queues: 0,
            policies: Policies::default(),
            rules,
        });
        self.names.insert(name.into(), id);
        self.add_built_in_exchanges(id);
    }

    fn remove_vhost(&mut self, name: &str) {
        let vhost = self.names.remove(name).expect("a vhost's setting has a vhost");
        for id in self.exchanges_in(vhost) {
            if self.exchanges.contains_key(id) {
                self.remove_exchanges([id].into());
            }
        }
        let queues = self.queues.iter().filter(|(_, it)| it.vhost == vhost).map(|(id, _)| id);
        for id in queues.collect::<Vec<_>>() {
            self.remove_queue(id);
        }
        self.vhosts.remove(vhost);
        self.losses.forget(name);
    }

    fn replace_policy(&mut self, spec: &PolicySpec, new: Option<Policy>) {
        let vhost = self.names[&*spec.vhost];
        let policies = &mut self.vhosts[vhost].policies;
        let patterns: Vec<_> =
            policies.remove(spec).iter().chain(&new).map(|it| it.pattern.clone()).collect();
        new.into_iter().for_each(|new| policies.insert(new));
        self.reconfigure(vhost, |name| patterns.iter().any(|it| it.matches(name.as_bytes())));
    }

    fn set_rules(&mut self, vhost: VhostId, rules: Rules) {
        if core::mem::replace(&mut self.vhosts[vhost].rules, rules) != rules {
            self.reconfigure(vhost, |_| true);
        }
    }

    /// Brings exchanges, and the queues that a change concerns, under the vhost's policies and rules.
    fn reconfigure(&mut self, vhost: VhostId, is_concerned: impl Fn(&str) -> bool) {
        for id in self.exchanges_in(vhost) {
            let definition = &self.exchanges[id].definition;
            let (alternate, any) =
                (self.alternate_of(vhost, definition), definition.matches_any(self.rules(vhost)));
            self.exchanges[id].alternate = alternate;
            self.exchanges[id].router.match_any_by_default(any, &self.seed);
            let trims = self.rules(vhost).trims_topic_keys();
            self.exchanges[id].router.trim_topic_keys(trims);
        }
        for id in self.queues_in(vhost) {
            let definition = &self.queue(id).definition;
            if is_concerned(&definition.name) {
                let own =
                    self.parse_features(vhost, definition).expect("they were checked at declare");
                let features = self.under_policies(vhost, definition, own);
                self.change(id, |queue, env| queue.reconfigure(features, env));
            }
        }
    }

    /// A queue's features with its policies applied. Where their back-off contradicts its `own`,
    /// that part of them is left out.
    pub(super) fn under_policies(
        &self,
        vhost: VhostId,
        definition: &QueueDefinition,
        own: Option<Box<Features>>,
    ) -> Option<Box<Features>> {
        let (kind, rules) =
            (own.as_deref().map(Features::kind).unwrap_or_default(), self.rules(vhost));
        let policies =
            self.vhosts[vhost].policies.applied(Target::Queue(kind), &definition.name, rules);
        let (applied, decides_overflow) =
            (policies.definition(), policies.decides_overflow(kind, rules));
        if applied.view().is_empty() || definition.name.starts_with(REPLY_PREFIX) {
            return own;
        }
        let parse = |applied: Table| {
            let table = policies::overlay(definition.arguments.view(), applied, decides_overflow);
            Features::parse(Arguments { table: table.view(), subject: &"" }, rules)
        };
        let others = applied.view().iter().filter(|(key, _)| !key.starts_with(b"delayed-retry-"));
        parse(applied.view())
            .or_else(|_| parse(others.collect::<OwnedTable>().view()))
            .unwrap_or(own)
    }

    pub(super) fn alternate_of(
        &self,
        vhost: VhostId,
        definition: &ExchangeDefinition,
    ) -> Option<Box<[u8]>> {
        let (own, rules) = (definition.arguments.view(), self.rules(vhost));
        let applied = self.vhosts[vhost]
            .policies
            .applied(Target::Exchange, &definition.name, rules)
            .definition();
        let alias =
            own.get("x-alternate-exchange").filter(|_| rules.reads_more_exchange_arguments());
        let all = [own.get(ALTERNATE_EXCHANGE), alias, applied.view().get(ALTERNATE_EXCHANGE)];
        all.into_iter().find_map(super::death::short_string).map(Box::from)
    }

    /// A copy of the settings, exchanges and queues, without messages, bindings or a disk, on
    /// which changes can be tried.
    pub fn outline(&self, config: &Config) -> Self {
        let mut copy = Self::empty(config, self.seed.clone(), Meter::default());
        (copy.settings, copy.binding_count) = (self.settings.clone(), self.binding_count);
        for (name, &original) in &self.names {
            copy.add_vhost(name, self.rules(original));
            let vhost = copy.names[name];
            copy.vhosts[vhost].policies = self.vhosts[original].policies.clone();
            for definition in
                self.exchanges_in(original).into_iter().map(|id| &self.exchanges[id].definition)
            {
                if !definition.name.starts_with("amq.") {
                    copy.add_exchange(
                        copy.build_exchange(vhost, definition.clone()).expect("it was valid"),
                    );
                }
            }
            for definition in
                self.queues_in(original).into_iter().map(|id| &self.queue(id).definition)
            {
                let features = copy.parse_features(vhost, definition).expect("they were valid");
                copy.add_queue(vhost, Queue::new(definition.clone(), features, None));
            }
        }
        copy.omitted_queues = self.queues.len() - copy.queues.len();
        copy
    }
}
