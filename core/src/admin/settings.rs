//! Who may see and change which settings, and what a change does to connections.

use alloc::format;
use alloc::vec::Vec;

use super::rights::Rights;
use super::{Desk, Result, Step, conflict, invalid, not_found};
use crate::access::full_permission;
use crate::host::manage::*;
use crate::vhost::Vhosts;

fn kind_of(key: &SettingKey) -> SettingKind {
    match key {
        SettingKey::Vhost { .. } => SettingKind::Vhost,
        SettingKey::User { .. } => SettingKind::User,
        SettingKey::Permission { .. } => SettingKind::Permission,
        SettingKey::TopicPermission { .. } => SettingKind::TopicPermission,
        SettingKey::Limit { .. } => SettingKind::Limit,
        SettingKey::Policy { .. } => SettingKind::Policy,
        SettingKey::Parameter { .. } => SettingKind::Parameter,
    }
}

fn check_change(rights: &Rights, key: &SettingKey, vhosts: &Vhosts) -> Result<()> {
    match (key, key.vhost()) {
        (
            SettingKey::Policy { is_operator: false, .. } | SettingKey::Parameter { .. },
            Some(vhost),
        ) => rights.need_policymaker(vhost, vhosts),
        _ => rights.need_administrator(),
    }
}

fn may_see(rights: &Rights, key: &SettingKey, vhosts: &Vhosts) -> bool {
    match (kind_of(key), key.vhost()) {
        (SettingKind::Vhost | SettingKind::Policy | SettingKind::Limit, Some(vhost)) => {
            rights.sees(vhost, vhosts)
        }
        _ => check_change(rights, key, vhosts).is_ok(),
    }
}

/// Says whether the setting is new. Whoever makes a vhost may do anything in it.
fn put(vhosts: &mut Vhosts, rights: &Rights, setting: Setting) -> Result<bool> {
    let permission = match (&setting, &rights.user) {
        (Setting::Vhost(vhost), Some(user)) => Some(full_permission(user, &vhost.name)),
        _ => None,
    };
    let is_new = vhosts.put_setting(setting).map_err(invalid)?;
    vhosts.found(permission.filter(|_| is_new).into_iter().collect());
    Ok(is_new)
}

impl Desk<'_> {
    pub(super) fn list_settings(
        &self,
        rights: &Rights,
        kind: SettingKind,
        vhost: Option<&str>,
    ) -> Result {
        let vhosts = &self.cx.vhosts;
        if matches!(
            kind,
            SettingKind::User | SettingKind::Permission | SettingKind::TopicPermission
        ) {
            rights.need_administrator()?;
        }
        vhost.map(|name| rights.visit(name, vhosts)).transpose()?;
        let is_wanted = |key: &SettingKey| {
            kind_of(key) == kind
                && (vhost.is_none() || key.vhost() == vhost)
                && may_see(rights, key, vhosts)
        };
        let found =
            vhosts.settings.iter().filter(|(key, _)| is_wanted(key)).map(|(_, it)| it.clone());
        Ok(Step::Done(Answer::Settings(found.collect())))
    }

    pub(super) fn get_setting(&self, rights: &Rights, key: &SettingKey) -> Result {
        check_change(rights, key, &self.cx.vhosts)?;
        let found = self.cx.vhosts.settings.get(key).cloned();
        Ok(Step::Done(Answer::Settings(found.into_iter().collect())))
    }

    pub(super) fn replace_setting(
        &mut self,
        rights: &Rights,
        key: &SettingKey,
        old: Option<Setting>,
        new: Vec<Setting>,
    ) -> Result {
        let vhosts = &mut self.cx.vhosts;
        check_change(rights, key, vhosts)?;
        new.iter().try_for_each(|it| check_change(rights, &it.key(), vhosts))?;
        if vhosts.settings.get(key) != old.as_ref() {
            return Err(conflict(format_args!("{key} has changed since it was read")));
        } else if new.is_empty() {
            return self.delete_setting(rights, key);
        } else if new.len() > 1 {
            let outline = &mut vhosts.outline(&self.cx.config);
            new.iter().try_for_each(|it| put(outline, rights, it.clone()).map(drop))?;
        }
        let concerns_users = new.iter().any(|it| it.key().user().is_some());
        new.into_iter().try_for_each(|it| put(vhosts, rights, it).map(drop))?;
        if concerns_users {
            self.connections.renew_grants(self.cx);
        }
        Ok(Step::Durable(Answer::Put { created: old.is_none() }))
    }

    pub(super) fn put_setting(&mut self, rights: &Rights, setting: Setting) -> Result<bool> {
        let key = setting.key();
        check_change(rights, &key, &self.cx.vhosts)?;
        let is_new = put(&mut self.cx.vhosts, rights, setting)?;
        if key.user().is_some() {
            self.connections.renew_grants(self.cx);
        }
        Ok(is_new)
    }

    pub(super) fn delete_setting(&mut self, rights: &Rights, key: &SettingKey) -> Result {
        check_change(rights, key, &self.cx.vhosts)?;
        let setting =
            self.cx.vhosts.settings.get(key).ok_or_else(|| not_found("Object Not Found"))?;
        if let Setting::Vhost(VhostSpec { name, is_protected: true, .. }) = setting {
            return Err(conflict(format_args!(
                "Refusing to delete virtual host '{name}' because it is protected from deletion"
            )));
        }
        self.remove_setting(key);
        Ok(Step::Durable(Answer::Done))
    }

    pub(super) fn remove_setting(&mut self, key: &SettingKey) {
        match key {
            SettingKey::User { name } => {
                self.connections.close_where(
                    |it| it.identity().0 == name,
                    &format!("user '{name}' is deleted"),
                    self.cx,
                );
            }
            SettingKey::Vhost { name } => {
                let reason = format!(
                    "broker forced connection closure with reason 'vhost '{name}' is down'"
                );
                self.connections.close_where(|it| it.identity().1 == name, &reason, self.cx);
                self.cx.incidents.forget(|vhost| vhost == name);
            }
            _ => {}
        }
        self.cx.vhosts.delete_setting(key);
        if key.user().is_some() {
            self.connections.renew_grants(self.cx);
        }
    }
}
