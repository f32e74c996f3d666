//! How many I/O threads to start, and which sockets to leave with the event loop.

/// About so many keep the core busy with clients that write one message at a time.
const MAX_BY_DEFAULT: usize = 8;
/// Passing through a thread adds two wake-ups and two copies, which a few clients gain nothing by.
const OWN_SOCKETS_BY_DEFAULT: usize = 8;
/// Two cores are better left to the loop and its clients, until a message to everyone takes the loop over 10 ms.
const OWN_SOCKETS_ON_TWO_CORES: usize = 1024;

/// A thread's two descriptors come out of a reserve, which is small if the limit on open files is.
const OPEN_FILES_PER_THREAD: u64 = 32;

/// The default is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct IoThreads {
    pub count: usize,
    /// The loop serves a new socket itself while it has fewer than so many.
    own_sockets: usize,
    /// The same, for a new one with TLS.
    own_tls_sockets: usize,
}

impl IoThreads {
    /// They serve every socket.
    pub fn exactly(count: usize) -> Self {
        Self { count, ..Self::default() }
    }

    /// One core is left to the loop, unless that leaves a single thread, which would only move its work elsewhere.
    pub fn for_machine(cores: usize, max_open_files: u64) -> Self {
        let by_files = (max_open_files / OPEN_FILES_PER_THREAD).min(MAX_BY_DEFAULT as u64) as usize;
        match (cores, by_files) {
            (..2, _) | (_, ..2) => Self::default(),
            (2, _) => Self {
                count: 2,
                own_sockets: OWN_SOCKETS_ON_TWO_CORES,
                own_tls_sockets: OWN_SOCKETS_ON_TWO_CORES,
            },
            _ => Self {
                count: by_files.min(cores - 1),
                own_sockets: OWN_SOCKETS_BY_DEFAULT,
                own_tls_sockets: 0,
            },
        }
    }

    /// Most brokers then never need them, so they start with their first socket.
    pub(super) fn are_for_a_crowd(self) -> bool {
        self.own_tls_sockets > 0
    }

    /// Whether a new socket goes to a thread, if the loop has `own_sockets` already.
    pub(super) fn take(self, is_plain: bool, own_sockets: usize) -> bool {
        self.count > 0
            && own_sockets >= if is_plain { self.own_sockets } else { self.own_tls_sockets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_follows_the_cores_as_far_as_descriptors_allow() {
        let counts = [1, 2, 3, 4, 9, 64].map(|it| IoThreads::for_machine(it, 1024).count);
        assert_eq!(counts, [0, 2, 2, 3, 8, 8]);
        assert_eq!([16, 128].map(|it| IoThreads::for_machine(64, it).count), [0, 4]);
    }

    #[test]
    fn loop_keeps_a_few_plain_sockets_unless_a_count_is_given() {
        let by_default = IoThreads::for_machine(4, 1024);
        assert!(!by_default.take(true, 7) && by_default.take(true, 8) && by_default.take(false, 0));
        assert!(IoThreads::exactly(1).take(true, 0) && !IoThreads::exactly(0).take(false, 99));
    }

    #[test]
    fn two_cores_use_threads_only_for_a_crowd() {
        let it = IoThreads::for_machine(2, 100_000);
        assert!([true, false].iter().all(|&plain| !it.take(plain, 1023) && it.take(plain, 1024)));
    }
}
