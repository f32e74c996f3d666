//! What each key of a `rabbitmq.conf` is here.

use std::net::{IpAddr, SocketAddr};

use clap::Command;

use super::conf::{self, Line};
use crate::settings::entry::argument;

/// What a line comes to.
pub(super) enum Match {
    /// A key of Leveret's, with its value as it is typed after the flag.
    Setting(&'static str, String),
    /// The same, with how it differs.
    Nearly(&'static str, String, &'static str),
    /// Leveret does so anyway, or another line's setting covers it.
    Implied,
    /// With what to know or do instead, which may be nothing.
    None(&'static str),
}

/// The keys whose values stay as they are.
const SAME: [(&str, &str); 23] = [
    ("default_user", "default_user"),
    ("default_pass", "default_password"),
    ("default_vhost", "default_vhost"),
    ("heartbeat", "heartbeat"),
    ("frame_max", "frame_max"),
    ("channel_max", "channel_max"),
    ("max_message_size", "max_message_size"),
    ("disk_free_limit.absolute", "disk_free_limit"),
    ("vm_memory_high_watermark.absolute", "memory_limit"),
    ("load_definitions", "definitions"),
    ("management.load_definitions", "definitions"),
    ("definitions.local.path", "definitions"),
    ("ssl_options.certfile", "tls_cert"),
    ("ssl_options.keyfile", "tls_key"),
    ("auth_oauth2.issuer", "oauth_issuer"),
    ("management.oauth_provider_url", "oauth_issuer"),
    ("auth_oauth2.jwks_uri", "oauth_jwks_uri"),
    ("auth_oauth2.jwks_url", "oauth_jwks_uri"),
    ("auth_oauth2.https.cacertfile", "oauth_ca_file"),
    ("auth_oauth2.resource_server_id", "oauth_resource_server_id"),
    ("auth_oauth2.scope_prefix", "oauth_scope_prefix"),
    ("management.oauth_client_id", "oauth_client_id"),
    ("management.oauth_scopes", "oauth_scopes"),
];

/// Each plugin's section, with the listener and the port that it has unless a line says otherwise.
const HTTP_SECTIONS: [(&str, &str, &str); 4] = [
    ("management.tcp", "http_listen", "15672"),
    ("management.listener", "http_listen", "15672"),
    ("management.ssl", "https_listen", "15671"),
    ("prometheus.tcp", "metrics_listen", "15692"),
];

/// Whether `text` is a `rabbitmq.conf`. One with a key that only Leveret has is not.
pub(in crate::settings) fn is_its_file(text: &str, command: &Command) -> bool {
    let lines = conf::parse(text).unwrap_or_default();
    let is_theirs = |it: &Line| {
        argument(command, it.key).is_none() && !matches!(find(it, &lines), Match::None(""))
    };
    let is_ours = |it: &Line| {
        argument(command, it.key).is_some() && matches!(find(it, &lines), Match::None(""))
    };
    lines.iter().any(is_theirs) && !lines.iter().any(is_ours)
}

/// The values of the keys that start so, in the order of their numbers.
fn numbered<'a>(start: &str, all: &[Line<'a>]) -> Vec<&'a str> {
    let mut found = Vec::from_iter(all.iter().filter_map(|it| {
        Some((it.key.strip_prefix(start)?.split('.').next()?.parse::<u32>().ok(), it.value))
    }));
    found.sort_by_key(|it| it.0);
    found.into_iter().map(|it| it.1).collect()
}

/// The ways in which a file lets users log in.
struct Logins {
    has_stored_users: bool,
    by_password: bool,
    by_certificate: bool,
}

impl Logins {
    fn of(all: &[Line]) -> Self {
        let (backends, mechanisms) =
            (numbered("auth_backends.", all), numbered("auth_mechanisms.", all));
        Self {
            has_stored_users: backends.is_empty()
                || backends.iter().any(|it| it.ends_with("internal")),
            by_password: mechanisms.is_empty() || mechanisms.iter().any(|it| it.ends_with("PLAIN")),
            by_certificate: mechanisms.contains(&"EXTERNAL"),
        }
    }
}

/// What RabbitMQ does without a line for it, where Leveret would do otherwise.
pub(super) fn defaults(all: &[Line]) -> Vec<(&'static str, &'static str)> {
    let has = |start: &str| all.iter().any(|it| it.key.starts_with(start));
    let user_from = match Logins::of(all).by_certificate {
        _ if !all.iter().any(|it| (it.key, it.value) == ("ssl_options.verify", "verify_peer")) => {
            None
        }
        true => (!has("ssl_cert_login_from")).then_some("subject"),
        false => Some("none"),
    };
    let listen = (!has("listeners.tcp")).then_some(("listen", ":5672"));
    listen.into_iter().chain(user_from.map(|it| ("tls_user_from", it))).collect()
}

/// `all` are the file's lines, since some settings take several.
pub(super) fn find(&Line { key, value, .. }: &Line, all: &[Line]) -> Match {
    let other = |key: &str| all.iter().find(|it| it.key == key).map(|it| it.value);
    let set = |key, value: &str| Match::Setting(key, value.into());
    let ms = |key| Match::Setting(key, format!("{value}ms"));
    let verifies_peers = other("ssl_options.verify") == Some("verify_peer");
    let logins = Logins::of(all);
    let may_replace_guest =
        ["default_user", "default_pass"].into_iter().filter_map(other).any(is_indirect);
    if key.starts_with("management.oauth_") && other("management.oauth_enabled") != Some("true") {
        return Match::Implied;
    } else if let Some((_, ours)) = SAME.iter().find(|(theirs, _)| *theirs == key) {
        return set(ours, value);
    } else if let Some(found) = http_listener(key, &other) {
        return found;
    }
    match (&key.split('.').collect::<Vec<_>>()[..], value) {
        (["listeners", "tcp" | "ssl"], "none") => Match::Implied,
        (["listeners", "tcp", _], _) => set("listen", &endpoint(value)),
        (["listeners", "ssl", _], _) => set("tls_listen", &endpoint(value)),
        (["mqtt", "listeners", "tcp" | "ssl"], "none") | (["mqtt", "allow_anonymous"], "false") => {
            Match::Implied
        }
        (["mqtt", "listeners", "tcp", _], _) => set("mqtt_listen", &endpoint(value)),
        (["mqtt", "listeners", "ssl", _], _) => set("mqtt_tls_listen", &endpoint(value)),
        (["mqtt", "allow_anonymous"], _) => Match::None("name a user in mqtt_anonymous_user"),
        (["mqtt", "exchange"], "amq.topic") | (["mqtt", "vhost"], "/") => Match::Implied,
        (["mqtt", "exchange"], _) => Match::None("MQTT always uses amq.topic"),
        (["mqtt", "vhost"], _) => Match::None("clients name their vhost, as in VHOST:USER"),
        (["handshake_timeout"], _) => ms("handshake_timeout"),
        (["consumer_timeout"], _) => ms("consumer_timeout"),
        (["vm_memory_high_watermark", "relative"], _) => match value.parse::<f64>() {
            _ if other("vm_memory_high_watermark.absolute").is_some() => Match::Implied,
            Ok(share) if share > 0.6 => Match::Nearly(
                "memory_limit",
                "60%".into(),
                "lowered, since the process may take half as much again",
            ),
            Ok(share) => set("memory_limit", &format!("{}%", (share * 1000.0).round() / 10.0)),
            Err(_) => Match::None("the value is not a number"),
        },
        (["disk_free_limit", "relative"], _) => Match::None("give disk_free_limit as a size"),
        (["loopback_users"], "none") | (["loopback_users", "guest"], "false") => {
            match logins.has_stored_users && logins.by_password && !may_replace_guest {
                true => set("allow_remote_guest", "true"),
                false => {
                    Match::None("allow_remote_guest would let in guest, whom this file keeps out")
                }
            }
        }
        (["loopback_users", "guest"], "true") | (["loopback_users", _], "false") => Match::Implied,
        (["loopback_users", _], _) => Match::None("only guest can be kept to this machine"),
        (["default_user_tags", "administrator"], "true") | (["default_permissions", _], ".*") => {
            Match::Implied
        }
        (["definitions", "import_backend"], "local_filesystem")
        | (["definitions", "skip_if_unchanged"], _) => Match::Implied,
        (["log", "console" | "file" | "default", "level"], _) => set("log_level", log_level(value)),
        (["log", "console" | "file", "formatter"], "json") => set("log_format", "json"),
        (["log", "console"], "true") | (["log", "file"], "false") => Match::Implied,
        (["log", ..], _) => Match::None("the log goes to standard error"),
        (["proxy_protocol"], "true") => Match::None("list your proxies in proxy_protocol_from"),
        (["proxy_protocol"], "false") | (["ssl_options", "verify"], _) => Match::Implied,
        (["ssl_options", "cacertfile"], _) if verifies_peers => set("tls_client_ca", value),
        (["ssl_options", "cacertfile"], _) => {
            Match::None("add any intermediates to the file of tls_cert")
        }
        (["ssl_options", "fail_if_no_peer_cert"], "true") if verifies_peers => {
            set("tls_require_client_cert", "true")
        }
        (["ssl_options", "fail_if_no_peer_cert"], _) => Match::Implied,
        (["ssl_options", "password"], _) => Match::None("the key must not be encrypted"),
        (["management", "ssl", "certfile"], _) => set("tls_cert", value),
        (["management", "ssl", "keyfile"], _) => set("tls_key", value),
        (["ssl_cert_login_from"], _) if !logins.by_certificate => Match::Implied,
        (["auth_mechanisms", _], "EXTERNAL") if !logins.by_password => {
            Match::None("passwords work too, so give no user one")
        }
        (["auth_backends", _], "oauth2" | "rabbit_auth_backend_oauth2")
            if !logins.has_stored_users =>
        {
            Match::None("stored users can log in too, so delete those that you do not want")
        }
        (["auth_oauth2", "preferred_username_claims", _], _) => set(
            "oauth_preferred_username_claims",
            &numbered("auth_oauth2.preferred_username_claims.", all).join(","),
        ),
        (["include"], _) => Match::None("convert those files too"),
        (["ssl_cert_login_from"], "common_name") => set("tls_user_from", "common-name"),
        (["ssl_cert_login_from"], "distinguished_name") => set("tls_user_from", "subject"),
        (["ssl_cert_login_from"], _) => {
            set("tls_user_from", other("ssl_cert_login_san_type").unwrap_or("dns"))
        }
        (["ssl_cert_login_san_type"], _)
        | (["auth_mechanisms", _], "PLAIN" | "AMQPLAIN" | "EXTERNAL") => Match::Implied,
        (
            ["auth_backends", _],
            "internal" | "rabbit_auth_backend_internal" | "oauth2" | "rabbit_auth_backend_oauth2",
        ) => Match::Implied,
        (["auth_backends" | "auth_ldap" | "auth_http" | "auth_cache", ..], _) => {
            Match::None("users log in with a password, a certificate or an OAuth 2 token")
        }
        (["auth_oauth2", rest @ ..], _) => oauth(rest, value, &other),
        (["management", "oauth_enabled"], "true") => Match::Implied,
        (
            [
                "management",
                "oauth_authorization_endpoint_params" | "oauth_token_endpoint_params",
                name,
            ],
            _,
        ) => set("oauth_parameters", &format!("{name}={value}")),
        (["event_exchange", "vhost"], _) if value == other("default_vhost").unwrap_or("/") => {
            set("event_exchange", "true")
        }
        (["default_queue_type"], _) => Match::None("set it for each vhost"),
        (["cluster_name"], _) => {
            Match::None("set it in the definitions, or with PUT /api/cluster-name")
        }
        (["cluster_formation" | "cluster_partition_handling", ..], _) => {
            Match::None("a cluster is set up with cluster_peers, and its minority always pauses")
        }
        _ => Match::None(""),
    }
}

/// Whether it is taken from a variable, or encrypted.
pub(super) fn is_indirect(value: &str) -> bool {
    value.contains("$(") || value.starts_with("encrypted:")
}

fn oauth<'a>(key: &[&str], value: &str, other: &impl Fn(&str) -> Option<&'a str>) -> Match {
    let alias = |alias: &str| Match::Setting("oauth_scope_aliases", format!("{alias}={value}"));
    match (key, value) {
        (["verify_aud"], "false") => Match::Setting("oauth_any_audience", "true".into()),
        (["verify_aud"], _) | (["scope_aliases", _, "alias"], _) => Match::Implied,
        (["additional_scopes_key"], _) => Match::Setting(
            "oauth_additional_scopes_keys",
            Vec::from_iter(value.split_whitespace()).join(","),
        ),
        (["scope_aliases", name], _) => alias(name),
        (["scope_aliases", number, "scope"], _) => {
            other(&format!("auth_oauth2.scope_aliases.{number}.alias"))
                .map_or(Match::None("it has no alias"), alias)
        }
        (["signing_keys" | "default_key", ..], _) => {
            Match::None("keys come from the issuer's JWKS")
        }
        _ => Match::None(""),
    }
}

fn http_listener<'a>(key: &str, other: &impl Fn(&str) -> Option<&'a str>) -> Option<Match> {
    let (section, _) = key.rsplit_once('.').filter(|(_, part)| matches!(*part, "port" | "ip"))?;
    let &(_, mut ours, usual_port) = HTTP_SECTIONS.iter().find(|it| it.0 == section)?;
    let part = |name: &str| other(&format!("{section}.{name}"));
    if part("ssl") == Some("true") {
        ours = "https_listen";
    }
    let (ip, port) = (part("ip").unwrap_or_default(), part("port").unwrap_or(usual_port));
    Some(Match::Setting(ours, endpoint(&format!("{ip}:{port}"))))
}

/// RabbitMQ takes a bare port for all addresses, and IPv6 addresses without brackets.
fn endpoint(text: &str) -> String {
    match text.rsplit_once(':').map(|(ip, port)| (ip.parse::<IpAddr>(), port.parse())) {
        None => format!(":{text}"),
        Some((Ok(ip), Ok(port))) if ip.is_ipv6() && ip.is_unspecified() => format!(":{port}"),
        Some((Ok(ip), Ok(port))) => SocketAddr::new(ip, port).to_string(),
        Some(_) => text.into(),
    }
}

/// Its debug level is not a trace of every method, as that is here.
fn log_level(theirs: &str) -> &str {
    match theirs {
        "debug" | "notice" => "info",
        "warning" => "warn",
        "critical" | "none" => "error",
        other => other,
    }
}
