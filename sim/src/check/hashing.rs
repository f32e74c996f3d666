//! A consistent-hash exchange sends each message to the destination that its formula names, so that
//! a value keeps its queue from one release to the next.

use super::Seen;
use crate::model::{HashChoice, Model};
use crate::violation::{Verdict, broken};

const NAME: &str = "hashing";

/// The core works with 20 bits after the point.
const ROUNDING: f64 = 1e-5;

/// Of several bindings to one destination, the heaviest counts.
fn weight(candidates: &[(String, u32)], destination: &str) -> Option<u32> {
    candidates.iter().filter(|(name, _)| name == destination).map(|it| it.1).max()
}

/// The destination with the lowest score wins. This is the core's formula, in floating point.
fn score(name: &str, weight: u32, value: &str) -> f64 {
    let [name, value] = [name, value].map(|it| u64::from(crc32fast::hash(it.as_bytes())));
    let mut bits = name << 32 | value;
    for (shift, factor) in [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB), (31, 1)] {
        bits = (bits ^ bits >> shift).wrapping_mul(factor);
    }
    (64.0 - ((bits | 1) as f64).log2()) / f64::from(weight)
}

pub(super) fn check(_: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let &Seen::HashChoice(HashChoice { exchange, value, candidates, winner }) = seen else {
        return Ok(());
    };
    if !winner.as_ref().map_or(candidates.is_empty(), |it| weight(candidates, it).is_some()) {
        let promise = "A hashed message goes to one of the destinations";
        broken!(NAME, promise, "{exchange:?} chose {winner:?} among {candidates:?}");
    }
    let score_of = |name: &str| score(name, weight(candidates, name).unwrap_or_default(), value);
    if let Some(winner) = winner
        && let Some((first, _)) =
            candidates.iter().find(|it| score_of(&it.0) + ROUNDING < score_of(winner))
    {
        let promise = "A value goes to the destination that the formula names";
        broken!(NAME, promise, "{exchange:?} sent {value:?} to {winner:?}, not to {first:?}");
    }
    Ok(())
}
