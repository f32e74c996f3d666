//! A consistent-hash exchange sends each message to one destination, and a value moves only when
//! a binding that it concerns has changed.

use std::collections::BTreeMap;

use super::{Checker, Seen};
use crate::model::{Draw, Model};
use crate::violation::{Verdict, broken};

const NAME: &str = "hashing";

#[derive(Default)]
pub(super) struct Hashing {
    /// The last draw for each exchange and value.
    last: BTreeMap<(String, String), Draw>,
}

/// Of several bindings to one destination, the heaviest counts.
fn weight(draw: &Draw, destination: &str) -> Option<u32> {
    draw.candidates.iter().filter(|(name, _)| name == destination).map(|it| it.1).max()
}

impl Checker<'_> for Hashing {
    fn check(&mut self, _: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let &Seen::Draw(draw @ Draw { exchange, value, candidates, winner }) = seen else {
            return Ok(());
        };
        if !winner.as_ref().map_or(candidates.is_empty(), |it| weight(draw, it).is_some()) {
            let promise = "A hashed message goes to one of the destinations";
            broken!(NAME, promise, "{exchange:?} chose {winner:?} among {candidates:?}");
        }
        if let Some(last) = self.last.insert((exchange.clone(), value.clone()), draw.clone())
            && let Some((old, new)) = last.winner.as_ref().zip(winner.as_ref())
            && old != new
            && [old, new].iter().all(|it| weight(&last, it) == weight(draw, it))
        {
            let promise = "A value keeps its destination while their bindings stay";
            broken!(NAME, promise, "{exchange:?} moved {value} from {old:?} to {new:?}");
        }
        Ok(())
    }
}
