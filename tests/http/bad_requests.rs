//! What is malformed, too large or from the wrong page gets an error that says why.

use serde_json::json;

use super::{Api, Reply, column};
use crate::harness::Server;

#[test]
fn each_mistake_is_named_and_changes_nothing() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.put("queues/%2F/q", json!({}));
    let before = guest.get("definitions");
    let long = "n".repeat(256);
    let nested =
        |depth| format!("{{\"arguments\": {}1{}}}", "{\"a\":".repeat(depth), "}".repeat(depth));
    let publish = "POST /api/exchanges/%2F/amq.default/publish";
    let message = |properties| {
        json!({"routing_key": "q", "payload": "", "properties": properties}).to_string()
    };
    #[rustfmt::skip]
    let mistakes: [(&str, &str, u16, &str); _] = [
        ("GET /api/nothing", "", 404, "Not Found"),
        ("POST /api/whoami", "", 405, "Method Not Allowed"),
        ("GET /api/queues/%FF", "", 400, "UTF-8"),
        ("GET /api/queues/elsewhere", "", 404, "no vhost 'elsewhere'"),
        ("GET /api/queues/%2F/other", "", 404, "no queue 'other' in vhost '/'"),
        ("DELETE /api/users/ann", "", 404, "no user 'ann'"),
        ("GET /api/queues?page=0", "", 400, "page starts at 1"),
        ("GET /api/queues?page=18446744073709551615", "", 400, "out of range"),
        ("GET /api/queues?page=1&page_size=501", "", 400, "500"),
        ("GET /api/queues?name=(&use_regex=true", "", 400, "name:"),
        ("GET /api/queues/%2F/q/messages?count=-1", "", 400, "count"),
        ("DELETE /api/queues/%2F/q?if-empty=yes", "", 400, "if-empty"),
        ("DELETE /api/queues/%2F/q?if_empty=true", "", 400, "takes if-empty and if-unused"),
        ("DELETE /api/queues/%2F/q?count=1", "", 400, "count"),
        ("DELETE /api/exchanges/%2F/x?if-empty=true", "", 400, "if-empty"),
        ("PUT /api/queues/%2F/n", "{", 400, "line 1"),
        ("PUT /api/queues/%2F/n", "[]", 400, "JSON object"),
        ("PUT /api/queues/%2F/n", r#"{"durable": "yes"}"#, 400, "durable: expected true or false"),
        ("PUT /api/queues/%2F/n", r#"{"arguments": {"x-max-length": "1"}}"#, 400, "x-max-length"),
        ("PUT /api/queues/%2F/n", &json!({"arguments": {&long: 1}}).to_string(), 400, "255 bytes"),
        ("PUT /api/queues/%2F/n", &nested(40), 400, "32 deep"),
        ("PUT /api/queues/%2F/n", &nested(4000), 400, "nests too deep"),
        ("PUT /api/queues/%2F/q", r#"{"durable": true}"#, 400, "inequivalent arg 'durable'"),
        (&format!("PUT /api/queues/%2F/{long}"), "", 400, "255 bytes"),
        (&format!("PUT /api/vhosts/{long}"), "", 400, "255 bytes"),
        ("PUT /api/exchanges/%2F/n", r#"{"type": "round"}"#, 400, "round"),
        ("DELETE /api/exchanges/%2F/amq.direct", "", 401, "amq.direct"),
        ("PUT /api/users/ann", r#"{"password": "p"}"#, 400, "tags"),
        ("PUT /api/users/ann", r#"{"password": 1234, "tags": ""}"#, 400, "must be a string"),
        ("PUT /api/users/ann", r#"{"password_hash": "AAAA", "tags": ""}"#, 400, "SHA-256"),
        ("PUT /api/permissions/%2F/ann", r#"{"configure": "", "write": "", "read": ""}"#, 400, "ann"),
        ("PUT /api/permissions/%2F/guest", r#"{"configure": "a(?=b", "write": "", "read": ""}"#, 400, "regular expression"),
        ("PUT /api/vhost-limits/%2F/max-channels", r#"{"value": 1}"#, 400, "max-queues"),
        ("PUT /api/policies/%2F/n", r#"{"pattern": "", "definition": {"message-ttl": -1}}"#, 400, "message-ttl"),
        ("POST /api/queues/%2F/q/get", r#"{"count": 1}"#, 400, "ackmode"),
        ("POST /api/queues/%2F/q/move", r#"{"to": "q", "cuont": 1}"#, 400, "cuont"),
        (publish, &json!({"routing_key": long, "payload": ""}).to_string(), 400, "255 bytes"),
        (publish, r#"{"routing_key": "q", "payload": "*", "payload_encoding": "base64"}"#, 400, "base64"),
        (publish, &message(json!({"message_id": long})), 400, "255 bytes"),
        (publish, &message(json!({"priority": 256})), 400, "256"),
        (publish, &message(json!({"expiration": "soon"})), 400, "soon"),
        (publish, &message(json!({"user_id": "ann"})), 400, "user_id"),
    ];
    for (request, body, status, reason) in mistakes {
        guest.send(request, body).assert_error(status, reason);
    }
    assert_eq!(guest.get("definitions"), before);
    assert_eq!(guest.get("queues/%2F/q")["messages"], 0);
}

#[test]
fn a_body_that_is_too_large_is_refused_before_it_is_sent() {
    let server = Server::start();
    for (request, bytes) in [
        ("PUT /api/queues/%2F/q", (1 << 20) + 1),
        ("POST /api/definitions", (64 << 20) + 1),
        ("POST /api/exchanges/%2F/amq.direct/publish", 1 << 31),
    ] {
        Reply::read(Api::guest(&server).start(request, bytes)).assert_error(413, "larger than");
    }
}

#[test]
fn large_headers_are_refused_before_they_take_memory() {
    const MIB: usize = 1 << 20;
    let server = Server::start();
    let (guest, before_bytes) = (Api::guest(&server), server.peak_memory_bytes());
    let publish = |header: String| {
        let properties = format!(r#"{{"headers": {{"h": {header}}}}}"#);
        let message =
            format!(r#"{{"routing_key": "", "payload": "", "properties": {properties}}}"#);
        guest.send("POST /api/exchanges/%2F/amq.direct/publish", message)
    };
    publish(format!("[{}0]", "0,".repeat(8 * MIB))).assert_error(400, "65536 values");
    publish(format!("\"{}\"", "a".repeat(16 * MIB))).assert_error(400, "larger than 1 MiB");
    let arguments = format!(r#"{{"arguments": {{"a": [{}0]}}}}"#, r#"{"":0},"#.repeat(MIB / 8));
    guest.send("PUT /api/queues/%2F/q", arguments).assert_error(400, "65536 values");
    assert!(server.peak_memory_bytes() - before_bytes < 48 * MIB as u64);
}

#[test]
fn requests_that_stall_do_not_hold_up_others() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let _stalled: Vec<_> = (0..20).map(|_| guest.start("POST /api/definitions", 2 << 20)).collect();
    guest.post("definitions/%2F", json!({"queues": [{"name": "q"}]}));
}

#[test]
fn a_page_of_another_site_changes_nothing() {
    let server = Server::start();
    let guest = Api::guest(&server).with_host("localhost:15672");
    for (header, status) in [
        ("Sec-Fetch-Site: cross-site", 403),
        ("Sec-Fetch-Site: same-site", 403),
        ("Origin: http://localhost:8080", 403),
        ("Origin: null", 403),
        ("Sec-Fetch-Site: same-origin", 201),
        ("Origin: https://localhost:15672", 201),
    ] {
        let reply = guest.with(header).send(&format!("PUT /api/queues/%2F/{}", header.len()), "");
        assert_eq!(reply.status, status, "{header}");
    }
    assert_eq!(column(&guest.get("queues"), "name"), json!(["27", "31"]));
}

#[test]
fn a_refused_login_tells_neither_the_client_nor_the_log_too_much() {
    let server = Server::start();
    let refusal = |name| Api::user(&server, name, "hunter2").send("GET /api/whoami", "");
    let (known, unknown) = (refusal("guest"), refusal("hunter2"));
    assert_eq!((known.status, &known.body), (unknown.status, &unknown.body));
    for _ in 0..2 {
        assert!(!server.log_line("HTTP login").contains("hunter2"));
    }
    assert!(known.head.contains("www-authenticate: basic"));
    let page = Api::no_one(&server).with("X-Requested-With: fetch");
    assert!(!page.send("GET /api/whoami", "").head.contains("www-authenticate"));
}
