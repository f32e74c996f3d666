//! How far each stream reaches at the source, and how far Leveret has a copy of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::broker::Broker;
use super::queue::{Key, Queue};
use crate::ctl::text::items;
use crate::ctl::{Api, route};
use crate::shovel::{OFFSET, find_ends};

const BROWSE_COUNT: u64 = 500;

struct End {
    offset: u64,
    depth: u64,
    found_at: Instant,
}

/// For each stream of the source, the offset behind its last message.
#[derive(Default)]
pub(super) struct Ends(BTreeMap<Key, End>);

impl Ends {
    pub fn of(&self, stream: &Queue) -> Option<u64> {
        self.0.get(&stream.key()).map(|it| it.offset)
    }

    /// Finding an end takes a second. So one younger than `max_age` stays, unless the depth has changed.
    /// The streams are of one vhost.
    pub fn refresh(
        &mut self,
        source: &Broker,
        streams: &[&Queue],
        max_age: Duration,
    ) -> Result<()> {
        let is_known = |stream: &Queue| {
            self.0
                .get(&stream.key())
                .is_some_and(|it| it.depth == stream.ready && it.found_at.elapsed() < max_age)
        };
        let unknown: Vec<_> = streams.iter().filter(|it| !is_known(it)).collect();
        let Some(first) = unknown.first() else { return Ok(()) };
        let names: Vec<_> = unknown.iter().map(|it| it.name.clone()).collect();
        let offsets = find_ends(&source.remote(&first.vhost)?, &names, source.timeout)?;
        for (stream, offset) in unknown.into_iter().zip(offsets) {
            self.0.insert(
                stream.key(),
                End { offset, depth: stream.ready, found_at: Instant::now() },
            );
        }
        Ok(())
    }
}

/// The source's offset of the last copy in Leveret's `stream` from `since` on. Each copy has that in a
/// header. Clients may have published there since, so it must be among the `expected`.
pub(super) fn last_copy(
    leveret: &Api,
    stream: &Queue,
    since: u64,
    expected: Range<u64>,
) -> Result<Option<u64>> {
    let since = since.max(stream.next_offset.saturating_sub(stream.ready));
    let mut end = stream.next_offset;
    while end > since {
        let start = end.saturating_sub(BROWSE_COUNT).max(since);
        let browse =
            route(&["queues", &stream.vhost, &stream.name, "messages"]).with("truncate", 0);
        let mut offsets = Vec::new();
        let mut from = start;
        // An answer has a limited size, so it may have fewer than were asked for.
        while from < end {
            let shown = leveret.get(browse.clone().with("from", from).with("count", end - from))?;
            offsets.extend(
                items(&shown).iter().filter_map(|it| it["properties"]["headers"][OFFSET].as_u64()),
            );
            from =
                items(&shown).last().and_then(|it| it["offset"].as_u64()).map_or(end, |it| it + 1);
        }
        if let Some(offset) = offsets.into_iter().rfind(|it| expected.contains(it)) {
            return Ok(Some(offset));
        }
        end = start;
    }
    Ok(None)
}
