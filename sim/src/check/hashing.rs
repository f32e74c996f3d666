//! A consistent-hash exchange sends each message to the destination that its formula names, so that
//! a value keeps its queue from one release to the next.

use super::Seen;
use crate::model::{HashChoice, Model};
use crate::violation::{Verdict, broken};

const NAME: &str = "hashing";

/// The core works with 20 bits after the point.
const ROUNDING: f64 = 1e-5;

pub(super) fn check(_: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let &Seen::HashChoice(choice @ HashChoice { exchange, value, candidates, winner }) = seen
    else {
        return Ok(());
    };
    if !winner.as_ref().map_or(candidates.is_empty(), |it| choice.weight(it).is_some()) {
        let promise = "A hashed message goes to one of the destinations";
        broken!(NAME, promise, "{exchange:?} chose {winner:?} among {candidates:?}");
    }

    if let Some(winner) = winner
        && let Some((first, _)) =
            candidates.iter().find(|it| choice.score(&it.0) + ROUNDING < choice.score(winner))
    {
        let promise = "A value goes to the destination that the formula names";
        broken!(NAME, promise, "{exchange:?} sent {value:?} to {winner:?}, not to {first:?}");
    }
    Ok(())
}
