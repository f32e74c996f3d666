//! Changes of vhosts, users, permissions, limits, policies and parameters.

use std::rc::Rc;

use leveret_core::manage::RefusalKind::{Conflict, Denied, Invalid, NotFound};
use leveret_core::manage::{Answer, Setting, SettingKey};

use super::access::owners;
use super::errands::{Decision, need};
use super::{Access, Arguments, BROKEN, Model, Phase, Vhost};

const POLICY_TARGETS: [&str; 6] =
    ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"];

fn is_valid(setting: &Setting) -> bool {
    let are_patterns = |all: &[&String]| all.iter().all(|it| *it != BROKEN);
    match setting {
        Setting::Vhost(it) => {
            let kind = it.default_queue_type.as_deref();
            !it.name.is_empty() && matches!(kind, None | Some("classic" | "quorum"))
        }
        Setting::User(it) => !it.name.is_empty(),
        Setting::Permission(it) => are_patterns(&[&it.configure, &it.write, &it.read]),
        Setting::TopicPermission(it) => are_patterns(&[&it.write, &it.read]),
        Setting::Limit(_) => true,
        Setting::Parameter(it) => !it.name.is_empty(),
        Setting::Policy(it) => {
            !it.name.is_empty()
                && are_patterns(&[&it.pattern])
                && POLICY_TARGETS.contains(&&*it.apply_to)
                && Arguments::of_policy(it.definition.view()).is_ok()
        }
    }
}

impl<'a> Model<'a> {
    pub(super) fn may_change(&self, user: Option<&str>, key: &SettingKey) -> Decision<()> {
        let (
            SettingKey::Policy { is_operator: false, .. } | SettingKey::Parameter { .. },
            Some(vhost),
        ) = (key, owners(key).1)
        else {
            return need(self.is_tagged(user, "administrator"), Denied);
        };
        self.may_make_policies(user, vhost)
    }

    pub(super) fn may_make_policies(&self, user: Option<&str>, vhost: &str) -> Decision<()> {
        need(self.is_tagged(user, "policymaker"), Denied)?;
        need(self.vhosts.contains_key(vhost), NotFound)?;
        need(self.is_tagged(user, "administrator") || self.is_admitted(user, vhost), Denied)
    }

    /// Says whether it is new. Whoever makes a vhost may do anything in it.
    pub(super) fn put_setting(
        &mut self,
        user: Option<&str>,
        setting: &'a Setting,
    ) -> Decision<bool> {
        need(is_valid(setting), Invalid)?;
        match setting {
            Setting::Vhost(it) if !self.vhosts.contains_key(&*it.name) => {
                self.durable_vhosts.take();
                self.vhosts.insert(&it.name, Vhost::new());
                user.into_iter().for_each(|user| self.access_mut().permit_all(user, &it.name));
            }
            Setting::User(_) => {}
            _ => {
                let key = setting.key();
                let (user, vhost) = owners(&key);
                need(user.is_none_or(|it| self.access.user(it.as_bytes()).is_some()), Invalid)?;
                need(vhost.is_none_or(|it| self.vhosts.contains_key(it)), Invalid)?;
            }
        }
        let is_new = self.access_mut().put(setting);
        self.apply_all_policies();
        Ok(is_new)
    }

    /// Puts all of `new` or none, or with none deletes `key`, if that is still `old`.
    pub(super) fn replace_setting(
        &mut self,
        user: Option<&str>,
        key: &SettingKey,
        old: Option<&Setting>,
        new: &'a [Setting],
    ) -> Decision<Answer> {
        self.may_change(user, key)?;
        new.iter().try_for_each(|it| self.may_change(user, &it.key()))?;
        need(self.access.get(key) == old, Conflict)?;
        if new.is_empty() {
            return self.delete_setting(user, key).map(|()| Answer::Done);
        }
        for model in [&mut self.rehearsal(), self] {
            new.iter().try_for_each(|it| model.put_setting(user, it).map(drop))?;
        }
        Ok(Answer::Put { created: old.is_none() })
    }

    pub(super) fn delete_setting(&mut self, user: Option<&str>, key: &SettingKey) -> Decision<()> {
        self.may_change(user, key)?;
        need(
            !matches!(self.access.get(key), Some(Setting::Vhost(it)) if it.is_protected),
            Conflict,
        )?;
        let (user, vhost) = match key {
            SettingKey::Vhost { .. } | SettingKey::User { .. } => owners(key),
            _ => (None, None),
        };
        need(self.access_mut().remove(key), NotFound)?;
        self.access_mut().disown(user, vhost);
        for it in self.connections.iter_mut().filter(|it| it.phase <= Phase::Open) {
            it.is_doomed |= Some(it.user) == user.map(str::as_bytes) || Some(it.vhost) == vhost;
        }
        if vhost.is_none() {
            self.apply_all_policies();
        }
        Ok(())
    }

    /// Its connections have ended by now.
    pub(super) fn remove_vhost(&mut self, name: &str) {
        let queues: Vec<_> = self.vhosts[name].queues.values().copied().collect();
        queues.into_iter().for_each(|id| self.remove_queue(id));
        self.durable_vhosts.take();
        self.vhosts.remove(name);
        self.ledger.forget(name);
    }

    /// How many more there are than a new broker has.
    pub fn count_added_settings(&self) -> usize {
        let first = Access::new(&self.recording.config).settings().count();
        self.access.settings().count().saturating_sub(first)
    }

    fn access_mut(&mut self) -> &mut Access<'a> {
        Rc::make_mut(&mut self.access)
    }

    pub(super) fn apply_all_policies(&mut self) {
        let live: Vec<_> = self.vhosts.values().flat_map(Vhost::all_queues).collect();
        live.into_iter().for_each(|id| self.apply_policies(id));
    }
}
