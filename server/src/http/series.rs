//! The values that one figure has had, as the corners of a line.

/// A value, and when it was sampled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Point {
    pub at_ms: u64,
    pub value: u64,
}

impl Point {
    /// The value on the straight line from this point to a later one.
    pub fn towards(self, next: Self, at_ms: u64) -> f64 {
        let fraction = (at_ms - self.at_ms) as f64 / (next.at_ms - self.at_ms) as f64;
        self.value as f64 + (next.value as f64 - self.value as f64) * fraction
    }
}

/// Oldest first. The figure was constant before the first point, and is after the last.
#[derive(Default)]
pub(super) struct Series(Vec<Point>);

impl Series {
    /// How many points one change can add.
    const POINTS_PER_CHANGE: usize = 2;

    /// Notes a change between two samples in a row.
    pub fn push(&mut self, from: Point, to: Point) {
        self.0.reserve_exact(Self::POINTS_PER_CHANGE);
        if self.0.last() != Some(&from) {
            self.0.push(from);
        }
        self.0.push(to);
    }

    pub fn value_at(&self, at_ms: u64) -> f64 {
        let (before, after) = self.0.split_at(self.0.partition_point(|it| it.at_ms <= at_ms));
        match (before.last(), after.first()) {
            (Some(&before), Some(&after)) => before.towards(after, at_ms),
            (before, after) => before.or(after).map_or(0.0, |it| it.value as f64),
        }
    }

    /// Drops what ended by this time. Says whether a change is left.
    pub fn expire(&mut self, until_ms: u64) -> bool {
        let old = self.0.partition_point(|it| it.at_ms <= until_ms);
        self.0.drain(..old.saturating_sub(1));
        self.0.len() > 1
    }

    /// Fits it into the memory of `max_points`, with room for the next change. The points that bend
    /// the line least go first, so peaks stay. The newest third stays whole.
    pub fn thin(&mut self, max_points: usize) {
        let (wanted, points) = (max_points - Self::POINTS_PER_CHANGE, &mut self.0);
        while points.len() > wanted {
            // No two candidates are neighbours, so removing one does not change another's bend.
            let candidates = (1..points.len() - wanted / 3).step_by(2);
            let mut bends: Vec<_> = candidates.map(|it| (bend(&points[it - 1..]), it)).collect();
            bends.sort_unstable();
            bends.truncate((points.len() - wanted).min(bends.len().div_ceil(2)));
            let mut is_kept = vec![true; points.len()];
            bends.into_iter().for_each(|(_, index)| is_kept[index] = false);
            let mut is_kept = is_kept.into_iter();
            points.retain(|_| is_kept.next() == Some(true));
        }
        points.shrink_to(max_points);
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<Point>()
    }
}

/// In proportion to the area by which the line would be wrong without the second point.
fn bend(points: &[Point]) -> u64 {
    let (before, point, after) = (points[0], points[1], points[2]);
    let error = (before.towards(after, point.at_ms) - point.value as f64).abs();
    (error * (after.at_ms - before.at_ms) as f64) as u64
}
