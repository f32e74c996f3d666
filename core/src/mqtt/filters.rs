//! A map from topic filters, which finds those that match a topic.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Bound;

use super::topic;
use crate::small_map::SmallMap;
use crate::steps;

/// Up to this many are tried one by one.
const FEW_FILTERS: usize = 8;

/// Filters that begin alike are neighbours in a sorted map, so it is searched level by level like a trie.
#[derive(Debug)]
pub(crate) struct Filters<V>(pub SmallMap<Box<[u8]>, V>);

impl<V> Default for Filters<V> {
    fn default() -> Self {
        Self(SmallMap::default())
    }
}

impl<T> Filters<Vec<T>> {
    /// Changes the list of one filter, which is kept only while it is not empty.
    pub fn change<R>(&mut self, filter: &str, change: impl FnOnce(&mut Vec<T>) -> R) -> R {
        let mut list = self.0.remove(filter.as_bytes()).unwrap_or_else(|| Vec::with_capacity(1));
        let outcome = change(&mut list);
        if !list.is_empty() {
            self.0.insert(filter.as_bytes().into(), list);
        }
        outcome
    }
}

impl<V> Filters<V> {
    #[inline]
    pub fn each_match<'a>(&'a self, topic: &[u8], mut visit: impl FnMut(&'a V)) {
        if self.0.len() <= FEW_FILTERS {
            return self
                .0
                .iter()
                .filter(|(it, _)| topic::matches(it, topic))
                .for_each(|(_, it)| visit(it));
        }
        let mut prefix = Vec::with_capacity(topic.len() + 2);
        self.descend(&mut prefix, Some(topic), !topic.starts_with(b"$"), &mut visit);
    }

    /// `prefix` is empty or ends with a slash, and matches the levels before `rest`.
    fn descend<'a>(
        &'a self,
        prefix: &mut Vec<u8>,
        rest: Option<&[u8]>,
        has_wildcards: bool,
        visit: &mut impl FnMut(&'a V),
    ) {
        steps::count(1);
        let len = prefix.len();
        prefix.push(b'#');
        self.0.get(&**prefix).filter(|_| has_wildcards).into_iter().for_each(&mut *visit);
        let Some(mut levels) = rest.map(|it| it.splitn(2, |&byte| byte == b'/')) else { return };
        let (level, rest) = (levels.next().unwrap_or_default(), levels.next());
        for word in [level].into_iter().chain(has_wildcards.then_some(&b"+"[..])) {
            prefix.truncate(len);
            prefix.extend_from_slice(word);
            if rest.is_none() {
                self.0.get(&**prefix).into_iter().for_each(&mut *visit);
            }
            prefix.push(b'/');
            let next = self.0.from(Bound::Included(&**prefix)).next();
            if next.is_some_and(|(filter, _)| filter.starts_with(prefix)) {
                self.descend(prefix, rest, true, visit);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::String;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn search_finds_what_trying_each_filter_does(
            filters in prop::collection::btree_set("((a|b|\\$a||\\+)/){0,3}(a|b|\\+|#|\\$a)", 9..40),
            topic in "((a|b|\\$a|)/){0,3}(a|b|\\$a|)",
        ) {
            let mut map = Filters::default();
            filters.iter().for_each(|it| _ = map.0.insert(it.as_bytes().into(), it.clone()));
            let mut found = Vec::<String>::new();
            map.each_match(topic.as_bytes(), |it| found.push(it.clone()));
            found.sort();
            let due = filters.into_iter().filter(|it| topic::matches(it.as_bytes(), topic.as_bytes()));
            prop_assert_eq!(found, Vec::from_iter(due));
        }
    }
}
