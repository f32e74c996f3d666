//! Serving as a process of its own: the log, signals and the limit on open files.

mod announce;
mod forced_exit;
mod heap;
mod log;
#[cfg(feature = "cluster")]
mod member;
mod reload;
mod running;
mod signals;

use std::sync::Arc;

use anyhow::{Context, ensure};
use tracing::{error, info, warn};

use self::forced_exit::ForcedExit;
use self::log::Log;
use self::reload::Reload;
use self::running::{Running, SingleNode};
use crate::host_stats::HostStats;
use crate::node::{Node, Plan};
use crate::oauth::Oauth;
use crate::settings::{Args, LogFormat, Resolved};
use crate::{disk, http};

/// Descriptors that clients cannot have, besides those of the disk threads and of HTTP.
const RESERVED_DESCRIPTORS: u64 = 256;

/// Serves until SIGTERM or SIGINT.
pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    heap::tune();
    let resolved = args.resolve()?;
    let settings = &resolved.settings;
    let log = log::start(settings.log_format, settings.log_level());
    let _flush_on_exit = FinishOnDrop(&log);
    resolved.warnings.iter().for_each(|warning| warn!("{warning}"));
    serve(args, &resolved, &log).inspect_err(|error| {
        // Whoever collects JSON would drop the plain line that follows.
        if matches!(settings.log_format, LogFormat::Json) {
            error!("{error:#}");
        }
    })
}

/// The thread for signals holds the log too, and never lets go.
struct FinishOnDrop<'a>(&'a Log);

impl Drop for FinishOnDrop<'_> {
    fn drop(&mut self) {
        self.0.finish();
    }
}

fn serve(args: &Args, resolved: &Resolved, log: &Log) -> anyhow::Result<()> {
    let (mut plan, generated_password) = resolved.settings.plan()?;
    if let Some(options) = resolved.settings.oauth()? {
        plan.logins.tokens = Some(Arc::new(Oauth::start(options)?));
    }
    plan.max_connections = raise_connection_limit(&plan)?;
    plan.on_lull = heap::trim;
    let (config, tls) = (plan.config.clone(), plan.tls.clone());
    let handle_signals = |running: Arc<dyn Running>, host_stats: &Arc<HostStats>| {
        let forced_exit = ForcedExit { host_stats: host_stats.clone(), log: log.clone() };
        let reload = Reload {
            args: args.clone(),
            values: resolved.values(),
            tls,
            log: log.clone(),
            host_stats: host_stats.clone(),
        };
        signals::handle(running, forced_exit, reload).context("cannot handle signals")
    };
    #[cfg(feature = "cluster")]
    if let Some(options) = plan.cluster.take() {
        return member::serve(plan, options, generated_password, handle_signals);
    }
    let mut node = Node::open(plan)?;
    announce::start(&config, &node.host_stats);
    if let Some(password) = generated_password {
        let (user, path) = (&password.user, &password.path);
        password.save()?;
        info!("the first user is {user:?}, with a random password that is in {path:?}");
    }
    let running = SingleNode { stopper: node.stopper(), control: node.control() };
    handle_signals(Arc::new(running), &node.host_stats)?;
    if node.prepare()? {
        announce::logins(&config, &mut node)?;
        announce::ready(&node.host_stats);
    }
    let host_stats = node.host_stats.clone();
    let result = node.run();
    drop(node);
    announce::chaos_summary(&config, &host_stats);
    result?;
    info!("stopped");
    Ok(())
}

/// Raises the limit on open files as far as is allowed, and returns the clients' share of it.
fn raise_connection_limit(plan: &Plan) -> anyhow::Result<usize> {
    let limit =
        rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let mut others = RESERVED_DESCRIPTORS.min(limit / 4);
    if plan.data_dir.is_some() {
        others += disk::MAX_DESCRIPTORS;
    }
    if plan.endpoints.iter().any(|(protocol, _)| protocol.is_http()) {
        others += (http::MAX_CONNECTIONS as u64).min(limit / 4);
    }
    #[cfg(feature = "cluster")]
    if plan.cluster.is_some() {
        // Each request over HTTP may have a stream to the leader, or come from a follower.
        others += (crate::cluster::MAX_DESCRIPTORS + http::MAX_CONNECTIONS as u64).min(limit / 4);
    }
    ensure!(limit > others, "a limit of {limit} open files is too low; raise it with `ulimit -n`");
    Ok((limit - others).try_into().unwrap_or(usize::MAX))
}
