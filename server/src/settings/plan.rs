//! From settings to the plan of a broker, refusing those that make no sense together.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use leveret_core::manage::LiveSettings;
use leveret_core::{Config, StorageConfig};

use super::first_user::GeneratedPassword;
use super::values::{MemoryLimit, SMALLEST_MEMORY_LIMIT, saturate};
use super::{LogLevel, Settings};
use crate::host::{Endpoint, FlightOptions, IoThreads, RecordingOptions};
use crate::host_stats::Protocol;
use crate::links::AllowedHosts;
use crate::login::Logins;
use crate::node::Plan;
use crate::proxy::Proxies;
use crate::tls::{self, Tls};
use crate::{chaos, definitions, oauth};

const AMQP_PORT: u16 = 5672;
const HTTP_PORT: u16 = 15672;
/// Resident memory may reach 1.5 times the limit, and the page cache needs room as well.
const DEFAULT_MEMORY_LIMIT: MemoryLimit = MemoryLimit::Percent(40.0);
/// Pages go to disk before they take more than the memory limit divided by this.
const PAGE_OUT_DIVISOR: usize = 8;
/// A new leader replays the journal before it serves, so a member keeps that short.
const MEMBER_JOURNAL_BYTES: u64 = 32 << 20;

impl Settings {
    /// Reads the certificates and the definitions, and changes nothing.
    /// A password that was generated for the first user must be saved before the broker starts.
    pub fn plan(&self) -> anyhow::Result<(Plan, Option<GeneratedPassword>)> {
        let mut plan = Plan::new(self.config()?, self.endpoints());
        if self.test_controls {
            let mut addresses = plan.endpoints.iter().flat_map(|(_, it)| it.addresses());
            if let Some(address) = addresses.find(|it| !it.ip().is_loopback()) {
                bail!("--test-controls can wipe the broker, so it cannot listen on {address}");
            }
        }
        plan.proxies = Proxies(self.proxy_protocol_from.clone());
        if self.http_proxy_protocol {
            ensure!(
                !plan.proxies.0.is_empty(),
                "--http-proxy-protocol needs --proxy-protocol-from"
            );
            plan.http_proxies = plan.proxies.clone();
        }
        plan.websocket.origins = self.websocket_origins.clone();
        plan.websocket.has_mqtt =
            self.mqtt_websocket || !self.mqtt_listen.is_empty() || !self.mqtt_tls_listen.is_empty();
        let asks_for_websocket = self.mqtt_websocket || !self.websocket_origins.is_empty();
        plan.websocket.is_off = self.tls_require_client_cert && !asks_for_websocket;
        // A login that is right must still be in time.
        plan.logins = Logins::new(self.failed_login_delay.min(self.handshake_timeout / 2));
        plan.io_threads = match self.io_threads {
            Some(count) => IoThreads::exactly(count.into()),
            None => IoThreads::for_machine(
                thread::available_parallelism().map_or(1, usize::from),
                rlimit::Resource::NOFILE.get_hard()?,
            ),
        };
        plan.data_dir = (!self.in_memory).then(|| self.data_dir.clone());
        plan.recording = self
            .record
            .clone()
            .map(|path| RecordingOptions { path, limit_bytes: self.record_limit });
        plan.flight = self.flight_recorder.map(|size_bytes| {
            let directory = self.flight_recorder_dir.clone().or(plan.data_dir.clone());
            FlightOptions { size_bytes, directory: directory.unwrap_or_else(|| ".".into()) }
        });
        plan.tls = self.tls()?.map(Arc::new);
        plan.definitions = self.definitions.as_deref().map(definitions::load).transpose()?;
        plan.config.runs_links = true;
        plan.links.broker_name = self.broker_name.clone();
        plan.links.allowed_hosts = AllowedHosts(self.link_hosts[..].into());
        #[cfg(feature = "cluster")]
        self.plan_member(&mut plan)?;
        plan.config.users.clear();
        let has_users = plan.definitions.as_ref().is_some_and(|it| it.has_users());
        let mut generated_password = None;
        if let Some(first) = self.first_user(has_users, plan.password_seed())? {
            plan.config.users.push(first.spec);
            generated_password = first.generated;
        }
        Ok((plan, generated_password))
    }

    #[cfg(feature = "cluster")]
    fn plan_member(&self, plan: &mut Plan) -> anyhow::Result<()> {
        let Some((endpoint, options)) = self.cluster.options(plan.config.memory_limit_bytes)?
        else {
            return Ok(());
        };
        let Some(storage) = &mut plan.config.storage else {
            bail!("a member of a cluster needs a data directory, so it cannot run --in-memory");
        };
        ensure!(
            !self.test_controls && self.chaos.is_none(),
            "--test-controls and --chaos are for a single node, since a failover would undo what \
             they do; leave out those or the cluster's flags"
        );
        storage.journal_bytes = MEMBER_JOURNAL_BYTES;
        plan.endpoints.push((Protocol::Cluster, endpoint));
        plan.links.shared_key = Some(options.secret.derive("link passwords"));
        plan.cluster = Some(options);
        Ok(())
    }

    pub(super) fn endpoints(&self) -> Vec<(Protocol, Endpoint)> {
        let mut endpoints = Vec::new();
        for (protocol, given) in [
            (Protocol::Amqp, &self.listen),
            (Protocol::Amqps, &self.tls_listen),
            (Protocol::Mqtt, &self.mqtt_listen),
            (Protocol::Mqtts, &self.mqtt_tls_listen),
            (Protocol::Http, &self.http_listen),
            (Protocol::Https, &self.https_listen),
        ] {
            endpoints.extend(given.iter().map(|endpoint| (protocol, endpoint.clone())));
        }
        let on = |is_open, port| {
            if is_open { Endpoint::all_interfaces(port) } else { Endpoint::loopback(port) }
        };
        if self.listen.is_empty() && self.tls_listen.is_empty() {
            endpoints.insert(0, (Protocol::Amqp, on(self.all_interfaces, AMQP_PORT)));
        }
        // A container's health check needs the plain port even beside HTTPS.
        if self.http_listen.is_empty()
            && (self.https_listen.is_empty() || self.all_interfaces)
            && !self.no_http
        {
            // A user who asks for a free port wants to run beside other brokers.
            let is_free = endpoints.iter().flat_map(|it| it.1.addresses()).all(|it| it.port() == 0);
            let endpoint = if is_free {
                Endpoint::free()
            } else {
                on(self.all_interfaces && !self.has_tls_listener(), HTTP_PORT)
            };
            endpoints.push((Protocol::Http, endpoint));
        }
        endpoints.extend(self.metrics_listen.iter().map(|it| (Protocol::Metrics, it.clone())));
        endpoints
    }

    pub fn oauth(&self) -> anyhow::Result<Option<oauth::Options>> {
        self.oauth.options()
    }

    pub fn log_level(&self) -> LogLevel {
        if self.debug_connections.is_empty() { self.log_level } else { LogLevel::Debug }
    }

    pub fn live_settings(&self) -> anyhow::Result<LiveSettings> {
        let memory_limit_bytes = self.memory_limit_bytes()?;
        Ok(LiveSettings {
            heartbeat_s: self.heartbeat,
            max_message_bytes: self.max_message_size,
            memory_limit_bytes,
            consumer_timeout_ms: self.consumer_timeout.map(|time| time.as_millis() as u64),
            logged_connections: match (self.log_level, &self.debug_connections[..]) {
                (LogLevel::Debug, []) => vec!["*".into()],
                (_, chosen) => chosen.into(),
            },
            free_limit_bytes: self.disk_free_limit.0,
            page_out_bytes: StorageConfig::default()
                .page_out_bytes
                .min(memory_limit_bytes / PAGE_OUT_DIVISOR),
        })
    }

    pub(super) fn memory_limit_bytes(&self) -> anyhow::Result<usize> {
        match self.memory_limit.unwrap_or(DEFAULT_MEMORY_LIMIT) {
            MemoryLimit::Bytes(bytes) => Ok(bytes),
            MemoryLimit::Percent(percent) => {
                let allowed_bytes = crate::host::allowed_memory_bytes()
                    .context("cannot size the memory; give --memory-limit as a size")?;
                let share = ByteSize::mib((allowed_bytes as f64 * percent / 100.0) as u64 >> 20);
                Ok(saturate(share.max(SMALLEST_MEMORY_LIMIT)))
            }
        }
    }

    fn config(&self) -> anyhow::Result<Config> {
        let mut config = Config::default();
        config.vhosts = vec![self.default_vhost.clone()];
        if self.allow_remote_guest {
            config.loopback_users.clear();
        }
        config.mqtt_anonymous_user = self.mqtt_anonymous_user.clone();
        config.reported_version = self.reported_version.clone();
        config.channel_max = self.channel_max;
        config.frame_max_bytes = self.frame_max;
        if self.oauth.is_on() {
            config.login_frame_max_bytes = oauth::LOGIN_FRAME_MAX_BYTES;
        }
        config.event_vhost = self.event_exchange.then(|| self.default_vhost.clone());
        config.handshake_timeout_ms = self.handshake_timeout.as_millis() as u64;
        config.test_controls = self.test_controls;
        match self.chaos {
            Some(seed) => {
                config.chaos = Some(chaos::config(seed, &self.chaos_faults, !self.in_memory)?)
            }
            None => ensure!(self.chaos_faults.is_empty(), "--chaos-faults needs --chaos SEED"),
        }
        config.storage = (!self.in_memory).then(StorageConfig::default);
        Ok(config.with_live_settings(self.live_settings()?))
    }

    fn has_tls_listener(&self) -> bool {
        [&self.tls_listen, &self.mqtt_tls_listen, &self.https_listen]
            .iter()
            .any(|it| !it.is_empty())
    }

    fn tls(&self) -> anyhow::Result<Option<Tls>> {
        if !self.has_tls_listener() {
            ensure!(
                self.tls_cert.is_none() && self.tls_key.is_none() && self.tls_client_ca.is_none(),
                "certificates are given, but no listener uses them; add --tls-listen, \
                 --mqtt-tls-listen or --https-listen"
            );
        }
        ensure!(
            self.tls_client_ca.is_some() || !self.tls_require_client_cert,
            "--tls-require-client-cert needs --tls-client-ca, to check the certificates against"
        );
        match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(cert), Some(key)) => Ok(Some(Tls::load(tls::Options {
                cert,
                key,
                client_ca: self.tls_client_ca.clone(),
                require_client_cert: self.tls_require_client_cert,
                user_from: self.tls_user_from,
            })?)),
            _ if !self.has_tls_listener() => Ok(None),
            _ => bail!("a TLS listener needs both --tls-cert and --tls-key"),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn settings(flags: &str) -> Settings {
        Settings::parse_from(format!("leveret {flags}").split_whitespace())
    }

    #[test]
    fn defaults_are_those_of_the_core() {
        let mut config = settings("--memory-limit 1GiB").config().unwrap();
        assert_eq!(config.storage.take(), Some(StorageConfig::default()));
        assert!(crate::password::is_valid(config.users[0].password.as_ref(), b"guest"));
        assert_eq!(config, Config::default());
    }

    #[test]
    fn default_listeners_yield_to_what_is_given() {
        for (flags, expected) in [
            ("", "amqp 5672, http 15672"),
            ("--listen 127.0.0.1:0", "amqp 0, http 0"),
            ("--listen 127.0.0.1:0,127.0.0.1:7", "amqp 0, amqp 7, http 15672"),
            ("--tls-listen 127.0.0.1:7 --https-listen 127.0.0.1:8", "amqps 7, https 8"),
            ("--mqtt-listen 127.0.0.1:7", "amqp 5672, mqtt 7, http 15672"),
            ("--no-http", "amqp 5672"),
        ] {
            let endpoints = settings(flags).endpoints().into_iter().map(|(protocol, endpoint)| {
                format!("{} {}", protocol.scheme(), endpoint.addresses().next().unwrap().port())
            });
            assert_eq!(endpoints.collect::<Vec<_>>().join(", "), expected);
        }
    }

    #[test]
    fn all_interfaces_leaves_no_plain_port_open_beside_a_secure_one() {
        for (flags, expected) in [
            ("", "amqp 0.0.0.0:5672, amqp [::]:5672, http 0.0.0.0:15672, http [::]:15672"),
            ("--tls-listen :7", "amqps 0.0.0.0:7, amqps [::]:7"),
            ("--tls-listen 0.0.0.0:7 --https-listen 0.0.0.0:8", "amqps 0.0.0.0:7, https 0.0.0.0:8"),
        ] {
            let endpoints = settings(&format!("--all-interfaces {flags}")).endpoints().into_iter();
            let open = endpoints.flat_map(|(protocol, endpoint)| {
                let addresses = endpoint.addresses().filter(|it| !it.ip().is_loopback());
                addresses.map(move |it| format!("{} {it}", protocol.scheme()))
            });
            assert_eq!(open.collect::<Vec<_>>().join(", "), expected);
        }
    }
}
