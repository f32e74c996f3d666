//! What the simulator's test programs share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Applies `work` to every item, on one thread for each core. The results keep the items' order.
pub fn map_in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        Vec::from_iter(indexes.map_while(|index| Some((index, work(items.get(index)?)))))
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers = Vec::from_iter((0..cores).map(|_| scope.spawn(take_turns)));
        let joined = workers.into_iter().map(|worker| worker.join());
        joined.flat_map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    results.sort_by_key(|it| it.0);
    results.into_iter().map(|it| it.1).collect()
}
