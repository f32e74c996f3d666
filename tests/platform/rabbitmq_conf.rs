//! Coming from RabbitMQ: its `rabbitmq.conf`, and what an import of its definitions would skip.

use std::fs;

use tempfile::TempDir;

use crate::harness::{failure, leveret};

const CONF: &str = "\u{feff}# Production\r
listeners.tcp.default = 5673\r
management.tcp.port = 15673\r
vm_memory_high_watermark.relative = 0.6\r
disk_free_limit.absolute = 2GB   # of the data volume\r
consumer_timeout = 1800000\r
log.console.level = warning\r
cluster_formation.peer_discovery_backend = k8s\r
auth_ldap.dn_lookup_bind.password = hunter2\r
mqtt.listeners.tcp.default = 1883\r
mqtt.allow_anonymous = true\r
";

fn output(args: &[&str]) -> String {
    let output = leveret(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn conversion_is_a_valid_file_that_lists_what_has_no_equivalent() {
    let directory = TempDir::new().unwrap();
    let [conf, toml] =
        ["rabbitmq.conf", "leveret.toml"].map(|it| format!("{}/{it}", directory.path().display()));
    fs::write(&conf, CONF).unwrap();
    let converted = output(&["config", "--from-rabbitmq", &conf]);
    let expected = r#"listen = [":5673"]
mqtt_listen = [":1883"]
http_listen = [":15673"]
memory_limit = "60%"
disk_free_limit = "2GB"
consumer_timeout = "1800000ms"
log_level = "warn"

# These have no equivalent:
#   line 8, cluster_formation.peer_discovery_backend: a cluster is set up with cluster_peers, and its minority always pauses
#   line 9, auth_ldap.dn_lookup_bind.password: users log in with a password, a certificate or an OAuth 2 token
#   line 11, mqtt.allow_anonymous: name a user in mqtt_anonymous_user
"#;
    assert_eq!(converted, expected);
    fs::write(&toml, converted).unwrap();
    assert!(output(&["config", "--config", &toml]).contains("60%"));
    assert!(failure(&["--config", &conf]).contains("--from-rabbitmq"));
}

#[test]
fn conversion_lets_nobody_in_whom_the_file_keeps_out() {
    const MUTUAL_TLS: &str = "ssl_options.verify = verify_peer\nssl_options.cacertfile = ca.pem";
    let directory = TempDir::new().unwrap();
    let file = format!("{}/rabbitmq.conf", directory.path().display());
    for (lines, has, lacks) in [
        (
            [MUTUAL_TLS, "ssl_cert_login_from = common_name"],
            "tls_user_from = \"none\"",
            "common-name",
        ),
        ([MUTUAL_TLS, "auth_mechanisms.1 = EXTERNAL"], "tls_user_from = \"subject\"", "none"),
        (
            ["auth_mechanisms.1 = EXTERNAL", "loopback_users = none"],
            "passwords work too",
            "guest = true",
        ),
        (
            ["auth_backends.1 = oauth2", "loopback_users = none"],
            "stored users can log in",
            "guest = true",
        ),
        (
            ["default_pass = $(PASSWORD)", "loopback_users.guest = false"],
            "in a variable",
            "guest = true",
        ),
        (
            ["listeners.tcp.default = $(IP):5672", "include conf.d/*.conf"],
            "line 2, include",
            ":5672",
        ),
        (["listeners.tcp.1 = 0.0.0.0:5672", "listeners.tcp.2 = :::5672"], "[\":5672\"]", "0.0.0.0"),
    ] {
        fs::write(&file, lines.join("\n")).unwrap();
        let converted = output(&["config", "--from-rabbitmq", &file]);
        assert!(converted.contains(has) && !converted.contains(lacks), "{lines:?}: {converted}");
    }
}

#[test]
fn check_of_definitions_lists_what_would_be_skipped_and_needs_no_broker() {
    let directory = TempDir::new().unwrap();
    let file = format!("{}/definitions.json", directory.path().display());
    let exchange = |kind: &str| {
        format!(r#"{{"exchanges": [{{"vhost": "/", "name": "x", "type": "{kind}"}}]}}"#)
    };
    fs::write(&file, exchange("x-random")).unwrap();
    let listed = leveret(&["definitions", "check", &file]).output().unwrap();
    assert!(String::from_utf8_lossy(&listed.stdout).contains("x-random"), "{listed:?}");
    fs::write(&file, exchange("topic")).unwrap();
    assert!(!output(&["definitions", "check", &file]).contains("'x'"));
    fs::write(&file, "{").unwrap();
    assert!(failure(&["definitions", "check", &file]).contains("line 1"));
}
