//! The memory that the core really holds comes back when its queues are gone, although its clients
//! stay, and does not grow when they do the same again.

use super::{Checker, Seen, deduplication};
use crate::model::Model;
use crate::recording::{LAST_ROUND, What};
use crate::scenario::Op;
use crate::violation::{Verdict, broken};

const NAME: &str = "heap";

/// For a new broker's tables, and the buffers that it keeps for reuse.
const FIXED_BYTES: usize = 128 << 10;
/// For a connection, a channel, or the place that a queue has had in a table.
const OBJECT_BYTES: usize = 2 << 10;
/// For a compiled pattern, with the cache that matching fills.
const PATTERN_BYTES: usize = 160 << 10;

#[derive(Default)]
pub(super) struct Heap {
    heap_bytes: Option<u64>,
    /// When the broker was last idle, and the memory that it counted then.
    idle: Option<(u64, usize)>,
    most_connections: usize,
    /// What there was after half of the most rounds.
    halfway: Option<Contents>,
    /// The heap at the end of each round.
    rounds: Vec<u64>,
}

/// All that clients and operators have left in the broker, and that may take memory.
#[derive(Debug, PartialEq, Eq)]
struct Contents {
    connections: usize,
    channels: usize,
    consumers: usize,
    queues: usize,
    exchanges: usize,
    bindings: usize,
    messages: usize,
    unacked: usize,
    unfinished_bytes: usize,
    requests: usize,
}

impl Contents {
    fn of(model: &Model<'_>) -> Self {
        let Model { sessions, engine, admin, .. } = model;
        let unfinished = sessions.connected().map(|(conn, connection)| {
            connection.waiting_bytes() + sessions.unfinished(conn, engine).sum::<usize>()
        });
        Self {
            connections: sessions.connected().count(),
            channels: sessions.open_channels().count(),
            consumers: engine.live_queues().map(|it| it.consumers.len()).sum(),
            queues: engine.all_queues().count(),
            exchanges: engine.topology().exchange_count(),
            bindings: engine.topology().binding_count(),
            messages: engine.all_queues().map(|it| it.live_count()).sum(),
            unacked: sessions.open_channels().map(|id| model.receiver(id).unacked.len()).sum(),
            unfinished_bytes: unfinished.sum(),
            requests: admin.pending().len(),
        }
    }

    fn is_quiet(&self) -> bool {
        self.messages + self.unacked + self.unfinished_bytes + self.requests == 0
    }
}

impl Checker<'_> for Heap {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(What::Gauges(gauges)) => {
                (self.heap_bytes, self.idle) = (gauges.heap_bytes, None)
            }
            Seen::Idle(usage) => {
                // Traced steps outlast their messages, so they must be all that they are counted as.
                self.heap_bytes =
                    self.heap_bytes.map(|it| it.saturating_sub(usage.trace_bytes as u64));
                self.idle = Some((model.now_ms(), usage.memory_bytes));
                self.most_connections = self.most_connections.max(usage.connections);
            }
            Seen::Event(What::Died(_)) => self.halfway = None,
            Seen::Event(&What::RoundEnded(round)) => {
                let Some((_, counted_bytes)) = self.idle.take().filter(|it| it.0 == model.now_ms())
                else {
                    return Ok(());
                };
                let contents = Contents::of(model);
                if contents.is_quiet() {
                    self.check_quiet(model, &contents, counted_bytes)?;
                }
                return self.check_growth(round, contents);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Heap {
    fn check_quiet(&self, model: &Model<'_>, contents: &Contents, counted_bytes: usize) -> Verdict {
        const PROMISE: &str = "A quiet broker gives its memory back while clients stay connected";
        if counted_bytes > deduplication::key_bytes(model) {
            broken!(NAME, PROMISE, "it still counts {counted_bytes} bytes");
        }
        let objects = self.most_connections + contents.channels + model.engine.queues().len();
        let allowed = FIXED_BYTES + OBJECT_BYTES * objects + PATTERN_BYTES * count_patterns(model);
        if let Some(bytes) = self.heap_bytes.filter(|&it| it > allowed as u64) {
            broken!(NAME, PROMISE, "it holds {bytes} bytes where {allowed} should do");
        }
        Ok(())
    }

    /// The heap goes up and down with files and batches, so a leak must show in its lows too.
    fn check_growth(&mut self, round: u32, contents: Contents) -> Verdict {
        self.rounds.extend(self.heap_bytes);
        if round == LAST_ROUND / 2 {
            self.halfway = Some(contents);
        } else if round == LAST_ROUND && self.halfway == Some(contents) {
            let (first_half, late) = self.rounds.split_at(self.rounds.len() / 2);
            let early = &first_half[first_half.len() / 2..];
            let rise = |of: fn(&[u64]) -> Option<&u64>| of(late)?.checked_sub(*of(early)?);
            let least = Some(early.len() as u64);
            if let Some(bytes) = rise(<[u64]>::last).filter(|&it| Some(it / 2) >= least)
                && rise(|all| all.iter().min()) >= least
            {
                broken!(
                    NAME,
                    "Clients that do the same again take no more memory",
                    "it grew by {bytes} bytes in the last {} rounds",
                    late.len()
                );
            }
        }
        Ok(())
    }
}

/// How many have been set, apart from those that need no compiling.
fn count_patterns(model: &Model<'_>) -> usize {
    let patterns = model.recording().steps.iter().flat_map(|step| match &step.op {
        Op::Permit(it) => vec![&it.configure, &it.write, &it.read],
        Op::PutPolicy(it) => vec![&it.pattern],
        _ => Vec::new(),
    });
    patterns.filter(|it| !["", ".*"].contains(&it.as_str())).count()
}

#[cfg(test)]
mod tests {
    use crate::check::tests::assert_caught;
    use crate::recording::{LAST_ROUND, What};

    const STEPS: &str =
        "set count-heap; a1 queue.declare queue=q; a1 publish key=q; a1 get queue=q";

    #[test]
    fn catches_memory_that_a_quiet_broker_keeps() {
        let cause = "heap: A quiet broker gives its memory back while clients stay connected";
        assert_caught(STEPS, cause, |h| h.edit_usage(|it| it.memory_bytes += 1));
        assert_caught(STEPS, cause, |h| {
            h.edit(|what| {
                if let What::Gauges(gauges) = what {
                    gauges.heap_bytes = Some(1 << 20);
                }
            });
        });
    }

    #[test]
    fn catches_a_heap_that_grows_by_a_byte_in_each_round() {
        assert_caught(STEPS, "heap: Clients that do the same again take no more memory", |h| {
            let end = h.position(|what| matches!(what, What::RoundEnded(_)));
            let at_rest = h.events[end - 2..=end].to_vec();
            let rounds = (1..=LAST_ROUND).flat_map(|round| {
                at_rest.iter().cloned().map(move |mut event| {
                    match &mut event.what {
                        What::Gauges(gauges) => gauges.heap_bytes = Some(round.into()),
                        What::RoundEnded(it) => *it = round,
                        _ => {}
                    }
                    event
                })
            });
            h.events.to_mut().splice(end - 2..=end, rounds);
        });
    }
}
