//! How a step names brokers and vhosts.

use leveret_sim_kit::words;

pub(crate) const MACHINES: usize = 3;
pub(crate) const VHOSTS: [&str; 2] = ["/", "v"];

words! {
    /// A machine, and the name of its broker.
    Node { B1 "b1", B2 "b2", B3 "b3", }
}

impl Node {
    pub(crate) fn index(self) -> usize {
        self as usize
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|it| it.word() == name)
    }
}

words! {
    /// One vhost of one broker.
    Site { B1 "b1", B2 "b2", B3 "b3", V1 "b1/v", V2 "b2/v", V3 "b3/v", }
}

impl Site {
    pub(crate) fn node(self) -> Node {
        Node::ALL[self as usize % MACHINES]
    }

    pub(crate) fn vhost(self) -> &'static str {
        VHOSTS[self as usize / MACHINES]
    }
}
