//! Exchanges, queues and bindings that an operator defines, one at a time or in an import.

use leveret_core::manage::RefusalKind::{Denied, Invalid};
use leveret_core::manage::*;
use leveret_core::wire::{ExchangeDeclare, QueueDeclare, Value};

use super::access::Right;
use super::arguments::DELAYING;
use super::errands::{Decision, need};
use super::routing::KINDS;
use super::topology::{Binding, Target, exchange_name};
use super::{Model, Queue};

/// A client's line breaks are forgiven, and an operator's are not.
fn need_name(name: &str) -> Decision<()> {
    need(!name.is_empty() && !name.contains(['\r', '\n']), Invalid)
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

/// A vhost, whether it is a queue, and a name.
type Absentee<'a> = (&'a str, bool, &'a str);

impl<'a> Model<'a> {
    /// Says whether it is new.
    pub(super) fn define(&mut self, user: Option<&'a str>, it: &'a Definition) -> Decision<bool> {
        let name = user.map(str::as_bytes);
        match it {
            Definition::Setting(setting) => {
                self.may_change(user, &setting.key())?;
                self.put_setting(user, setting)
            }
            Definition::Exchange(it) => {
                let agent = self.enter(user, &it.vhost)?;
                exchange_name(&it.name)?;
                agent.may(Right::Configure, &it.name)?;
                need_name(&it.name)?;
                let declare = ExchangeDeclare {
                    exchange: &it.name,
                    kind: &it.kind,
                    durable: it.durable,
                    auto_delete: it.auto_delete,
                    internal: it.internal,
                    arguments: it.arguments.view(),
                    ..Default::default()
                };
                Ok(self.put_exchange((name, &it.vhost), declare)?)
            }
            Definition::Queue(it) => {
                self.enter(user, &it.vhost)?.may(Right::Configure, &it.name)?;
                need_name(&it.name)?;
                need(!it.name.starts_with("amq."), Denied)?;
                let declare = QueueDeclare {
                    queue: &it.name,
                    durable: it.durable,
                    auto_delete: it.auto_delete,
                    arguments: it.arguments.view(),
                    ..Default::default()
                };
                let next = self.queues.len();
                let id = self.put_queue((name, &it.vhost), None, (&*it.name).into(), declare)?;
                self.use_queue(id);
                Ok(id == next)
            }
            Definition::Binding(it) => {
                let binding = self.resolve(user, it)?;
                Ok(self.bind(&it.vhost, binding)?)
            }
        }
    }

    fn resolve(&self, user: Option<&'a str>, it: &'a BindingSpec) -> Decision<Binding<'a>> {
        let agent = self.enter(user, &it.vhost)?;
        let (source, vhost) = (exchange_name(&it.source)?, &self.vhosts[&*it.vhost]);
        agent.may_bind(&source, &it.destination, &it.routing_key)?;
        vhost.require_exchange(&source)?;
        let target = if it.to_queue {
            Target::Queue(self.shared_queue(&it.vhost, &it.destination)?)
        } else {
            let name = exchange_name(&it.destination)?;
            vhost.require_exchange(&name).map(|_| Target::Exchange(name))?
        };
        Ok(Binding::new(source, target, &it.routing_key, it.arguments.view()))
    }

    pub(super) fn undo_binding(
        &mut self,
        user: Option<&'a str>,
        it: &'a BindingSpec,
    ) -> Decision<()> {
        let doomed = self.resolve(user, it)?;
        self.vhost(&it.vhost).unbind(&|binding| *binding == doomed);
        Ok(())
    }

    pub(super) fn undo_exchange(
        &mut self,
        user: Option<&'a str>,
        vhost: &'a str,
        name: &'a str,
        if_unused: bool,
    ) -> Decision<()> {
        let agent = self.enter(user, vhost)?;
        exchange_name(name)?;
        agent.may(Right::Configure, name)?;
        self.vhosts[vhost].require_exchange(name)?;
        Ok(self.drop_exchange(vhost, name.into(), if_unused)?)
    }

    /// A copy without messages, on which changes can be tried.
    pub(super) fn rehearsal(&self) -> Self {
        let mut copy = Self::new(self.recording);
        (copy.vhosts, copy.access) = (self.vhosts.clone(), self.access.clone());
        copy.queues = self.queues.iter().map(Queue::outline).collect();
        copy
    }

    /// Takes all of them or none. Gives the positions and names of those that it leaves out.
    pub(super) fn import(&mut self, all: &'a [Definition]) -> Decision<Vec<(usize, String)>> {
        self.rehearsal().import_in_turn(all).map_err(|_| Invalid)?;
        let skipped = self.import_in_turn(all);
        self.is_importing = false;
        skipped
    }

    fn import_in_turn(&mut self, all: &'a [Definition]) -> Decision<Vec<(usize, String)>> {
        self.is_importing = true;
        let mut all = Vec::from_iter(all.iter().enumerate());
        let (mut absent, mut skipped) = (Vec::new(), Vec::new());
        all.sort_by_key(|it| stage(it.1));
        for (position, definition) in all {
            let (vhost, name) = match definition {
                Definition::Setting(setting) => {
                    // The importer gets no permission that the definitions do not give.
                    self.put_setting(None, setting)?;
                    continue;
                }
                Definition::Exchange(it) => (&it.vhost, &it.name),
                Definition::Queue(it) => (&it.vhost, &it.name),
                Definition::Binding(it) => (&it.vhost, &it.source),
            };
            need(self.vhosts.contains_key(&**vhost), Invalid)?;
            if !self.import_one(definition, &mut absent)? {
                skipped.push((position, name.clone()));
            }
        }
        Ok(skipped)
    }

    /// Says whether it is taken. What exists stays as it is, and what cannot exist is `absent`.
    fn import_one(&mut self, it: &'a Definition, absent: &mut Vec<Absentee<'a>>) -> Decision<bool> {
        let is_exchange = |vhost: &str, name: &str| self.vhosts[vhost].exchanges.contains_key(name);
        let (exists, absentee) = match it {
            Definition::Exchange(ExchangeSpec { name, .. })
            | Definition::Binding(BindingSpec { source: name, .. })
                if name.is_empty() =>
            {
                return Ok(true);
            }
            Definition::Exchange(ExchangeSpec { vhost, name, kind, .. }) => {
                let is_known = kind == DELAYING || KINDS.contains(&&**kind);
                let exists = is_exchange(vhost, name);
                let is_absent = !exists && (name.starts_with("amq.") || !is_known);
                (exists, is_absent.then_some((&**vhost, false, &**name)))
            }
            Definition::Queue(QueueSpec { vhost, name, arguments, .. }) => {
                let old = self.find_live_queue(vhost, name, false);
                let is_absent = name.starts_with("amq.")
                    || arguments.view().get("x-queue-type") == Some(Value::text("stream"))
                    || old.is_some_and(|id| self.queues[id].owner.is_some());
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
        absent.extend(absentee);
        match absentee.is_none().then(|| self.define(None, it)) {
            Some(Ok(_)) => Ok(true),
            Some(Err(refusal)) if !exists => Err(refusal),
            _ => Ok(false),
        }
    }
}
