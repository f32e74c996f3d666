//! What tools that were written for RabbitMQ or LavinMQ ask. Expected values are from RabbitMQ 4.2.5.

use leveret_core::wire::{
    BasicConsume, ConfirmSelect, OwnedTable, Properties, QueueDeclare, Value as Field,
};
use serde_json::{Value, json};

use super::{Api, column};
use crate::harness::{Client, Server};

fn publish(api: &Api, queue: &str, payload: &str) {
    api.post(
        "exchanges/%2F/amq.default/publish",
        json!({"routing_key": queue, "payload": payload}),
    );
}

#[test]
fn terraform_declares_a_queue_with_an_empty_type_and_keeps_rabbitmqs_binding_keys() {
    let server = Server::start();
    let guest = Api::guest(&server);
    assert_eq!(guest.send("PUT /api/queues/%2F/q", r#"{"type":"","durable":true}"#).status, 201);
    let numbers = json!([
        true,
        false,
        -1,
        1 << 27,
        -(1 << 27) - 1,
        1_i64 << 40,
        -(1_i64 << 62),
        0.0,
        2.5,
        "",
        []
    ]);
    let between = "bindings/%2F/e/amq.direct/q/q";
    for (routing_key, arguments, key) in [
        ("a b", json!({}), "a+b"),
        ("a+b~", json!({}), "a%2Bb%7E"),
        ("", json!({"x-match": "any", "b": 1, "a": "a text of more than twelve bytes"}), "~Dbts-w"),
        ("", json!({"a": numbers}), "~Q0U1jg"),
        ("a b", json!({"a": {"c": {}, "b": "é"}}), "a+b~ikjCVg"),
    ] {
        guest.post(between, json!({"routing_key": routing_key, "arguments": arguments}));
        assert_eq!(column(&guest.get(between), "properties_key"), json!([key]));
        guest.call(&format!("DELETE /api/{between}/{}", key.replace('%', "%25")), json!({}));
    }
}

#[test]
fn nservicebus_finds_its_feature_flags_and_a_delivery_limit() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let flags = guest.get("feature-flags");
    assert_eq!(column(&flags, "state"), json!(vec!["enabled"; 28]));
    assert_eq!(guest.get("feature-flags?name=stream_queue")[0]["name"], "stream_queue");
    for (given, shown) in
        [(json!({}), json!(20)), (json!({"x-delivery-limit": -1}), json!("unlimited"))]
    {
        let path = format!("queues/%2F/{}", shown.is_string());
        guest.put(&path, json!({"durable": true, "type": "quorum", "arguments": given}));
        assert_eq!(guest.get(&path)["delivery_limit"], shown);
    }
}

#[test]
fn rabbitmqadmin_finds_each_field_with_its_type() {
    let server = Server::start();
    let (guest, mut client) = (Api::guest(&server), Client::open(server.address()));
    client.declare("q");
    let arguments: OwnedTable = [("team", Field::text("billing"))].into_iter().collect();
    client.call(BasicConsume { queue: "q", arguments: arguments.view(), ..Default::default() });
    let consumer = &guest.get("consumers")[0];
    assert_eq!(consumer["arguments"], json!({"team": "billing"}));
    assert_eq!(consumer["consumer_timeout"], 0);
    let node = &guest.get("nodes")[0];
    for field in ["run_queue", "proc_total", "fd_total", "disk_free", "disk_free_limit"] {
        assert!(node[field].is_u64(), "{field} of {node}");
    }
    guest.put("users/ann", json!({"password": "p", "tags": "management"}));
    for api in [&guest, &Api::user(&server, "ann", "p")] {
        let overview = api.get("overview");
        assert_eq!(overview["erlang_version"], "0.0.0");
        assert!(
            overview["churn_rates"]["queue_created"].is_u64() && overview["listeners"].is_array()
        );
    }
}

#[test]
fn monitoring_agents_find_their_routes() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let name = guest.get("overview")["node"].as_str().unwrap().to_owned();
    let memory = &guest.get(&format!("nodes/{name}/memory"))["memory"];
    let parts = memory.as_object().unwrap().values().filter_map(Value::as_u64);
    assert_eq!(memory["total"]["rss"], parts.sum::<u64>());
    assert!(memory["total"]["rss"].as_u64().unwrap() > 1 << 20);
    assert_eq!(guest.get(&format!("healthchecks/node/{name}")), json!({"status": "ok"}));
    assert_eq!(guest.get("all-configuration"), guest.get("definitions"));
    guest.send("GET /api/healthchecks/node/rabbit@elsewhere", "").assert_error(404, &name);

    // Nagios's checks.
    let challenge = Api::no_one(&server).send("GET /api/overview", "").head;
    assert!(challenge.contains("basic realm=\"rabbitmq management\""), "{challenge}");
    let node = guest.get("nodes/rabbit@localhost");
    for field in ["mem_used", "proc_used", "fd_used", "sockets_used"] {
        assert!(node[field].as_u64().unwrap() > 0, "{field} of {node}");
    }
}

#[test]
fn an_exclusive_queue_names_its_connection_to_those_who_may_see_that() {
    let server = Server::start();
    let (guest, mut client) = (Api::guest(&server), Client::open(server.address()));
    client.call(QueueDeclare { queue: "q", exclusive: true, ..Default::default() });
    let name = &guest.get("connections")[0]["name"];
    assert_eq!(guest.get("queues")[0]["owner_pid_details"]["name"], *name);
    assert_eq!(guest.get("queues/%2F/q")["owner_pid_details"]["name"], *name);
    guest.put("users/ann", json!({"password": "p", "tags": "management"}));
    guest.put("permissions/%2F/ann", json!({"configure": "", "write": "", "read": ""}));
    assert_eq!(Api::user(&server, "ann", "p").get("queues?columns=owner_pid_details"), json!([{}]));
}

#[test]
fn a_certificate_that_expires_soon_fails_its_health_check() {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut parameters = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    parameters.not_after = rcgen::date_time_ymd(2500, 1, 1);
    let directory = tempfile::tempdir().unwrap();
    let [cert, key] =
        [("cert", parameters.self_signed(&key).unwrap().pem()), ("key", key.serialize_pem())].map(
            |(name, text)| {
                let path = directory.path().join(name);
                std::fs::write(&path, text).unwrap();
                path.to_str().unwrap().to_owned()
            },
        );
    let server =
        Server::with_args(&["--tls-listen", "127.0.0.1:0", "--tls-cert", &cert, "--tls-key", &key]);
    let check = |within| {
        Api::guest(&server)
            .send(&format!("GET /api/health/checks/certificate-expiration/{within}"), "")
    };
    assert_eq!(check("500/months").status, 200);
    let failure = check("500/years");
    failure.assert_error(503, "a certificate expires within");
    assert_eq!(column(&failure.json()["expired"], "protocol"), json!(["amqp/ssl"]));
}

#[test]
fn a_hash_from_the_api_logs_its_user_in() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let hash = &guest.get("auth/hash_password/secret")["ok"];
    guest.put("users/ann", json!({"password_hash": hash, "tags": "management"}));
    Api::user(&server, "ann", "secret").get("whoami");
}

#[test]
fn a_shell_publishes_base64_with_its_line_breaks() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.put("queues/%2F/q", json!({}));
    for payload in ["aGVs\nbG8=\n", "aGVs\r\nbG8=", r"aGVs\nbG8=", "aGVsbG9="] {
        let message = format!(
            "{{\"routing_key\": \"q\",\n\"payload_encoding\": \"base64\", \"payload\": \"{payload}\"}}"
        );
        assert_eq!(guest.send("POST /api/exchanges/%2F/amq.default/publish", message).status, 200);
    }
    assert_eq!(column(&guest.get("queues/%2F/q/messages"), "payload"), json!(vec!["hello"; 4]));
}

#[test]
fn keda_filters_queues_with_look_around() {
    let server = Server::start();
    let guest = Api::guest(&server);
    for name in ["Orders", "orders.parked", "orders.failed", &"a".repeat(200)] {
        guest.put(&format!("queues/%2F/{name}"), json!({}));
    }
    let list = |pattern: &str| {
        let name =
            percent_encoding::utf8_percent_encode(pattern, percent_encoding::NON_ALPHANUMERIC);
        guest.send(&format!("GET /api/queues/%2F?page=1&use_regex=true&name={name}"), "")
    };
    let names = |pattern| column(&list(pattern).json()["items"], "name");
    assert_eq!(names(r"^o.*(?<!\.parked)$"), json!(["Orders", "orders.failed"]));
    assert_eq!(names("^o((?!failed).)*$"), json!(["Orders", "orders.parked"]));
    list(r"^(a+)+\1(?=b)").assert_error(400, "steps");
    server.log_line("a list over HTTP was refused");
}

#[test]
fn lavinmqs_clients_peek_get_and_list_the_unacked() {
    let server = Server::start();
    let (guest, mut client) = (Api::guest(&server), Client::open(server.address()));
    client.declare("q");
    ["1", "2", "3"].into_iter().for_each(|payload| publish(&guest, "q", payload));
    let get = |body| guest.post("queues/%2F/q/get", body);
    assert_eq!(column(&get(json!({"ack_mode": "peek", "count": 2})), "payload"), json!(["1", "2"]));
    let got = get(json!({"ack_mode": "get"}));
    assert_eq!([&got[0]["payload"], &got[0]["redelivered"]], [&json!("1"), &json!(false)]);
    get(json!({"ack_mode": "reject_requeue_false", "requeue": true}));
    let both = r#"{"ack_mode": "get", "requeue": true}"#;
    guest.send("POST /api/queues/%2F/q/get", both).assert_error(400, "requeue");

    client.call(BasicConsume { queue: "q", consumer_tag: "worker", ..Default::default() });
    (0..2).for_each(|_| drop(client.message("basic.deliver")));
    let unacked = guest.get("queues/%2F/q/unacked?page=1")["items"].take();
    assert_eq!(column(&unacked, "delivery_tag"), json!([1, 2]));
    assert_eq!(unacked[0]["consumer_tag"], "worker");
    assert_eq!(unacked[0]["channel_name"], guest.get("channels")[0]["name"]);

    guest.put("users/ann", json!({"password": "p", "tags": "management"}));
    guest.put("permissions/%2F/ann", json!({"configure": "", "write": "", "read": ".*"}));
    assert_eq!(Api::user(&server, "ann", "p").get("queues/%2F/q/unacked"), json!([]));
}

#[test]
fn the_cluster_operators_alerts_and_dashboards_find_their_series() {
    let server = Server::start();
    let (guest, mut client) = (Api::guest(&server), Client::open(server.address()));
    ["q", "q", "gone"].into_iter().for_each(|name| _ = client.declare(name));
    guest.call("DELETE /api/queues/%2F/gone", json!({}));
    client.consume("q", true);
    client.call(ConfirmSelect::default());
    client.publish_with("amq.topic", "lost", b"", Properties::default());
    client.message("basic.return");
    assert_eq!(client.method().name(), "basic.ack");

    let totals = guest.send("GET /metrics", "").body;
    for series in [
        "channel_messages_unroutable_returned_total 1",
        "channel_messages_unroutable_dropped_total 0",
        r#"global_messages_confirmed_total{protocol="amqp091"} 1"#,
        r#"global_publishers{protocol="amqp091"} 1"#,
        r#"global_consumers{protocol="amqp091"} 1"#,
        "queues_declared_total 3",
        "queues_created_total 2",
        "queues_deleted_total 1",
    ] {
        assert!(totals.contains(&format!("\nrabbitmq_{series}\n")), "{series} in {totals}");
    }
    for families in ["queue_metrics", "queue_metrics&family=queue_consumer_count"] {
        let page = guest.send(&format!("GET /metrics/detailed?family={families}"), "").body;
        let series = "\nrabbitmq_detailed_queue_consumers{vhost=\"/\",queue=\"q\"} 1\n";
        assert_eq!(page.matches(series).count(), 1, "{page}");
    }
}
