//! Going through a queue, one request for each slice, with progress on a terminal.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::Value;

use super::api::{Api, Route};
use super::interruption::Interruption;
use super::text::items;
use crate::progress;

pub(super) struct Slices<'a> {
    api: &'a Api,
    route: Route,
    request: Value,
    pub bar: ProgressBar,
    /// The token for the messages that were there at the first request.
    pub all: Option<String>,
    pub is_done: bool,
    seen: u64,
}

impl<'a> Slices<'a> {
    /// `doing` is such as "searching".
    pub fn new(api: &'a Api, route: Route, request: Value, doing: &'static str) -> Self {
        Self {
            api,
            route,
            request,
            bar: progress::of_messages(doing),
            all: None,
            is_done: false,
            seen: 0,
        }
    }

    /// Returns the answer for the next slice, which has at most `count` matches.
    pub fn next_unparsed(&mut self, count: u64) -> Result<Vec<u8>> {
        #[derive(Deserialize)]
        struct Place {
            seen: u64,
            total: u64,
            all: Option<String>,
            next: Option<String>,
        }
        self.request["count"] = count.into();
        let answer = self.api.post_unparsed(self.route.clone(), self.request.to_string().into())?;
        let place: Place =
            serde_json::from_slice(&answer).context("the answer is not the API's")?;
        if self.bar.length().is_none() {
            self.bar.set_length(place.total);
            self.all = place.all;
        }
        self.seen += place.seen;
        self.bar.set_position(self.seen);
        self.is_done = place.next.is_none();
        self.request["within"] = place.next.into();
        Ok(answer)
    }

    pub fn next(&mut self, count: u64) -> Result<Value> {
        Ok(serde_json::from_slice(&self.next_unparsed(count)?)?)
    }

    /// Such as "after looking at 300 of 1000 messages".
    pub fn how_far(&self) -> String {
        let total = self.bar.length().map(|it| format!(" of {it}")).unwrap_or_default();
        format!("after looking at {}{total} messages", self.seen)
    }

    /// Counts the matches of a search, to its end or until `is_enough`.
    pub fn count(
        &mut self,
        interruption: &Interruption,
        is_enough: impl Fn(&Groups) -> bool,
    ) -> Result<Groups> {
        let mut groups = Groups::new();
        while !self.is_done && !is_enough(&groups) && !interruption.is_raised() {
            for it in items(&self.next(0)?["groups"]) {
                let text = |value: &Value| value.as_str().map(String::from);
                let death = text(&it["death"]["queue"]).zip(text(&it["death"]["reason"]));
                let kind = Kind { death, state: text(&it["state"]).unwrap_or_default() };
                let sum = groups.entry(kind).or_default();
                sum.count += it["count"].as_u64().unwrap_or(0);
                sum.bytes += it["bytes"].as_u64().unwrap_or(0);
            }
        }
        self.bar.finish_and_clear();
        Ok(groups)
    }
}

pub(super) type Groups = BTreeMap<Kind, Sum>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    /// The queue and the reason.
    pub death: Option<(String, String)>,
    pub state: String,
}

#[derive(Default)]
pub(super) struct Sum {
    pub count: u64,
    pub bytes: u64,
}
