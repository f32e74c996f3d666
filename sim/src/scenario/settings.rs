//! The settings of a scenario: the broker's seed and limits, and how its host behaves.

use leveret_core::manage::ChaosConfig;
use leveret_core::{Config, StorageConfig};

use super::op;
use super::value::{Field, Table, Value, record};

/// The vhosts of every simulated broker.
pub(crate) const VHOSTS: [&str; 2] = ["/", "other"];

/// Every user's password, and what a client sends that is told to get it wrong.
pub(crate) const PASSWORD: &[u8] = b"secret";
pub(crate) const WRONG_PASSWORD: &[u8] = b"wrong";

/// Declares the settings, of which `$limit`s go to the field of [`Config`] with the same name,
/// and `$stored`s to that of [`StorageConfig`].
macro_rules! settings {
    ($($limit:ident: $kind:ty = $range:expr,)* ; $($stored:ident = $least:literal..,)*) => {
        record! {
            /// The broker's seed and limits, and how its host behaves.
            Settings {
                seed: u32, password_delay_ms: u16, $($limit: Option<$kind>,)*
                consumer_timeout_ms: Option<u32>, storage: bool, $($stored: Option<u32>,)*
                record: bool, test_controls: bool,
                /// Each fault with a number `n`: it is injected at one in `n` opportunities.
                chaos: Table,
            }
        }

        impl Settings {
            pub fn config(&self) -> Config {
                let mut config = Config::default();
                config.vhosts = VHOSTS.map(String::from).into();
                let guest = config.users[0].clone();
                config.users.push(leveret_core::manage::UserSpec { name: "other".into(), ..guest });
                $(if let Some(limit) = self.$limit {
                    config.$limit = limit as _;
                })*
                config.consumer_timeout_ms = self.consumer_timeout_ms.map(u64::from);
                config.test_controls = self.test_controls;
                config.chaos = self.chaos_config().ok().filter(|it| !it.one_in.is_empty());
                let mut storage = StorageConfig::default();
                $(if let Some(limit) = self.$stored {
                    storage.$stored = limit as _;
                })*
                config.storage = self.storage.then_some(storage);
                config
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
                self.chaos_config().map(drop)
            }
        }
    };
}

settings! {
    channel_max: u16 = 1..=u16::MAX,
    frame_max_bytes: u32 = 4096..=1 << 30,
    max_message_bytes: u32 = 1..=1 << 30,
    max_consumers_per_channel: u32 = 1..=u32::MAX,
    max_queues: u32 = 0..=u32::MAX,
    max_exchanges: u32 = 0..=u32::MAX,
    max_bindings: u32 = 0..=u32::MAX,
    handshake_timeout_ms: u32 = 10..=u32::MAX,
    close_timeout_ms: u32 = 10..=u32::MAX,
    output_high_water_bytes: u32 = 1..=u32::MAX,
    unread_replies_bytes: u32 = 1..=u32::MAX,
    page_bytes: u32 = 1..=1 << 30,
    slice_messages: u32 = 1..=u32::MAX,
    memory_limit_bytes: u32 = 10_000..=u32::MAX,
    reservation_timeout_ms: u32 = 10..=u32::MAX,
    ;
    free_limit_bytes = 0..,
    journal_bytes = 100..,
    page_file_bytes = 1..,
    page_out_bytes = 1..,
    flush_delay_ms = 0..,
    checkpoint_delay_ms = 1..,
}

impl Settings {
    fn chaos_config(&self) -> Result<ChaosConfig, String> {
        let one_in = self.chaos.0.iter().map(|(name, one_in)| {
            let fault = op::ChaosFault::from_value(&Value::Text(name.clone()))?;
            Ok((fault.into(), u32::from_value(one_in)?))
        });
        Ok(ChaosConfig { seed: self.seed.into(), one_in: one_in.collect::<Result<_, String>>()? })
    }
}
