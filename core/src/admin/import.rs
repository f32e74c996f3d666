//! Importing definitions, all or nothing. What they change is applied within one input, which storage
//! writes as one batch, and taken back if one of them is refused.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use super::preparation::{Finding, Prepared};
use super::refusals::{Result, invalid};
use super::{definitions, links};
use crate::access::{Grant, Principal};
use crate::context::Context;
use crate::engine::Engine;
use crate::host::manage::*;
use crate::ids::{QueueId, VhostId};
use crate::rules::Rules;
use crate::session::Sessions;
use crate::topology::is_exchange_type;

pub(super) fn import(
    definitions: &[Definition],
    Prepared { findings, unbinds }: Prepared,
    sessions: &mut Sessions,
    cx: &mut Context,
) -> Result<Answer> {
    let topology = cx.engine.topology();
    // A binding to something that is left out is left out too, even if it exists.
    let may_skip_bindings = topology.unbinds() == unbinds;
    let new_rules = BTreeMap::from_iter(definitions.iter().filter_map(|it| match it {
        Definition::Setting(Setting::Vhost(it)) => Some((&it.name, Rules::of(it.lavinmq_rules))),
        _ => None,
    }));
    let rules_after_import = |id, spec: &QueueSpec| {
        *new_rules.get(&spec.vhost).unwrap_or(&topology.vhost(topology.queue(id).vhost).rules)
    };
    let (mut changes, mut declared, mut concerns_users) = (Vec::new(), Vec::new(), false);
    for (position, (definition, finding)) in definitions.iter().zip(findings).enumerate() {
        match (finding, definition) {
            (Finding::Queue(id, rules), Definition::Queue(spec))
                if topology.has_queue(id) && rules == rules_after_import(id, spec) =>
            {
                declared.push(id)
            }
            (Finding::Exists { own, source: None }, _) if topology.exists(own) => {}
            (Finding::Exists { own, source: Some(source) }, _)
                if may_skip_bindings && topology.exists(own) && topology.has_exchange(source) => {}
            (finding, definition) => {
                concerns_users |= matches!(definition, Definition::Setting(it)
                    if it.key().user().is_some() && cx.engine.settings().get(&it.key()) != Some(it));
                changes.push((position, definition, finding));
            }
        }
    }
    changes.sort_by_key(|(_, definition, _)| rank(definition));
    let unchanged_queues = declared.len() as u64;
    let answer =
        cx.engine.all_or_nothing(|engine| Import::apply(engine, changes, &mut declared))?;
    cx.engine.note_redeclared(unchanged_queues);
    declared.into_iter().for_each(|id| cx.engine.renew_lease(id));
    if concerns_users {
        sessions.renew_grants(cx);
    }
    Ok(answer)
}

/// A definition with its position in the request.
type Change<'a> = (usize, &'a Definition, Finding);

/// Each comes after what it needs.
fn rank(definition: &Definition) -> u8 {
    match definition {
        Definition::Setting(Setting::Vhost(_)) => 0,
        Definition::Setting(Setting::User(_)) => 1,
        Definition::Setting(Setting::Limit(_)) => 5,
        Definition::Setting(_) => 2,
        Definition::Exchange(_) | Definition::Queue(_) => 3,
        Definition::Binding(_) => 4,
    }
}

fn describe(definition: &Definition) -> String {
    let (what, vhost) = match definition {
        Definition::Exchange(it) => (format!("exchange '{}'", it.name), &it.vhost),
        Definition::Queue(it) => (format!("queue '{}'", it.name), &it.vhost),
        Definition::Binding(it) => {
            (format!("binding from '{}' to '{}'", it.source, it.destination), &it.vhost)
        }
        Definition::Setting(Setting::Vhost(it)) => return format!("vhost '{}'", it.name),
        Definition::Setting(Setting::User(it)) => return format!("user '{}'", it.name),
        Definition::Setting(Setting::Limit(it)) => return format!("limit of '{}'", it.owner),
        Definition::Setting(Setting::Parameter(it)) => return format!("parameter '{}'", it.name),
        Definition::Setting(Setting::Permission(it)) => {
            (format!("permission of '{}'", it.user), &it.vhost)
        }
        Definition::Setting(Setting::TopicPermission(it)) => {
            (format!("topic permission of '{}'", it.user), &it.vhost)
        }
        Definition::Setting(Setting::Policy(it)) => (format!("policy '{}'", it.name), &it.vhost),
    };
    format!("{what} in vhost '{vhost}'")
}

struct Import<'a> {
    engine: &'a mut Engine,
    grant: Rc<Grant>,
    /// The queues that have been declared, whether or not they are new.
    declared: &'a mut Vec<QueueId>,
    /// What was left out and does not exist: its vhost, whether it is a queue, and its name.
    absent: BTreeSet<(VhostId, bool, &'a str)>,
}

/// Why a definition is left out, if it is.
type Skip = Option<String>;

impl<'a> Import<'a> {
    fn apply(
        engine: &'a mut Engine,
        changes: Vec<Change<'a>>,
        declared: &'a mut Vec<QueueId>,
    ) -> Result<Answer> {
        let grant = Rc::new(Grant::unlimited());
        let mut import = Self { engine, grant, declared, absent: BTreeSet::new() };
        let (mut skipped, mut left_out) = (Vec::new(), Vec::new());
        for (position, definition, finding) in changes {
            let outcome = match definition {
                Definition::Setting(setting) => {
                    let Finding::Setting(compiled) = finding else {
                        unreachable!("it is prepared")
                    };
                    let put = compiled.and_then(|mut it| {
                        links::prepare_import(setting, &mut it, import.engine);
                        import.engine.edit().put_setting(it)
                    });
                    put.map(|_| None).map_err(invalid)
                }
                Definition::Exchange(it) => import.exchange(it),
                Definition::Queue(it) => import.queue(it),
                Definition::Binding(it) => import.binding(it),
            };
            let skip = outcome
                .map_err(|refusal| invalid(format_args!("{}: {refusal}", describe(definition))))?;
            left_out.extend(skip.is_some().then_some(position));
            skipped.extend(skip.map(|cause| format!("{}: {cause}", describe(definition))));
        }
        Ok(Answer::Imported { skipped, left_out })
    }

    fn principal(&self, vhost: &str) -> Result<Principal> {
        let vhost = self
            .engine
            .topology()
            .find_vhost(vhost)
            .ok_or_else(|| invalid("there is no such vhost"))?;
        Ok(Principal {
            ignores_queue_limit: true,
            ..Principal::new(vhost, self.grant.clone(), None)
        })
    }

    fn leave_out(
        &mut self,
        key: (VhostId, bool, &'a str),
        cause: impl Into<String>,
    ) -> Result<Skip> {
        self.absent.insert(key);
        Ok(Some(cause.into()))
    }

    fn exchange(&mut self, spec: &'a ExchangeSpec) -> Result<Skip> {
        let principal @ Principal { vhost, .. } = self.principal(&spec.vhost)?;
        let exists = self.engine.topology().find_exchange(vhost, spec.name.as_bytes()).is_some();
        if spec.name.is_empty() {
            return Ok(None);
        } else if !exists && spec.name.starts_with("amq.") {
            return self.leave_out((vhost, false, &spec.name), "the prefix 'amq.' is reserved");
        } else if !exists && !is_exchange_type(&spec.kind) {
            return self.leave_out(
                (vhost, false, &spec.name),
                format!("there is no exchange type '{}'", spec.kind),
            );
        }
        keep_existing(exists, definitions::put_exchange(self.engine, &principal, spec))
    }

    fn queue(&mut self, spec: &'a QueueSpec) -> Result<Skip> {
        let principal @ Principal { vhost, .. } = self.principal(&spec.vhost)?;
        let existing = self.engine.topology().find_any_queue(vhost, &spec.name);
        if spec.name.starts_with("amq.") {
            return self.leave_out((vhost, true, &spec.name), "the prefix 'amq.' is reserved");
        } else if existing
            .is_some_and(|id| self.engine.topology().queue(id).definition.owner.is_some())
        {
            return self.leave_out((vhost, true, &spec.name), "an exclusive queue has that name");
        }
        let outcome = definitions::declare_queue(self.engine, &principal, spec);
        keep_existing(existing.is_some(), outcome.map(|id| self.declared.push(id)))
    }

    fn binding(&mut self, spec: &'a BindingSpec) -> Result<Skip> {
        let principal @ Principal { vhost, .. } = self.principal(&spec.vhost)?;
        if spec.source.is_empty() {
            return Ok(None);
        }
        for (is_queue, name) in [(false, &*spec.source), (spec.to_queue, &*spec.destination)] {
            // An export leaves out the other broker's own exchanges, but not their bindings.
            let is_foreign = name.starts_with("amq.")
                && (is_queue
                    || self.engine.topology().find_exchange(vhost, name.as_bytes()).is_none());
            if is_foreign && name == EVENT_EXCHANGE {
                return Ok(Some(format!(
                    "there is no '{name}' unless the event exchange is turned on"
                )));
            } else if is_foreign || self.absent.contains(&(vhost, is_queue, name)) {
                return Ok(Some(format!("'{name}' was left out")));
            }
        }
        definitions::bind(self.engine, &principal, spec).map(|_| None)
    }
}

/// What exists already stays as it is, even if the definition differs.
fn keep_existing<T>(exists: bool, outcome: Result<T>) -> Result<Skip> {
    match outcome {
        Err(refusal) if exists => Ok(Some(refusal.reason)),
        outcome => outcome.map(|_| None),
    }
}
