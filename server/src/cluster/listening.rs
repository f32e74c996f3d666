//! Taking connections from a listener, in a task.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;
use std::{io, mem};

use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tracing::warn;

use crate::host::Listener;

/// How long to wait after `accept` fails. Nothing announces that a descriptor has come free.
const RETRY: Duration = Duration::from_millis(100);

pub(super) struct Listening {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listening {
    /// Call it within a runtime.
    pub fn new(listener: Listener) -> io::Result<Self> {
        Ok(Self { address: listener.address, socket: TcpListener::from_std(listener.into_std())? })
    }

    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        let mut has_warned = false;
        loop {
            match self.socket.accept().await {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !mem::replace(&mut has_warned, true) {
                        warn!("cannot accept on {}: {error}; new clients must wait", self.address);
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }
}
