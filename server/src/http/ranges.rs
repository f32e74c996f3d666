//! Which parts of the history a request asks for.

use std::iter;
use std::time::{Instant, SystemTime};

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::Deserialize;

use super::error::{Error, Result};
use super::history::SPAN_MS;

/// In one range: an hour at 5 seconds.
const MAX_STEPS: u64 = 720;
/// In all the ranges of all the items of a list.
const MAX_STEPS_IN_LIST: u64 = 100_000;
/// Without `history_step`, there are at most this many, and none is shorter than 2 seconds.
const USUAL_STEPS: u64 = 300;

/// All are in seconds.
#[derive(Deserialize)]
struct Parameters {
    lengths_age: Option<u64>,
    lengths_incr: Option<u64>,
    msg_rates_age: Option<u64>,
    msg_rates_incr: Option<u64>,
    history: Option<u64>,
    history_step: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Range {
    pub age_ms: u64,
    pub step_ms: u64,
}

impl Range {
    /// As in RabbitMQ, the one parameter means nothing without the other.
    fn new(names: [&str; 2], age: Option<u64>, step: Option<u64>) -> Result<Option<Self>> {
        let ([age_name, step_name], Some((age, step))) = (names, age.zip(step)) else {
            return Ok(None);
        };
        if age == 0 || step == 0 {
            return Err(Error::invalid(format!("{age_name} and {step_name} must be at least 1")));
        }
        let [age_ms, step_ms] = [age, step].map(|it| it.saturating_mul(1000).min(SPAN_MS));
        if age_ms / step_ms > MAX_STEPS {
            let least = age_ms.div_ceil(MAX_STEPS * 1000);
            return Err(Error::invalid(format!(
                "there may be {MAX_STEPS} steps at most, so for this {age_name}, {step_name} must \
                 be at least {least}"
            )));
        }
        Ok(Some(Self { age_ms, step_ms }))
    }

    /// Newest first, from `last_ms` back to `oldest_ms` at most.
    pub fn times(self, last_ms: u64, oldest_ms: u64) -> impl Iterator<Item = u64> {
        let oldest_ms = oldest_ms.max(last_ms.saturating_sub(self.age_ms));
        iter::successors(Some(last_ms), move |it| it.checked_sub(self.step_ms))
            .take_while(move |&it| it >= oldest_ms)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Ranges {
    /// RabbitMQ's, for depths and for counters.
    pub lengths: Option<Range>,
    pub msg_rates: Option<Range>,
    /// Leveret's own, for both.
    pub history: Option<Range>,
    /// When the request came, by both clocks.
    pub now: Instant,
    pub now_ms: u64,
}

impl Default for Ranges {
    fn default() -> Self {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Self { lengths: None, msg_rates: None, history: None, now: Instant::now(), now_ms }
    }
}

impl Ranges {
    /// Of each item.
    fn steps(&self) -> u64 {
        let ranges = [self.lengths, self.msg_rates, self.history].into_iter().flatten();
        ranges.map(|it| (it.age_ms / it.step_ms).max(1)).sum()
    }

    pub fn are_empty(&self) -> bool {
        self.steps() == 0
    }

    pub fn check_list(&self, items: usize) -> Result<()> {
        match MAX_STEPS_IN_LIST.checked_div(self.steps()) {
            Some(most) if items as u64 > most => Err(Error::invalid(format!(
                "with so many samples of each, a list may have {most} items, and this has {items}; \
                 ask for a page, or for fewer samples"
            ))),
            _ => Ok(()),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Ranges {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Query(it) = Query::<Parameters>::try_from_uri(&parts.uri)?;
        let history = it.history.filter(|&it| it > 0).map(|it| it.min(SPAN_MS / 1000));
        let step = it.history_step.or(history.map(|it| it.div_ceil(USUAL_STEPS).max(2)));
        let of_rates = ["msg_rates_age", "msg_rates_incr"];
        Ok(Self {
            lengths: Range::new(["lengths_age", "lengths_incr"], it.lengths_age, it.lengths_incr)?,
            msg_rates: Range::new(of_rates, it.msg_rates_age, it.msg_rates_incr)?,
            history: Range::new(["history", "history_step"], history, step)?,
            ..Self::default()
        })
    }
}
