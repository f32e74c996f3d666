//! A scenario: settings and a list of steps, as plain data.
//!
//! A step means something whatever came before it. Clients connect and open channels when they
//! first need them, and name deliveries by position. So any step can be removed, which is what
//! lets a scenario shrink and a fuzzer mutate it.

pub(crate) mod op;
mod text;
mod value;

use std::fmt;

use leveret_core::manage::ChaosConfig;
use leveret_core::{Config, StorageConfig};

pub(crate) use op::{Nature, Op, Scope};
pub use text::ParseError;
pub(crate) use value::{AnyField, Fields, NARROW, ODD, Table, Value};
use value::{Field, record};

/// The vhosts of every simulated broker.
pub(crate) const VHOSTS: [&str; 2] = ["/", "other"];

/// All that decides a run. `Display` gives the text form, and `str::parse` reads it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scenario {
    pub(crate) settings: Settings,
    pub(crate) steps: Vec<Step>,
}

impl Scenario {
    /// How many steps there are, faults included.
    pub fn step_count(&self) -> usize {
        self.steps.len()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Step {
    /// Unused by a step of the world's.
    pub client: ClientId,
    /// Used only by a step of a channel's.
    pub channel: u16,
    pub op: Op,
    /// The next step starts at once. Otherwise the network falls quiet first.
    pub hurried: bool,
}

impl Step {
    pub fn new(client: ClientId, channel: u16, op: impl Into<Op>) -> Self {
        let op = op.into();
        let (client, channel) = match op.scope() {
            Scope::World => (ClientId(0), 0),
            Scope::Client => (client, 0),
            Scope::Channel => (client, channel),
        };
        Self { client, channel, op, hurried: false }
    }

    pub fn manages(&self) -> bool {
        self.op.word().starts_with("admin.")
    }

    /// Whether it is a management request that changes nothing.
    pub fn only_looks(&self) -> bool {
        matches!(self.op, Op::Look(_) | Op::ListQueues(_) | Op::Trace(_) | Op::Browse(_))
    }

    pub fn only_waits(&self) -> bool {
        matches!(self.op, Op::Wait(_))
    }
}

/// A client, named `a` to `z` and then `aa` to `zz`. It has one connection at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientId(pub u16);

impl ClientId {
    /// The client that drains and deletes everything at the end of a run.
    pub const AUDITOR: Self = Self(26 * 27);

    /// A channel as a scenario names it, such as `a1`. Channel 0 is the client itself.
    pub fn label(self, channel: u16) -> String {
        if channel == 0 { self.to_string() } else { format!("{self}{channel}") }
    }

    fn of_name(name: &str) -> Option<Self> {
        let letter = |byte: u8| byte.is_ascii_lowercase().then(|| u16::from(byte - b'a'));
        match *name.as_bytes() {
            [only] => letter(only),
            [first, second] => Some((letter(first)? + 1) * 26 + letter(second)?),
            _ => None,
        }
        .map(Self)
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = |index: u16| char::from(b'a' + index as u8);
        match (self.0 / 26, self.0 % 26) {
            _ if *self == Self::AUDITOR => f.write_str("auditor"),
            (0, only) => write!(f, "{}", letter(only)),
            (first, second) => write!(f, "{}{}", letter(first - 1), letter(second)),
        }
    }
}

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
                /// Each fault with a number: it strikes at one in so many chances.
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
            let fault = op::Mischief::from_value(&Value::Text(name.clone()))?;
            Ok((fault.into(), u32::from_value(one_in)?))
        });
        Ok(ChaosConfig { seed: self.seed.into(), one_in: one_in.collect::<Result<_, String>>()? })
    }
}
