//! What a starting broker tells people in its log, and programs on standard output.

use std::io::{self, Write};

use bytesize::ByteSize;
use leveret_core::Config;
use leveret_core::manage::{Answer, Request, Setting, SettingKind};
use serde_json::json;
use tracing::{info, warn};

use crate::host_stats::{BoundAddress, HostStats, Protocol};
use crate::node::Node;
use crate::password;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) fn start(config: &Config, host_stats: &HostStats) {
    info!(
        "Leveret {VERSION}, for up to {} connections, with a memory limit of {}",
        host_stats.max_connections,
        ByteSize(config.memory_limit_bytes as u64)
    );
    match &host_stats.data_dir {
        Some(path) => info!("data directory {path:?}"),
        None => info!("running in memory: a restart loses even durable queues"),
    }
    for BoundAddress { protocol, address } in &host_stats.listeners {
        match protocol {
            Protocol::Amqp => info!("listening on {address}"),
            Protocol::Amqps => info!("listening for TLS on {address}"),
            Protocol::Mqtt => info!("listening for MQTT on {address}"),
            Protocol::Mqtts => info!("listening for MQTT over TLS on {address}"),
            Protocol::Metrics => info!("metrics, with no login, at http://{address}/metrics"),
            Protocol::Cluster => info!("listening for other nodes on {address}"),
            _ => info!("console and API at {}://{address}", protocol.scheme()),
        }
    }
    for user in config.users.iter().filter(|it| it.password.is_none()) {
        warn!("the user {:?} has no password; set default_password to give it one", user.name);
    }
    if let Some(user) = &config.mqtt_anonymous_user {
        info!("MQTT clients without a user name log in as {user:?}");
    }
    if let Some(chaos) = &config.chaos {
        let rates: Vec<_> = chaos.one_in.iter().map(|(fault, n)| format!("{fault}={n}")).collect();
        warn!("chaos is on, with seed {} and the faults {}", chaos.seed, rates.join(","));
    }
    if config.test_controls {
        warn!("test controls are on: any administrator can move the clock or wipe this broker");
    }
}

/// Warns if other machines can connect, and nobody or anybody can log in from them.
pub(super) fn logins(config: &Config, node: &mut Node) -> anyhow::Result<()> {
    let mut with_logins = node.host_stats.listeners.iter().filter(|it| it.protocol.has_logins());
    if with_logins.all(|it| it.address.ip().is_loopback()) {
        return Ok(());
    }
    let request = Request::Settings { kind: SettingKind::User, vhost: None };
    let Some(Ok(Answer::Settings(users))) = node.call(request)? else { return Ok(()) };
    for name in with_known_password(&users, config) {
        warn!(
            "anyone can log in as {name:?} with the password guest; change it with \
             `leveret users set-password`"
        );
    }
    if users.is_empty() {
        warn!("there is no user; stop the broker, and add one with `leveret recover-admin NAME`");
    } else if are_all_local(&users, config) {
        warn!(
            "the only user is guest, who can log in only from this machine. Add another with \
             `leveret users add NAME` and `leveret permissions set NAME '.*' '.*' '.*'`, start a \
             new broker with LEVERET_DEFAULT_USER and LEVERET_DEFAULT_PASSWORD, or let guest in \
             from anywhere with --allow-remote-guest"
        );
    }
    Ok(())
}

/// Version 0.1 gave that password to a `default_user` who had none.
fn with_known_password<'a>(users: &'a [Setting], config: &Config) -> Vec<&'a str> {
    let users =
        users.iter().filter_map(|it| if let Setting::User(it) = it { Some(it) } else { None });
    let remote = users.filter(|it| !config.loopback_users.contains(&it.name));
    remote
        .filter(|it| password::is_valid(it.password.as_ref(), b"guest"))
        .map(|it| &*it.name)
        .collect()
}

fn are_all_local(users: &[Setting], config: &Config) -> bool {
    users
        .iter()
        .all(|it| matches!(it, Setting::User(it) if config.loopback_users.contains(&it.name)))
}

pub(super) fn chaos_summary(config: &Config, host_stats: &HostStats) {
    let Some(chaos) = &config.chaos else { return };
    let faults = host_stats.faults();
    let counts: String = faults.iter().map(|(fault, count)| format!(", {fault} {count}")).collect();
    warn!("chaos summary for seed {}: {} faults{counts}", chaos.seed, faults.values().sum::<u64>());
}

/// The one line of standard output: a JSON object with the first listener of each protocol.
pub(super) fn ready(host_stats: &HostStats) {
    let mut line = json!({"ready": true, "version": VERSION, "pid": std::process::id()});
    for listening in host_stats.listeners.iter().rev() {
        let name = listening.protocol.name();
        line[format!("{name}_url")] = listening.url().into();
        line[format!("{name}_port")] = listening.address.port().into();
    }
    // A closed standard output is no reason to stop.
    _ = writeln!(io::stdout(), "{line}");
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        warn!("cannot tell systemd that the broker is ready: {error}");
    }
    // Container tooling waits for RabbitMQ's words.
    info!("Server startup complete");
}

#[cfg(test)]
mod tests {
    use leveret_core::manage::UserSpec;

    use super::*;

    #[test]
    fn the_password_guest_is_warned_of_where_it_works_from_anywhere() {
        let users =
            [("guest", "guest"), ("ops", "guest"), ("app", "secret")].map(|(name, text)| {
                let password = Some(password::hash(text.as_bytes()));
                Setting::User(UserSpec { name: name.into(), password, tags: Vec::new() })
            });
        assert_eq!(with_known_password(&users, &Config::default()), ["ops"]);
    }

    #[test]
    fn hint_is_for_a_broker_whose_only_user_is_a_local_guest() {
        let user = |name: &str| Setting::User(UserSpec { name: name.into(), ..Default::default() });
        let mut config = Config::default();
        assert!(are_all_local(&[user("guest")], &config));
        assert!(!are_all_local(&[user("app"), user("guest")], &config));
        config.loopback_users.clear();
        assert!(!are_all_local(&[user("guest")], &config));
    }
}
