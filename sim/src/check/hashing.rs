//! A consistent-hash exchange sends each message to one destination, and a value moves only when
//! a binding that it concerns has changed. Many values spread by the weights.

use std::collections::BTreeMap;

use super::{Checker, Seen};
use crate::model::{Draw, Model};
use crate::violation::{Verdict, broken};

const NAME: &str = "hashing";

#[derive(Default)]
pub(super) struct Hashing {
    /// The last draw for each exchange and value.
    last: BTreeMap<(String, String), Draw>,
    /// For each set of candidates, where each value went.
    spreads: BTreeMap<Vec<(String, u32)>, BTreeMap<String, String>>,
}

/// Fewer values than this say little about a spread.
const MANY: usize = 100;
/// A fair hash strays by this many standard deviations once in 500 million times.
const DEVIATIONS: f64 = 6.0;

/// Of several bindings to one destination, the heaviest counts.
fn weight(candidates: &[(String, u32)], destination: &str) -> Option<u32> {
    candidates.iter().filter(|(name, _)| name == destination).map(|it| it.1).max()
}

impl Checker<'_> for Hashing {
    fn check(&mut self, _: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        if let Seen::End { .. } = seen {
            return self.spreads.iter().try_for_each(|(all, winners)| check_spread(all, winners));
        }
        let &Seen::Draw(draw @ Draw { exchange, value, candidates, winner }) = seen else {
            return Ok(());
        };
        if !winner.as_ref().map_or(candidates.is_empty(), |it| weight(candidates, it).is_some()) {
            let promise = "A hashed message goes to one of the destinations";
            broken!(NAME, promise, "{exchange:?} chose {winner:?} among {candidates:?}");
        }
        if let Some(winner) = winner.clone().filter(|_| candidates.len() > 1) {
            self.spreads.entry(candidates.clone()).or_default().insert(value.clone(), winner);
        }
        if let Some(last) = self.last.insert((exchange.clone(), value.clone()), draw.clone())
            && let Some((old, new)) = last.winner.as_ref().zip(winner.as_ref())
            && old != new
            && [old, new].iter().all(|it| weight(&last.candidates, it) == weight(candidates, it))
        {
            let promise = "A value keeps its destination while their bindings stay";
            broken!(NAME, promise, "{exchange:?} moved {value} from {old:?} to {new:?}");
        }
        Ok(())
    }
}

fn check_spread(candidates: &[(String, u32)], winners: &BTreeMap<String, String>) -> Verdict {
    let weights: BTreeMap<_, _> = candidates
        .iter()
        .filter_map(|(it, _)| Some((it, f64::from(weight(candidates, it)?))))
        .collect();
    let (all, total) = (winners.len() as f64, weights.values().sum::<f64>());
    for (name, weight) in weights.into_iter().filter(|_| winners.len() >= MANY) {
        let (share, won) = (weight / total, winners.values().filter(|it| *it == name).count());
        // The half allows for a share so small that its spread is lopsided.
        if (won as f64 - all * share).abs()
            > DEVIATIONS * ((all * share * (1.0 - share)).sqrt() + 0.5)
        {
            let promise = "Values spread in proportion to the weights";
            broken!(NAME, promise, "{name:?} got {won} of {all} among {candidates:?}");
        }
    }
    Ok(())
}
