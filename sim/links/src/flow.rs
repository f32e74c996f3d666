//! A flow's places, the links between them, and the names of its parts.

use crate::scenario::site::{Node, Site};
use crate::scenario::step::{AckMode, FlowSpec, Kind, Login, Shape, Source, Step, Target};

/// 0 for `a`, 1 for `b`, and 2 for `c`.
pub(crate) type Place = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Link {
    pub from: Place,
    pub to: Place,
    /// Where it is defined, and so where it runs.
    pub on: Place,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Source,
    Target,
}

/// One end of a link. Its URIs have this as their port, so that the host can tell who connects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Port {
    /// The index among the run's flows.
    pub flow: usize,
    pub link: usize,
    pub side: Side,
}

impl Port {
    pub fn number(self) -> usize {
        1_000 + self.flow * 100 + self.link * 10 + self.side as usize
    }

    pub fn of_number(number: usize) -> Self {
        let side = if number.is_multiple_of(10) { Side::Source } else { Side::Target };
        Self { flow: number / 100 % 10, link: number / 10 % 10, side }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Flow {
    pub index: usize,
    pub spec: FlowSpec,
    pub sites: Vec<Site>,
    pub links: Vec<Link>,
    /// Also that of its user, and the start of all other names.
    pub name: String,
}

impl Flow {
    /// `None` for a federation of a vhost with itself, and for a shovel that is invalid.
    pub fn new(index: usize, spec: &FlowSpec) -> Option<Self> {
        if spec.source == Source::Stream && (spec.queue_length || spec.ack == AckMode::NoAck) {
            return None;
        }
        let pairs: &[_] = match spec.shape {
            Shape::Pair => &[(0, 1)],
            Shape::Both => &[(0, 1), (1, 0)],
            Shape::Chain => &[(0, 1), (1, 2)],
            Shape::Ring => &[(0, 1), (1, 2), (2, 0)],
            Shape::Star => &[(0, 1), (2, 1)],
            Shape::Mesh => &[(0, 1), (1, 0), (1, 2), (2, 1), (2, 0), (0, 2)],
        };
        let mut sites = vec![spec.a, spec.b, spec.c];
        let mut links = vec![Link { from: 0, to: 1, on: 2 }];
        if spec.kind != Kind::Shovel {
            links = pairs.iter().map(|&(from, to)| Link { from, to, on: to }).collect();
            sites.truncate(if matches!(spec.shape, Shape::Pair | Shape::Both) { 2 } else { 3 });
            if (1..sites.len()).any(|it| sites[..it].contains(&sites[it])) {
                return None;
            }
        }
        Some(Self { index, spec: spec.clone(), sites, links, name: format!("f{}", spec.flow) })
    }

    /// The first step for each number counts.
    pub fn all_of(steps: &[Step]) -> Vec<Self> {
        let mut flows: Vec<Self> = Vec::new();
        for step in steps {
            if let Step::FlowSpec(spec) = step
                && flows.iter().all(|it| it.spec.flow != spec.flow)
            {
                flows.extend(Self::new(flows.len(), spec));
            }
        }
        flows
    }

    pub fn is_shovel(&self) -> bool {
        self.spec.kind == Kind::Shovel
    }

    pub fn has_source(&self, source: Source) -> bool {
        self.is_shovel() && self.spec.source == source
    }

    pub fn has_bounded_target(&self) -> bool {
        self.is_shovel() && matches!(self.spec.target, Target::Bounded | Target::Fanout)
    }

    /// Whether its messages are published to an exchange, and reach a link only by a binding.
    pub fn starts_at_exchange(&self) -> bool {
        self.spec.kind == Kind::Exchange || self.has_source(Source::Exchange)
    }

    pub fn deletes_itself(&self) -> bool {
        self.is_shovel() && (self.spec.delete_after > 0 || self.spec.queue_length)
    }

    pub fn can_log_in(&self) -> bool {
        matches!(self.spec.login, Login::Author | Login::User)
    }

    pub fn node(&self, place: Place) -> Node {
        self.sites[place].node()
    }

    pub fn uses(&self, node: Node) -> bool {
        self.sites.iter().any(|it| it.node() == node)
    }

    pub fn place_of(&self, link: usize, side: Side) -> Place {
        let Link { from, to, .. } = self.links[link];
        if side == Side::Source { from } else { to }
    }

    pub fn is_remote(&self, link: usize, side: Side) -> bool {
        let is_downstream = !self.is_shovel() && side == Side::Target;
        let is_elsewhere = self.node(self.place_of(link, side)) != self.node(self.links[link].on);
        !is_downstream && (self.spec.dial || is_elsewhere)
    }

    /// The brokers to which a link connects over the network.
    pub fn peers(&self, link: usize) -> impl Iterator<Item = Node> {
        let remote = [Side::Source, Side::Target].into_iter();
        let remote = remote.filter(move |&side| self.is_remote(link, side));
        remote.map(move |side| self.node(self.place_of(link, side)))
    }

    pub fn is_local(&self, link: usize) -> bool {
        self.peers(link).next().is_none()
    }

    pub fn links_into(&self, place: Place) -> impl Iterator<Item = usize> {
        (0..self.links.len()).filter(move |&it| self.links[it].to == place)
    }

    pub fn link_between(&self, from: Place, to: Place) -> Option<usize> {
        self.links.iter().position(|it| (it.from, it.to) == (from, to))
    }

    /// Whether a message of a federated exchange can get from one place to another within `hops`, without
    /// passing a place twice or any of `avoided`.
    pub fn reaches(&self, from: Place, to: Place, hops: u32, avoided: &[Place]) -> bool {
        let avoided = [avoided, &[from]].concat();
        let mut next = self.links.iter().filter(|it| it.from == from && !avoided.contains(&it.to));
        from == to || (hops > 0 && next.any(|it| self.reaches(it.to, to, hops - 1, &avoided)))
    }

    /// The places that have a queue. A shovel's third is the unbounded queue of a fanout, which is at `b`.
    pub fn queue_places(&self) -> Vec<Place> {
        let has_queue = |&place: &Place| match place {
            0 => !self.has_source(Source::Exchange),
            2 if self.is_shovel() => self.spec.target == Target::Fanout,
            _ => true,
        };
        (0..self.sites.len()).filter(has_queue).collect()
    }

    pub fn queue_site(&self, place: Place) -> Site {
        self.sites[if self.is_shovel() { place.min(1) } else { place }]
    }

    pub fn queue(&self, place: Place) -> String {
        let suffix = if self.is_shovel() { ["in", "out", "copy"][place] } else { "q" };
        format!("{}.{suffix}", self.name)
    }

    pub fn exchange(&self, place: Place) -> String {
        let suffix = if self.is_shovel() { ["x-in", "x-out"][place] } else { "x" };
        format!("{}.{suffix}", self.name)
    }

    /// The name of its shovel or upstream.
    pub fn link_name(&self, link: usize) -> String {
        format!("{}-{}", self.name, link + 1)
    }
}
