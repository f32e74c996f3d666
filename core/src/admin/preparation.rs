//! The slow part of a request that puts settings or imports definitions, which changes nothing and so
//! can go in slices: compiling regular expressions, trying a policy on every name, and finding the
//! definitions that exist already. The request is then carried out in one step.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use super::definitions::check_table;
use super::job::Submission;
use super::rights::Rights;
use crate::engine::{CompiledSetting, Engine, spend};
use crate::host::manage::{BindingSpec, Definition, ExchangeSpec, QueueSpec, Request, Setting};
use crate::ids::{Destination, ExchangeId, QueueId};
use crate::routing::Rule;
use crate::rules::Rules;
use crate::steps;
use crate::topology::{Policy, Topology};

/// What compiling a setting's expressions and looking for a definition count for in a budget.
const COMPILE_COST: usize = 2048;
const LOOKUP_COST: usize = 8;

/// What is known of one definition.
#[derive(Debug)]
pub(super) enum Finding {
    Setting(Box<Result<CompiledSetting, String>>),
    /// This exchange or binding exists just so, for as long as these do.
    Exists {
        own: Destination,
        source: Option<ExchangeId>,
    },
    /// So does this queue, and these rules accept its declaration.
    Queue(QueueId, Rules),
    Nothing,
}

/// The findings for the definitions of a request, in their order.
#[derive(Debug, Default)]
pub(super) struct Prepared {
    pub findings: Vec<Finding>,
    /// [`Topology::unbinds`] at the start.
    pub unbinds: u64,
}

impl Prepared {
    /// Does it all in one step.
    pub fn of(definitions: &[Definition], engine: &Engine) -> Self {
        let mut preparation = Preparation::new(engine);
        preparation.advance(definitions.len(), |at| Item::of(&definitions[at]), engine, &mut {
            usize::MAX
        });
        preparation.prepared
    }

    /// For a request with nothing but settings.
    pub fn into_settings(self) -> impl Iterator<Item = Result<CompiledSetting, String>> {
        self.findings
            .into_iter()
            .filter_map(|it| if let Finding::Setting(it) = it { Some(*it) } else { None })
    }
}

#[derive(Debug, Clone, Copy)]
enum Item<'a> {
    Setting(&'a Setting),
    Other(&'a Definition),
}

impl<'a> Item<'a> {
    fn of(definition: &'a Definition) -> Self {
        if let Definition::Setting(it) = definition {
            Self::Setting(it)
        } else {
            Self::Other(definition)
        }
    }
}

#[derive(Debug)]
pub(super) struct Preparation {
    pub prepared: Prepared,
    /// The names on which the last finding, a policy, has yet to be tried.
    untried: Vec<Destination>,
}

impl Preparation {
    pub fn new(engine: &Engine) -> Self {
        let prepared = Prepared { findings: Vec::new(), unbinds: engine.topology().unbinds() };
        Self { prepared, untried: Vec::new() }
    }

    /// Whether a request needs preparing. One that will be refused anyway gets none of the broker's time.
    pub fn is_needed(Submission { actor, request, .. }: &Submission, engine: &Engine) -> bool {
        let may = |check: &dyn Fn(&Rights) -> bool| {
            Rights::of(actor.clone(), engine).is_ok_and(|it| check(&it))
        };
        let may_put =
            |rights: &Rights, it: &Setting| rights.check_change(&it.key(), engine).is_ok();
        match &**request {
            Request::Import(_) => may(&|rights| rights.need_administrator().is_ok()),
            Request::Put(Definition::Setting(it)) => may(&|rights| may_put(rights, it)),
            Request::Replace { new, .. } => may(&|rights| new.iter().all(|it| may_put(rights, it))),
            _ => false,
        }
    }

    /// Goes on as far as `budget` allows, and says whether it is complete.
    pub fn step(&mut self, request: &Request, engine: &Engine, budget: &mut usize) -> bool {
        match request {
            Request::Import(all) => {
                self.advance(all.len(), |at| Item::of(&all[at]), engine, budget)
            }
            Request::Put(it) => self.advance(1, |_| Item::of(it), engine, budget),
            Request::Replace { new, .. } => {
                self.advance(new.len(), |at| Item::Setting(&new[at]), engine, budget)
            }
            _ => true,
        }
    }

    fn advance<'a>(
        &mut self,
        count: usize,
        item: impl Fn(usize) -> Item<'a>,
        engine: &Engine,
        budget: &mut usize,
    ) -> bool {
        let (findings, topology) = (&mut self.prepared.findings, engine.topology());
        while findings.len() < count || !self.untried.is_empty() {
            if *budget == 0 {
                return false;
            }
            steps::count(1);
            if let Some(name) = self.untried.pop() {
                spend(budget, 1);
                if let Some(Finding::Setting(outcome)) = findings.last_mut()
                    && let Ok(CompiledSetting { policy: Some(policy), .. }) = &**outcome
                    && let Err(cause) = try_policy(policy, name, topology)
                {
                    (**outcome, self.untried) = (Err(cause), Vec::new());
                }
                continue;
            }
            findings.push(match item(findings.len()) {
                Item::Setting(setting) => {
                    self.untried = names_to_try(setting, engine);
                    let has_patterns = matches!(
                        setting,
                        Setting::Permission(_) | Setting::TopicPermission(_) | Setting::Policy(_)
                    );
                    spend(budget, if has_patterns { COMPILE_COST } else { LOOKUP_COST });
                    Finding::Setting(Box::new(CompiledSetting::new(setting.clone())))
                }
                Item::Other(definition) => {
                    spend(budget, LOOKUP_COST);
                    find(definition, topology).unwrap_or(Finding::Nothing)
                }
            });
        }
        true
    }
}

/// For a policy, the exchanges and queues of its vhost, unless it has been tried on them before.
fn names_to_try(setting: &Setting, engine: &Engine) -> Vec<Destination> {
    let (Setting::Policy(new), topology) = (setting, engine.topology()) else { return Vec::new() };
    let is_tried = matches!(engine.settings().get(&setting.key()), Some(Setting::Policy(old))
        if (&old.pattern, old.syntax, &old.apply_to) == (&new.pattern, new.syntax, &new.apply_to));
    let Some(vhost) = topology.find_vhost(&new.vhost).filter(|_| !is_tried) else {
        return Vec::new();
    };
    topology.named_in(vhost).collect()
}

/// Refuses a policy of which it could not be told whether it applies to something that exists.
fn try_policy(policy: &Policy, to: Destination, topology: &Topology) -> Result<(), String> {
    match topology.exists(to) {
        true => {
            policy.try_match(matches!(to, Destination::Queue(_)), topology.destination_name(to))
        }
        false => Ok(()),
    }
}

fn find(definition: &Definition, topology: &Topology) -> Option<Finding> {
    match definition {
        Definition::Exchange(ExchangeSpec {
            vhost,
            name,
            kind,
            durable,
            auto_delete,
            internal,
            arguments,
        }) => {
            let id = topology.find_exchange(topology.find_vhost(vhost)?, name.as_bytes())?;
            let it = &topology.exchange(id).definition;
            let is_same = (&*it.kind, it.durable, it.auto_delete, it.internal, &it.arguments)
                == (kind, *durable, *auto_delete, *internal, arguments);
            is_same.then_some(Finding::Exists { own: Destination::Exchange(id), source: None })
        }
        Definition::Queue(QueueSpec { vhost, name, durable, auto_delete, arguments }) => {
            let vhost = topology.find_vhost(vhost)?;
            let id = topology.find_any_queue(vhost, name)?;
            let it = &topology.queue(id).definition;
            let is_same = (it.durable, it.auto_delete, it.owner, &it.arguments)
                == (*durable, *auto_delete, None, arguments);
            // Under other rules than when it was declared, the same declaration may be refused.
            (is_same && !name.starts_with("amq.") && topology.check_queue(vhost, it).is_ok())
                .then_some(Finding::Queue(id, topology.vhost(vhost).rules))
        }
        Definition::Binding(BindingSpec {
            vhost,
            source,
            destination,
            to_queue,
            routing_key,
            arguments,
        }) => {
            let vhost = topology.find_vhost(vhost)?;
            let source = topology.find_exchange(vhost, source.as_bytes())?;
            let own = match to_queue {
                true => {
                    let id = topology.find_any_queue(vhost, destination)?;
                    let is_shared = topology.queue(id).definition.owner.is_none();
                    (is_shared && !destination.starts_with("amq."))
                        .then_some(Destination::Queue(id))?
                }
                false => {
                    Destination::Exchange(topology.find_exchange(vhost, destination.as_bytes())?)
                }
            };
            let rule = Rule::new(routing_key, check_table(arguments).ok()?);
            let is_bound = topology.exchange(source).router.has(own, &rule);
            is_bound.then_some(Finding::Exists { own, source: Some(source) })
        }
        Definition::Setting(_) => None,
    }
}
