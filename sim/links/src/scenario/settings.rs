//! What stays the same through a run.

use leveret_core::manage::broker_name;
use leveret_core::{Config, StorageConfig};
use leveret_sim_kit::{ScenarioSettings, record, words};

use super::site::{Node, VHOSTS};

const MAX_BYTES: u32 = 1 << 30;

words! {
    /// What is wrong with one broker while the flows that do without it must drain.
    Outage { None "none", Cut "cut", HungDisk "hung-disk", }
}

record! {
    Settings {
        /// Decides delays, where bytes are cut, and all else that no step says.
        luck: u32 = 0,
        /// Each broker is recorded, and replayed alongside.
        record: bool = false,
        /// The most that the network and a sync take. One sync in sixteen takes up to eight times longer.
        network_ms: u32 = 1; 0..=10,
        disk_ms: u32 = 1; 0..=5,
        /// How many bytes may be on their way between two brokers, on one connection.
        window_bytes: u32 = 65_536; 2_000..=MAX_BYTES,
        heartbeat_s: u32 = 5; 2..=60,
        slice: u32 = 4_096; 1..=4_096,
        frame_bytes: u32 = 131_072; 4_096..=131_072,
        output_bytes: u32 = 262_144; 1..=MAX_BYTES,
        memory_bytes: u32 = MAX_BYTES; 100_000..=MAX_BYTES,
        journal_bytes: u32 = 100_000; 100..=MAX_BYTES,
        page_bytes: u32 = 4_000; 1..=65_536,
        page_file_bytes: u32 = 20_000; 1..=MAX_BYTES,
        page_out_bytes: u32 = 1_000_000; 1..=MAX_BYTES,
        flush_ms: u32 = 25; 0..=200,
        /// After the last step, this happens to the broker `dead`.
        outage: Outage = Outage::None,
        dead: Node = Node::B3,
    }
}

impl ScenarioSettings for Settings {
    const FORMAT: &str = "leveret-link-scenario";

    fn set_luck(&mut self, luck: u32) {
        self.luck = luck;
    }
}

impl Settings {
    pub(crate) fn broker_config(&self, node: Node) -> Config {
        let mut storage = StorageConfig::default();
        storage.free_limit_bytes = 2_000;
        storage.flush_delay_ms = self.flush_ms.into();
        storage.page_out_bytes = self.page_out_bytes as usize;
        (storage.journal_bytes, storage.page_file_bytes) =
            (self.journal_bytes.into(), self.page_file_bytes.into());
        let mut config = Config::default();
        config.runs_links = true;
        config.vhosts = VHOSTS.map(String::from).into();
        config.settings = vec![broker_name(node.word())];
        config.heartbeat_s = self.heartbeat_s as u16;
        config.frame_max_bytes = self.frame_bytes;
        config.slice_messages = self.slice as usize;
        config.output_high_water_bytes = self.output_bytes as usize;
        config.memory_limit_bytes = self.memory_bytes as usize;
        config.page_bytes = self.page_bytes as usize;
        config.storage = Some(storage);
        config
    }
}
