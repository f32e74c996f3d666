//! What the world shows the checkers.

use leveret_core::manage::{BindingSpec, LinkReport, QueueReport};
use leveret_core::wire::BasicDeliver;

use crate::flow::{Flow, Place};
use crate::scenario::site::Site;
use crate::scenario::step::Operation;

/// What an operator's request is to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    None,
    Link { link: usize, operation: Operation },
    Policy { place: Place, is_set: bool },
    Rights { site: Site, is_granted: bool },
    Binding { place: Place, key: usize, is_bound: bool },
    QueueDeleted { place: Place },
    QueueRestored,
}

pub(crate) struct Delivery<'a> {
    pub place: Place,
    pub session: usize,
    pub method: BasicDeliver<'a>,
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

/// One broker's reports. Each is `None` if it was not asked for, or not given.
#[derive(Default)]
pub(crate) struct View {
    pub links: Option<Vec<LinkReport>>,
    pub queues: Option<Vec<QueueReport>>,
    pub bindings: Option<Vec<BindingSpec>>,
}

/// The outer `None` is for a broker that has not answered.
pub(super) fn link_report<'a>(
    flow: &Flow,
    link: usize,
    views: &'a [View],
) -> Option<Option<&'a LinkReport>> {
    let (site, name) = (flow.sites[flow.links[link].on], flow.link_name(link));
    let all = views[site.node().index()].links.as_ref()?;
    Some(all.iter().find(|it| it.parameter == name && it.name.vhost == site.vhost()))
}

pub(super) fn queue_report<'a>(
    flow: &Flow,
    place: Place,
    views: &'a [View],
) -> Option<&'a QueueReport> {
    let (site, name) = (flow.queue_site(place), flow.queue(place));
    let all = views[site.node().index()].queues.as_ref()?;
    all.iter().find(|it| it.spec.name == name && it.spec.vhost == site.vhost())
}
