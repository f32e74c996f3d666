//! Serving as a member of a cluster. The main thread runs a broker whenever this node leads.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, anyhow};
use leveret_core::manage::LiveSettings;
use rustix::fs::Access;
use tracing::info;

use super::running::{Reconfigured, Running, SingleNode};
use super::{announce, heap};
use crate::cluster::{self, Cluster, Door, DoorOptions, Member, Start};
use crate::host::Host;
use crate::host_stats::{HostStats, Protocol};
use crate::http::MemberServer;
use crate::node::{Node, Plan, Resources};
use crate::settings::GeneratedPassword;

/// What the main thread shares with that for signals.
struct Shared {
    cluster: Cluster,
    current: Mutex<Current>,
}

#[derive(Default)]
struct Current {
    broker: Option<SingleNode>,
    /// From the last SIGHUP, for every later broker too.
    live: Option<LiveSettings>,
}

impl Shared {
    fn current(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Running for Shared {
    fn stop(&self) {
        self.cluster.shut_down();
    }

    fn stop_at_once(&self) {
        self.current().broker.iter().for_each(Running::stop_at_once);
    }

    fn is_recorded(&self) -> bool {
        self.current().broker.as_ref().is_none_or(Running::is_recorded)
    }

    fn reconfigure(&self, live: LiveSettings, then: Reconfigured) {
        let mut current = self.current();
        current.live = Some(live.clone());
        match &current.broker {
            Some(broker) => broker.reconfigure(live, then),
            None => then(Ok(())),
        }
    }
}

/// Serves until the node has shut down.
pub(super) fn serve(
    plan: Plan,
    options: cluster::Options,
    generated_password: Option<GeneratedPassword>,
    handle_signals: impl FnOnce(Arc<dyn Running>, &Arc<HostStats>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut resources = plan.acquire()?;
    let host_stats = resources.host_stats.clone();
    let directory = resources.directory.clone().expect("a member has a data directory");
    check_recordings(&plan)?;
    announce::start(&plan.config, &host_stats);
    if let Some(password) = generated_password {
        let (user, path) = (&password.user, &password.path);
        password.save()?;
        info!("if the cluster is new, its first user is {user:?}, with the password in {path:?}");
    }

    let listeners = resources.take_listeners(|it| it == Protocol::Cluster);
    let (member, passed_on) =
        Member::start(options, listeners, &directory, &host_stats, plan.recording.as_ref())
            .context("cannot start the cluster's threads")?;
    let cluster = member.cluster.clone();
    let listeners = plan.http_listeners(resources.take_listeners(Protocol::is_http));
    let (logins, websocket) = (&plan.logins, plan.websocket.clone());
    let http = MemberServer::start(listeners, passed_on, &cluster, logins, websocket, &host_stats)
        .context("cannot start HTTP")?;
    let door = Door::open(DoorOptions {
        listeners: resources.take_listeners(|_| true),
        cluster: cluster.clone(),
        proxies: plan.proxies.clone(),
        tls: plan.tls.clone(),
        handshake_timeout_ms: plan.config.handshake_timeout_ms,
        max_connections: plan.max_connections,
    })
    .context("cannot accept clients")?;
    let shared = Arc::new(Shared { cluster, current: Mutex::default() });
    handle_signals(shared.clone(), &host_stats)?;

    // The other nodes may be started only after this one, so it does not wait for a leader.
    if member.await_log() {
        announce::ready(&host_stats);
    }
    // A follower has no broker to notice a lull, and so to give free memory back.
    while let Some(start) = member.next_run(heap::trim) {
        let outcome = lead(&plan, &resources, &shared, &http, start);
        host_stats.note_broker_ended();
        heap::trim();
        outcome?;
    }
    member.finish().map_err(|failure| anyhow!("data directory {directory}: {failure}"))?;
    drop((door, http));
    info!("stopped");
    Ok(())
}

/// Runs one broker until the node stops or drops it.
fn lead(
    plan: &Plan,
    resources: &Resources,
    shared: &Shared,
    http: &MemberServer,
    Start { run, seat, is_first }: Start,
) -> anyhow::Result<()> {
    let began = Instant::now();
    let mut current = shared.current();
    let mut options = plan.host_options(Vec::new(), resources);
    if let Some(live) = current.live.clone() {
        options.config = options.config.with_live_settings(live);
    }
    let host = Host::on_seat(options, seat).context("cannot start the broker")?;
    current.broker = Some(SingleNode { stopper: host.stopper(), control: host.control() });
    drop(current);

    let mut options = plan.http_options(&host, resources);
    options.run = Some(run.clone());
    let api = http.mount(options, host.control());
    let definitions = plan.definitions.as_ref().filter(|_| is_first).cloned();
    let mut node = Node::of_leader(host, definitions, resources);
    let outcome = node.prepare().and_then(|is_ready| {
        if is_ready {
            announce::logins(&plan.config, &mut node)?;
            info!("the broker serves here, after {} ms of recovery", began.elapsed().as_millis());
            run.note_ready();
        }
        node.run()
    });
    node.hang_up();
    drop(api);
    shared.current().broker = None;
    outcome.context(
        "this node's broker has failed, and another member takes over if it can; if this node's \
         disk is the cause, put that right or empty the data directory, and start again",
    )?;
    run.note_stopped();
    Ok(())
}

/// A broker would find this only at a failover, which is the worst time.
fn check_recordings(plan: &Plan) -> anyhow::Result<()> {
    let of_recording = plan.recording.as_ref().and_then(|it| it.path.parent());
    let of_flight = plan.flight.as_ref().map(|it| &*it.directory);
    [of_recording, of_flight].into_iter().flatten().try_for_each(|directory: &Path| {
        // With the dot, a path that is no directory fails too.
        rustix::fs::access(directory.join("."), Access::WRITE_OK)
            .with_context(|| format!("cannot leave a recording in {directory:?}"))
    })
}
