//! Every route, as every kind of user.

use std::collections::BTreeSet;

use leveret_core::wire::{self, OwnedTable, Properties};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use self::Needs::*;
use super::{Api, Reply, connect};
use crate::harness::mqtt::{Connect, LISTEN};
use crate::harness::{Client, Data, Server, wait_until};

/// The vhost that the routes are tried on. No answer to a user of another may hold this word,
/// unless the request did.
const VHOST: &str = "private";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Needs {
    /// Not even a login.
    Nothing,
    /// Any tag. A list leaves out what the user may not see.
    Tag,
    /// Any permission in the vhost, or the `monitoring` tag.
    Sight,
    /// Any permission in the vhost.
    Member,
    /// The permission on the exchange or queue.
    Permission,
    /// The connection is the user's own, or the user has the `monitoring` tag.
    Connection,
    OwnConnection,
    Policymaker,
    /// That, or the `monitoring` tag.
    Link,
    Monitor,
    Administrator,
}

/// Each user's name, tags, vhost and permission there, and what the user has of [`Needs`].
#[rustfmt::skip]
const USERS: [(&str, &str, &str, &str, &[Needs]); 7] = [
    ("untagged", "", VHOST, ".*", &[]),
    ("outsider", "management,policymaker", "/", ".*", &[Tag]),
    ("powerless", "management", VHOST, "", &[Tag, Sight, Member]),
    ("member", "management", VHOST, ".*", &[Tag, Sight, Member, Permission, Connection, OwnConnection]),
    ("policymaker", "policymaker", VHOST, "", &[Tag, Sight, Member, Policymaker, Link]),
    ("monitor", "monitoring", "/", "", &[Tag, Sight, Connection, Monitor, Link]),
    ("root", "administrator", VHOST, ".*",
        &[Tag, Sight, Member, Permission, Connection, OwnConnection, Policymaker, Monitor, Link, Administrator]),
];

/// One body with the fields of all routes that ignore those they do not know.
const ANY_BODY: &str = r#"{
    "name": "n", "tags": "", "users": ["spare"], "value": 1000, "pattern": "^$", "definition": {},
    "configure": "", "write": "", "read": "", "exchange": "x", "durable": true, "type": "direct",
    "routing_key": "k", "payload": "", "count": 1, "ackmode": "ack_requeue_false"
}"#;
const DURABLE: &str = r#"{"durable": true}"#;

#[rustfmt::skip]
const ROUTES: &[(&str, &str, Needs)] = &[
    ("GET", "/api/overview", Tag),
    ("GET", "/api/whoami", Tag),
    ("GET", "/api/version", Nothing),
    ("GET", "/api/cluster-name", Tag),
    ("PUT", "/api/cluster-name", Administrator),
    ("GET", "/api/nodes", Monitor),
    ("GET", "/api/nodes/{node}", Monitor),
    ("GET", "/api/feature-flags", Tag),
    ("GET", "/api/nodes/{node}/memory", Monitor),
    ("GET", "/api/nodes/{node}/memory/relative", Monitor),
    ("GET", "/api/nodes/{node}/memory/ets", Monitor),
    ("GET", "/api/nodes/{node}/memory/ets/relative", Monitor),
    ("GET", "/api/nodes/{node}/memory/ets/{filter}", Monitor),
    ("GET", "/api/nodes/{node}/memory/ets/{filter}/relative", Monitor),
    ("DELETE", "/api/reset", Administrator),
    ("DELETE", "/api/reset/{node}", Administrator),
    ("GET", "/api/auth", Nothing),
    ("GET", "/api/auth/hash_password/{password}", Administrator),
    ("PUT", "/api/feature-flags/{flag}/enable", Administrator),
    ("GET", "/api/deprecated-features", Tag),
    ("GET", "/api/deprecated-features/used", Tag),
    ("GET", "/api/extensions", Tag),
    ("POST", "/api/rebalance/queues", Administrator),
    ("POST", "/api/vhosts/{vhost}/start/{node}", Administrator),
    ("GET", "/api/queues/quorum/{vhost}/{queue}/status", Sight),
    ("GET", "/api/healthchecks/node/{node}", Tag),
    ("GET", "/api/health/checks/metadata-store/initialized", Tag),
    ("GET", "/api/health/checks/metadata-store/initialized/with-data", Tag),
    ("GET", "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", Tag),
    ("GET", "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}", Tag),
    ("GET", "/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}", Tag),
    ("GET", "/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}", Tag),
    ("GET", "/api/health/checks/reached-target-cluster-size", Nothing),
    ("GET", "/api/aliveness-test/{vhost}", Sight),
    ("GET", "/api/healthchecks/node", Tag),
    ("GET", "/api/health/checks/alarms", Tag),
    ("GET", "/api/health/checks/local-alarms", Tag),
    ("GET", "/api/health/checks/virtual-hosts", Tag),
    ("GET", "/api/health/checks/is-in-service", Nothing),
    ("GET", "/api/health/checks/node-is-quorum-critical", Tag),
    ("GET", "/api/health/checks/ready-to-serve-clients", Nothing),
    ("GET", "/api/health/checks/below-node-connection-limit", Nothing),
    ("GET", "/api/health/checks/certificate-expiration/{count}/{unit}", Tag),
    ("GET", "/api/health/checks/port-listener/{port}", Tag),
    ("GET", "/api/health/checks/protocol-listener/{protocol}", Tag),
    ("GET", "/api/connections", Tag),
    ("GET", "/api/connections/{connection}", Connection),
    ("DELETE", "/api/connections/{connection}", OwnConnection),
    ("GET", "/api/connections/{connection}/channels", Connection),
    ("GET", "/api/connections/username/{user}", Tag),
    ("DELETE", "/api/connections/username/{user}", OwnConnection),
    ("GET", "/api/channels", Tag),
    ("GET", "/api/channels/{channel}", Connection),
    ("GET", "/api/consumers", Tag),
    ("GET", "/api/consumers/{vhost}", Sight),
    ("GET", "/api/mqtt/sessions", Tag),
    ("GET", "/api/mqtt/sessions/{vhost}", Sight),
    ("GET", "/api/mqtt/sessions/{vhost}/{client_id}", Connection),
    ("DELETE", "/api/mqtt/sessions/{vhost}/{client_id}", OwnConnection),
    ("GET", "/api/exchanges", Tag),
    ("GET", "/api/exchanges/{vhost}", Sight),
    ("GET", "/api/exchanges/{vhost}/{exchange}", Sight),
    ("PUT DELETE", "/api/exchanges/{vhost}/{exchange}", Permission),
    ("GET", "/api/exchanges/{vhost}/{exchange}/bindings/source", Sight),
    ("GET", "/api/exchanges/{vhost}/{exchange}/bindings/destination", Sight),
    ("POST", "/api/exchanges/{vhost}/{exchange}/publish", Permission),
    ("POST", "/api/exchanges/{vhost}/{exchange}/publish-many", Permission),
    ("GET", "/api/exchanges/{vhost}/{exchange}/delayed", Permission),
    ("POST", "/api/exchanges/{vhost}/{exchange}/delayed/search", Permission),
    ("GET", "/api/exchanges/{vhost}/{exchange}/delayed/{id}/body", Permission),
    ("POST", "/api/exchanges/{vhost}/{exchange}/trace", Sight),
    ("GET", "/api/queues", Tag),
    ("GET", "/api/queues/detailed", Tag),
    ("GET", "/api/queues/{vhost}", Sight),
    ("GET", "/api/queues/{vhost}/{queue}", Sight),
    ("PUT DELETE", "/api/queues/{vhost}/{queue}", Permission),
    ("GET", "/api/queues/{vhost}/{queue}/bindings", Sight),
    ("DELETE", "/api/queues/{vhost}/{queue}/contents", Permission),
    ("PUT", "/api/queues/{vhost}/{queue}/pause", Permission),
    ("PUT", "/api/queues/{vhost}/{queue}/resume", Permission),
    ("POST", "/api/queues/{vhost}/{queue}/get", Permission),
    ("GET", "/api/queues/{vhost}/{queue}/messages", Permission),
    ("GET", "/api/queues/{vhost}/{queue}/messages/{id}/body", Permission),
    ("POST", "/api/queues/{vhost}/{queue}/search", Permission),
    ("POST", "/api/queues/{vhost}/{queue}/import", Permission),
    ("GET", "/api/traces/{vhost}/messages", Member),
    ("POST", "/api/queues/{vhost}/{queue}/move", Permission),
    ("POST", "/api/queues/{vhost}/{queue}/discard", Permission),
    ("POST", "/api/queues/{vhost}/{queue}/ack", Permission),
    ("POST", "/api/queues/{vhost}/{queue}/revive", Permission),
    ("GET", "/api/queues/{vhost}/{queue}/diagnosis", Sight),
    ("GET", "/api/queues/{vhost}/{queue}/unacked", Sight),
    ("GET", "/api/queues/{vhost}/{queue}/dead-letter-sources", Sight),
    ("GET", "/api/incidents", Tag),
    ("GET", "/api/incidents/{vhost}", Sight),
    ("GET", "/api/bindings", Tag),
    ("GET", "/api/bindings/{vhost}", Sight),
    ("GET", "/api/bindings/{vhost}/e/{source}/{kind}/{destination}", Sight),
    ("POST", "/api/bindings/{vhost}/e/{source}/{kind}/{destination}", Permission),
    ("GET", "/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}", Sight),
    ("DELETE", "/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}", Permission),
    ("GET", "/api/vhosts", Tag),
    ("GET", "/api/vhosts/{vhost}", Sight),
    ("PUT DELETE", "/api/vhosts/{vhost}", Administrator),
    ("POST DELETE", "/api/vhosts/{vhost}/deletion/protection", Administrator),
    ("GET", "/api/vhosts/{vhost}/connections", Sight),
    ("GET", "/api/vhosts/{vhost}/queues", Sight),
    ("GET", "/api/vhosts/{vhost}/channels", Sight),
    ("GET", "/api/vhosts/{vhost}/permissions", Administrator),
    ("GET", "/api/vhosts/{vhost}/topic-permissions", Administrator),
    ("GET", "/api/users", Administrator),
    ("GET", "/api/users/without-permissions", Administrator),
    ("POST", "/api/users/bulk-delete", Administrator),
    ("GET PUT DELETE", "/api/users/{user}", Administrator),
    ("GET", "/api/users/{user}/permissions", Administrator),
    ("GET", "/api/users/{user}/topic-permissions", Administrator),
    ("GET", "/api/permissions", Administrator),
    ("GET PUT DELETE", "/api/permissions/{vhost}/{user}", Administrator),
    ("GET", "/api/topic-permissions", Administrator),
    ("GET PUT DELETE", "/api/topic-permissions/{vhost}/{user}", Administrator),
    ("GET PUT DELETE", "/api/topic-permissions/{vhost}/{user}/{exchange}", Administrator),
    ("GET", "/api/vhost-limits", Tag),
    ("GET", "/api/vhost-limits/{vhost}", Sight),
    ("PUT DELETE", "/api/vhost-limits/{vhost}/{limit}", Administrator),
    ("GET", "/api/user-limits", Administrator),
    ("GET", "/api/user-limits/{user}", Administrator),
    ("PUT DELETE", "/api/user-limits/{user}/{limit}", Administrator),
    ("GET", "/api/policies", Tag),
    ("GET", "/api/policies/{vhost}", Sight),
    ("GET", "/api/policies/{vhost}/{name}", Sight),
    ("PUT DELETE", "/api/policies/{vhost}/{name}", Policymaker),
    ("POST", "/api/policies/{vhost}/{name}/preview", Policymaker),
    ("POST", "/api/operator-policies/{vhost}/{name}/preview", Administrator),
    ("GET", "/api/operator-policies", Tag),
    ("GET", "/api/operator-policies/{vhost}", Sight),
    ("GET", "/api/operator-policies/{vhost}/{name}", Sight),
    ("PUT DELETE", "/api/operator-policies/{vhost}/{name}", Administrator),
    ("GET", "/api/parameters", Tag),
    ("GET", "/api/parameters/{component}", Tag),
    ("GET", "/api/parameters/{component}/{vhost}", Policymaker),
    ("GET PUT DELETE", "/api/parameters/{component}/{vhost}/{name}", Policymaker),
    ("GET", "/api/global-parameters", Administrator),
    ("GET PUT DELETE", "/api/global-parameters/{name}", Administrator),
    ("GET", "/api/links", Tag),
    ("GET", "/api/links/{vhost}", Sight),
    ("PUT", "/api/links/{component}/{vhost}/{name}/pause", Policymaker),
    ("PUT", "/api/links/{component}/{vhost}/{name}/resume", Policymaker),
    ("PUT", "/api/links/{component}/{vhost}/{name}/restart", Policymaker),
    ("GET", "/api/shovels", Tag),
    ("GET", "/api/shovels/{vhost}", Sight),
    ("GET", "/api/shovels/vhost/{vhost}/{name}", Link),
    ("DELETE", "/api/shovels/vhost/{vhost}/{name}", Policymaker),
    ("DELETE", "/api/shovels/vhost/{vhost}/{name}/restart", Policymaker),
    ("PUT", "/api/shovels/{vhost}/{name}/pause", Policymaker),
    ("PUT", "/api/shovels/{vhost}/{name}/resume", Policymaker),
    ("GET", "/api/federation-links", Tag),
    ("GET", "/api/federation-links/{vhost}", Sight),
    ("GET", "/api/federation-links/state/down", Tag),
    ("GET", "/api/federation-links/{vhost}/state/down", Sight),
    ("DELETE", "/api/federation-links/vhost/{vhost}/{id}/{node}/restart", Policymaker),
    ("GET", "/api/recording", Administrator),
    ("GET", "/api/audit", Administrator),
    ("GET", "/api/backup", Administrator),
    ("GET", "/api/drain", Monitor),
    ("POST DELETE", "/api/drain", Administrator),
    ("GET POST", "/api/definitions", Administrator),
    ("GET POST", "/api/definitions/{vhost}", Administrator),
    ("POST", "/api/definitions-preview", Administrator),
    ("POST", "/api/definitions-preview/{vhost}", Administrator),
    ("GET POST", "/api/all-configuration", Administrator),
    ("POST", "/api/test/clock", Administrator),
    ("POST", "/api/test/wait", Administrator),
    ("POST", "/api/test/reset", Administrator),
    ("POST", "/api/test/fault", Administrator),
    ("GET", "/metrics", Monitor),
    ("GET", "/metrics/per-object", Monitor),
    ("GET", "/metrics/detailed", Monitor),
];

fn body_for(route: &str) -> &'static str {
    match route.rsplit('/').next().unwrap() {
        "{queue}" => DURABLE,
        "move" => r#"{"to": "watched"}"#,
        "discard" | "ack" => r#"{"ids": ["0-00000000"]}"#,
        "import" | "publish-many" => r#"{"routing_key": "k", "payload": ""}"#,
        "clock" => r#"{"advance_ms": 1}"#,
        "wait" => r#"{"vhost": "private", "queue": "q", "depth": 1, "timeout_ms": 0}"#,
        "fault" => r#"{"fault": "nack", "queue": "elsewhere"}"#,
        "contents" | "revive" | "search" | "reset" | "drain" => "{}",
        _ if route.starts_with("/api/definitions") || route.ends_with("configuration") => {
            r#"{"queues": [{"vhost": "/", "name": "n"}]}"#
        }
        _ => ANY_BODY,
    }
}

fn definitions() -> Value {
    let users = USERS.map(|(name, tags, ..)| {
        json!({"name": name, "password": name, "tags": tags, "limits": {"max-channels": 99}})
    });
    let grants = USERS.iter().map(|&(user, _, vhost, all, _)| (user, vhost, all));
    let permissions: Value = (grants.chain([("guest", VHOST, ".*")]))
        .map(|(user, vhost, all)| {
            json!({"user": user, "vhost": vhost, "configure": all, "write": all, "read": all})
        })
        .collect();
    let policy = json!({"vhost": VHOST, "name": "n", "pattern": "^$", "definition": {}});
    let federation = json!({
        "vhost": VHOST, "name": "f", "pattern": "^x$", "definition": {"federation-upstream": "n"},
    });
    let shovel = json!({
        "src-uri": "amqp://nobody:x@", "src-queue": "linked", "dest-uri": "amqp://", "dest-queue": "q",
    });
    json!({
        "vhosts": [{"name": VHOST, "limits": {"max-connections": 99}}],
        "users": users, "permissions": permissions, "policies": [policy, federation],
        "topic_permissions": [
            {"user": "member", "vhost": VHOST, "exchange": "x", "write": "", "read": ""},
        ],
        "parameters": [
            {"vhost": VHOST, "component": "c", "name": "n", "value": "a parameter's secret"},
            {"vhost": VHOST, "component": "shovel", "name": "n", "value": shovel},
            {"vhost": VHOST, "component": "federation-upstream", "name": "n", "value": {"uri": "amqp://"}},
            {"vhost": VHOST, "component": "operator_policy", "name": "n", "value": policy},
        ],
        "global_parameters": [{"name": "n", "value": "a parameter's secret"}],
        "exchanges": [{"vhost": VHOST, "name": "x", "durable": true}, {
            "vhost": VHOST, "name": "later", "type": "x-delayed-message",
            "arguments": {"x-delayed-type": "direct"},
        }],
        "queues": [
            {"vhost": VHOST, "name": "q", "durable": true}, {"vhost": VHOST, "name": "watched"},
            {"vhost": VHOST, "name": "quorum", "durable": true, "type": "quorum"},
        ],
        "bindings": [{
            "vhost": VHOST, "source": "x", "destination": "q", "destination_type": "queue",
            "routing_key": "k",
        }],
    })
}

/// A broker with one of everything: a message, a connection, a consumer, an MQTT session and an
/// incident too.
struct Fixture {
    guest: Api,
    client: Client,
    server: Server,
    _data: Data,
}

impl Fixture {
    fn new() -> Self {
        let data = Data::default();
        let server = data.serve_with(&[
            "--test-controls",
            "--flight-recorder=1MiB",
            "--failed-login-delay=0s",
            LISTEN,
        ]);
        let guest = Api::guest(&server);
        Self { client: Self::populate(&server, &guest), guest, server, _data: data }
    }

    fn populate(server: &Server, guest: &Api) -> Client {
        guest.post("definitions", definitions());
        let device = Connect::new("n").user("private:member", "member").persistent();
        device.open(server.address_for("mqtt")).disconnect();
        let mut client = connect(server, "member", "member", VHOST);
        client.publish("nowhere", b"");
        client.message("basic.return");
        client.publish("q", b"");
        let delay = OwnedTable::new().with("x-delay", wire::Value::I32(3_600_000));
        let delayed = Properties { headers: Some(delay.view()), ..Properties::default() };
        client.publish_with("later", "k", b"", delayed);
        client.consume("watched", false);
        client
    }

    fn restore(&mut self) {
        self.guest.call("DELETE /api/drain", json!({}));
        self.guest.post("test/reset", json!({}));
        wait_until("the connection has gone", || self.guest.get("connections") == json!([]));
        self.client = Self::populate(&self.server, &self.guest);
    }

    fn state(&self) -> [Value; 4] {
        [
            "definitions",
            "mqtt/sessions",
            "queues?columns=messages,consumers,state",
            "connections?columns=name",
        ]
        .map(|path| self.guest.get(path))
    }

    fn path(&self, route: &str) -> String {
        let (peer, local) = (self.client.stream().local_addr().unwrap(), self.server.address());
        let fill = |part: &str| match part {
            "{queue}" if route.contains("/quorum/") => "quorum".into(),
            "{exchange}" if route.contains("/delayed") => "later".into(),
            "{component}" if route.starts_with("/api/links") => "shovel".into(),
            "{id}" if route.starts_with("/api/federation") => {
                self.guest.get("federation-links")[0]["id"].as_str().unwrap().into()
            }
            "{id}" => {
                let list = self.path(route.trim_end_matches("/{id}/body"));
                self.guest.get(&list["/api/".len()..])[0]["id"].as_str().unwrap().into()
            }
            "{vhost}" => VHOST.into(),
            "{user}" => "member".into(),
            "{queue}" | "{destination}" | "{kind}" => "q".into(),
            "{exchange}" | "{source}" => "x".into(),
            "{key}" => "k".into(),
            "{name}" | "{client_id}" | "{filter}" | "{password}" | "{pattern}" => "n".into(),
            "{count}" => "1".into(),
            "{unit}" => "days".into(),
            "{flag}" => "quorum_queue".into(),
            "{component}" => "c".into(),
            "{limit}" => "max-connections".into(),
            "{protocol}" => "amqp".into(),
            "{port}" => local.port().to_string(),
            "{node}" => self.guest.get("overview")["node"].as_str().unwrap().into(),
            "{connection}" => format!("{peer} -> {local}"),
            "{channel}" => format!("{peer} -> {local} (1)"),
            other => panic!("nothing stands for {other}"),
        };
        let parts = route.split('/').map(|part| match part.starts_with('{') {
            true => utf8_percent_encode(&fill(part), NON_ALPHANUMERIC).to_string(),
            false => part.to_owned(),
        });
        let query = if route.starts_with("/api/traces/") { "?id=n" } else { "" };
        parts.collect::<Vec<_>>().join("/") + query
    }
}

fn operations() -> impl Iterator<Item = (&'static str, &'static str, Needs)> {
    ROUTES.iter().flat_map(|&(all, route, needs)| all.split(' ').map(move |it| (it, route, needs)))
}

#[test]
fn the_table_has_every_route_and_method() {
    let source = include_str!("../../server/src/http/routes.rs");
    let routes = source.split(".route(\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    // These need a cluster, so `tests/member` tries them.
    let routes = routes.filter(|it| *it != "/api/cluster" && !it.starts_with("/api/cluster/"));
    let tried: BTreeSet<_> = ROUTES.iter().map(|row| row.1).collect();
    assert_eq!(routes.collect::<BTreeSet<_>>(), tried);

    let scene = Fixture::new();
    for route in tried {
        let head = scene.guest.send(&format!("PATCH {}", scene.path(route)), "").head;
        let allowed = head.lines().find_map(|line| line.strip_prefix("allow: ")).unwrap();
        let served = allowed.split(',').filter(|it| *it != "head").map(str::to_uppercase);
        let listed = operations().filter(|row| row.1 == route).map(|row| row.0.to_owned());
        assert_eq!(served.collect::<BTreeSet<_>>(), listed.collect(), "{route}");
    }
}

#[test]
fn every_route_refuses_those_without_the_right_and_changes_nothing() {
    let scene = Fixture::new();
    let (before, server) = (scene.state(), &scene.server);
    for (method, route, needs) in operations().filter(|row| row.2 != Nothing) {
        let (request, body) = (format!("{method} {}", scene.path(route)), body_for(route));
        for stranger in [
            Api::no_one(server),
            Api::user(server, "root", "wrong"),
            Api::user(server, "unknown", "unknown"),
        ] {
            stranger.send(&request, body).assert_error(401, "Login failed");
        }
        for (name, ..) in USERS.into_iter().filter(|user| !user.4.contains(&needs)) {
            // The body is announced and never sent, so a route that reads it first answers 408.
            let reply = Reply::read(Api::user(server, name, name).start(&request, body.len()));
            // Another's connection does not exist for a user who may not see it.
            let is_hidden = matches!(needs, Connection | OwnConnection) && reply.status == 404;
            assert!(reply.status == 401 || is_hidden, "{request} as {name}: {reply:?}");
        }
    }
    assert_eq!(scene.state(), before);
}

#[test]
fn probes_need_no_login() {
    let server = Server::start();
    for (method, route, _) in operations().filter(|row| row.2 == Nothing) {
        assert_eq!(Api::no_one(&server).send(&format!("{method} {route}"), "").status, 200);
    }
}

#[test]
fn no_change_is_made_in_spite_of_an_unknown_parameter() {
    let scene = Fixture::new();
    let before = scene.state();
    for (method, route, _) in operations().filter(|row| row.0 != "GET") {
        let request = format!("{method} {}?dry-run=true", scene.path(route));
        scene.guest.send(&request, body_for(route)).assert_error(400, "dry-run");
    }
    assert_eq!(scene.state(), before);
}

#[test]
fn every_route_serves_those_with_the_right_and_shows_no_more_than_that() {
    let mut scene = Fixture::new();
    for (method, route, needs) in operations() {
        for (name, .., has) in USERS.into_iter().filter(|user| user.4.contains(&needs)) {
            let request = format!("{method} {}", scene.path(route));
            if route == "/api/shovels/{vhost}/{name}/pause" {
                scene.guest.put("shovels/private/n/resume", json!({}));
            }
            let body = if method == "DELETE" { "" } else { body_for(route) };
            let reply = Api::user(&scene.server, name, name).send(&request, body);
            let context = format!("{request} as {name}: {reply:?}");
            assert!(reply.status < 300, "{context}");
            assert!(has.contains(&Sight) || !reply.body.contains(VHOST), "{context}");
            assert!(has.contains(&Policymaker) || !reply.body.contains("secret"), "{context}");
            assert!(has.contains(&Link) || !reply.body.contains("linked"), "{context}");
            assert!(has.contains(&Administrator) || !reply.body.contains("password"), "{context}");
            if method != "GET" {
                scene.restore();
            }
        }
    }
}

#[test]
fn test_controls_are_refused_unless_the_broker_was_started_with_them() {
    let server = Server::start();
    for (method, route, _) in operations().filter(|row| row.1.starts_with("/api/test/")) {
        let reply = Api::guest(&server).send(&format!("{method} {route}"), body_for(route));
        assert!(reply.status == 401 && reply.body.contains("test controls"), "{reply:?}");
    }
}
