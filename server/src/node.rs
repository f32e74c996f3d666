//! One broker with its listeners, its data directory and its HTTP server, whether in a process of
//! its own or embedded in a test.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use leveret_core::Config;
use leveret_core::manage::{Definition, Request};

use crate::control::{Control, Outcome};
use crate::disk::DataDirectory;
use crate::host::{
    Endpoint, FlightOptions, Host, HostError, HostOptions, IoThreads, RecordingOptions, Stopper,
};
use crate::host_stats::{BoundAddress, HostStats, Protocol};
use crate::login::Logins;
use crate::proxy::Proxies;
#[cfg(feature = "http")]
use {
    crate::definitions::{self, Report, last_import},
    crate::http,
    leveret_core::manage::{Answer, Setting, VhostSpec},
    std::collections::BTreeMap,
    tracing::{info, warn},
};

/// What to start.
pub(crate) struct Plan {
    pub config: Config,
    pub endpoints: Vec<(Protocol, Endpoint)>,
    /// Given exactly if `config` has storage.
    pub data_dir: Option<PathBuf>,
    /// AMQP clients beyond this many are refused.
    pub max_connections: usize,
    /// Those that AMQP clients come through, and those that HTTP clients do.
    pub proxies: Proxies,
    pub http_proxies: Proxies,
    pub logins: Logins,
    pub io_threads: IoThreads,
    /// Called when heavy traffic has ended.
    pub on_lull: fn(),
    /// Where to record.
    pub recording: Option<RecordingOptions>,
    /// Given if the flight recorder is on.
    pub flight: Option<FlightOptions>,
    /// Given if any endpoint needs it.
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<crate::tls::Tls>>,
    #[cfg(feature = "http")]
    pub definitions: Option<definitions::Parsed>,
}

impl Plan {
    pub fn new(config: Config, endpoints: Vec<(Protocol, Endpoint)>) -> Self {
        #[cfg(feature = "http")]
        let config = {
            let mut config = config;
            config.settings.push(last_import::empty_record());
            config
        };
        Self {
            config,
            endpoints,
            data_dir: None,
            max_connections: usize::MAX,
            proxies: Proxies::default(),
            http_proxies: Proxies::default(),
            logins: Logins::default(),
            io_threads: IoThreads::default(),
            on_lull: || (),
            recording: None,
            flight: None,
            #[cfg(feature = "tls")]
            tls: None,
            #[cfg(feature = "http")]
            definitions: None,
        }
    }

    /// What a reset goes back to.
    pub fn definitions(&self) -> Vec<Definition> {
        #[cfg(feature = "http")]
        if let Some(parsed) = self.definitions.as_ref().filter(|_| self.config.test_controls) {
            let vhosts = self.config.vhosts.iter().cloned();
            let vhosts =
                vhosts.map(|name| Setting::Vhost(VhostSpec { name, ..Default::default() }));
            let first = vhosts.chain(self.config.settings.clone()).map(Definition::Setting);
            return parsed.clone().prepare_start(&first.collect::<Vec<_>>()).0;
        }
        Vec::new()
    }
}

/// Dropping it ends all its threads and closes all its descriptors.
pub(crate) struct Node {
    // First, so that requests over HTTP have their answers before that thread is joined.
    host: Host,
    #[cfg(feature = "http")]
    _http: Option<http::Server>,
    #[cfg(feature = "http")]
    definitions: Option<definitions::Parsed>,
    directory: Option<Arc<DataDirectory>>,
    pub host_stats: Arc<HostStats>,
}

impl Node {
    /// Takes the ports and the directory. Clients can connect, and wait until [`run`](Self::run).
    pub fn open(plan: Plan) -> anyhow::Result<Self> {
        let mut listeners = Vec::new();
        for (protocol, endpoint) in &plan.endpoints {
            listeners.extend(endpoint.bind(*protocol)?);
        }
        let directory =
            plan.data_dir.as_deref().map(DataDirectory::create).transpose()?.map(Arc::new);
        let host_stats = Arc::new(HostStats::new(
            listeners
                .iter()
                .map(|it| BoundAddress { protocol: it.protocol, address: it.address })
                .collect(),
            directory.as_ref().map(|directory| directory.path().into()),
            plan.max_connections,
        ));
        host_stats.set_max_message_bytes(plan.config.max_message_bytes);
        let host = Host::new(HostOptions {
            config: plan.config.clone(),
            directory: directory.clone(),
            listeners: listeners.extract_if(.., |it| !it.protocol.is_http()).collect(),
            proxies: plan.proxies.clone(),
            logins: plan.logins.clone(),
            io_threads: plan.io_threads,
            on_lull: plan.on_lull,
            host_stats: host_stats.clone(),
            recording: plan.recording.clone(),
            flight: plan.flight.clone(),
            #[cfg(feature = "tls")]
            tls: plan.tls.clone(),
        })
        .context("cannot start")?;
        Ok(Self {
            #[cfg(feature = "http")]
            _http: (!listeners.is_empty())
                .then(|| {
                    let options = http_options(&plan, listeners, &host, directory.clone());
                    http::start(options, host.control(), host_stats.clone())
                })
                .transpose()
                .context("cannot start HTTP")?,
            #[cfg(feature = "http")]
            definitions: plan.definitions,
            host,
            directory,
            host_stats,
        })
    }

    pub fn stopper(&self) -> Stopper {
        self.host.stopper()
    }

    pub fn control(&self) -> Control {
        self.host.control()
    }

    /// Recovers the data and imports the definitions. Says `false` if it was stopped on the way.
    pub fn prepare(&mut self) -> anyhow::Result<bool> {
        self.host.recover().map_err(|error| self.explain(error))?;
        #[cfg(feature = "http")]
        self.import_own_definitions()?;
        // Before anyone is told that the broker is ready.
        self.host.control().note_started();
        Ok(!self.host.is_stopping())
    }

    #[cfg(feature = "http")]
    fn import_own_definitions(&mut self) -> anyhow::Result<()> {
        let Some(parsed) = self.definitions.take() else { return Ok(()) };
        let outcome = self.import(|existing| parsed.prepare_start(existing));
        let Some((imported, report)) = outcome.context("cannot import the definitions")? else {
            return Ok(());
        };
        info!("imported {}", definitions::summary(imported));
        // The core's sentences hold names as they are.
        report.skipped.sentences().iter().for_each(|it| warn!("skipped a definition: {it:?}"));
        report.notes.sentences().iter().for_each(|it| warn!("definitions: {it}"));
        Ok(())
    }

    /// Imports what `prepare` makes of the broker's own definitions, and returns how many there were of
    /// each kind. `None` means that it was stopped first.
    #[cfg(feature = "http")]
    pub fn import(
        &mut self,
        prepare: impl FnOnce(&[Definition]) -> (Vec<Definition>, Report),
    ) -> anyhow::Result<Option<(BTreeMap<&'static str, u64>, Report)>> {
        let Some(Ok(Answer::Definitions(existing))) = self.call(Request::Export { vhost: None })?
        else {
            anyhow::ensure!(self.host.is_stopping(), "cannot read the broker's definitions");
            return Ok(None);
        };
        let (all, mut report) = prepare(&existing);
        drop(existing);
        let Some(outcome) = self.call(Request::Import(all))? else { return Ok(None) };
        Ok(Some((report.complete(outcome?), report)))
    }

    /// Asks the core before any client is served. `None` means that it was stopped first.
    pub fn call(&mut self, request: Request) -> anyhow::Result<Option<Outcome>> {
        self.host.call(request).map_err(|error| self.explain(error))
    }

    /// Serves until a [`Stopper`] is used and every connection has closed.
    pub fn run(mut self) -> anyhow::Result<()> {
        self.host.serve().map_err(|error| self.explain(error))
    }

    fn explain(&self, error: HostError) -> anyhow::Error {
        match (error, &self.directory) {
            (HostError::Core(failure), Some(directory)) => directory.explain(&failure),
            (error, _) => error.into(),
        }
    }
}

#[cfg(feature = "http")]
fn http_options(
    plan: &Plan,
    listeners: Vec<crate::host::Listener>,
    host: &Host,
    directory: Option<Arc<DataDirectory>>,
) -> http::Options {
    let listeners = listeners.into_iter().map(|listener| http::Listener {
        #[cfg(feature = "tls")]
        tls: (plan.tls.as_ref())
            .filter(|_| listener.protocol == Protocol::Https)
            .map(|tls| tls.for_https()),
        has_only_metrics: listener.protocol == Protocol::Metrics,
        proxies: if listener.protocol == Protocol::Metrics {
            Proxies::default()
        } else {
            plan.http_proxies.clone()
        },
        socket: listener.into_std(),
    });
    http::Options {
        listeners: listeners.collect(),
        #[cfg(feature = "tls")]
        tls: plan.tls.clone(),
        loopback_users: plan.config.loopback_users.clone(),
        logins: plan.logins.clone(),
        directory,
        memory_limit_bytes: plan.config.memory_limit_bytes,
        reported_version: plan.config.reported_version.clone(),
        definitions: plan.definitions(),
        flight: host.flight_control(),
    }
}
