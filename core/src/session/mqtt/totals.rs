//! What a session's subscriptions add up to, and the limits on that.

use crate::mqtt::{Reason, Result, topic};
use crate::routing::subscription::Options;

const MAX_SUBSCRIPTIONS: usize = 10_000;
/// Each adds to every message that it matches.
const MAX_SHARED: usize = 256;
/// Like other bindings, they are no part of the memory limit.
const MAX_FILTER_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Totals {
    all: usize,
    filter_bytes: usize,
    pub shared: usize,
    pub no_local: usize,
}

impl Totals {
    /// Follows a change of the subscription to this filter.
    pub fn replace(&mut self, text: &str, old: Option<Options>, new: Option<Options>) {
        let update = |total: &mut usize, amount: &dyn Fn(Options) -> usize| {
            *total = *total + new.map_or(0, amount) - old.map_or(0, amount);
        };
        update(&mut self.all, &|_| 1);
        update(&mut self.filter_bytes, &|_| text.len());
        update(&mut self.shared, &|_| topic::is_shared(text).into());
        update(&mut self.no_local, &|it| it.no_local.into());
    }

    pub fn check(&self) -> Result {
        let limits = [
            (self.all, MAX_SUBSCRIPTIONS, "subscriptions"),
            (self.shared, MAX_SHARED, "shared subscriptions"),
            (self.filter_bytes, MAX_FILTER_BYTES, "bytes of filters"),
        ];
        match limits.into_iter().find(|(total, limit, _)| total > limit) {
            None => Ok(()),
            Some((_, limit, what)) => {
                Err(Reason::QuotaExceeded
                    .because(format_args!("a session may have {limit} {what}")))
            }
        }
    }
}
