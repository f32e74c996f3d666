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
    Endpoint, FlightOptions, Host, HostError, HostOptions, IoThreads, Listener, RecordingOptions,
    Stopper,
};
use crate::host_stats::{BoundAddress, HostStats, Protocol};
use crate::login::Logins;
use crate::proxy::Proxies;
#[cfg(feature = "http")]
use {
    crate::definitions::{self, Report, last_import},
    crate::http,
    crate::links::{self, BrokerName, Sealer},
    leveret_core::manage::{Answer, Setting, SettingKind, VhostSpec},
    std::collections::BTreeMap,
    tracing::{info, warn},
};

/// What to start.
pub(crate) struct Plan {
    pub config: Config,
    pub endpoints: Vec<(Protocol, Endpoint)>,
    /// Given exactly if `config` has storage.
    pub data_dir: Option<PathBuf>,
    /// AMQP and MQTT clients beyond this many are refused.
    pub max_connections: usize,
    /// Those that AMQP and MQTT clients come through, and those that HTTP clients do.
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
    #[cfg(feature = "http")]
    pub links: links::Options,
    #[cfg(feature = "http")]
    pub websocket: http::websocket::Options,
    /// Given for a member of a cluster.
    #[cfg(feature = "cluster")]
    pub cluster: Option<crate::cluster::Options>,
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
            #[cfg(feature = "http")]
            links: links::Options::default(),
            #[cfg(feature = "http")]
            websocket: Default::default(),
            #[cfg(feature = "cluster")]
            cluster: None,
        }
    }

    /// What a generated password is made of, where all nodes must generate the same.
    pub fn password_seed(&self) -> Option<[u8; 32]> {
        #[cfg(feature = "cluster")]
        if let Some(options) = &self.cluster {
            return Some(options.secret.derive("first password"));
        }
        None
    }

    /// Takes the ports and the directory.
    pub fn acquire(&self) -> anyhow::Result<Resources> {
        let mut listeners = Vec::new();
        for (protocol, endpoint) in &self.endpoints {
            listeners.extend(endpoint.bind(*protocol)?);
        }
        let directory =
            self.data_dir.as_deref().map(DataDirectory::create).transpose()?.map(Arc::new);
        let host_stats = Arc::new(HostStats::new(
            listeners
                .iter()
                .map(|it| BoundAddress { protocol: it.protocol, address: it.address })
                .collect(),
            directory.as_ref().map(|directory| directory.path().into()),
            self.max_connections,
        ));
        host_stats.set_max_message_bytes(self.config.max_message_bytes);
        Ok(Resources {
            #[cfg(feature = "http")]
            sealer: Sealer::load(directory.clone(), self.links.shared_key)?.into(),
            #[cfg(feature = "http")]
            broker_name: (self.config.runs_links)
                .then(|| BrokerName::new(self.links.broker_name.as_deref(), &host_stats))
                .transpose()?,
            listeners,
            directory,
            host_stats,
        })
    }

    pub fn host_options(&self, listeners: Vec<Listener>, resources: &Resources) -> HostOptions {
        let config = self.config.clone();
        #[cfg(feature = "http")]
        let config = {
            let mut config = config;
            config.settings.extend(resources.broker_name.iter().map(BrokerName::setting));
            config
        };
        HostOptions {
            config,
            directory: resources.directory.clone(),
            listeners,
            proxies: self.proxies.clone(),
            logins: self.logins.clone(),
            io_threads: self.io_threads,
            on_lull: self.on_lull,
            host_stats: resources.host_stats.clone(),
            recording: self.recording.clone(),
            flight: self.flight.clone(),
            #[cfg(feature = "tls")]
            tls: self.tls.clone(),
            #[cfg(feature = "http")]
            links: self.links.clone(),
            #[cfg(feature = "http")]
            sealer: resources.sealer.clone(),
        }
    }

    #[cfg(feature = "http")]
    pub fn http_listeners(&self, listeners: Vec<Listener>) -> Vec<http::Listener> {
        let listeners = listeners.into_iter().map(|listener| http::Listener {
            #[cfg(feature = "tls")]
            tls: (self.tls.as_ref())
                .filter(|_| listener.protocol == Protocol::Https)
                .map(|tls| tls.for_https()),
            has_only_metrics: listener.protocol == Protocol::Metrics,
            proxies: if listener.protocol == Protocol::Metrics {
                Proxies::default()
            } else {
                self.http_proxies.clone()
            },
            socket: listener.into_std(),
        });
        listeners.collect()
    }

    #[cfg(feature = "http")]
    pub fn http_options(&self, host: &Host, resources: &Resources) -> http::Options {
        http::Options {
            #[cfg(feature = "tls")]
            tls: self.tls.clone(),
            loopback_users: self.config.loopback_users.clone(),
            logins: self.logins.clone(),
            directory: resources.directory.clone(),
            memory_limit_bytes: self.config.memory_limit_bytes,
            reported_version: self.config.reported_version.clone(),
            definitions: self.definitions(),
            sealer: resources.sealer.clone(),
            flight: host.flight_control(),
            #[cfg(feature = "cluster")]
            run: None,
        }
    }

    /// What a reset goes back to. The passwords of links are still to be sealed.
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

/// What a process holds for as long as it runs.
pub(crate) struct Resources {
    /// Those that no thread has taken yet.
    listeners: Vec<Listener>,
    pub directory: Option<Arc<DataDirectory>>,
    pub host_stats: Arc<HostStats>,
    #[cfg(feature = "http")]
    sealer: Arc<Sealer>,
    /// Given if the broker runs links.
    #[cfg(feature = "http")]
    broker_name: Option<BrokerName>,
}

impl Resources {
    pub fn take_listeners(&mut self, is_wanted: impl Fn(Protocol) -> bool) -> Vec<Listener> {
        self.listeners.extract_if(.., |it| is_wanted(it.protocol)).collect()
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
    #[cfg(feature = "http")]
    pub sealer: Arc<Sealer>,
    #[cfg(feature = "http")]
    broker_name: Option<BrokerName>,
}

impl Node {
    /// Takes the ports and the directory. Clients can connect, and wait until [`run`](Self::run).
    pub fn open(plan: Plan) -> anyhow::Result<Self> {
        let mut resources = plan.acquire()?;
        let listeners = resources.take_listeners(|it| !it.is_http());
        let host = Host::new(plan.host_options(listeners, &resources)).context("cannot start")?;
        #[cfg(feature = "http")]
        let listeners = plan.http_listeners(resources.take_listeners(Protocol::is_http));
        Ok(Self {
            #[cfg(feature = "http")]
            _http: (!listeners.is_empty())
                .then(|| {
                    let options = plan.http_options(&host, &resources);
                    let (websocket, host_stats) =
                        (plan.websocket.clone(), resources.host_stats.clone());
                    http::start(
                        listeners,
                        options,
                        websocket,
                        host.control(),
                        host.entrance(),
                        host_stats,
                    )
                })
                .transpose()
                .context("cannot start HTTP")?,
            #[cfg(feature = "http")]
            definitions: plan.definitions,
            host,
            directory: resources.directory,
            host_stats: resources.host_stats,
            #[cfg(feature = "http")]
            sealer: resources.sealer,
            #[cfg(feature = "http")]
            broker_name: resources.broker_name,
        })
    }

    /// The broker of a cluster's leader, whose listeners and directory outlast it.
    #[cfg(feature = "cluster")]
    pub fn of_leader(
        host: Host,
        definitions: Option<definitions::Parsed>,
        resources: &Resources,
    ) -> Self {
        Self {
            host,
            _http: None,
            definitions,
            directory: None,
            host_stats: resources.host_stats.clone(),
            sealer: resources.sealer.clone(),
            broker_name: resources.broker_name.clone(),
        }
    }

    /// Closes every client's socket, which is quicker than to free the broker.
    #[cfg(feature = "cluster")]
    pub fn hang_up(&mut self) {
        self.host.hang_up();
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
        self.update_links()?;
        #[cfg(feature = "http")]
        self.import_own_definitions()?;
        // Before anyone is told that the broker is ready.
        self.host.control().note_started();
        Ok(!self.host.is_stopping())
    }

    /// Gives the broker its name, and brings stored links up to date. It does not wait for the disk, so
    /// a broker whose disk is full still starts.
    #[cfg(feature = "http")]
    fn update_links(&mut self) -> anyhow::Result<()> {
        let Some(name) = self.broker_name.take() else { return Ok(()) };
        let request = Request::Settings { kind: SettingKind::Parameter, vhost: None };
        let Some(Ok(Answer::Settings(stored))) = self.call(request)? else { return Ok(()) };
        for setting in name.update(&stored).into_iter().chain(links::upgrades(stored, &self.sealer))
        {
            let key = setting.key();
            self.host.ask(Request::Put(Definition::Setting(setting)), move |outcome| {
                if let Err(refusal) = outcome {
                    warn!("cannot bring the {key} up to date: {refusal}");
                }
            });
        }
        Ok(())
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
        let Some(Ok(Answer::Definitions(mut existing))) =
            self.call(Request::Export { vhost: None })?
        else {
            anyhow::ensure!(self.host.is_stopping(), "cannot read the broker's definitions");
            return Ok(None);
        };
        self.sealer.open_all(&mut existing);
        let (all, mut report) = prepare(&existing);
        drop(existing);
        let outcome = self.call(Request::Import(self.sealer.seal_all(all)?))?;
        let Some(outcome) = outcome.filter(|_| !self.host.is_stopping()) else { return Ok(None) };
        Ok(Some((report.complete(outcome?), report)))
    }

    /// Asks the core before any client is served. `None` means that it was stopped first.
    pub fn call(&mut self, request: Request) -> anyhow::Result<Option<Outcome>> {
        self.host.call(request).map_err(|error| self.explain(error))
    }

    /// Serves until a [`Stopper`] is used and every connection has closed.
    pub fn run(&mut self) -> anyhow::Result<()> {
        self.host.serve().map_err(|error| self.explain(error))
    }

    fn explain(&self, error: HostError) -> anyhow::Error {
        match (error, &self.directory) {
            (HostError::Core(failure), Some(directory)) => directory.explain(&failure),
            (error, _) => error.into(),
        }
    }
}
