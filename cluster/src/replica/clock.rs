//! What the last broker's wall clock would read now, for the next broker to go on from.
//!
//! Each append to the journal has a reading, which is carried forward from when the entry arrived. So it errs
//! towards the past, and nothing expires early. After a restart or a copy that time is unknown, and an idle
//! broker sends no batch that would tell it. Peers do.

use leveret_core::FileKind;

use crate::InheritedClock;
use crate::log::{Entries, Entry};
use crate::peers::ClockReport;
use crate::state::{Change, State};

/// A peer's reading replaces a known one only if it is so much later, as after an entry that came late.
/// Without a margin, two nodes would pass their rounding errors back and forth and add them up.
const MARGIN_MS: u64 = 1_000;

/// A wall clock, and this node's monotonic time then.
#[derive(Debug, Clone, Copy)]
struct Reading {
    wall_ms: u64,
    at_ms: u64,
}

impl Reading {
    /// `None` unless the entry adds to the journal, and then `Some(None)` if it came before this process started.
    fn of(entry: &Entry) -> Option<Option<Self>> {
        match entry.change {
            Change::Append { file, wall_ms, .. } if file.kind() == FileKind::Journal => {
                Some(entry.arrived_ms.map(|at_ms| Self { wall_ms, at_ms }))
            }
            _ => None,
        }
    }

    fn wall_ms(self, now_ms: u64) -> u64 {
        self.wall_ms.saturating_add(now_ms - self.at_ms)
    }
}

/// A report, and the monotonic time at which it was made or heard.
type Timed = (ClockReport, u64);

fn reading((report, at_ms): Timed) -> Reading {
    Reading { wall_ms: report.wall_ms, at_ms }
}

#[derive(Debug)]
pub(super) struct Clock {
    /// No applied entry after the one with this index and term has added to the journal.
    index: u64,
    term: u64,
    known: Option<Reading>,
    /// What that entry says, or 0 if this process has not applied it.
    written_ms: u64,
    /// Of the peer whose log went furthest. It may be gone by the time that this node has applied as much.
    furthest: Option<Timed>,
    own: Option<Timed>,
}

impl Clock {
    pub fn new(state: &State) -> Self {
        Self {
            index: state.index,
            term: state.term,
            known: None,
            written_ms: 0,
            furthest: None,
            own: None,
        }
    }

    pub fn adopt(&mut self, state: &State) {
        (self.index, self.term, self.known, self.written_ms) = (state.index, state.term, None, 0);
    }

    pub fn apply(&mut self, index: u64, entry: &Entry) {
        if let Some(known) = Reading::of(entry) {
            (self.index, self.term, self.known) = (index, entry.term, known);
            if let Change::Append { wall_ms, .. } = entry.change {
                self.written_ms = wall_ms;
            }
        }
    }

    /// `reports` are those of the peers that are up, each with when it was heard.
    pub fn learn(&mut self, state: &State, reports: impl Iterator<Item = Timed>, now_ms: u64) {
        let end = |(it, _): Timed| (it.last_term, it.last_index);
        for timed in self.furthest.into_iter().chain(reports) {
            if self.furthest.is_none_or(|it| end(it) <= end(timed)) {
                self.furthest = Some(timed);
            }
            let theirs = reading(timed);
            let is_later =
                |it: Reading| theirs.wall_ms(now_ms).saturating_sub(it.wall_ms(now_ms)) > MARGIN_MS;
            if self.is_covered(state, timed.0) && self.known.is_none_or(is_later) {
                self.known = Some(theirs);
            }
        }
    }

    /// Whether the journal is as it is here at some entry of the report.
    fn is_covered(&self, state: &State, report: ClockReport) -> bool {
        let ClockReport { first_index, is_first_applied, last_index, last_term, .. } = report;
        // What a peer has not applied may be of a leader whose entries were superseded.
        let is_same_log = [self.term, state.term].contains(&last_term);
        (is_first_applied && (self.index..=state.index).contains(&first_index))
            || (is_same_log && (first_index..=last_index).contains(&self.index))
    }

    /// The report goes on to the end of the log, since a node whose disk hangs applies nothing more, and may
    /// still be the only one that knows.
    pub fn renew_report(&mut self, state: &State, entries: &Entries, now_ms: u64) {
        let unapplied = (state.index + 1..=entries.last_index()).map(|it| entries.get(it));
        self.own = report(self.known, state, unapplied, now_ms).map(|it| (it, now_ms));
    }

    pub fn report(&self, now_ms: u64) -> Option<ClockReport> {
        self.own.map(|own| ClockReport { wall_ms: reading(own).wall_ms(now_ms), ..own.0 })
    }

    /// It is never before the journal's last write. A broker would store that as a clock that was set back, and
    /// a later one with only its own clock would count the difference as time that has passed.
    pub fn inherited(&self, now_ms: u64) -> InheritedClock {
        let wall_ms = |it: Reading| it.wall_ms(now_ms).max(self.written_ms);
        match (self.known, self.furthest.map(reading)) {
            (Some(known), _) => InheritedClock::Known(wall_ms(known)),
            (None, Some(other)) => InheritedClock::AtMost(wall_ms(other)),
            (None, None) => InheritedClock::Unknown,
        }
    }
}

/// Covers the first run of entries for which the reading is known.
fn report<'a>(
    known: Option<Reading>,
    state: &State,
    unapplied: impl Iterator<Item = &'a Entry>,
    now_ms: u64,
) -> Option<ClockReport> {
    let begin = |reading: Reading, index, term| ClockReport {
        wall_ms: reading.wall_ms(now_ms),
        first_index: index,
        is_first_applied: index == state.index,
        last_index: index,
        last_term: term,
    };
    let mut report = known.map(|it| begin(it, state.index, state.term));
    for (index, entry) in (state.index + 1..).zip(unapplied) {
        match (&mut report, Reading::of(entry)) {
            (None, reading) => report = reading.flatten().map(|it| begin(it, index, entry.term)),
            (Some(_), Some(None)) => break,
            (Some(report), reading) => {
                let wall_ms = reading.flatten().map_or(u64::MAX, |it| it.wall_ms(now_ms));
                report.wall_ms = report.wall_ms.min(wall_ms);
                (report.last_index, report.last_term) = (index, entry.term);
            }
        }
    }
    report
}

#[cfg(test)]
mod tests {
    use InheritedClock::{AtMost, Known, Unknown};

    use super::*;

    fn state(index: u64) -> State {
        State { index, term: 2, ..State::default() }
    }

    fn batch(wall_ms: u64, arrived_ms: Option<u64>) -> Entry {
        let change =
            Change::Append { file: FileKind::Journal.file(1), len: 0, checksum: 0, wall_ms };
        Entry { term: 2, change, payload: Vec::new(), arrived_ms }
    }

    fn peer(first_index: u64, last_index: u64, last_term: u64, wall_ms: u64) -> ClockReport {
        ClockReport { wall_ms, first_index, is_first_applied: true, last_index, last_term }
    }

    fn hear(clock: &mut Clock, index: u64, report: ClockReport) -> InheritedClock {
        clock.learn(&state(index), [(report, 0)].into_iter(), 0);
        clock.inherited(0)
    }

    #[test]
    fn a_report_has_the_least_reading_up_to_an_entry_whose_arrival_is_unknown() {
        let log = [batch(3_000, Some(10)), batch(9_000, Some(20)), batch(0, None)];
        let known = Reading { wall_ms: 5_000, at_ms: 0 };
        assert_eq!(report(Some(known), &state(7), log.iter(), 100), Some(peer(7, 9, 2, 3_090)));
        let unapplied = ClockReport { is_first_applied: false, ..peer(8, 9, 2, 3_090) };
        assert_eq!(report(None, &state(7), log.iter(), 100), Some(unapplied));
    }

    #[test]
    fn only_a_report_that_covers_the_same_journal_is_relied_on() {
        let after_restart = |report| hear(&mut Clock::new(&state(10)), 10, report);
        assert_eq!(Clock::new(&state(10)).inherited(0), Unknown);
        assert_eq!(after_restart(peer(10, 12, 3, 500)), Known(500));
        assert_eq!(after_restart(peer(8, 12, 2, 500)), Known(500));
        assert_eq!(after_restart(peer(8, 9, 2, 500)), AtMost(500));
        assert_eq!(after_restart(peer(8, 12, 1, 500)), AtMost(500));
    }

    #[test]
    fn a_report_outlasts_its_peer() {
        let mut clock = Clock::new(&state(10));
        hear(&mut clock, 10, peer(10, 11, 2, 500));
        clock.apply(11, &batch(100, None));
        clock.learn(&state(11), [].into_iter(), 50);
        assert_eq!(clock.inherited(50), Known(550));
    }

    #[test]
    fn a_report_counts_for_no_less_than_the_last_write() {
        let mut clock = Clock::new(&state(10));
        clock.apply(11, &batch(800, None));
        assert_eq!(hear(&mut clock, 11, peer(8, 9, 2, 500)), AtMost(800));
        assert_eq!(clock.inherited(400), AtMost(900));
    }

    #[test]
    fn a_peer_corrects_the_reading_of_an_entry_that_came_late() {
        let mut clock = Clock::new(&state(10));
        clock.apply(11, &batch(5_000, Some(0)));
        assert_eq!(hear(&mut clock, 11, peer(11, 11, 2, 5_001)), Known(5_000));
        assert_eq!(hear(&mut clock, 11, peer(11, 11, 2, 60_000)), Known(60_000));
        assert_eq!(hear(&mut clock, 11, peer(11, 11, 2, 5_000)), Known(60_000));
    }
}
