//! The time for which a cluster's leader knows that no other node serves.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::clock::Clock;

/// Shared by the thread that renews it and by all that write to clients.
#[derive(Clone)]
pub(crate) struct Lease(Arc<Shared>);

struct Shared {
    /// It goes on while the process is frozen or the machine suspended.
    clock: Clock,
    until_ms: AtomicU64,
    /// Held to change `until_ms`, so that no waiter misses that.
    has_ended: Mutex<bool>,
    changed: Condvar,
}

impl Lease {
    /// It is not valid before its first renewal.
    pub(super) fn new(clock: Clock) -> Self {
        let (until_ms, has_ended, changed) = Default::default();
        Self(Arc::new(Shared { clock, until_ms, has_ended, changed }))
    }

    pub fn renew(&self, until_ms: u64) {
        let has_ended = self.lock();
        if !*has_ended {
            self.0.until_ms.store(until_ms, Ordering::Release);
            self.0.changed.notify_all();
        }
    }

    /// For good.
    pub fn end(&self) {
        let mut has_ended = self.lock();
        *has_ended = true;
        self.0.until_ms.store(0, Ordering::Release);
        self.0.changed.notify_all();
    }

    /// Blocks until it is valid, or says `false` once it has ended.
    pub fn wait(&self) -> bool {
        if self.is_valid() {
            return true;
        }
        let waits = |has_ended: &mut bool| !*has_ended && !self.is_valid();
        !*self.0.changed.wait_while(self.lock(), waits).unwrap_or_else(PoisonError::into_inner)
    }

    fn is_valid(&self) -> bool {
        self.0.clock.monotonic_ms() < self.0.until_ms.load(Ordering::Acquire)
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.0.has_ended.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn lapsed_lease_holds_a_writer_until_it_is_renewed_or_ends() {
        for is_renewed in [true, false] {
            let clock = Clock::start();
            let lease = Lease::new(clock);
            lease.renew(clock.monotonic_ms());
            assert!(!lease.is_valid());
            let waiter = lease.clone();
            let waiter = thread::spawn(move || waiter.wait());
            if !is_renewed {
                lease.end();
            }
            lease.renew(u64::MAX);
            assert_eq!(waiter.join().unwrap(), is_renewed);
        }
    }
}
