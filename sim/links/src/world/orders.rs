//! The requests that carry out an operator's steps.

use leveret_core::manage::*;

use crate::check::Change;
use crate::definitions::{self, Variant};
use crate::flow::{Flow, Place};
use crate::scenario::site::{Node, Site};
use crate::scenario::step::{Kind, Operation};

/// A request that is repeated until it is answered.
#[derive(Clone)]
pub(super) struct Order {
    pub node: Node,
    pub flow: usize,
    pub actor: Actor,
    pub request: Request,
    pub change: Change,
}

impl Order {
    fn new(flow: &Flow, site: Site, request: Request, change: Change) -> Self {
        let actor = Actor::User(definitions::ADMINISTRATOR.into());
        Self { node: site.node(), flow: flow.index, actor, request, change }
    }
}

fn put(setting: Setting) -> Request {
    Request::Put(Definition::Setting(setting))
}

pub(super) fn setup(flow: &Flow) -> Vec<Order> {
    let topology = definitions::topology(flow);
    let mut orders = Vec::new();
    for &site in Site::ALL.iter().filter(|it| flow.sites.contains(it)) {
        let own = topology.iter().filter(|it| it.0 == site).map(|it| it.1.clone());
        let own = own.fold(Vec::new(), |mut own, it| {
            own.extend((!own.contains(&it)).then_some(it));
            own
        });
        orders.push(Order::new(flow, site, Request::Import(own), Change::None));
    }
    for place in downstream_places(flow) {
        let set = definitions::upstream_set(flow, place);
        orders.extend(set.map(|it| Order::new(flow, flow.sites[place], put(it), Change::None)));
        orders.push(policy(flow, place, true));
    }
    orders
}

/// Those that have a policy.
pub(super) fn downstream_places(flow: &Flow) -> impl Iterator<Item = Place> {
    (0..flow.sites.len()).filter(|&it| !flow.is_shovel() && flow.links_into(it).next().is_some())
}

pub(super) fn policy(flow: &Flow, place: Place, is_set: bool) -> Order {
    let policy = definitions::policy(flow, place);
    let request = if is_set { put(policy) } else { Request::DeleteSetting(policy.key()) };
    Order::new(flow, flow.sites[place], request, Change::Policy { place, is_set })
}

/// `serial` differs for each call.
pub(super) fn operate(
    (flow, link): (&Flow, usize),
    operation: Operation,
    (heartbeat_s, serial): (u32, u64),
) -> Order {
    let prefetch = flow.spec.prefetch.div_ceil(if operation == Operation::Change { 2 } else { 1 });
    let mut setting = definitions::link(flow, link, Variant { prefetch, heartbeat_s });
    let site = flow.sites[flow.links[link].on];
    let control = |control| Request::ControlLink {
        vhost: site.vhost().into(),
        component: definitions::component(flow).into(),
        name: flow.link_name(link),
        control,
    };
    let request = match operation {
        Operation::Put | Operation::Change => put(setting),
        Operation::Import => {
            // An import of what is stored already would change nothing.
            if let Setting::Parameter(parameter) = &mut setting {
                parameter.value = serial.to_string().into_bytes().into();
            }
            Request::Import(vec![Definition::Setting(setting)])
        }
        Operation::Pause => control(LinkControl::Pause),
        Operation::Resume => control(LinkControl::Resume),
        Operation::Restart => control(LinkControl::Restart { resource: None }),
        Operation::Delete => Request::DeleteSetting(setting.key()),
    };
    let order = Order::new(flow, site, request, Change::Link { link, operation });
    match operation {
        Operation::Import => order,
        _ => Order { actor: definitions::author(flow), ..order },
    }
}

pub(super) fn grant(flow: &Flow, site: Site, is_granted: bool) -> Order {
    let request = Request::Put(definitions::permission(flow, site, is_granted));
    Order::new(flow, site, request, Change::Rights { site, is_granted })
}

pub(super) fn bind(flow: &Flow, (place, key): (Place, usize), is_bound: bool) -> Option<Order> {
    (flow.spec.kind == Kind::Exchange).then(|| {
        let binding = definitions::binding(flow, place, key);
        let request = match is_bound {
            true => Request::Put(Definition::Binding(binding)),
            false => Request::Unbind(binding),
        };
        Order::new(flow, flow.sites[place], request, Change::Binding { place, key, is_bound })
    })
}

pub(super) fn delete_queue(flow: &Flow, place: Place) -> Order {
    let site = flow.queue_site(place);
    let (vhost, name) = (site.vhost().into(), flow.queue(place));
    let request = Request::DeleteQueue { vhost, name, if_unused: false, if_empty: false };
    Order::new(flow, site, request, Change::QueueDeleted { place })
}

pub(super) fn restore_queue(flow: &Flow, place: Place) -> Order {
    let request = Request::Import(definitions::queue(flow, place));
    Order::new(flow, flow.queue_site(place), request, Change::QueueRestored)
}
