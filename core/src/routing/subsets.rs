//! Numbered sets of hashes, and the search for those that lie wholly within another set.
//!
//! The sets form a trie, each spelled in rising order. A search visits only the nodes whose whole
//! path it has, so sets that merely share some members with it cost nothing.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::hash::BuildHasher;

use crate::hash::HashSeed;
use crate::steps;

/// A node is known by the hash of its path. Two that collide only add false finds.
type Node = u64;
const ROOT: Node = 0;

/// Every slice of members that is given must be sorted, without repeats.
#[derive(Debug)]
pub(super) struct Subsets {
    /// How many sets go on from a node by a member.
    edges: BTreeMap<(Node, u64), usize>,
    /// The numbers of the sets that end at each node.
    ends: BTreeSet<(Node, u64)>,
    /// The nodes that a search has yet to visit, each with how many members it has passed.
    unvisited: Vec<(Node, usize)>,
    seed: HashSeed,
}

impl Subsets {
    pub fn new(seed: &HashSeed) -> Self {
        let (edges, ends, unvisited) = Default::default();
        Self { edges, ends, unvisited, seed: seed.clone() }
    }

    pub fn insert(&mut self, members: &[u64], number: u64) {
        let mut node = ROOT;
        for &member in members {
            *self.edges.entry((node, member)).or_default() += 1;
            node = self.seed.hash_one((node, member));
        }
        self.ends.insert((node, number));
    }

    pub fn remove(&mut self, members: &[u64], number: u64) {
        let mut node = ROOT;
        for &member in members {
            let sets = self.edges.get_mut(&(node, member)).expect("the set was inserted");
            *sets -= 1;
            if *sets == 0 {
                self.edges.remove(&(node, member));
            }
            node = self.seed.hash_one((node, member));
        }
        self.ends.remove(&(node, number));
    }

    /// Appends the numbers of the sets that have nothing but some of `members`.
    pub fn find_within(&mut self, members: &[u64], found: &mut Vec<u64>) {
        self.unvisited.push((ROOT, 0));
        while let Some((node, mut at)) = self.unvisited.pop() {
            steps::count(1);
            found.extend(self.ends.range((node, 0)..).take_while(|it| it.0 == node).map(|it| it.1));
            // Edges and members skip ahead to each other, so the fewer of them set the cost.
            while let Some(&least) = members.get(at)
                && let Some((&(from, member), _)) = self.edges.range((node, least)..).next()
                && from == node
            {
                steps::count(1);
                at += members[at..].partition_point(|&it| it < member);
                if members.get(at) == Some(&member) {
                    at += 1;
                    self.unvisited.push((self.seed.hash_one((node, member)), at));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn exactly_the_subsets_are_found_and_removal_leaves_nothing(
            sets in vec(btree_set(0..8u64, 0..5), 0..20),
            whole in btree_set(0..8u64, 0..8),
        ) {
            let sorted = |set: &BTreeSet<u64>| Vec::from_iter(set.iter().copied());
            let (mut subsets, mut found) = (Subsets::new(&HashSeed::with_seed(1)), Vec::new());
            (0..).zip(&sets).for_each(|(number, set)| subsets.insert(&sorted(set), number));
            subsets.find_within(&sorted(&whole), &mut found);
            found.sort_unstable();
            let within = (0..).zip(&sets).filter(|(_, set)| set.is_subset(&whole));
            prop_assert_eq!(found, Vec::from_iter(within.map(|(number, _)| number)));
            (0..).zip(&sets).for_each(|(number, set)| subsets.remove(&sorted(set), number));
            prop_assert!(subsets.edges.is_empty() && subsets.ends.is_empty());
        }
    }
}
