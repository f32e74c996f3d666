//! Importing definitions, all or nothing. They are tried on an outline of the broker first, and
//! then applied within one input, which storage writes as one batch.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::{Desk, Result, definitions, invalid};
use crate::access::Grant;
use crate::host::manage::*;
use crate::vhost::{VhostId, Vhosts, is_exchange_type};
use crate::wire::Value;

impl Desk<'_> {
    pub(super) fn import(&mut self, definitions: Vec<Definition>) -> Result<Answer> {
        let mut all: Vec<_> = definitions.iter().enumerate().collect();
        all.sort_by_key(|(_, definition)| rank(definition));
        Import::run(&mut self.cx.vhosts.outline(&self.cx.config), &all)?;
        let answer = Import::run(&mut self.cx.vhosts, &all);
        self.connections.renew_grants(self.cx);
        answer
    }
}

/// A definition with its position in the request.
type Numbered<'a> = (usize, &'a Definition);

/// Each comes after what it needs, and limits after the queues that they would refuse.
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
    vhosts: &'a mut Vhosts,
    grant: Grant,
    /// What was left out and does not exist: its vhost, whether it is a queue, and its name.
    absent: BTreeSet<(VhostId, bool, &'a str)>,
}

/// Why a definition is left out, if it is.
type Skip = Option<String>;

impl<'a> Import<'a> {
    /// A vhost's limit on queues binds clients. It must not keep a broker from loading its definitions.
    fn run(vhosts: &mut Vhosts, all: &[Numbered]) -> Result<Answer> {
        let keys: Vec<_> = vhosts
            .vhosts()
            .map(|(name, _)| SettingKey::Limit { kind: LimitKind::VhostQueues, owner: name.into() })
            .collect();
        let lifted: Vec<_> = keys.iter().filter_map(|key| vhosts.settings.remove(key)).collect();
        let outcome = Import::apply(vhosts, all);
        for limit in lifted {
            if vhosts.settings.get(&limit.key()).is_none() {
                vhosts.settings.put(limit);
            }
        }
        outcome
    }

    fn apply(vhosts: &'a mut Vhosts, all: &[Numbered<'a>]) -> Result<Answer> {
        let mut import = Self { vhosts, grant: Grant::unlimited(), absent: BTreeSet::new() };
        let (mut skipped, mut left_out) = (Vec::new(), Vec::new());
        for &(position, definition) in all {
            let outcome = match definition {
                Definition::Setting(it) => {
                    import.vhosts.put_setting(it.clone()).map(|_| None).map_err(invalid)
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

    fn vhost(&self, name: &str) -> Result<VhostId> {
        self.vhosts.find_vhost(name).ok_or_else(|| invalid("there is no such vhost"))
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
        let vhost = self.vhost(&spec.vhost)?;
        let exists = self.vhosts.find_exchange(vhost, spec.name.as_bytes()).is_some();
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
        keep_existing(exists, definitions::put_exchange(self.vhosts, vhost, &self.grant, spec))
    }

    fn queue(&mut self, spec: &'a QueueSpec) -> Result<Skip> {
        let vhost = self.vhost(&spec.vhost)?;
        let existing = self.vhosts.peek_queue(vhost, &spec.name);
        if spec.name.starts_with("amq.") {
            return self.leave_out((vhost, true, &spec.name), "the prefix 'amq.' is reserved");
        } else if spec.arguments.view().get("x-queue-type") == Some(Value::text("stream")) {
            return self.leave_out((vhost, true, &spec.name), "streams are not implemented");
        } else if existing.is_some_and(|id| self.vhosts.queue(id).definition.owner.is_some()) {
            return self.leave_out((vhost, true, &spec.name), "an exclusive queue has that name");
        }
        keep_existing(
            existing.is_some(),
            definitions::put_queue(self.vhosts, vhost, &self.grant, spec),
        )
    }

    fn binding(&mut self, spec: &'a BindingSpec) -> Result<Skip> {
        let vhost = self.vhost(&spec.vhost)?;
        if spec.source.is_empty() {
            return Ok(None);
        }
        for (is_queue, name) in [(false, &*spec.source), (spec.to_queue, &*spec.destination)] {
            // An export leaves out the other broker's own exchanges, but not their bindings.
            let is_foreign = name.starts_with("amq.")
                && (is_queue || self.vhosts.find_exchange(vhost, name.as_bytes()).is_none());
            if is_foreign || self.absent.contains(&(vhost, is_queue, name)) {
                return Ok(Some(format!("'{name}' was left out")));
            }
        }
        definitions::bind(self.vhosts, vhost, &self.grant, spec).map(|_| None)
    }
}

/// What exists already stays as it is, even if the definition differs.
fn keep_existing(exists: bool, outcome: Result<bool>) -> Result<Skip> {
    match outcome {
        Err(refusal) if exists => Ok(Some(refusal.reason)),
        outcome => outcome.map(|_| None),
    }
}
