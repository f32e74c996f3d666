//! Changing settings, and what follows for vhosts, queues and exchanges.

use alloc::string::String;
use alloc::vec::Vec;

use super::Editor;
use crate::access::encode_setting;
use crate::host::Event;
use crate::host::manage::{Discard, PolicySpec, Setting, SettingKey};
use crate::ids::VhostId;
use crate::rules::Rules;
use crate::store::Record;
use crate::topology::{Policy, check_policy};

impl Editor<'_> {
    /// Puts those of `settings` that do not exist yet. One that is refused is only logged.
    pub fn install_settings(&mut self, settings: impl IntoIterator<Item = Setting>) {
        for setting in settings {
            if self.settings.get(&setting.key()).is_none()
                && let Err(cause) = self.put_setting(setting)
            {
                self.notices.log(Event::SettingIgnored { cause });
            }
        }
    }

    /// Puts a setting that a request brings. Says whether it is new.
    pub fn put_setting(&mut self, setting: Setting) -> Result<bool, String> {
        self.settings.check(&setting)?;
        if let Setting::Policy(spec) = &setting {
            check_policy(spec)?;
            self.topology
                .check_room_for_policy(spec, self.settings.get(&setting.key()).is_none())?;
        }
        self.apply_setting(setting)
    }

    /// Puts a setting without the checks on requests, which may have been looser when it was
    /// stored. Says whether it is new.
    pub(in crate::engine) fn apply_setting(&mut self, setting: Setting) -> Result<bool, String> {
        self.settings.check_usable(&setting)?;
        match &setting {
            Setting::Vhost(spec) => self.put_vhost(&spec.name, Rules::of(spec.lavinmq_rules)),
            // Only a policy is costly to put again.
            Setting::Policy(_) if self.settings.get(&setting.key()) == Some(&setting) => {
                return Ok(false);
            }
            Setting::Policy(spec) => self.replace_policy(spec, Some(Policy::new(spec)?)),
            _ => {}
        }
        self.log.append_topology(Record::Setting { fields: encode_setting(&setting).view() });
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
        self.log.append_topology(Record::DeleteSetting { fields: encode_setting(&setting).view() });
        true
    }

    fn put_vhost(&mut self, name: &str, rules: Rules) {
        match self.topology.find_vhost(name) {
            None => _ = self.topology.add_vhost(name, rules),
            Some(vhost) if self.topology.set_rules(vhost, rules) => {
                self.reconfigure_queues(vhost, |_| true)
            }
            Some(_) => {}
        }
    }

    fn remove_vhost(&mut self, name: &str) {
        let vhost = self.topology.find_vhost(name).expect("a vhost's setting has a vhost");
        for id in self.topology.exchanges_in(vhost) {
            if self.topology.has_exchange(id) {
                self.remove_exchanges([id].into());
            }
        }
        let queues = self.topology.queues().filter(|(_, it)| it.vhost == vhost).map(|(id, _)| id);
        for id in queues.collect::<Vec<_>>() {
            self.remove_queue(id, Discard::QueueDeleted);
        }
        self.topology.remove_vhost(vhost);
        self.notices.forget_vhost(name);
    }

    fn replace_policy(&mut self, spec: &PolicySpec, new: Option<Policy>) {
        let vhost = self.topology.find_vhost(&spec.vhost).expect("a policy has a vhost");
        let patterns = self.topology.replace_policy(vhost, spec, new);
        self.reconfigure_queues(vhost, |name| {
            patterns.iter().any(|it| it.matches(name.as_bytes()))
        });
    }

    /// Brings the queues that a change concerns under the vhost's policies and rules.
    fn reconfigure_queues(&mut self, id: VhostId, is_concerned: impl Fn(&str) -> bool) {
        let vhost = self.topology.vhost(id);
        for id in self.topology.queues_in(id) {
            let definition = &self.topology.queue(id).definition;
            if is_concerned(&definition.name) {
                let own = vhost.own_features(definition).expect("they were checked at declare");
                let features = vhost.with_policies(definition, own);
                self.queues.change(id, self.log, |queue, env| queue.reconfigure(features, env));
            }
        }
    }
}
