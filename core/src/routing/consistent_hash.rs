//! The `x-consistent-hash` exchange: each value goes to one destination, chosen by weighted
//! rendezvous hashing.
//!
//! The choice depends on names and weights alone. So it is the same after a restart, and adding or
//! removing a binding moves only the values that go to its destination.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};

use super::rule::Rule;
use crate::arguments::Arguments;
use crate::exception::{Result, raise};
use crate::message::Message;
use crate::steps;

/// What is hashed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum HashInput {
    RoutingKey,
    Header(Box<[u8]>),
    MessageId,
    CorrelationId,
    Timestamp,
}

impl HashInput {
    pub fn parse(arguments: Arguments) -> Result<Self> {
        let properties = [("message_id", 0), ("correlation_id", 1), ("timestamp", 2)];
        match (
            arguments.short_string("hash-header")?,
            arguments.choice("hash-property", &properties)?,
        ) {
            (None, None) => Ok(Self::RoutingKey),
            (Some(header), None) => Ok(Self::Header(header.into())),
            (None, Some(index)) => {
                Ok([Self::MessageId, Self::CorrelationId, Self::Timestamp][index].clone())
            }
            (Some(_), Some(_)) => {
                Err(arguments.invalid("hash-property", "it excludes hash-header"))
            }
        }
    }

    /// Messages that lack the value all hash alike.
    fn hash(&self, message: Message) -> u32 {
        let text = |value: Option<String>| crc32fast::hash(value.unwrap_or_default().as_bytes());
        let bytes = |value: Option<&[u8]>| crc32fast::hash(value.unwrap_or_default());
        match self {
            Self::RoutingKey => bytes(Some(message.routing_key())),
            Self::Header(name) => text(message.header(name).map(|value| value.to_string())),
            Self::MessageId => bytes(message.properties().message_id),
            Self::CorrelationId => bytes(message.properties().correlation_id),
            Self::Timestamp => text(message.properties().timestamp.map(|value| value.to_string())),
        }
    }
}

/// The weight that a binding key stands for.
pub(super) fn weight(key: &[u8]) -> Result<u32> {
    let text = String::from_utf8_lossy(key);
    match text.parse() {
        Ok(weight @ 1..) => Ok(weight),
        _ => raise!(
            PreconditionFailed,
            "The binding key must be an integer greater than 0, got '{text}'"
        ),
    }
}

#[derive(Debug)]
pub(super) struct ConsistentHash<D> {
    input: HashInput,
    /// The hash of each destination's name, and its weight.
    members: BTreeMap<D, (u32, u32)>,
}

impl<D: Ord + Copy> ConsistentHash<D> {
    pub fn new(input: HashInput) -> Self {
        Self { input, members: BTreeMap::new() }
    }

    pub fn insert(&mut self, destination: D, name: &str, weight: u32) {
        let member =
            self.members.entry(destination).or_insert((crc32fast::hash(name.as_bytes()), 0));
        member.1 = member.1.max(weight);
    }

    /// Sets a destination's weight to the highest among its remaining bindings.
    pub fn update_weight<'a>(&mut self, destination: D, rules: impl Iterator<Item = &'a Rule>) {
        match rules.filter_map(|rule| weight(&rule.key).ok()).max() {
            Some(weight) => self.members.get_mut(&destination).expect("it is bound").1 = weight,
            None => drop(self.members.remove(&destination)),
        }
    }

    pub fn route(&self, message: Message) -> Option<D> {
        steps::count(self.members.len());
        let value = u64::from(self.input.hash(message));
        // Each member draws an exponential variable whose rate is its weight. The chance that a
        // member draws the least is then proportional to its weight.
        let draw = |&(name, weight): &(u32, u32)| {
            ((negative_log2(mix(u64::from(name) << 32 | value)) << 32) / u64::from(weight), name)
        };
        self.members
            .iter()
            .min_by_key(|(_, member)| draw(member))
            .map(|(&destination, _)| destination)
    }
}

/// The finaliser of SplitMix64.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

/// −log₂ of `fraction` / 2⁶⁴, with 20 bits after the point. Integers give the same on any machine.
fn negative_log2(fraction: u64) -> u64 {
    let zeros = (fraction | 1).leading_zeros();
    // In [1, 2), with 31 bits after the point. Each squaring yields one bit of its logarithm.
    let mut mantissa = (fraction | 1) << zeros >> 32;
    let mut log = 0;
    for _ in 0..20 {
        mantissa = (mantissa * mantissa) >> 31;
        let carry = mantissa >> 32;
        (mantissa, log) = (mantissa >> carry, log << 1 | carry);
    }
    (u64::from(zeros + 1) << 20) - log
}
