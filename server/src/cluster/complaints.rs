//! One line in the log for each node that is set up wrongly, however often it tries again.

use std::mem::{self, Discriminant};
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lru::LruCache;
use tracing::{debug, warn};

use super::transport::Fault;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Within this time a node dials each listed peer, and then has named it better than by its IP.
const DIAL_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Complaints(Mutex<Said>);

struct Said {
    /// Since the last link to that address.
    of_dialed: LruCache<String, Discriminant<Fault>>,
    /// When each first came with a wrong secret, until that is logged.
    of_accepted: LruCache<IpAddr, Option<Instant>>,
}

impl Default for Complaints {
    fn default() -> Self {
        let (of_dialed, of_accepted) = (LruCache::new(REMEMBERED), LruCache::new(REMEMBERED));
        Self(Mutex::new(Said { of_dialed, of_accepted }))
    }
}

impl Complaints {
    pub fn note_dialed(&self, address: &str, fault: Option<&Fault>) {
        let of_dialed = &mut self.said().of_dialed;
        match fault {
            None => _ = of_dialed.pop(address),
            // The node itself reports members that are down.
            Some(fault @ Fault::Network(_)) => debug!("the peer {address} {fault}"),
            Some(fault) => {
                let kind = mem::discriminant(fault);
                if of_dialed.put(address.into(), kind) != Some(kind) {
                    warn!("the peer {address} {fault}");
                }
            }
        }
    }

    /// Scanners and health checks come here too, so only a wrong secret is worth a warning.
    pub fn note_accepted(&self, from: IpAddr, fault: &Fault) {
        debug!("a connection to the cluster's port from {from} failed: {fault:?}");
        if !matches!(fault, Fault::WrongSecret) {
            return;
        }
        let Said { of_dialed, of_accepted } = &mut *self.said();
        let is_known = of_dialed.iter().any(|(_, kind)| *kind == mem::discriminant(fault));
        let since = of_accepted.get_or_insert_mut(from, || Some(Instant::now()));
        if is_known {
            since.iter_mut().for_each(|it| *it = Instant::now());
        } else if since.take_if(|it| it.elapsed() >= DIAL_INTERVAL).is_some() {
            warn!("a node at {from} {fault}");
        }
    }

    fn said(&self) -> MutexGuard<'_, Said> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
