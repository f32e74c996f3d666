//! An index of the log has one set of files, a term has one leader, and the cluster uses no feature
//! level that a member lacks.

use std::collections::BTreeMap;

use leveret_cluster::StoredFile;
use leveret_sim_kit::{Verdict, require};

const CHECKER: &str = "agreement";

#[derive(Default)]
pub(crate) struct Agreement {
    files: BTreeMap<u64, Vec<StoredFile>>,
    leaders: BTreeMap<u64, String>,
}

impl Agreement {
    pub fn applied(&mut self, index: u64, files: Vec<StoredFile>) -> Verdict {
        match self.files.get(&index) {
            None => _ = self.files.insert(index, files),
            Some(known) => require!(
                *known == files,
                "An index has one set of files",
                "{index} has {known:?} on one node and {files:?} on another"
            ),
        }
        Ok(())
    }

    pub fn leader(&mut self, term: u64, name: &str) -> Verdict {
        let known = self.leaders.entry(term).or_insert_with(|| name.into());
        require!(known == name, "A term has one leader", "{term} has {known} and {name}");
        Ok(())
    }
}

pub(crate) fn check_level(cluster: u32, lowest_supported: u32) -> Verdict {
    require!(
        cluster <= lowest_supported,
        "The feature level is one that all members support",
        "it is {cluster}, and one supports {lowest_supported}"
    );
    Ok(())
}
