//! SIGTERM and SIGINT stop the broker, and a second one hurries it. SIGHUP reloads its certificates.

use std::sync::Arc;
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;
use tracing::{info, warn};

use super::forced_exit::ForcedExit;
use crate::host::Stopper;
use crate::tls::Tls;

pub(super) fn handle(
    stopper: Stopper,
    forced_exit: ForcedExit,
    tls: Option<Arc<Tls>>,
) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut is_stopping = false;
        for signal in &mut signals {
            let name = signal_name(signal).unwrap_or("signal");
            if signal == SIGHUP {
                reload(tls.as_deref());
            } else if is_stopping {
                info!(
                    "{name}, a second signal: waiting for no client, and only briefly for the disk"
                );
                stopper.stop_at_once();
                forced_exit.wait_and_exit(&stopper);
            } else {
                info!("{name}: closing connections");
                stopper.stop();
                is_stopping = true;
            }
        }
    })?;
    Ok(())
}

fn reload(tls: Option<&Tls>) {
    match tls.map(Tls::reload) {
        None => info!("SIGHUP: there are no certificates to reload"),
        Some(Ok(())) => info!("SIGHUP: certificates reloaded"),
        Some(Err(error)) => warn!("SIGHUP: the old certificates stay in use: {error:#}"),
    }
}
