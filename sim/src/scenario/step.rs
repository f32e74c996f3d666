//! A scenario, its steps, and the clients that take them.

use std::fmt;

use super::op::{Op, PutPolicy, Scope};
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

    /// Whether its steps name each input that the core gets.
    pub fn is_scripted(&self) -> bool {
        self.settings.scripted
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Step {
    /// Not used by a step with [`Scope::World`].
    pub client: ClientId,
    /// Used only by a step with [`Scope::Channel`] or [`Scope::Either`].
    pub channel: u16,
    pub op: Op,
    /// The next step starts at once. Otherwise the network falls quiet first.
    pub pipelined: bool,
    pub line: LineNumber,
}

/// Where a step stands in its file, if it has one. Steps are equal wherever they stand.
#[derive(Debug, Clone, Copy, Default, Eq)]
pub(crate) struct LineNumber(pub Option<u32>);

impl PartialEq for LineNumber {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Step {
    pub fn new(client: ClientId, channel: u16, op: impl Into<Op>) -> Self {
        let op = op.into();
        let (client, channel) = match op.scope() {
            Scope::World => (ClientId(0), 0),
            Scope::Client => (client, 0),
            Scope::Channel | Scope::Either => (client, channel),
        };
        Self { client, channel, op, pipelined: false, line: LineNumber::default() }
    }

    /// A step that no client takes.
    pub fn of_world(op: impl Into<Op>) -> Self {
        Self::new(ClientId(0), 0, op)
    }

    pub fn is_by(&self, client: ClientId) -> bool {
        self.client == client && self.op.scope() != Scope::World
    }

    pub fn is_admin(&self) -> bool {
        self.op.word().starts_with("admin.")
    }

    /// Whether it is a management request that changes nothing.
    pub fn is_read_only(&self) -> bool {
        matches!(
            self.op,
            Op::AdminView(_)
                | Op::ListQueues(_)
                | Op::Trace(_)
                | Op::Browse(_)
                | Op::BrowseStream(_)
                | Op::AdminToken(_)
                | Op::Select(_)
                | Op::Search(_)
                | Op::Life(_)
                | Op::PutPolicy(PutPolicy { preview: true, .. })
        )
    }

    pub fn only_waits(&self) -> bool {
        matches!(self.op, Op::Wait(_))
    }
}

/// A client, named `a` to `zz` and then `AAA` to `ZZZ`. It has one connection at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientId(pub u16);

const SHORT_NAMES: u16 = 26 * 27;

impl ClientId {
    /// The client that drains and deletes everything at the end of a run.
    pub const AUDITOR: Self = Self(u16::MAX);
    /// How many other names there are.
    pub const COUNT: u16 = SHORT_NAMES + 26 * 26 * 26;

    /// A channel as a scenario names it, such as `a1`. Channel 0 is the client itself.
    pub fn label(self, channel: u16) -> String {
        if channel == 0 { self.to_string() } else { format!("{self}{channel}") }
    }

    pub fn of_name(name: &str) -> Option<Self> {
        let letter = |byte: u8| byte.is_ascii_lowercase().then(|| u16::from(byte - b'a'));
        match *name.as_bytes() {
            [only] => letter(only),
            [first, second] => Some((letter(first)? + 1) * 26 + letter(second)?),
            [first, second, third] => {
                let capital = |byte: u8| byte.is_ascii_uppercase().then(|| u16::from(byte - b'A'));
                Some(SHORT_NAMES + (capital(first)? * 26 + capital(second)?) * 26 + capital(third)?)
            }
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
            _ if let Some(index) = self.0.checked_sub(SHORT_NAMES) => {
                [26 * 26, 26, 1].iter().try_for_each(|unit| {
                    write!(f, "{}", letter(index / unit % 26).to_ascii_uppercase())
                })
            }
            (0, only) => write!(f, "{}", letter(only)),
            (first, second) => write!(f, "{}{}", letter(first - 1), letter(second)),
        }
    }
}
