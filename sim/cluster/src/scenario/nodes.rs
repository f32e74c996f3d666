//! How a step names nodes.

use leveret_sim_kit::{Field, words};

words! {
    /// Roles are looked up when the step is taken.
    Who {
        N1 "n1", N2 "n2", N3 "n3", N4 "n4", N5 "n5", N6 "n6", N7 "n7",
        /// The node that was elected last.
        Leader "leader",
        /// The members after the leader, in a ring.
        Next "next",
        Second "second",
        Followers "followers",
        /// The node that ended the last `await`.
        Marked "marked",
        All "all",
    }
}

pub(crate) const MAX_MACHINES: usize = 7;

/// A list with commas.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Nodes(pub Vec<Who>);

impl From<Who> for Nodes {
    fn from(who: Who) -> Self {
        Self(vec![who])
    }
}

impl Field for Nodes {
    fn parse(text: Option<&str>) -> Result<Self, String> {
        let words = text.unwrap_or_default().split(',');
        words.map(|it| Who::parse(Some(it))).collect::<Result<_, _>>().map(Self)
    }

    fn print(&self) -> Option<String> {
        Some(self.0.iter().map(|it| it.word()).collect::<Vec<_>>().join(","))
    }

    fn simpler(&self) -> Vec<Self> {
        self.0.iter().filter(|_| self.0.len() > 1).map(|&it| it.into()).collect()
    }
}
