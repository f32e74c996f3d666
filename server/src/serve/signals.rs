//! SIGTERM and SIGINT stop the broker, and a second one hurries it. SIGHUP reloads its settings.

use std::sync::Arc;
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;
use tracing::info;

use super::forced_exit::ForcedExit;
use super::reload::Reload;
use super::running::Running;

pub(super) fn handle(
    running: Arc<dyn Running>,
    forced_exit: ForcedExit,
    mut reload: Reload,
) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut is_stopping = false;
        for signal in &mut signals {
            let name = signal_name(signal).unwrap_or("signal");
            if signal == SIGHUP {
                reload.run(&*running);
            } else if is_stopping {
                info!(
                    "{name}, a second signal: waiting for no client, and only briefly for the disk"
                );
                running.stop_at_once();
                forced_exit.wait_and_exit(|| running.is_recorded());
            } else {
                info!("{name}: closing connections");
                running.stop();
                is_stopping = true;
            }
        }
    })?;
    Ok(())
}
