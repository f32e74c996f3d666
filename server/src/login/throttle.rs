//! Slowing down the logins from an address at which many have failed. None is refused for that.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use lru::LruCache;

/// A person may mistype so often without a wait.
const FREE_FAILURES: u32 = 3;
/// It doubles with each further failure.
const FIRST_DELAY: Duration = Duration::from_millis(100);
/// An address starts afresh once none has failed there for this long.
const MEMORY: Duration = Duration::from_secs(300);
const MAX_REMEMBERED: NonZero<usize> = NonZero::new(16_384).unwrap();

#[derive(Default)]
pub(super) struct Throttle {
    max_delay: Duration,
    history: Mutex<History>,
}

struct History {
    /// How many, and when the last was.
    failures: LruCache<IpAddr, (u32, Instant)>,
    /// When each user was first let in, or will be. From then on they go on at once, so that one broken
    /// program does not slow its neighbours.
    successes: LruCache<(IpAddr, String), Instant>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            failures: LruCache::sparse(MAX_REMEMBERED),
            successes: LruCache::sparse(MAX_REMEMBERED),
        }
    }
}

impl Throttle {
    pub fn new(max_delay: Duration) -> Self {
        Self { max_delay, history: Mutex::default() }
    }

    /// Returns how long the refusal should wait.
    pub fn fail(&self, from: IpAddr) -> Duration {
        self.note(from, None, Instant::now())
    }

    /// Returns how long the acceptance should wait. If only refusals did, a guesser would not.
    pub fn succeed(&self, from: IpAddr, user: &str) -> Duration {
        self.note(from, Some(user), Instant::now())
    }

    fn note(&self, from: IpAddr, accepted_user: Option<&str>, now: Instant) -> Duration {
        let (from, mut history) =
            (network(from), self.history.lock().unwrap_or_else(PoisonError::into_inner));
        let recent = history.failures.peek(&from).filter(|(_, last)| now - *last < MEMORY);
        let earlier = recent.map_or(0, |(count, _)| *count);
        let delay = earlier.checked_sub(FREE_FAILURES).map_or(Duration::ZERO, |doublings| {
            self.max_delay.min(FIRST_DELAY * (1 << doublings.min(16)))
        });
        let Some(user) = accepted_user else {
            history.failures.put(from, (earlier.saturating_add(1), now));
            return delay;
        };
        history
            .successes
            .get_or_insert((from, user.into()), || now + delay)
            .saturating_duration_since(now)
    }
}

/// One machine has a whole IPv6 network to choose from.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(it) => Ipv6Addr::from_bits(it.to_bits() >> 64 << 64).into(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_doubles_for_strangers_at_the_address_and_is_forgotten() {
        let (throttle, start) = (Throttle::new(Duration::from_secs(1)), Instant::now());
        let delay_ms = |from: &str, user, after_s| {
            let now = start + Duration::from_secs(after_s);
            throttle.note(from.parse().unwrap(), user, now).as_millis()
        };
        assert_eq!(delay_ms("2001:db8::1", Some("app"), 0), 0);
        let delays = [(); 9].map(|()| delay_ms("2001:db8::2", None, 0));
        assert_eq!(delays, [0, 0, 0, 100, 200, 400, 800, 1000, 1000]);
        assert_eq!(delay_ms("2001:db8::1", Some("app"), 1), 0);
        assert_eq!(delay_ms("2001:db8::1", Some("ann"), 1), 1000);
        assert_eq!([1, 2].map(|after_s| delay_ms("2001:db8::1", Some("ann"), after_s)), [1000, 0]);
        assert_eq!(delay_ms("2001:db8:1::1", None, 1), 0);
        assert_eq!(delay_ms("2001:db8::2", None, 300), 0);
    }
}
