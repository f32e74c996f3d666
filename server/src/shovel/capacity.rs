//! How many messages a queue at another broker can take without dropping those that it has.
//!
//! Leveret needs none of this, since it refuses a shovel's message that does not fit.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::declared::Declared;

/// The most messages between two checks of the depth of a queue that has, or may have, a limit.
const MAX_STEP: u64 = 1000;

#[derive(Debug, Default)]
pub(super) struct Limits {
    max_length: Option<u64>,
    max_bytes: Option<u64>,
    has_ttl: bool,
    /// Policies were seen too, so there is no other limit.
    is_complete: bool,
}

impl Limits {
    /// A stream takes all that comes, and its retention is meant to remove the oldest.
    const OF_STREAM: Self =
        Self { max_length: None, max_bytes: None, has_ttl: false, is_complete: true };

    pub fn declared(queue: &Declared) -> Self {
        if queue.is_stream() {
            return Self::OF_STREAM;
        }
        Self::read(|key| queue.integer(&format!("x-{key}")), false)
    }

    /// From the queue as the HTTP API shows it.
    pub fn listed(queue: &Value) -> Self {
        if queue["type"] == "stream" || queue["arguments"]["x-queue-type"] == "stream" {
            return Self::OF_STREAM;
        }
        let (arguments, policy) = (&queue["arguments"], &queue["effective_policy_definition"]);
        let lowest = |key: &str| {
            [&arguments[format!("x-{key}")], &policy[key]]
                .into_iter()
                .filter_map(Value::as_u64)
                .min()
        };
        Self::read(lowest, !policy.is_null())
    }

    fn read(value: impl Fn(&str) -> Option<u64>, is_complete: bool) -> Self {
        let (max_length, max_bytes) = (value("max-length"), value("max-length-bytes"));
        Self { max_length, max_bytes, has_ttl: value("message-ttl").is_some(), is_complete }
    }
}

#[derive(Debug)]
pub(super) struct Capacity {
    limits: Limits,
    /// How many more may be sent before the next check of the depth.
    step: u64,
    /// AMQP does not tell how many bytes a queue holds, so this counts from when it was last empty.
    bytes_left: u64,
    /// The least that the queue should hold, if nothing can have taken messages from it.
    expected_depth: Option<u64>,
}

impl Capacity {
    /// `None` for a queue that is known to have no limit.
    pub fn new(limits: Limits) -> Option<Self> {
        let is_unlimited = limits.is_complete && limits.max_length.or(limits.max_bytes).is_none();
        let bytes_left = if limits.max_bytes.is_some() { 0 } else { u64::MAX };
        (!is_unlimited).then_some(Self { limits, step: 0, bytes_left, expected_depth: None })
    }

    /// Whether a message may be sent without another [`check_depth`](Self::check_depth).
    pub fn fits(&self, body_bytes: u64) -> bool {
        self.step > 0 && body_bytes <= self.bytes_left
    }

    pub fn take(&mut self, body_bytes: u64, may_expire: bool) {
        self.step -= 1;
        self.bytes_left -= body_bytes;
        self.expected_depth = self.expected_depth.filter(|_| !may_expire).map(|it| it + 1);
        self.limits.has_ttl |= may_expire;
    }

    /// Whether the depth must be checked once more before the move counts as done.
    pub fn is_unchecked(&self) -> bool {
        self.expected_depth.is_some()
    }

    /// Takes in the queue's state, once all that was sent is confirmed.
    pub fn check_depth(&mut self, depth: u64, consumers: u32) -> Result<()> {
        let Limits { max_length, max_bytes, has_ttl, is_complete } = self.limits;
        let expected = self.expected_depth.take().filter(|_| consumers == 0).unwrap_or(0);
        ensure!(
            depth >= expected,
            "holds {depth} messages and not {expected}, so a policy's length limit may have pushed \
             some out; give --to-api, with which the shovel reads the limit"
        );
        self.step = max_length.map_or(MAX_STEP, |max| max.saturating_sub(depth).min(MAX_STEP));
        if !is_complete && !has_ttl && consumers == 0 {
            // An unseen limit shows only by what it drops, and small steps keep that little.
            self.step = self.step.min(1 + depth / 16);
            self.expected_depth = Some(depth);
        }
        if let Some(max) = max_bytes.filter(|_| depth == 0) {
            self.bytes_left = max;
        }
        Ok(())
    }

    /// Why a message does not fit even after a check of the depth.
    pub fn explain(&self) -> &'static str {
        if self.step == 0 {
            "is at its max-length; consume from it, or raise the limit"
        } else {
            "may be at its max-length-bytes; empty it, or lift the limit"
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Sends messages of 10 bytes to a queue that drops what is beyond `limit`, until told to stop.
    fn fill(capacity: &mut Capacity, mut depth: u64, limit: u64) -> u64 {
        let mut sent = 0;
        while capacity.check_depth(depth, 0).is_ok() && capacity.fits(10) {
            while capacity.fits(10) {
                capacity.take(10, false);
                (sent, depth) = (sent + 1, limit.min(depth + 1));
            }
        }
        sent
    }

    fn listed(arguments: Value, policy: Value) -> Option<Capacity> {
        let queue = json!({"arguments": arguments, "effective_policy_definition": policy});
        Capacity::new(Limits::listed(&queue))
    }

    #[test]
    fn a_known_limit_is_reached_and_not_passed() {
        let mut capacity =
            listed(json!({"x-max-length": 9000}), json!({"max-length": 2500})).unwrap();
        assert_eq!(fill(&mut capacity, 7, 2500), 2493);
        let bytes = || listed(json!({"x-max-length-bytes": 55}), json!({})).unwrap();
        assert_eq!((fill(&mut bytes(), 0, 5), fill(&mut bytes(), 1, 5)), (5, 0));
        assert!(listed(json!({}), json!({})).is_none());
    }

    #[test]
    fn an_unseen_limit_stops_the_shovel_within_a_small_step() {
        let capacity = || Capacity::new(Limits::default()).unwrap();
        assert_eq!(fill(&mut capacity(), 0, 10), 11);
        assert!(fill(&mut capacity(), 0, 1600) <= 1701);
    }
}
