//! Changing settings, and what follows for vhosts, queues and exchanges.

use alloc::string::String;
use alloc::vec::Vec;

use super::{Added, Editor};
use crate::access::{Pattern, check_patterns, encode_setting};
use crate::engine::budget::spend;
use crate::engine::changes::ChangeKind;
use crate::engine::describe;
use crate::engine::unfinished::DeletedVhost;
use crate::host::Event;
use crate::host::manage::{Discard, LinkSpec, PolicySpec, Setting, SettingKey, VhostSpec};
use crate::ids::Destination;
use crate::rules::Rules;
use crate::store::{HeldRecords, Record};
use crate::topology::{Policy, check_policy};

/// What removing a queue or an exchange counts for in a budget.
const REMOVAL_COST: usize = 16;

/// A setting whose regular expressions have been compiled, which is the slow part of checking it.
#[derive(Debug)]
pub(crate) struct CompiledSetting {
    setting: Setting,
    pub policy: Option<Policy>,
}

impl CompiledSetting {
    pub fn new(setting: Setting) -> Result<Self, String> {
        check_patterns(&setting)?;
        if let Setting::Policy(spec) = &setting {
            check_policy(spec)?;
        }
        Self::of_stored(setting)
    }

    pub fn link_mut(&mut self) -> Option<&mut LinkSpec> {
        if let Setting::Parameter(it) = &mut self.setting { it.link.as_deref_mut() } else { None }
    }

    /// The checks on requests may have been looser when it was stored.
    fn of_stored(setting: Setting) -> Result<Self, String> {
        let policy =
            if let Setting::Policy(spec) = &setting { Some(Policy::new(spec)?) } else { None };
        Ok(Self { setting, policy })
    }
}

impl Editor<'_> {
    /// Puts those of `settings` that do not exist yet. One that is refused is only logged.
    pub fn install_settings(&mut self, settings: impl IntoIterator<Item = Setting>) {
        for setting in settings {
            if self.settings.get(&setting.key()).is_none()
                && let Err(cause) =
                    CompiledSetting::new(setting).and_then(|it| self.put_setting(it))
            {
                self.notices.log(Event::SettingIgnored { cause });
            }
        }
    }

    /// Puts a setting that a request brings. Says whether it is new.
    pub fn put_setting(&mut self, compiled: CompiledSetting) -> Result<bool, String> {
        self.settings.check(&compiled.setting)?;
        if let Setting::Policy(spec) = &compiled.setting
            && self.settings.get(&compiled.setting.key()).is_none()
        {
            self.topology.check_room_for_policy(spec)?;
        }
        self.apply_compiled(compiled)
    }

    /// Puts a setting without the checks on requests. Says whether it is new.
    pub(in crate::engine) fn apply_setting(&mut self, setting: Setting) -> Result<bool, String> {
        self.apply_compiled(CompiledSetting::of_stored(setting)?)
    }

    fn apply_compiled(
        &mut self,
        CompiledSetting { setting, policy }: CompiledSetting,
    ) -> Result<bool, String> {
        self.settings.check_usable(&setting)?;
        let key = setting.key();
        match &setting {
            Setting::Vhost(spec) => self.put_vhost(spec),
            // Only a policy is costly to put again.
            Setting::Policy(_) if self.settings.get(&key) == Some(&setting) => return Ok(false),
            Setting::Policy(spec) => self.replace_policy(spec, policy),
            _ => {}
        }
        self.log.append_topology(Record::Setting { fields: encode_setting(&setting).view() });
        if matches!(setting, Setting::Vhost(_)) {
            self.ensure_event_exchange();
        }
        if !self.log.is_replaying() {
            for change in describe::setting(self.settings.get(&key), &setting) {
                self.note(ChangeKind::Setting, |_| change);
            }
        }
        let old = self.settings.put(setting);
        let is_new = old.is_none();
        self.note_added(|| Added::Setting(key, old));
        Ok(is_new)
    }

    /// Says whether there was such a setting. A vhost must have no connections left.
    pub fn delete_setting(&mut self, key: &SettingKey) -> bool {
        let Some(setting) = self.settings.remove(key) else { return false };
        if let Some(change) = describe::deleted_setting(key) {
            self.note(ChangeKind::Setting, |_| change);
        }
        match &setting {
            Setting::Vhost(spec) => self.delete_vhost(&spec.name),
            Setting::Policy(spec) => self.replace_policy(spec, None),
            _ => {}
        }
        self.log.append_topology(Record::DeleteSetting { fields: encode_setting(&setting).view() });
        true
    }

    fn put_vhost(&mut self, VhostSpec { name, lavinmq_rules, tracing, .. }: &VhostSpec) {
        let (old, rules) = (self.topology.find_vhost(name), Rules::of(*lavinmq_rules));
        let vhost = old.unwrap_or_else(|| self.topology.add_vhost(name, rules));
        let is_changed =
            self.topology.set_rules(vhost, rules) | self.topology.set_traced(vhost, *tracing);
        if is_changed && old.is_some() {
            self.unfinished.policies.add(vhost, Pattern::EVERYTHING, self.queues);
        }
    }

    /// The vhost loses its name at once, and its contents in slices.
    fn delete_vhost(&mut self, name: &str) {
        let id = self.topology.unname_vhost(name);
        let exchanges = self.topology.exchanges_in(id).into_iter().map(Destination::Exchange);
        // The queue of a delayed exchange goes with that.
        let queues = self.topology.queues().filter(|(_, it)| it.vhost == id);
        let queues = queues.filter(|(_, it)| !it.is_delay_queue || self.log.is_replaying());
        let contents = exchanges.chain(queues.map(|(id, _)| Destination::Queue(id))).collect();
        self.unfinished.deleted_vhosts.push(DeletedVhost { id, contents });
        self.notices.incidents.forget_vhost(name);
        self.queues.tracer.forget_vhost(id);
        self.values.forget_vhost(id);
        if self.log.is_replaying() {
            self.empty_deleted_vhosts(&mut { usize::MAX });
        }
    }

    /// Removes what is left in deleted vhosts, as far as `budget` goes. The record of the deletion
    /// stands for all of it.
    pub(in crate::engine) fn empty_deleted_vhosts(&mut self, budget: &mut usize) {
        let mut unwanted = HeldRecords::new(&self.queues.memory().meter);
        self.log.divert(&mut unwanted);
        while *budget > 0
            && let Some(vhost) = self.unfinished.deleted_vhosts.last_mut()
        {
            spend(budget, REMOVAL_COST);
            match vhost.contents.pop() {
                Some(Destination::Queue(id)) if self.topology.has_queue(id) => {
                    self.remove_queue(id, Discard::QueueDeleted)
                }
                Some(Destination::Exchange(id)) if self.topology.has_exchange(id) => {
                    self.remove_exchanges(Vec::from([id]))
                }
                Some(_) => {}
                None => {
                    self.topology.remove_vhost(vhost.id);
                    self.unfinished.deleted_vhosts.pop();
                }
            }
        }
        self.log.divert(&mut unwanted);
    }

    fn replace_policy(&mut self, spec: &PolicySpec, new: Option<Policy>) {
        let vhost = self.topology.find_vhost(&spec.vhost).expect("a policy has a vhost");
        for pattern in self.topology.replace_policy(vhost, spec, new) {
            self.unfinished.policies.add(vhost, pattern, self.queues);
        }
    }
}
