//! What a comparison asks, and what it finds.

use super::difference::Difference;

/// What is asked of the two brokers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Their clients see the same, but for the deliberate differences from RabbitMQ.
    Same,
    /// The first is LavinMQ. The second imports its definitions, and drops nothing that it keeps.
    Lavinmq,
}

/// How a scenario came out.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one for each scenario")]
pub enum Finding {
    /// The clients saw the same.
    Same,
    /// The clients differed in one play and not in another: a broker had a race.
    Race,
    /// The clients see the same once the scenario avoids this row of `docs/compatibility.md`.
    Deliberate(&'static str),
    /// The clients differed, but no message that LavinMQ kept was dropped.
    NothingLost,
    /// The clients differed in every play, in a way that is not listed.
    Different(Difference),
}
