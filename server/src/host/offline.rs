//! A host without sockets, for a broker that only checks or repairs its directory.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::ensure;
use leveret_core::{Action, Broker, Config, DiskReply, Event, Input, StartMode, StorageConfig};

use super::clock::Clock;
use crate::disk::{DataDirectory, Disk};

/// Runs a broker in `mode` until it stops by itself, and returns its log.
pub(crate) fn run_offline(
    directory: &Arc<DataDirectory>,
    mode: StartMode,
) -> anyhow::Result<Vec<Event>> {
    let mut config = Config::default();
    // Neither a check nor a repair may make a login.
    config.users.clear();
    config.storage.insert(StorageConfig::default()).mode = mode;
    let mut broker = Broker::new(config, super::random_seed()?);
    let (sender, replies) = mpsc::channel();
    let disk = Disk::start(directory, None, move |id, reply| _ = sender.send((id, reply)))?;
    let clock = Clock::start();
    let mut log = Vec::new();
    loop {
        while let Some(action) = broker.poll_action() {
            match action {
                Action::Disk { id, request } => disk.ask(id, request),
                Action::Log(event) => log.push(event),
                Action::Failed(failure) => return Err(directory.explain(&failure)),
                Action::Stopped => return Ok(log),
                unknown => unreachable!("a broker without clients asked for {unknown:?}"),
            }
        }
        let wait_ms = broker.deadline().unwrap_or(u64::MAX).saturating_sub(clock.monotonic_ms());
        let input = match replies.recv_timeout(Duration::from_millis(wait_ms)) {
            Ok((id, reply)) => {
                // A serving broker waits for free space, but a command must end with an error.
                ensure!(reply != DiskReply::Full, "{directory} is full; make room and try again");
                Input::Disk { id, reply }
            }
            Err(_) => Input::Tick,
        };
        broker.handle(clock.now(), input);
    }
}
