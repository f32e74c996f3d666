//! How links follow the settings and the topology, and store how far they have come.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use crate::access::{Settings, encode_setting};
use crate::host::manage::{LinkProgress, SettingKey};
use crate::log::Log;
use crate::store::Record;
use crate::topology::{News, Topology};

pub(crate) struct Watch<'a> {
    pub(super) settings: &'a mut Settings,
    pub(super) topology: &'a mut Topology,
    pub(super) log: &'a mut Log,
}

impl Watch<'_> {
    /// The settings that have changed since the last call. At the first, that is all vhosts and parameters.
    pub fn take_settings(&mut self) -> BTreeSet<SettingKey> {
        self.settings.changed.replace(BTreeSet::new()).unwrap_or_else(|| {
            let keys = self.settings.iter().map(|(key, _)| key);
            let is_wanted = |it: &&SettingKey| {
                matches!(it, SettingKey::Vhost { .. } | SettingKey::Parameter { .. })
            };
            keys.filter(is_wanted).cloned().collect()
        })
    }

    pub fn take_news(&mut self) -> Vec<News> {
        mem::take(&mut self.topology.news)
    }

    /// Begins or ends the news of a vhost, if it exists.
    pub fn set_federated(&mut self, vhost: &str, is_federated: bool) {
        if let Some(id) = self.topology.find_vhost(vhost) {
            self.topology.set_federated(id, is_federated);
        }
    }

    pub fn store_progress(&mut self, key: &SettingKey, progress: LinkProgress) {
        if let Some(setting) = self.settings.set_progress(key, progress) {
            self.log.append(Record::Setting { fields: encode_setting(setting).view() });
        }
    }
}
