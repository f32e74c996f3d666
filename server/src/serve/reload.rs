//! What SIGHUP does: it reads the settings and the certificates again, and applies what can change.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_core::manage::{Change, Refusal};
use tracing::{info, warn};

use super::log::Log;
use super::running::Running;
use crate::host_stats::HostStats;
use crate::settings::{Args, LIVE_KEYS};
use crate::tls::Tls;

pub(super) struct Reload {
    pub args: Args,
    /// Each setting as it is in effect, as text.
    pub values: BTreeMap<String, Vec<String>>,
    pub tls: Option<Arc<Tls>>,
    pub log: Log,
    pub host_stats: Arc<HostStats>,
}

impl Reload {
    /// It does not wait for the core, so that the next signal is heard.
    pub fn run(&mut self, running: &dyn Running) {
        if let Err(error) = self.apply_settings(running) {
            warn!("SIGHUP: the old settings stay in effect: {error:#}");
        }
        match self.tls.as_deref().map(Tls::reload) {
            None => {}
            Some(Ok(())) => info!("SIGHUP: certificates reloaded"),
            Some(Err(error)) => warn!("SIGHUP: the old certificates stay in use: {error:#}"),
        }
    }

    fn apply_settings(&mut self, running: &dyn Running) -> anyhow::Result<()> {
        let resolved = self.args.resolve()?;
        let live = resolved.settings.live_settings()?;
        let changed = resolved.values().into_iter().filter(|(key, new)| self.values[key] != *new);
        let (applied, fixed): (BTreeMap<_, _>, BTreeMap<_, _>) =
            changed.partition(|(key, _)| LIVE_KEYS.contains(&&**key));
        let keys = |it: &BTreeMap<String, _>| Vec::from_iter(it.keys().cloned()).join(", ");
        // The log shows this change under the old level or the new, whichever shows more.
        let (log, level) = (self.log.clone(), resolved.settings.log_level());
        log.show_at_least(level);
        if !fixed.is_empty() {
            warn!("SIGHUP: these settings change only at a restart: {}", keys(&fixed));
        }
        let change =
            applied.iter().fold(Change::new("settings.reloaded"), |change, (key, values)| {
                change.text(key, &values.join(","))
            });
        let (host_stats, applied_keys) = (self.host_stats.clone(), keys(&applied));
        host_stats.set_max_message_bytes(live.max_message_bytes);
        self.values.extend(applied);
        let then = move |outcome: Result<(), Refusal>| {
            match outcome {
                Ok(()) if applied_keys.is_empty() => {
                    info!("SIGHUP: no setting that can be applied has changed")
                }
                Ok(()) => {
                    host_stats.audit.add_own(change, None);
                    info!("SIGHUP: applied {applied_keys}");
                }
                Err(refusal) => warn!("SIGHUP: the limits stay as they were: {refusal}"),
            }
            log.set_level(level);
        };
        running.reconfigure(live, Box::new(then));
        Ok(())
    }
}
