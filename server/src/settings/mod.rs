//! Every setting, declared once as a flag. Its key in the file and its variable follow from that.

#[cfg(feature = "cluster")]
mod cluster;
mod entry;
mod file;
mod first_user;
mod oauth;
mod plan;
mod rabbitmq;
mod show;
mod sources;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{Parser, ValueEnum, value_parser};
use ipnet::IpNet;

pub(crate) use self::first_user::GeneratedPassword;
use self::oauth::OauthSettings;
pub(crate) use self::show::{ShowArgs, show};
pub(crate) use self::sources::{Args, Resolved};
use self::values::MemoryLimit;
use crate::chaos;
use crate::host::Endpoint;
use crate::http::websocket::AllowedOrigin;
use crate::links::HostPattern;
use crate::tls::NameField;

pub(crate) const DEFAULT_DATA_DIR: &str = "./leveret-data";

/// Those that SIGHUP applies.
pub(crate) const LIVE_KEYS: [&str; 7] = [
    "log_level",
    "debug_connections",
    "memory_limit",
    "disk_free_limit",
    "max_message_size",
    "heartbeat",
    "consumer_timeout",
];

const LISTENERS: &str = "Listeners";
const STORAGE: &str = "Storage and memory";
const ACCESS: &str = "Users and definitions";
const LINKS: &str = "Shovels and federation";
const TLS: &str = "TLS";
const PROTOCOL: &str = "Protocol";
const LOG: &str = "Log";
const TESTING: &str = "Testing and recording";

#[derive(Parser)]
pub(crate) struct Settings {
    /// Where to accept AMQP clients; port 0 picks a free one, and :PORT is all addresses [default:
    /// 127.0.0.1:5672 and [::1]:5672, unless --tls-listen is given]
    #[arg(long, help_heading = LISTENERS, value_name = "ADDR:PORT", value_delimiter = ',')]
    listen: Vec<Endpoint>,

    /// Where to accept AMQP clients over TLS, usually on port 5671
    #[arg(long, help_heading = LISTENERS, value_name = "ADDR:PORT", value_delimiter = ',')]
    tls_listen: Vec<Endpoint>,

    /// Where to accept MQTT clients, usually on port 1883 [default: nowhere]
    #[arg(long, help_heading = LISTENERS, value_name = "ADDR:PORT", value_delimiter = ',')]
    mqtt_listen: Vec<Endpoint>,

    /// Where to accept MQTT clients over TLS, usually on port 8883
    #[arg(long, help_heading = LISTENERS, value_name = "ADDR:PORT", value_delimiter = ',')]
    mqtt_tls_listen: Vec<Endpoint>,

    /// Accept MQTT clients over WebSocket on the HTTP port, even with no MQTT listener
    #[arg(long, help_heading = LISTENERS)]
    mqtt_websocket: bool,

    /// Where to serve the API, metrics and console [default: port 15672 of loopback, or a free port
    /// if AMQP has only free ports; none if --https-listen is given]
    #[arg(long, help_heading = LISTENERS, value_name = "ADDR:PORT", value_delimiter = ',')]
    http_listen: Vec<Endpoint>,

    /// Where to serve the same over TLS, usually on port 15671
    #[arg(long, help_heading = LISTENERS, value_name = "ADDR:PORT", value_delimiter = ',')]
    https_listen: Vec<Endpoint>,

    /// Serve no API, metrics or console
    #[arg(long, help_heading = LISTENERS, conflicts_with_all = ["http_listen", "https_listen"])]
    no_http: bool,

    /// Where to serve the metrics alone, with no login, usually on port 15692
    #[arg(long, help_heading = LISTENERS, value_name = "ADDR:PORT", value_delimiter = ',')]
    metrics_listen: Vec<Endpoint>,

    /// Put the default listeners on all IPv4 and IPv6 addresses instead of loopback, as a container
    /// needs. Beside a TLS listener, plain HTTP stays on loopback
    #[arg(long, help_heading = LISTENERS)]
    all_interfaces: bool,

    /// AMQP and MQTT connections from these addresses or networks must start with a PROXY header,
    /// version 1 or 2
    #[arg(long, help_heading = LISTENERS, value_name = "CIDR", value_delimiter = ',', value_parser = values::network)]
    proxy_protocol_from: Vec<IpNet>,

    /// So must their connections to the API and the console
    #[arg(long, help_heading = LISTENERS)]
    http_proxy_protocol: bool,

    /// Threads that read, write and encrypt for clients; with 0 the event loop does [default:
    /// one fewer than the cores and at most 8; on two cores, two beyond 1,024 connections]
    #[arg(long, help_heading = LISTENERS, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u8).range(..=64))]
    io_threads: Option<u8>,

    /// Where to store durable queues and backlogs; made if it is missing
    #[arg(long, help_heading = STORAGE, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,

    /// Use no disk: a restart loses everything, durable queues and persistent messages included
    #[arg(long, help_heading = STORAGE, conflicts_with_all = ["data_dir", "disk_free_limit"])]
    in_memory: bool,

    /// The memory for messages and buffers; at least 32MiB, or a share of what the machine or cgroup
    /// allows. Resident memory stays within 1.5 times this, and no message may take over half [default:
    /// 40%]
    #[arg(long, help_heading = STORAGE, value_name = "SIZE", value_parser = values::memory_limit)]
    memory_limit: Option<MemoryLimit>,

    /// Block publishers rather than let free disk space fall below this
    #[arg(long, help_heading = STORAGE, value_name = "SIZE", value_parser = values::size)]
    #[arg(default_value = "64MiB")]
    disk_free_limit: ByteSize,

    #[cfg(feature = "cluster")]
    #[command(flatten)]
    cluster: cluster::ClusterSettings,

    /// The administrator that a new data directory starts with [default: guest; admin with
    /// --default-password-file; none if --definitions has users]
    #[arg(long, help_heading = ACCESS, value_name = "NAME", value_parser = values::name)]
    default_user: Option<String>,

    /// That user's password. Others can see flags, so prefer a file or the variable [default: guest,
    /// for the user guest only]
    #[arg(long, help_heading = ACCESS, value_name = "PASSWORD")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    default_password: Option<String>,

    /// Without --default-password, a file that holds it. If the file is missing, a random password
    /// is written there, for the owner alone to read
    #[arg(long, help_heading = ACCESS, value_name = "FILE")]
    default_password_file: Option<PathBuf>,

    /// The vhost that a new data directory starts with
    #[arg(long, help_heading = ACCESS, value_name = "NAME", value_parser = values::name)]
    #[arg(default_value = "/")]
    default_vhost: String,

    /// Let the user `guest` log in from other machines, or from outside a container
    #[arg(long, help_heading = ACCESS)]
    allow_remote_guest: bool,

    /// The user whose rights an MQTT client gets if it has no user name and no certificate [default:
    /// none, so it is refused]
    #[arg(long, help_heading = ACCESS, value_name = "NAME", value_parser = values::name)]
    mqtt_anonymous_user: Option<String>,

    /// The origins of the pages that may open a WebSocket, such as https://app.example.com, or * for all
    #[arg(long, help_heading = ACCESS, value_name = "LIST", value_delimiter = ',')]
    websocket_origins: Vec<AllowedOrigin>,

    /// The longest that a login waits at an address where many have failed; 0s for no wait
    #[arg(long, help_heading = ACCESS, value_name = "TIME", value_parser = values::delay)]
    #[arg(default_value = "2s")]
    failed_login_delay: Duration,

    /// Publish changes and clients' comings and goings to amq.rabbitmq.event, in the default vhost
    #[arg(long, help_heading = ACCESS)]
    event_exchange: bool,

    /// Definitions in RabbitMQ's JSON, imported before any client is served. A later start takes
    /// only those users, permissions and other settings that have changed in the file
    #[arg(long, help_heading = ACCESS, value_name = "FILE")]
    definitions: Option<PathBuf>,

    #[command(flatten)]
    oauth: OauthSettings,

    /// The only hosts that links may connect to, by name, *.DOMAIN, address or network. A link-local
    /// address is allowed only if it is listed, and * stands for all others [default: *]
    #[arg(long, help_heading = LINKS, value_name = "HOST", value_delimiter = ',', value_parser = values::host_pattern)]
    link_hosts: Vec<HostPattern>,

    /// What federation knows this broker or cluster by. No other may have the same [default: the one that
    /// is stored, or else leveret@HOST- and six characters]
    #[arg(long, help_heading = LINKS, value_name = "NAME", value_parser = values::name)]
    broker_name: Option<String>,

    /// The broker's certificate and then its intermediates, in PEM; read again on SIGHUP
    #[arg(long, help_heading = TLS, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM and not encrypted
    #[arg(long, help_heading = TLS, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Ask AMQP and MQTT clients for a certificate signed by an authority in this PEM file, and let
    /// those who have one log in with it
    #[arg(long, help_heading = TLS, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Refuse AMQP and MQTT clients that show no certificate
    #[arg(long, help_heading = TLS)]
    tls_require_client_cert: bool,

    /// The part of a client's certificate that names its user
    #[arg(long, help_heading = TLS, value_name = "FIELD", value_parser = values::name_field())]
    #[arg(default_value = "common-name")]
    tls_user_from: NameField,

    /// The largest message body, such as 65536, 500kB or 16MiB; at most 1GiB
    #[arg(long, help_heading = PROTOCOL, value_name = "SIZE", value_parser = values::message_size)]
    #[arg(default_value = "128MiB")]
    max_message_size: usize,

    /// The heartbeat interval proposed to clients, who have the last word; 0 proposes none
    #[arg(long, help_heading = PROTOCOL, value_name = "TIME", value_parser = values::heartbeat)]
    #[arg(default_value = "60s")]
    heartbeat: u16,

    /// The most channels on one connection
    #[arg(long, help_heading = PROTOCOL, value_name = "COUNT", default_value = "2047")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    channel_max: u16,

    /// The largest frame offered to clients, from 8KiB to 16MiB
    #[arg(long, help_heading = PROTOCOL, value_name = "SIZE", value_parser = values::frame_size)]
    #[arg(default_value = "128KiB")]
    frame_max: u32,

    /// How long a client has from connecting to opening a vhost
    #[arg(long, help_heading = PROTOCOL, value_name = "TIME", value_parser = values::timeout)]
    #[arg(default_value = "10s")]
    handshake_timeout: Duration,

    /// Close a channel that leaves a delivery unacknowledged for this long [default: never]
    #[arg(long, help_heading = PROTOCOL, value_name = "TIME", value_parser = values::timeout)]
    consumer_timeout: Option<Duration>,

    /// The RabbitMQ version to report, since some clients choose their behaviour by it
    #[arg(long, help_heading = PROTOCOL, value_name = "VERSION", value_parser = values::name)]
    #[arg(default_value = "4.2.5")]
    reported_version: String,

    /// How to write the log on standard error
    #[arg(long, help_heading = LOG, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// The lowest level to log; debug adds the AMQP methods of connections
    #[arg(long, help_heading = LOG, value_name = "LEVEL", default_value = "info")]
    log_level: LogLevel,

    /// Log at the debug level, and only these connections, each by its IP, IP:PORT, user or name
    #[arg(long, help_heading = LOG, value_name = "WHICH", value_delimiter = ',', value_parser = values::text)]
    debug_connections: Vec<String>,

    /// Let administrators move the clock, reset the broker and inject faults; loopback only
    #[arg(long, help_heading = TESTING)]
    test_controls: bool,

    /// Inject faults, to test clients. The same seed and clients give the same faults
    #[arg(long, help_heading = TESTING, value_name = "SEED")]
    chaos: Option<u64>,

    /// Only these faults, each at one in N of its chances, as in redeliver=10,nack [default: all,
    /// at one in 100, and crash at one in 1000]
    #[arg(long, help_heading = TESTING, value_name = "KIND[=N]", value_delimiter = ',')]
    #[arg(value_parser = chaos::rate)]
    chaos_faults: Vec<chaos::Rate>,

    /// Record every input, message bodies included, for `leveret-sim replay`
    #[arg(long, help_heading = TESTING, value_name = "FILE")]
    record: Option<PathBuf>,

    /// End the recording at this size, and go on serving
    #[arg(long, help_heading = TESTING, value_name = "SIZE", value_parser = values::record_limit)]
    #[arg(default_value = "1GiB")]
    record_limit: u64,

    /// Keep this much of the latest input in memory, message bodies included, for `leveret
    /// recording save` and for a panic to leave behind; on top of --memory-limit [default: off]
    #[arg(long, help_heading = TESTING, value_name = "SIZE", value_parser = values::flight_size)]
    flight_recorder: Option<usize>,

    /// Where a panic leaves that recording [default: the data directory, or with --in-memory the
    /// working directory]
    #[arg(long, help_heading = TESTING, value_name = "DIR")]
    flight_recorder_dir: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum LogLevel {
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
    Error,
}
