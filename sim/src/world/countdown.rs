//! A fault that waits for a number of disk requests.

#[derive(Debug)]
pub(super) struct Countdown<T> {
    /// How many requests must pass before it happens.
    after: u16,
    fault: T,
}

impl<T> Countdown<T> {
    pub fn new(after: u16, fault: T) -> Self {
        Self { after, fault }
    }

    /// Counts one request for each of them, and takes out the first whose turn it is.
    pub fn tick(all: &mut Vec<Self>) -> Option<T> {
        let due = all.iter().position(|it| it.after == 0).map(|at| all.remove(at));
        all.iter_mut().for_each(|it| it.after = it.after.saturating_sub(1));
        due.map(|it| it.fault)
    }
}
