//! SIGTERM and SIGINT stop the broker, and SIGHUP reloads its certificates.

use std::sync::Arc;
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;
use tracing::{info, warn};

use crate::host::Stopper;
use crate::tls::Tls;

pub(super) fn handle(stopper: Stopper, tls: Option<Arc<Tls>>) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in &mut signals {
            if signal == SIGHUP {
                reload(tls.as_deref());
            } else {
                info!("{}: closing connections", signal_name(signal).unwrap_or("signal"));
                stopper.stop();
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
