//! What one run brings over, and what it cannot.

use std::time::{SystemTime, UNIX_EPOCH};

use leveret_core::wire::{BasicGet, OwnedArray, OwnedTable, Properties, QueueDeclare, Value};
use serde_json::json;

use super::{Brokers, bodies, count, line, report, stream};
use crate::http::{Api, column, connect};

#[test]
fn definitions_and_messages_come_over_though_the_import_replaces_the_login() {
    let mut brokers = Brokers::start();
    brokers.fill("log", stream(), 30);
    let all = json!({"configure": ".*", "write": ".*", "read": ".*"});
    let old = &brokers.old_api;
    old.put("vhosts/sh%C3%B6p", json!({}));
    old.put("users/app", json!({"password": "app", "tags": ""}));
    old.put("permissions/sh%C3%B6p/app", all);
    old.put("queues/sh%C3%B6p/jobs", json!({"arguments": {"x-max-priority": 9}}));
    old.post("bindings/sh%C3%B6p/e/amq.topic/q/jobs", json!({"routing_key": "#"}));
    let mut app = connect(&brokers.old.server, "app", "app", "shöp");
    for priority in [1, 7, 4] {
        let properties =
            Properties { priority: Some(priority), user_id: Some(b"app"), ..Default::default() };
        app.publish_with("amq.topic", format!("key.{priority}"), b"job", properties);
    }
    app.depth("jobs");
    let jobs = |api: &Api| {
        let jobs = api.get("queues/sh%C3%B6p/jobs/messages?exact=true");
        ["exchange", "routing_key", "properties", "payload"].map(|it| column(&jobs, it))
    };
    let expected = jobs(old);
    old.put("users/guest", json!({"password": "s3cret/@", "tags": "administrator"}));
    brokers.from = brokers.from.replace("//", "//guest@");
    let run =
        |args| brokers.command(args).env("LEVERET_FROM_PASSWORD", "s3cret/@").output().unwrap();

    let before = brokers.new_api.get("definitions");
    let plan = report(run(&["--dry-run", "--json"]), 0);
    assert_eq!(plan["changes"], json!([r#"user "guest": the password is replaced"#]));
    assert_eq!((&plan["total"]["moved"], &plan["imported"]["queues"]), (&json!(33), &json!(2)));
    assert_eq!(brokers.new_api.get("definitions"), before);

    let output = run(&[]);
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !format!("{output:?}").contains("s3cret"), "{output:?}");
    assert!(text.ends_with("Moved 33 messages. Leveret holds 33, which agrees.\n"), "{text}");
    let new = Api::user(&brokers.new.server, "guest", "s3cret/@");
    assert_eq!(jobs(&new), expected);
    assert_eq!(column(&new.get("users"), "name"), json!(["app", "guest"]));
    assert_eq!(new.get("exchanges?name=leveret"), json!([]));

    // The same command still gets in.
    let again = report(run(&["--json"]), 0);
    assert_eq!(again["imported"], json!({}));
    assert_eq!(line(&again, "log", "found moved left in_leveret"), json!([30, 30, 0, 30]));
}

#[test]
fn a_shovel_is_paused_in_leveret_and_the_sources_is_warned_of() {
    let brokers = Brokers::start();
    brokers.fill("in", json!({}), 0);
    let ends = json!({"src-uri": "amqp://", "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out"});
    brokers.old_api.put("parameters/shovel/%2F/bridge", json!({"value": ends}));
    let report = brokers.migrate(&[], 0);
    assert_eq!(column(&report["paused_links"], "name"), json!(["bridge"]));
    assert!(report["warnings"].to_string().contains("still moves messages"), "{report}");
    brokers.new.run("links resume bridge");
    assert_eq!(brokers.migrate(&[], 0)["paused_links"], json!([]));
}

#[test]
fn nothing_changes_unless_every_queue_can_be_read() {
    let mut brokers = Brokers::start();
    brokers.fill("jobs", json!({}), 1);
    brokers.old_api.put("vhosts/other", json!({}));
    brokers.old_api.put("users/ann", json!({"password": "pw", "tags": "administrator"}));
    brokers.old_api.put("permissions/%2F/ann", json!({"configure": "", "write": "", "read": "^x"}));
    brokers.from = brokers.from.replace("//", "//ann:pw@");
    let before = brokers.new_api.get("definitions");
    let output = brokers.command(&[]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(4), "{output:?}");
    assert!(
        said.contains("may not read the queue \"jobs\"") && said.contains("vhost \"other\""),
        "{said}"
    );
    assert_eq!(brokers.new_api.get("definitions"), before);
}

#[test]
fn a_broker_is_not_migrated_into_itself() {
    let mut brokers = Brokers::start();
    brokers.from = format!("http://localhost:{}", brokers.new.server.http_address().port());
    let output = brokers.command(&[]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("the same broker"), "{output:?}");
    assert_eq!(column(&brokers.new_api.get("users"), "name"), json!(["guest"]));
}

#[test]
fn many_queues_share_a_few_connections() {
    let (brokers, names) = (Brokers::start(), (0..600).map(|it| format!("q{it}")));
    let mut client = brokers.client();
    for name in names {
        client.send(QueueDeclare { queue: &name, no_wait: true, ..Default::default() });
        client.publish(&name, b"one");
    }
    client.depth("q0");
    let text = String::from_utf8(brokers.command(&[]).output().unwrap().stdout).unwrap();
    assert!(text.contains("(600 queues)") && text.contains("holds 600, which agrees"), "{text}");
    for api in [&brokers.old_api, &brokers.new_api] {
        assert!(api.get("overview")["churn_rates"]["connection_created"].as_u64().unwrap() < 12);
    }
}

#[test]
fn what_cannot_be_moved_is_counted_and_holds_up_nothing_else() {
    let brokers = Brokers::start();
    let small = json!({"x-max-length": 10});
    brokers.fill("free", json!({}), 5);
    brokers.fill("held", json!({}), 3);
    brokers.fill("small", small.clone(), 8);
    brokers.new_api.put("queues/%2F/small", json!({"durable": true, "arguments": small}));
    brokers.new.pipe("publish small --lines", b"1\n2\n3\n4\n5\n");
    let delayed = json!({"type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}});
    brokers.old_api.put("exchanges/%2F/later", delayed);
    let mut client = brokers.client();
    let headers = OwnedTable::new().with("x-delay", Value::I32(3_600_000));
    client.publish_with(
        "later",
        "",
        b"",
        Properties { headers: Some(headers.view()), ..Default::default() },
    );
    client.call(QueueDeclare { queue: "own", exclusive: true, ..Default::default() });
    client.publish("own", b"");
    client.call(BasicGet { queue: "held", ..Default::default() });

    let report = brokers.migrate(&[], 6);
    for (queue, moved, left, cause) in [
        ("free", 5, 0, "null"),
        ("held", 2, 1, "unacked"),
        ("small", 5, 3, "full"),
        ("own", 0, 1, "exclusive"),
        ("(exchange later)", 0, 1, "delayed"),
    ] {
        assert_eq!(
            line(&report, queue, "moved left duplicates since"),
            json!([moved, left, 0, 0]),
            "{queue}"
        );
        assert!(line(&report, queue, "problem").to_string().contains(cause), "{report}");
    }
    assert_eq!(brokers.new_bodies("small")[5..], bodies(0..5));
}

#[test]
fn a_message_in_a_retry_ladder_waits_for_the_rest_of_its_time_and_no_less() {
    let brokers = Brokers::start();
    let to = |queue| json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue});
    let step = |queue| {
        let mut arguments = to(queue);
        arguments["x-message-ttl"] = 3_600_000.into();
        arguments
    };
    brokers.fill("work", to("upper"), 0);
    brokers.fill("upper", step("wait"), 0);
    brokers.fill("wait", step("work"), 0);
    let mut client = brokers.client();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    // The second was published again with the header of an earlier round. The others are due to fall
    // into its queue, where they must not get ahead of the first.
    let arrivals = [("wait", "upper", 3000), ("wait", "wait", 3000)].into_iter();
    for (target, queue, age) in arrivals.chain([("upper", "work", 4000); 70]) {
        let keys = OwnedArray::from_iter([Value::text(queue)]);
        let death =
            (OwnedTable::new().with("queue", Value::text(queue)).with("count", Value::I64(1)))
                .with("time", Value::Timestamp(now - age))
                .with("routing-keys", Value::Array(keys.view()));
        let deaths = OwnedArray::from_iter([Value::Table(death.view())]);
        let headers = OwnedTable::new().with("x-death", Value::Array(deaths.view()));
        let properties = Properties { headers: Some(headers.view()), ..Default::default() };
        client.publish_with("", target, queue.as_bytes(), properties);
    }
    client.depth("wait");
    brokers.migrate(&[], 0);
    for (seconds, due) in [(480, 0), (125, 1), (2800, 1), (200, 72)] {
        brokers.new_api.post("test/clock", json!({"advance_ms": seconds * 1000}));
        assert_eq!(count(&brokers.new_api, "work", "messages"), due, "{seconds}");
    }
}

#[test]
fn a_backlog_whose_keys_repeat_arrives_whole_in_a_queue_that_deduplicates() {
    let brokers = Brokers::start();
    brokers.fill("jobs", json!({}), 0);
    let headers = OwnedTable::new().with("x-deduplication-header", Value::text("hourly"));
    let mut client = brokers.client();
    for _ in 0..3 {
        let properties = Properties { headers: Some(headers.view()), ..Default::default() };
        client.publish_with("", "jobs", b"job", properties);
    }
    client.depth("jobs");
    let policy = json!({"pattern": "jobs", "definition": {"x-message-deduplication": true}});
    brokers.old_api.put("policies/%2F/once", policy);
    assert_eq!(line(&brokers.migrate(&[], 0), "jobs", "moved in_leveret"), json!([3, 3]));
}
