//! Exchanges, queues and bindings that an operator defines, one at a time or in an import.

use leveret_core::manage::RefusalKind::{Denied, Invalid};
use leveret_core::manage::*;
use leveret_core::wire::{ExchangeDeclare, QueueDeclare};

use super::rights::{AdminResult, Operator, ensure, shared_queue};
use super::settings;
use crate::model::arguments::{DEDUPLICATING, DELAYING, KINDS};
use crate::model::engine::{Binding, Declarer, Engine, Right, Target, exchange_name};
use crate::model::env::Env;

/// Line breaks are removed from a client's names, but refused in an operator's.
fn ensure_valid_name(name: &str) -> AdminResult<()> {
    ensure(!name.is_empty() && !name.contains(['\r', '\n']), Invalid)
}

/// The order in which an import takes its definitions.
fn stage(definition: &Definition) -> u8 {
    match definition {
        Definition::Setting(Setting::Vhost(_)) => 0,
        Definition::Setting(Setting::User(_)) => 1,
        Definition::Setting(_) => 2,
        Definition::Exchange(_) | Definition::Queue(_) => 3,
        Definition::Binding(_) => 4,
    }
}

/// Something that an import leaves out: its vhost, whether it is a queue, and its name.
type Absent<'a> = (&'a str, bool, &'a str);

/// Returns whether the definition is new.
pub(super) fn put<'a>(
    operator: Operator<'a>,
    by: Declarer,
    it: &'a Definition,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<bool> {
    match it {
        Definition::Setting(setting) => {
            operator.may_change(&setting.key(), engine)?;
            settings::put(operator, setting, engine, env)
        }
        Definition::Exchange(it) => {
            let principal = operator.enter(&it.vhost, engine)?;
            exchange_name(&it.name)?;
            engine.access().may(principal, Right::Configure, &it.name)?;
            ensure_valid_name(&it.name)?;
            let declare = ExchangeDeclare {
                exchange: &it.name,
                kind: &it.kind,
                durable: it.durable,
                auto_delete: it.auto_delete,
                internal: it.internal,
                arguments: it.arguments.view(),
                ..Default::default()
            };
            Ok(engine.declare_exchange(principal, declare, env)?)
        }
        Definition::Queue(it) => {
            let principal = operator.enter(&it.vhost, engine)?;
            engine.access().may(principal, Right::Configure, &it.name)?;
            ensure_valid_name(&it.name)?;
            ensure(!it.name.starts_with("amq."), Denied)?;
            let declare = QueueDeclare {
                queue: &it.name,
                durable: it.durable,
                auto_delete: it.auto_delete,
                arguments: it.arguments.view(),
                ..Default::default()
            };
            let next = engine.queues().len();
            let id = engine.declare_queue(principal, by, (&*it.name).into(), declare, env)?;
            engine.touch_queue(id, env);
            Ok(id == next)
        }
        Definition::Binding(it) => {
            let binding = resolve(operator, it, engine)?;
            Ok(engine.bind(&it.vhost, binding, env)?)
        }
    }
}

fn resolve<'a>(
    operator: Operator<'a>,
    it: &'a BindingSpec,
    engine: &Engine<'a>,
) -> AdminResult<Binding<'a>> {
    let principal = operator.enter(&it.vhost, engine)?;
    let (source, vhost) = (exchange_name(&it.source)?, &engine.topology()[&it.vhost]);
    engine.may_bind(principal, &source, &it.destination, &it.routing_key)?;
    vhost.require_exchange(&source)?;
    let target = if it.to_queue {
        Target::Queue(shared_queue(&it.vhost, &it.destination, engine)?)
    } else {
        let name = exchange_name(&it.destination)?;
        vhost.require_exchange(&name).map(|_| Target::Exchange(name))?
    };
    Ok(Binding::new(source, target, &it.routing_key, it.arguments.view()))
}

pub(super) fn unbind<'a>(
    operator: Operator<'a>,
    it: &'a BindingSpec,
    engine: &mut Engine<'a>,
) -> AdminResult<()> {
    let binding = resolve(operator, it, engine)?;
    engine.unbind(&it.vhost, &binding);
    Ok(())
}

pub(super) fn delete_exchange<'a>(
    operator: Operator<'a>,
    vhost: &'a str,
    name: &'a str,
    if_unused: bool,
    engine: &mut Engine<'a>,
) -> AdminResult<()> {
    let principal = operator.enter(vhost, engine)?;
    exchange_name(name)?;
    engine.access().may(principal, Right::Configure, name)?;
    engine.topology()[vhost].require_exchange(name)?;
    Ok(engine.delete_exchange(vhost, name.into(), if_unused)?)
}

/// Imports all of the definitions or none. Returns the positions and names of those left out.
pub(super) fn import<'a>(
    all: &'a [Definition],
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<Vec<(usize, String)>> {
    // The dry run has an `Env` of its own, so that it counts no hazards.
    let (mut copy, dry_env) = (engine.copy_for_dry_run(env.config()), Env::new(env.recording));
    import_in_order(all, &mut copy, &dry_env).map_err(|_| Invalid)?;
    import_in_order(all, engine, env)
}

fn import_in_order<'a>(
    all: &'a [Definition],
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<Vec<(usize, String)>> {
    let mut all = Vec::from_iter(all.iter().enumerate());
    let (mut absent, mut skipped) = (Vec::new(), Vec::new());
    all.sort_by_key(|it| stage(it.1));
    for (_, definition) in &all {
        if let Definition::Setting(setting) = definition {
            // The importer gets no permission that the definitions do not give.
            settings::store(Operator::HOST, setting, engine, env)?;
        }
    }
    engine.apply_all_policies(env);
    for (position, definition) in all {
        let (vhost, name) = match definition {
            Definition::Setting(_) => continue,
            Definition::Exchange(it) => (&it.vhost, &it.name),
            Definition::Queue(it) => (&it.vhost, &it.name),
            Definition::Binding(it) => (&it.vhost, &it.source),
        };
        ensure(engine.topology().has_vhost(vhost), Invalid)?;
        if !import_one(definition, &mut absent, engine, env)? {
            skipped.push((position, name.clone()));
        }
    }
    Ok(skipped)
}

/// Returns whether the definition is imported. What exists stays as it is, and what this broker
/// cannot have is added to `absent`.
fn import_one<'a>(
    it: &'a Definition,
    absent: &mut Vec<Absent<'a>>,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<bool> {
    let is_exchange =
        |vhost: &str, name: &str| engine.topology()[vhost].exchanges.contains_key(name);
    let (exists, left_out) = match it {
        Definition::Exchange(ExchangeSpec { name, .. })
        | Definition::Binding(BindingSpec { source: name, .. })
            if name.is_empty() =>
        {
            return Ok(true);
        }
        Definition::Exchange(ExchangeSpec { vhost, name, kind, .. }) => {
            let is_known = kind == DELAYING || kind == DEDUPLICATING || KINDS.contains(&&**kind);
            let exists = is_exchange(vhost, name);
            let is_absent = !exists && (name.starts_with("amq.") || !is_known);
            (exists, is_absent.then_some((&**vhost, false, &**name)))
        }
        Definition::Queue(QueueSpec { vhost, name, .. }) => {
            let old = engine.topology().find_queue(vhost, name);
            let is_absent =
                name.starts_with("amq.") || old.is_some_and(|id| engine.queue(id).owner.is_some());
            (old.is_some(), is_absent.then_some((&**vhost, true, &**name)))
        }
        Definition::Binding(BindingSpec { vhost, source, destination, to_queue, .. }) => {
            let is_lacking = |is_queue: bool, name: &'a str| {
                absent.contains(&(&**vhost, is_queue, name))
                    || name.starts_with("amq.") && (is_queue || !is_exchange(vhost, name))
            };
            if is_lacking(false, source) || is_lacking(*to_queue, destination) {
                return Ok(false);
            }
            (false, None)
        }
        Definition::Setting(_) => unreachable!("a setting is never left out"),
    };
    absent.extend(left_out);
    match left_out.is_none().then(|| put(Operator::HOST, Declarer::Import, it, engine, env)) {
        Some(Ok(_)) => Ok(true),
        Some(Err(refusal)) if !exists => Err(refusal),
        _ => Ok(false),
    }
}
