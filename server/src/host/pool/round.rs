//! Telling when a thread has read from every socket that had input at some moment.

use crate::host::sockets::EVENTS_PER_TURN;

pub(super) struct Round {
    /// Each brings only so many sockets.
    polls_left: usize,
    visits_left: usize,
}

impl Round {
    pub fn over(sockets: usize) -> Self {
        Self { polls_left: sockets / EVENTS_PER_TURN + 1, visits_left: 0 }
    }

    /// Notes a turn that read from the first `visited` of the `ready` sockets. Says whether the round is
    /// over, which it is in time even if new input never stops.
    pub fn note_turn(&mut self, ready: usize, visited: usize) -> bool {
        let unvisited = if self.polls_left > 0 { ready } else { self.visits_left.min(ready) };
        self.polls_left = self.polls_left.saturating_sub(1);
        self.visits_left = unvisited.saturating_sub(visited);
        self.polls_left + self.visits_left == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_ends_when_all_are_polled_and_visited_whatever_comes_later() {
        let mut round = Round::over(EVENTS_PER_TURN + 5);
        let turns = [(9, 9), (10, 4), (500, 5), (500, 1)];
        assert_eq!(
            turns.map(|(ready, it)| round.note_turn(ready, it)),
            [false, false, false, true]
        );
        assert!(Round::over(3).note_turn(0, 0));
    }
}
