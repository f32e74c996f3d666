//! What stays the same through a run.

use leveret_sim_kit::record;

const MAX_BYTES: u32 = 1 << 30;

record! {
    /// The defaults are small, so that a short run ends segments and takes checkpoints.
    Settings {
        /// Decides delays, election timeouts and all else that no step says.
        luck: u32 = 0,
        nodes: u32 = 3; 1..=5,
        /// `n1` is a single node until the step `found`.
        single: bool = false,
        /// Each node is recorded, and replayed alongside.
        record: bool = false,
        /// The most that a link and a sync take. One sync in sixteen takes up to eight times longer.
        link_ms: u32 = 1; 0..=10,
        disk_ms: u32 = 1; 0..=10,
        segment_bytes: u32 = 16_000; 200..=MAX_BYTES,
        sync_bytes: u32 = 32_000; 200..=MAX_BYTES,
        retained_bytes: u32 = 32_000; 0..=MAX_BYTES,
        window_bytes: u32 = 32_000; 1_000..=MAX_BYTES,
        chunk_bytes: u32 = 8_000; 500..=MAX_BYTES,
        scrub_ms: u32 = 5_000; 200..=20_000,
        journal_bytes: u32 = 20_000; 100..=MAX_BYTES,
        page_bytes: u32 = 1_000; 1..=65_536,
        page_file_bytes: u32 = 20_000; 1..=MAX_BYTES,
        page_out_bytes: u32 = 20_000; 1..=MAX_BYTES,
        checkpoint_ms: u32 = 5_000; 1..=60_000,
    }
}

impl Settings {
    pub(crate) fn node_config(&self, name: String, peers: Vec<String>) -> leveret_cluster::Config {
        leveret_cluster::Config {
            segment_bytes: self.segment_bytes.into(),
            sync_bytes: self.sync_bytes.into(),
            retained_bytes: self.retained_bytes.into(),
            window_bytes: self.window_bytes.into(),
            chunk_bytes: self.chunk_bytes.into(),
            scrub_pause_ms: self.scrub_ms.into(),
            scrub_read_pause_ms: 1,
            ..leveret_cluster::Config::new(name, peers)
        }
    }

    pub(crate) fn broker_config(&self) -> leveret_core::Config {
        let mut storage = leveret_core::StorageConfig::default();
        storage.free_limit_bytes = 2_000;
        storage.journal_bytes = self.journal_bytes.into();
        storage.page_file_bytes = self.page_file_bytes.into();
        storage.page_out_bytes = self.page_out_bytes as usize;
        storage.checkpoint_delay_ms = self.checkpoint_ms.into();
        let mut config = leveret_core::Config::default();
        config.page_bytes = self.page_bytes as usize;
        config.storage = Some(storage);
        config
    }
}
