//! The wall clock with which a new leader's broker recovers.

/// The wall clock of the last leader, as it would read now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InheritedClock {
    Known(u64),
    /// From a member that lacks the end of the journal, so the clock may have been set back since.
    AtMost(u64),
    Unknown,
}

impl InheritedClock {
    /// What the broker's wall clock is to read on a machine whose own reads `own_ms`. `None` means its own.
    pub fn wall_ms(self, own_ms: u64) -> Option<u64> {
        self.reading_ms().filter(|&ms| matches!(self, Self::Known(_)) || ms < own_ms)
    }

    pub(crate) fn reading_ms(self) -> Option<u64> {
        match self {
            Self::Known(wall_ms) | Self::AtMost(wall_ms) => Some(wall_ms),
            Self::Unknown => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::InheritedClock::{AtMost, Known, Unknown};

    #[test]
    fn an_uncertain_reading_counts_only_if_it_is_the_earlier() {
        let clocks = [Known(9), AtMost(9), AtMost(3), Unknown];
        assert_eq!(clocks.map(|it| it.wall_ms(5)), [Some(9), None, Some(3), None]);
    }
}
