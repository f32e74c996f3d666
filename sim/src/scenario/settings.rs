//! The settings of a scenario: the broker's seed and limits, and how its host behaves.

use std::ops::Not;

use leveret_core::manage::{ChaosConfig, PasswordHash, UserSpec};
use leveret_core::{Config, CounterStarts, StorageConfig};

use super::op;
use super::value::{Field, Table, Value, record};

/// The vhosts and the administrators that a broker starts with, unless the scenario names its own.
pub(crate) const VHOSTS: [&str; 2] = ["/", "other"];
const USERS: [&str; 2] = ["guest", "other"];

/// The wall clock at the start of a run that sets no other: 2030-01-01.
pub(crate) const WALL_START_MS: u64 = 1_893_456_000_000;

/// The latest time at which a clock may start.
pub(crate) const MAX_CLOCK_MS: u64 = 1 << 53;

/// The simulator's host knows the one password, and needs no hash of it.
pub(crate) fn password_hash() -> PasswordHash {
    PasswordHash { algorithm: "none".into(), bytes: Vec::new().into() }
}

/// Declares the settings, of which `$limit`s go to the field of [`Config`] with the same name,
/// `$stored`s to that of [`StorageConfig`], and `$start`s to a `$counter` of [`CounterStarts`].
macro_rules! settings {
    ($($limit:ident: $kind:ty = $range:expr,)* ; $($stored:ident = $least:literal..,)* ; $($start:ident: $counter:ident <= $most:expr,)*) => {
        record! {
            /// The broker's seed and limits, and how its host behaves.
            Settings {
                seed: u64, password_delay_ms: u16, $($limit: Option<$kind>,)*
                consumer_timeout_ms: Option<u64>, storage: bool, $($stored: Option<u64>,)*
                record: bool, test_controls: bool,
                vhosts: Option<Vec<String>>, users: Option<Vec<String>>,
                loopback_users: Option<Vec<String>>,
                event_vhost: Option<String>, logged_connections: Vec<String>,
                /// The core gets only the inputs that steps name.
                scripted: bool,
                /// Each fault with a number `n`: it is injected at one in `n` opportunities.
                chaos: Table,
                $($start: u64,)*
                /// The first id that the host gives to a connection, and to a request.
                start_ids: u64,
                /// What each broker's monotonic clock shows when it starts.
                start_clock_ms: u64,
                start_wall_ms: Option<u64>,
                /// The host counts the memory that the core really holds, and has it all deleted
                /// while the clients are still connected.
                count_heap: bool,
                /// The steps are taken again and again, to see whether that memory grows.
                repeat: bool,
            }
        }

        impl Settings {
            pub fn config(&self) -> Config {
                let mut config = Config::default();
                config.vhosts = self.vhosts.clone().unwrap_or(VHOSTS.map(String::from).into());
                let users = self.users.clone().unwrap_or(USERS.map(String::from).into());
                config.users = users.into_iter().map(administrator).collect();
                config.loopback_users = self.loopback_users.clone().unwrap_or(config.loopback_users);
                $(if let Some(limit) = self.$limit {
                    config.$limit = limit as _;
                })*
                config.consumer_timeout_ms = self.consumer_timeout_ms;
                config.event_vhost = self.event_vhost.clone();
                config.logged_connections = self.logged_connections.clone();
                $(config.counter_starts.$counter = self.$start;)*
                // A list that is still filling would look like a leak.
                if self.repeat {
                    config.max_incidents = 1;
                }
                config.test_controls = self.test_controls;
                config.chaos = self.chaos_config().ok().filter(|it| !it.one_in.is_empty());
                let mut storage = StorageConfig::default();
                $(if let Some(limit) = self.$stored {
                    storage.$stored = limit as _;
                })*
                config.storage = self.storage.then_some(storage);
                config
            }

            /// The settings that give `config`, as far as there are any.
            pub fn of_config(config: &Config) -> Self {
                let (usual, usual_storage) = (Self::default().config(), StorageConfig::default());
                let storage = config.storage.as_ref().unwrap_or(&usual_storage);
                let users = Vec::from_iter(config.users.iter().map(|it| it.name.clone()));
                let faults = config.chaos.iter().flat_map(|it| &it.one_in);
                Self {
                    $($limit: unusual(&config.$limit, &usual.$limit).map(saturate),)*
                    $($stored: unusual(&storage.$stored, &usual_storage.$stored).map(saturate),)*
                    consumer_timeout_ms: config.consumer_timeout_ms,
                    event_vhost: config.event_vhost.clone(),
                    logged_connections: config.logged_connections.clone(),
                    $($start: config.counter_starts.$counter,)*
                    storage: config.storage.is_some(),
                    test_controls: config.test_controls,
                    vhosts: unusual(&config.vhosts, &usual.vhosts),
                    users: (users != USERS).then_some(users),
                    loopback_users: unusual(&config.loopback_users, &usual.loopback_users),
                    chaos: Table(faults.map(|(it, n)| (it.to_string(), n.to_value())).collect()),
                    ..Self::default()
                }
            }

            /// Refuses limits that no broker can run with.
            pub fn validate(&self) -> Result<(), String> {
                $(if self.$limit.is_some_and(|limit| !$range.contains(&limit)) {
                    let name = stringify!($limit).replace('_', "-");
                    return Err(format!("{name} from {} to {}", $range.start(), $range.end()));
                })*
                $(if self.$stored.is_some_and(|limit| !($least..).contains(&limit)) {
                    let name = stringify!($stored).replace('_', "-");
                    return Err(format!("{name} of {} or more", $least));
                })*
                let starts = [
                    $((stringify!($start), self.$start, $most),)*
                    ("start_ids", self.start_ids, CounterStarts::MAX_TAG),
                    ("start_clock_ms", self.start_clock_ms, MAX_CLOCK_MS),
                    ("start_wall_ms", self.start_wall_ms.unwrap_or(0), MAX_CLOCK_MS),
                ];
                if let Some((name, _, most)) = starts.iter().find(|it| it.1 > it.2) {
                    return Err(format!("{} of at most {most}", name.replace('_', "-")));
                }
                self.chaos_config().map(drop)
            }
        }
    };
}

settings! {
    heartbeat_s: u16 = 0..=u16::MAX,
    channel_max: u16 = 1..=u16::MAX,
    frame_max_bytes: u32 = 4096..=1 << 30,
    login_frame_max_bytes: u32 = 4096..=1 << 30,
    max_message_bytes: u32 = 1..=1 << 30,
    max_consumers_per_channel: u32 = 1..=u32::MAX,
    max_queues: u32 = 0..=u32::MAX,
    max_exchanges: u32 = 0..=u32::MAX,
    max_bindings: u32 = 0..=u32::MAX,
    max_stream_offsets: u32 = 1..=u32::MAX,
    handshake_timeout_ms: u32 = 10..=u32::MAX,
    close_timeout_ms: u32 = 10..=u32::MAX,
    output_high_water_bytes: u32 = 1..=u32::MAX,
    unread_replies_bytes: u32 = 1..=u32::MAX,
    page_bytes: u32 = 1..=1 << 30,
    slice_messages: u32 = 1..=u32::MAX,
    memory_limit_bytes: u64 = 10_000..=1u64 << 48,
    max_incidents: u32 = 1..=u32::MAX,
    reservation_timeout_ms: u32 = 10..=u32::MAX,
    ;
    free_limit_bytes = 0..,
    journal_bytes = 100..,
    page_file_bytes = 1..,
    page_out_bytes = 1..,
    flush_delay_ms = 0..,
    checkpoint_delay_ms = 1..,
    ;
    start_delivery_tags: delivery_tags <= CounterStarts::MAX_TAG,
    start_confirms: confirms <= CounterStarts::MAX_TAG,
    start_positions: positions <= CounterStarts::MAX,
    start_log_indexes: log_indexes <= CounterStarts::MAX,
    start_file_numbers: file_numbers <= CounterStarts::MAX,
    start_queue_ids: queue_ids <= CounterStarts::MAX,
    start_disk_requests: disk_requests <= CounterStarts::MAX,
    start_statistics: statistics <= CounterStarts::MAX,
}

fn administrator(name: String) -> UserSpec {
    UserSpec { name, password: Some(password_hash()), tags: vec!["administrator".into()] }
}

fn unusual<T: Clone + PartialEq>(value: &T, usual: &T) -> Option<T> {
    (value != usual).then(|| value.clone())
}

fn saturate<T: TryInto<U>, U: Default + Not<Output = U>>(number: T) -> U {
    number.try_into().unwrap_or(!U::default())
}

impl Settings {
    fn chaos_config(&self) -> Result<ChaosConfig, String> {
        let one_in = self.chaos.0.iter().map(|(name, one_in)| {
            let fault = op::ChaosFault::from_value(&Value::Text(name.clone()))?;
            Ok((fault.into(), u32::from_value(one_in)?))
        });
        Ok(ChaosConfig { seed: self.seed, one_in: one_in.collect::<Result<_, String>>()? })
    }
}
