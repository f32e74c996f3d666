//! A scenario, its steps, and the clients that take them.

use std::fmt;

use super::op::{Op, Scope};
use super::settings::Settings;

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
    /// Not used by a step with [`Scope::World`].
    pub client: ClientId,
    /// Used only by a step with [`Scope::Channel`].
    pub channel: u16,
    pub op: Op,
    /// The next step starts at once. Otherwise the network falls quiet first.
    pub pipelined: bool,
}

impl Step {
    pub fn new(client: ClientId, channel: u16, op: impl Into<Op>) -> Self {
        let op = op.into();
        let (client, channel) = match op.scope() {
            Scope::World => (ClientId(0), 0),
            Scope::Client => (client, 0),
            Scope::Channel => (client, channel),
        };
        Self { client, channel, op, pipelined: false }
    }

    pub fn is_admin(&self) -> bool {
        self.op.word().starts_with("admin.")
    }

    /// Whether it is a management request that changes nothing.
    pub fn is_read_only(&self) -> bool {
        matches!(self.op, Op::AdminView(_) | Op::ListQueues(_) | Op::Trace(_) | Op::Browse(_))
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

    pub(super) fn of_name(name: &str) -> Option<Self> {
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
