//! Who may see and change which settings, and what a change does to connections.

use alloc::format;
use alloc::vec::Vec;

use super::job::Step;
use super::links;
use super::preparation::Prepared;
use super::refusals::{Result, conflict, invalid, not_found};
use super::rights::Rights;
use crate::access::full_permission;
use crate::context::Context;
use crate::engine::Engine;
use crate::host::manage::*;
use crate::session::Sessions;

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

fn may_see(rights: &Rights, key: &SettingKey, engine: &Engine) -> bool {
    match (kind_of(key), key.vhost()) {
        (SettingKind::Vhost | SettingKind::Policy | SettingKind::Limit, Some(vhost)) => {
            rights.sees(vhost, engine)
        }
        _ => rights.check_change(key, engine).is_ok(),
    }
}

/// Says whether the setting is new. A stored user who makes a vhost may do anything in it.
fn apply(
    engine: &mut Engine,
    rights: &Rights,
    all: &[Setting],
    prepared: Prepared,
) -> Result<bool> {
    let mut is_new = false;
    for (setting, compiled) in all.iter().zip(prepared.into_settings()) {
        let permission = match (setting, &rights.user) {
            (Setting::Vhost(vhost), Some(user)) if rights.bearer.is_none() => {
                Some(full_permission(user, &vhost.name))
            }
            _ => None,
        };
        let mut compiled = compiled.map_err(invalid)?;
        links::prepare_put(rights, setting, &mut compiled, engine)?;
        is_new = engine.edit().put_setting(compiled).map_err(invalid)?;
        engine.edit().install_settings(permission.filter(|_| is_new));
    }
    Ok(is_new)
}

pub(super) fn list(
    rights: &Rights,
    kind: SettingKind,
    vhost: Option<&str>,
    engine: &Engine,
) -> Result<Step> {
    if matches!(kind, SettingKind::User | SettingKind::Permission | SettingKind::TopicPermission) {
        rights.need_administrator()?;
    }
    vhost.map(|name| rights.visible_vhost(name, engine)).transpose()?;
    let is_wanted = |key: &SettingKey| {
        kind_of(key) == kind
            && (vhost.is_none() || key.vhost() == vhost)
            && may_see(rights, key, engine)
    };
    let found =
        engine.settings().iter().filter(|(key, _)| is_wanted(key)).map(|(_, it)| it.clone());
    Ok(Step::Done(Answer::Settings(found.collect())))
}

pub(super) fn get(rights: &Rights, key: &SettingKey, engine: &Engine) -> Result<Step> {
    rights.check_change(key, engine)?;
    let found = engine.settings().get(key).cloned();
    Ok(Step::Done(Answer::Settings(found.into_iter().collect())))
}

pub(super) fn replace(
    rights: &Rights,
    key: &SettingKey,
    old: Option<Setting>,
    (new, prepared): (Vec<Setting>, Prepared),
    sessions: &mut Sessions,
    cx: &mut Context,
) -> Result<Step> {
    let engine = &mut cx.engine;
    rights.check_change(key, engine)?;
    new.iter().try_for_each(|it| rights.check_change(&it.key(), engine))?;
    if engine.settings().get(key) != old.as_ref() {
        return Err(conflict(format_args!("{key} has changed since it was read")));
    } else if new.is_empty() {
        return delete(rights, key, sessions, cx);
    }
    engine.all_or_nothing(|engine| apply(engine, rights, &new, prepared))?;
    let concerns_users = new.iter().any(|it| it.key().user().is_some());
    if concerns_users {
        sessions.renew_grants(cx);
    }
    Ok(Step::Durable(Answer::Put { created: old.is_none() }))
}

pub(super) fn put(
    rights: &Rights,
    setting: Setting,
    prepared: Prepared,
    sessions: &mut Sessions,
    cx: &mut Context,
) -> Result<bool> {
    let key = setting.key();
    rights.check_change(&key, &cx.engine)?;
    let is_new = apply(&mut cx.engine, rights, &[setting], prepared)?;
    if key.user().is_some() {
        sessions.renew_grants(cx);
    }
    Ok(is_new)
}

pub(super) fn delete(
    rights: &Rights,
    key: &SettingKey,
    sessions: &mut Sessions,
    cx: &mut Context,
) -> Result<Step> {
    rights.check_change(key, &cx.engine)?;
    let setting = cx.engine.settings().get(key).ok_or_else(|| not_found("Object Not Found"))?;
    if let Setting::Vhost(VhostSpec { name, is_protected: true, .. }) = setting {
        return Err(conflict(format_args!(
            "Refusing to delete virtual host '{name}' because it is protected from deletion"
        )));
    }
    remove(key, sessions, cx);
    Ok(Step::Durable(Answer::Done))
}

/// Deletes a setting without any check, and closes the connections that depend on it.
pub(super) fn remove(key: &SettingKey, sessions: &mut Sessions, cx: &mut Context) {
    match key {
        SettingKey::User { name } => {
            sessions.close_where(|user, _| user == name, &format!("user '{name}' is deleted"), cx);
        }
        SettingKey::Vhost { name } => {
            let reason =
                format!("broker forced connection closure with reason 'vhost '{name}' is down'");
            sessions.close_where(|_, vhost| vhost == name, &reason, cx);
        }
        _ => {}
    }
    cx.engine.edit().delete_setting(key);
    if key.user().is_some() {
        sessions.renew_grants(cx);
    }
}
