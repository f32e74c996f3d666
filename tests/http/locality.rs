//! Proxies and pages of other sites reach the broker over loopback, and are not local.

use serde_json::json;

use super::Api;
use crate::harness::Server;

const PROXY_HEADERS: [&str; 5] = [
    "X-Forwarded-For: 127.0.0.1",
    "X-Forwarded-Proto: http",
    "Forwarded: for=192.0.2.7",
    "X-Real-IP: 192.0.2.7",
    "Via: 1.1 edge",
];

fn administrator(server: &Server) -> Api {
    Api::guest(server).put("users/ops", json!({"password": "p", "tags": "administrator"}));
    Api::user(server, "ops", "p")
}

#[test]
fn guest_is_refused_through_a_proxy_and_other_users_are_not() {
    let server = Server::start();
    let (guest, ops) = (Api::guest(&server), administrator(&server));
    for header in PROXY_HEADERS {
        for request in ["GET /api/whoami", "GET /metrics", "PUT /api/vhosts/v"] {
            guest.with(header).send(request, "").assert_error(401, "through a proxy");
        }
        assert_eq!(ops.with(header).get("whoami")["name"], "ops");
    }
    guest.with("Connection: close").send("GET /api/whoami", "").assert_error(401, "nginx");
    let refusal = |password| {
        Api::user(&server, "guest", password)
            .with(PROXY_HEADERS[0])
            .send("GET /api/whoami", "")
            .body
    };
    assert_eq!(refusal("guest"), refusal("wrong"));
}

#[test]
fn guest_is_let_in_only_under_a_name_of_loopback() {
    let server = Server::start();
    let guest = Api::guest(&server);
    for host in ["localhost", "LocalHost.:1", "mq.localhost:1", "127.0.0.2", "[::1]:1", "0.0.0.0:1"]
    {
        assert_eq!(guest.with_host(host).get("whoami")["name"], "guest", "{host}");
    }
    for host in ["shop.example", "localhost.shop.example", "127.0.0.1.shop.example:1", "192.0.2.7"]
    {
        let reply = guest.with_host(host).send("GET /api/whoami", "");
        reply.assert_error(401, "Connect to localhost directly");
    }
    guest.send("GET http://shop.example/api/whoami", "").assert_error(401, "shop.example");
    // A proxy that rewrites `Host` and adds no header.
    for header in ["Referer: http://mq.example/", "Origin: http://mq.example"] {
        guest.with(header).send("GET /api/whoami", "").assert_error(401, "mq.example");
    }
    guest.with("Referer: http://localhost:15672/?from=http://shop.example").get("whoami");
    administrator(&server).with_host("shop.example").get("whoami");
}

#[test]
fn test_controls_are_local_whoever_asks() {
    let server = Server::with_args(&["--test-controls"]);
    let ops = administrator(&server);
    for remote in [ops.with(PROXY_HEADERS[0]), ops.with_host("shop.example")] {
        remote.send("POST /api/test/reset", "").assert_error(401, "test controls work only");
    }
    ops.post("test/reset", json!({}));
}

#[test]
fn the_console_works_behind_a_proxy_that_rewrites_host_and_other_sites_do_not() {
    let server = Server::start();
    let page = administrator(&server).with("Origin: http://mq.example");
    let console = page.with("X-Requested-With: leveret-console");
    console.put("vhosts/a", json!({}));
    page.with("X-Forwarded-Host: mq.example").put("vhosts/b", json!({}));
    for other in [
        page.clone(),
        page.with("X-Requested-With: com.example.browser"),
        page.with("X-Forwarded-Host: other.example"),
        console.with("Sec-Fetch-Site: cross-site"),
    ] {
        other.send("PUT /api/vhosts/c", "").assert_error(403, "another site");
    }
    let preflight = page.with("Access-Control-Request-Headers: x-requested-with");
    assert!(!preflight.send("OPTIONS /api/vhosts/c", "").head.contains("access-control-allow"));
    assert!(include_str!("../../server/src/console/web/api.js").contains(r#""leveret-console""#));
}
