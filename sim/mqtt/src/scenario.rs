//! The settings and steps of a scenario.
//!
//! Only `wait` and `await` take time. A client does its steps in order once it is connected, and each fault
//! ends by itself. What a client's version cannot say is left out.

use leveret_core::{Config, StorageConfig};
use leveret_sim_kit::{ScenarioSettings, record, steps};

use crate::marks::Mark;
use crate::topics::{LAST_FILTER, LAST_TOPIC};
use crate::wrong;

pub type Scenario = leveret_sim_kit::Scenario<Settings, Step>;

const PLENTY: u32 = 1 << 27;
const MAX_MS: u32 = 100_000;
pub const LAST_CLIENT: u32 = 4;

record! {
    Settings {
        /// Seeds the delays, and the places where packets are split.
        luck: u32 = 0,
        network_ms: u32 = 1; 0..=10,
        disk_ms: u32 = 1; 0..=5,
        /// One write in so many is split. 0 is none.
        split: u32 = 0; 0..=100,
        /// How many bytes a client may leave unread before the broker cannot write.
        window_bytes: u32 = 65_536; 200..=PLENTY,
        slice: u32 = 4_096; 1..=4_096,
        output_bytes: u32 = 262_144; 1..=PLENTY,
        memory_bytes: u32 = PLENTY; 60_000..=PLENTY,
        journal_bytes: u32 = 100_000; 100..=PLENTY,
        page_bytes: u32 = 4_000; 1..=65_536,
        page_out_bytes: u32 = 1_000_000; 1..=PLENTY,
        flush_ms: u32 = 25; 0..=200,
        /// Of each queue. Packet ids follow positions, and wrap at 65,535.
        first_position: u32 = 0,
    }
}

impl ScenarioSettings for Settings {
    const FORMAT: &str = "leveret-mqtt-scenario";

    fn set_luck(&mut self, luck: u32) {
        self.luck = luck;
    }
}

impl Settings {
    /// Whether sessions may fill their share of the memory.
    pub(crate) fn is_tight(&self) -> bool {
        self.memory_bytes < 2_000_000
    }

    pub(crate) fn broker_config(&self) -> Config {
        let (mut config, mut storage) = (Config::default(), StorageConfig::default());
        (storage.free_limit_bytes, storage.page_file_bytes) = (2_000, 20_000);
        storage.flush_delay_ms = self.flush_ms.into();
        storage.journal_bytes = self.journal_bytes.into();
        storage.page_out_bytes = self.page_out_bytes as usize;
        config.storage = Some(storage);
        config.heartbeat_s = 0;
        config.counter_starts.positions = self.first_position.into();
        config.memory_limit_bytes = self.memory_bytes as usize;
        config.output_high_water_bytes = self.output_bytes as usize;
        (config.page_bytes, config.slice_messages) =
            (self.page_bytes as usize, self.slice as usize);
        config
    }
}

steps! {
    "wait" Wait { ms: u32 = 1_000; 0..=MAX_MS, }
    /// Waits for a mark, or gives up after half a second.
    "await" Await { mark: Mark = Mark::Written, skip: u32 = 0, }

    /// The client connects, and again whenever it loses its connection. One that it has is left open, and so
    /// is taken over.
    "connect" Connect {
        client: u32 = 0; 0..=LAST_CLIENT,
        /// The protocol level: 3 is MQTT 3.1, and 4 is 3.1.1.
        version: u32 = 5; 3..=5,
        clean: bool = false,
        expiry_s: u32 = 1_000,
        keep_alive_s: u32 = 0; 0..=60,
        /// In these two, 0 is no limit.
        receive_max: u32 = 0; 0..=1_000,
        packet_bytes: u32 = 0; 0..=100_000,
        /// How long it takes over each ack.
        hold_ms: u32 = 0; 0..=2_000,
        /// It answers every fifth message with a failure.
        refuses: bool = false,
        will: bool = false,
        will_topic: u32 = 0; 0..=LAST_TOPIC,
        will_qos: u32 = 1; 0..=2,
        will_retain: bool = false,
        will_delay_s: u32 = 0; 0..=60,
    }
    "disconnect" Disconnect {
        client: u32 = 0; 0..=LAST_CLIENT,
        keeps_will: bool = false,
        sets_expiry: bool = false,
        expiry_s: u32 = 0,
    }
    /// The client closes its socket, and connects again after `ms`. A `reset` loses what is on its way.
    "drop" Drop { client: u32 = 0; 0..=LAST_CLIENT, reset: bool = false, ms: u32 = 0; 0..=MAX_MS, }
    /// The client sends no more, and leaves its socket open.
    "mute" Mute { client: u32 = 0; 0..=LAST_CLIENT, }
    "stop-reading" StopReading { client: u32 = 0; 0..=LAST_CLIENT, ms: u32 = 1_000; 0..=MAX_MS, }
    "publish" Publish {
        client: u32 = 0; 0..=LAST_CLIENT,
        /// An AMQP client publishes instead, with confirms. At QoS 0 its messages are transient.
        amqp: bool = false,
        topic: u32 = 0; 0..=LAST_TOPIC,
        qos: u32 = 1; 0..=2,
        count: u32 = 1; 1..=1_000,
        bytes: u32 = 8; 0..=20_000,
        retain: bool = false,
        expiry_s: u32 = 0; 0..=1_000,
        properties: bool = false,
        alias: u32 = 0; 0..=3,
        /// An MQTT client uses a topic that it may not write to, instead.
        forbidden: bool = false,
    }
    "subscribe" Subscribe {
        client: u32 = 0; 0..=LAST_CLIENT,
        filter: u32 = 0; 0..=LAST_FILTER,
        /// It is shared, unless this is 0.
        group: u32 = 0; 0..=2,
        qos: u32 = 2; 0..=2,
        no_local: bool = false,
        retain_as_published: bool = false,
        retain_handling: u32 = 0; 0..=2,
        id: u32 = 0; 0..=268_435_455,
        unsubscribe: bool = false,
        /// It asks for a filter that it may not read, instead.
        forbidden: bool = false,
    }
    "wrong-packet" WrongPacket { client: u32 = 0; 0..=LAST_CLIENT, nth: u32 = 0; 0..=wrong::PACKETS - 1, }
    /// A stranger that names the client's id.
    "wrong-connect" WrongConnect {
        client: u32 = 0; 0..=LAST_CLIENT,
        version: u32 = 5; 3..=5,
        nth: u32 = 0; 0..=wrong::CONNECTS - 1,
    }
    /// An AMQP client binds a durable queue with the key of this filter, and consumes. A run has one at most.
    "consume" Consume { filter: u32 = 0; 0..=LAST_FILTER, }
    /// An operator deletes the client's session, or only its queue.
    "delete" Delete { client: u32 = 0; 0..=LAST_CLIENT, queue: bool = false, }

    /// The broker ends, and is down for `ms`. The same goes for the next two.
    "kill" Kill { ms: u32 = 0; 0..=MAX_MS, }
    "terminate" Terminate { ms: u32 = 0; 0..=MAX_MS, }
    /// `luck` seeds which unsynced writes stay, and 0 keeps none.
    "power-cut" PowerCut { ms: u32 = 0; 0..=MAX_MS, luck: u32 = 0, }
    /// The broker gets no input, and then finds that its clocks have jumped.
    "suspend" Suspend { ms: u32 = 1_000; 0..=MAX_MS, }
    "set-clock" SetClock { by_ms: u32 = 1_000; 0..=MAX_MS, back: bool = false, }
    "disk-slow" DiskSlow { ms: u32 = 1_000; 0..=MAX_MS, by_ms: u32 = 50; 0..=200, }
    "disk-hang" DiskHang { ms: u32 = 1_000; 0..=MAX_MS, }
    "disk-full" DiskFull { ms: u32 = 1_000; 0..=MAX_MS, free: u32 = 0, }
}
