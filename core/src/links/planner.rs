//! Which links there are to be, as settings and topology change.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use super::plan::Order;
use super::shovel;
use super::table::LinkTable;
use super::upstreams::{Upstreams, check_set, check_upstream};
use crate::context::Context;
use crate::host::Event;
use crate::host::manage::*;
use crate::ids::Destination;
use crate::topology::News;
use crate::wire::Table;

/// Says why the definition of a parameter of this component could not run.
pub fn check_link(component: &str, definition: Table) -> Result<(), String> {
    let outcome = match component {
        SHOVEL => {
            let link = LinkSpec::new(definition.to_owned());
            shovel::plan(subject("", LinkKind::Shovel, ""), &link, "").map(drop)
        }
        UPSTREAM => check_upstream(definition),
        UPSTREAM_SET => check_set(definition),
        _ => Err("no link has this component".into()),
    };
    outcome.map_err(|cause| format!("invalid {}: {cause}", component.escape_debug()))
}

/// The name that all links of one shovel, exchange or queue share, but for their upstreams.
fn subject(vhost: &str, kind: LinkKind, subject: &str) -> LinkName {
    LinkName { vhost: vhost.into(), kind, subject: subject.into(), upstream: String::new() }
}

fn kind_of(is_queue: bool) -> LinkKind {
    if is_queue { LinkKind::Queue } else { LinkKind::Exchange }
}

#[derive(Debug, Default)]
pub(super) struct Planner {
    /// For the vhosts that have any.
    upstreams: BTreeMap<String, Upstreams>,
}

impl Planner {
    #[inline]
    pub fn is_behind(Context { config, engine, .. }: &Context) -> bool {
        config.runs_links
            && (engine.settings().changed.as_ref().is_none_or(|it| !it.is_empty())
                || !engine.topology().news.is_empty())
            && engine.log().is_serving()
    }

    #[cold]
    pub fn review(&mut self, table: &mut LinkTable, cx: &mut Context) {
        let mut subjects = BTreeSet::new();
        // Bindings come first, since a link that is made below starts with those that there are now.
        for news in cx.engine.watch().take_news() {
            match news {
                News::Bound(id, rule) => table.change_bindings(id, |it| it.add(&rule)),
                News::Unbound(id, rule) => {
                    table.change_bindings(id, |it| it.remove(&rule, cx.engine.commit()))
                }
                News::Named { vhost, is_queue, name } => {
                    subjects.insert(subject(&vhost, kind_of(is_queue), &name));
                }
            }
        }
        let mut vhosts = BTreeSet::new();
        for key in cx.engine.watch().take_settings() {
            note_import(&key, cx);
            match key {
                _ if key == broker_name_key() => {
                    vhosts.extend(cx.engine.topology().vhosts().map(|(name, _)| name.into()))
                }
                SettingKey::Parameter { vhost, component, name } if component == SHOVEL => {
                    subjects.insert(subject(&vhost, LinkKind::Shovel, &name));
                }
                SettingKey::Parameter { vhost, component, .. }
                    if LINK_COMPONENTS.contains(&&*component) =>
                {
                    vhosts.insert(vhost);
                }
                SettingKey::Vhost { name: vhost } | SettingKey::Policy { vhost, .. } => {
                    vhosts.insert(vhost);
                }
                _ => {}
            }
        }
        self.review_all(vhosts, subjects, table, cx);
    }

    /// For all links of these vhosts, and those of these shovels, exchanges and queues.
    pub fn review_all(
        &mut self,
        vhosts: BTreeSet<String>,
        mut subjects: BTreeSet<LinkName>,
        table: &mut LinkTable,
        cx: &mut Context,
    ) {
        for vhost in vhosts {
            subjects.extend(table.subjects_in(&vhost));
            self.reload(&vhost, &mut subjects, cx);
        }
        for subject in subjects {
            let orders = self.orders(&subject, cx);
            table.replace(&subject, orders, cx);
        }
    }

    /// Reads a vhost's upstreams again, and adds all that may have links there to `subjects`.
    fn reload(&mut self, vhost: &str, subjects: &mut BTreeSet<LinkName>, cx: &mut Context) {
        let upstreams = Upstreams::of(vhost, cx.engine.settings());
        cx.engine.watch().set_federated(vhost, upstreams.is_some());
        self.upstreams.remove(vhost);
        let (settings, topology) = (cx.engine.settings(), cx.engine.topology());
        let shovels = settings.links(vhost, SHOVEL);
        subjects.extend(shovels.map(|(name, _)| subject(vhost, LinkKind::Shovel, name)));
        let (Some(mut upstreams), Some(id)) = (upstreams, topology.find_vhost(vhost)) else {
            return;
        };
        for it in topology.named_in(id).filter(|&it| !upstreams.feeding(it, topology).is_empty()) {
            let kind = kind_of(matches!(it, Destination::Queue(_)));
            subjects.insert(subject(vhost, kind, topology.destination_name(it)));
        }
        self.upstreams.insert(vhost.into(), upstreams);
    }

    fn orders(&mut self, name: &LinkName, cx: &Context) -> Vec<(LinkName, Order)> {
        let (settings, topology) = (cx.engine.settings(), cx.engine.topology());
        let (LinkName { vhost, subject, .. }, broker_name) = (name, settings.broker_name());
        let resource = match (name.kind, topology.find_vhost(vhost)) {
            (LinkKind::Shovel, _) => {
                let parameter = settings.parameter(&SettingKey::parameter(vhost, SHOVEL, subject));
                let order = parameter.and_then(|it| it.link.as_ref()).map(|link| Order {
                    component: SHOVEL,
                    parameter: subject.clone(),
                    is_paused: link.is_paused,
                    plan: shovel::plan(name.clone(), link, broker_name).map(Rc::new),
                });
                return order.into_iter().map(|it| (name.clone(), it)).collect();
            }
            (LinkKind::Exchange, Some(id)) => {
                topology.find_exchange(id, subject.as_bytes()).map(Destination::Exchange)
            }
            (LinkKind::Queue, Some(id)) => {
                topology.find_any_queue(id, subject).map(Destination::Queue)
            }
            (_, None) => None,
        };
        let (Some(resource), Some(upstreams)) = (resource, self.upstreams.get_mut(vhost)) else {
            return Vec::new();
        };
        let orders = upstreams.feeding(resource, topology).into_iter().map(|upstream| {
            let name = LinkName { upstream: upstream.name.clone(), ..name.clone() };
            (name.clone(), upstream.order(name, resource, broker_name, topology))
        });
        orders.collect()
    }
}

fn note_import(key: &SettingKey, cx: &mut Context) {
    if let Some(ParameterSpec { vhost, component, name, link: Some(link), .. }) =
        cx.engine.settings().parameter(key)
        && link.is_paused
        && link.author.is_none()
    {
        let (vhost, component, name) = (vhost.clone(), component.clone(), name.clone());
        cx.actions.log(Event::LinksImported { vhost, component, name });
    }
}
