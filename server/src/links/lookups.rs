//! Looking up the names of hosts.
//!
//! A lookup blocks a thread and cannot be cancelled. So all who want one name at the same time share
//! one, and a name that hangs holds a single thread, however many links have it.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

type Outcome = Result<Vec<SocketAddr>, String>;
type UnderWay = HashMap<String, watch::Receiver<Option<Outcome>>>;

/// No answer is kept, so each attempt finds where a name points now.
#[derive(Clone, Default)]
pub(crate) struct Lookups(Arc<Mutex<UnderWay>>);

impl Lookups {
    pub(super) async fn addresses(&self, host: &str, port: u16) -> Outcome {
        if let Ok(address) = host.parse::<IpAddr>() {
            return Ok(vec![(address, port).into()]);
        }
        let mut answer =
            self.under_way().entry(host.into()).or_insert_with(|| self.begin(host)).clone();
        let outcome = answer.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let mut addresses = outcome.ok_or("the broker is stopping")??;
        addresses.iter_mut().for_each(|it| it.set_port(port));
        Ok(addresses)
    }

    fn begin(&self, host: &str) -> watch::Receiver<Option<Outcome>> {
        let (lookups, host, (sender, answer)) =
            (self.clone(), host.to_owned(), watch::channel(None));
        tokio::task::spawn_blocking(move || {
            let outcome = (&*host, 0).to_socket_addrs().map(Vec::from_iter);
            lookups.under_way().remove(&host);
            sender.send_replace(Some(outcome.map_err(|it| it.to_string())));
        });
        answer
    }

    fn under_way(&self) -> MutexGuard<'_, UnderWay> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
