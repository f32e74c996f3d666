//! The name by which federation tells this broker from others.
//!
//! Two brokers with one name drop each other's messages as loops. And upstreams keep queues under
//! the name, so it must outlast a restart and a failover.

use std::io;

use leveret_core::manage::{Setting, broker_name, broker_name_key};
use sha2::{Digest, Sha256};

use crate::host_stats::HostStats;

const SUFFIX_BYTES: usize = 3;

#[derive(Clone)]
pub(crate) struct BrokerName {
    text: String,
    /// A setting gives it, so it replaces the one that is stored.
    is_given: bool,
}

impl BrokerName {
    /// A broker without storage forgets all but its machine and its addresses.
    pub fn new(given: Option<&str>, host_stats: &HostStats) -> io::Result<Self> {
        if let Some(text) = given {
            return Ok(Self { text: text.into(), is_given: true });
        }
        let mut suffix = [0; SUFFIX_BYTES];
        if host_stats.data_dir.is_some() {
            getrandom::fill(&mut suffix)?;
        } else {
            let address = host_stats.listeners.first().map(|it| it.address.to_string());
            suffix.copy_from_slice(&Sha256::digest(address.unwrap_or_default())[..SUFFIX_BYTES]);
        }
        let [a, b, c] = suffix;
        let text = format!("{}-{a:02x}{b:02x}{c:02x}", host_stats.node_name());
        Ok(Self { text, is_given: false })
    }

    /// What a new broker starts with.
    pub fn setting(&self) -> Setting {
        broker_name(&self.text)
    }

    /// What to store in a broker that has these parameters.
    pub fn update(&self, parameters: &[Setting]) -> Option<Setting> {
        let (key, own) = (broker_name_key(), self.setting());
        let stored = parameters.iter().find(|it| it.key() == key);
        stored.is_none_or(|it| self.is_given && *it != own).then_some(own)
    }
}
