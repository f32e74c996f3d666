//! Changes of vhosts, users, permissions, limits, policies and parameters.

use leveret_core::manage::RefusalKind::{Conflict, Invalid, NotFound};
use leveret_core::manage::{Answer, Setting, SettingKey};

use super::rights::{AdminResult, Operator, ensure};
use crate::model::arguments::{Arguments, QUEUE_TYPES};
use crate::model::engine::{Engine, owners};
use crate::model::env::Env;
use crate::model::patterns;
use crate::model::session::Sessions;

const POLICY_TARGETS: [&str; 6] =
    ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"];

pub(super) fn is_valid(setting: &Setting) -> bool {
    let are_patterns = |all: &[&String]| all.iter().all(|it| patterns::is_valid(it));
    match setting {
        Setting::Vhost(it) => {
            let kind = it.default_queue_type.as_deref();
            !it.name.is_empty() && kind.is_none_or(|it| QUEUE_TYPES.contains(&it))
        }
        Setting::User(it) => !it.name.is_empty(),
        Setting::Permission(it) => are_patterns(&[&it.configure, &it.write, &it.read]),
        Setting::TopicPermission(it) => [&it.write, &it.read]
            .iter()
            .all(|text| patterns::is_valid(&patterns::fill_in(text, &it.user, &it.vhost))),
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

/// Returns whether the setting is new. The caller has checked the operator's rights.
pub(super) fn put<'a>(
    operator: Operator<'_>,
    setting: &'a Setting,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<bool> {
    store(operator, setting, engine, env).inspect(|_| engine.apply_all_policies(env))
}

/// As [`put`], for one of several settings. Queues see only the last state of those.
pub(super) fn store<'a>(
    operator: Operator<'_>,
    setting: &'a Setting,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<bool> {
    ensure(is_valid(setting), Invalid)?;
    match setting {
        Setting::Vhost(it) if !engine.topology().has_vhost(&it.name) => {
            engine.add_vhost(&it.name, operator.0, env.config())
        }
        Setting::User(_) => {}
        _ => {
            let key = setting.key();
            let (user, vhost) = owners(&key);
            ensure(user.is_none_or(|it| engine.access().user(it.as_bytes()).is_some()), Invalid)?;
            ensure(vhost.is_none_or(|it| engine.topology().has_vhost(it)), Invalid)?;
        }
    }
    Ok(engine.put_setting(setting))
}

/// If the setting under `key` is still `old`, puts all of `new` or none. An empty `new` deletes it.
pub(super) fn replace<'a>(
    operator: Operator<'_>,
    (key, old): (&SettingKey, Option<&Setting>),
    new: &'a [Setting],
    sessions: &mut Sessions<'a>,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<Answer> {
    operator.may_change(key, engine)?;
    new.iter().try_for_each(|it| operator.may_change(&it.key(), engine))?;
    ensure(engine.access().get(key) == old, Conflict)?;
    if new.is_empty() {
        return delete(operator, key, sessions, engine, env);
    }
    for engine in [&mut engine.copy_for_dry_run(env.config()), engine] {
        new.iter().try_for_each(|it| store(operator, it, engine, env).map(drop))?;
        engine.apply_all_policies(env);
    }
    Ok(Answer::Put { created: old.is_none() })
}

/// Deleting a user or a vhost also closes its connections.
pub(super) fn delete<'a>(
    operator: Operator<'_>,
    key: &SettingKey,
    sessions: &mut Sessions<'a>,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<Answer> {
    operator.may_change(key, engine)?;
    ensure(
        !matches!(engine.access().get(key), Some(Setting::Vhost(it)) if it.is_protected),
        Conflict,
    )?;
    ensure(engine.remove_setting(key, env), NotFound)?;
    match key {
        SettingKey::User { name } => sessions.mark_for_closing(|it| it.user == name.as_bytes()),
        SettingKey::Vhost { name } => sessions.mark_for_closing(|it| it.vhost == name),
        _ => {}
    }
    Ok(Answer::Done)
}
