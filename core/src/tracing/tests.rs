//! What an operator learns of a traced message.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::manage::*;
use crate::testing::{TestBroker, TestClient, persistent};
use crate::wire::{OwnedTable, Properties, QueueBind, Value};

fn put(broker: &TestBroker, setting: Setting) {
    broker.ask(Request::Put(Definition::Setting(setting)));
}

fn trace_vhost(broker: &TestBroker, tracing: bool) {
    put(broker, Setting::Vhost(VhostSpec { name: "/".into(), tracing, ..VhostSpec::default() }));
}

fn publish(client: &TestClient, queue: &str, id: &str) {
    let properties = Properties { message_id: Some(id.as_bytes()), ..persistent() };
    client.publish_with("", queue, properties, id);
}

fn listen(client: &TestClient, queue: &str) {
    let (exchange, routing_key) = (TRACE_EXCHANGE, b"#");
    client.call(QueueBind { queue, exchange, routing_key, ..QueueBind::default() });
}

fn life(broker: &TestBroker, id: &str) -> LifeReport {
    let answer = broker.ask(Request::Life { vhost: "/".into(), id: id.into() });
    let Answer::Life(report) = answer else { panic!("{answer:?}") };
    report
}

/// The kind of each step, with its place and any reason.
fn story(broker: &TestBroker, id: &str) -> Vec<String> {
    let tell = |LifeStep { place, event, .. }: &LifeStep| {
        let (Place::Exchange(name) | Place::Queue(name) | Place::DelayedExchange(name)) = place;
        let kind: String = format!("{event:?}").chars().take_while(|it| *it != ' ').collect();
        match event {
            LifeEvent::Dropped { reason } | LifeEvent::DeadLettered { reason, .. } => {
                format!("{name}:{kind}:{}", reason.name())
            }
            _ => format!("{name}:{kind}"),
        }
    };
    life(broker, id).steps.iter().map(tell).collect()
}

#[test]
fn a_life_goes_through_a_requeue_and_a_death_to_a_purge() {
    let broker = TestBroker::new();
    let client = broker.connect();
    let route = [
        ("x-dead-letter-exchange", Value::text("")),
        ("x-dead-letter-routing-key", Value::text("dead")),
    ];
    client.declare("q", &route);
    client.declare("dead", &[]);
    trace_vhost(&broker, true);
    publish(&client, "q", "m");
    client.requeue(&client.get("q").unwrap());
    client.consume("q", 1);
    client.reject(&client.deliveries()[0]);
    broker.ask(Request::Purge { vhost: "/".into(), queue: "dead".into(), count: None });
    assert_eq!(
        story(&broker, "m").join(" "),
        ":Published q:Enqueued q:Delivered q:Requeued q:Delivered q:Rejected \
         q:DeadLettered:rejected dead:Enqueued dead:Dropped:purged"
    );
}

#[test]
fn a_policy_traces_only_its_queues_and_still_does_after_a_restart() {
    let broker = TestBroker::new();
    let client = broker.connect();
    client.declare("traced", &[]);
    client.declare("other", &[]);
    let policy = PolicySpec {
        vhost: "/".into(),
        name: "p".into(),
        pattern: "^traced$".into(),
        apply_to: "queues".into(),
        definition: OwnedTable::new().with("tracing", Value::Bool(true)),
        ..PolicySpec::default()
    };
    put(&broker, Setting::Policy(policy));
    publish(&client, "other", "unseen");
    assert_eq!(broker.usage().trace_bytes, 0);
    client.declare("log", &[]);
    listen(&client, "log");
    publish(&client, "traced", "m");
    assert_eq!(client.depth("log"), 0, "a policymaker must not get at bodies");
    assert_eq!(story(&broker, "m"), [":Published", "traced:Enqueued"]);

    broker.restart();
    let client = broker.connect();
    client.ack(&client.get("traced").unwrap());
    assert_eq!(story(&broker, "m"), ["traced:Delivered", "traced:Acked"]);
}

#[test]
fn a_message_that_left_while_tracing_was_off_is_not_said_to_be_purged() {
    let broker = TestBroker::new();
    let client = broker.connect();
    client.declare("q", &[]);
    trace_vhost(&broker, true);
    publish(&client, "q", "m");
    trace_vhost(&broker, false);
    client.drain("q");
    trace_vhost(&broker, true);
    broker.ask(Request::Purge { vhost: "/".into(), queue: "q".into(), count: None });
    assert_eq!(story(&broker, "m"), [":Published", "q:Enqueued"]);
}

#[test]
fn the_oldest_steps_make_room_and_the_report_says_since_when_it_knows() {
    let broker = TestBroker::with(|config, _| config.memory_limit_bytes = 1 << 20);
    let client = broker.connect();
    client.declare("q", &[]);
    trace_vhost(&broker, true);
    let started_ms = life(&broker, "").since_ms;
    broker.advance(1_000);
    (0..500).for_each(|id| publish(&client, "q", &format!("{id}")));
    assert!(broker.usage().trace_bytes <= (1 << 20) / 16);
    assert_eq!((story(&broker, "0").len(), story(&broker, "499").len()), (0, 2));
    assert!(life(&broker, "0").since_ms >= started_ms + 1_000);
}

#[test]
fn the_trace_exchange_gets_one_copy_of_each_publish_and_delivery() {
    let broker = TestBroker::new();
    let client = broker.connect();
    client.declare("q", &[]);
    let route = [
        ("x-dead-letter-exchange", Value::text("")),
        ("x-dead-letter-routing-key", Value::text("q")),
    ];
    client.declare("log", &route);
    listen(&client, "log");
    client.consume("log", 0);
    trace_vhost(&broker, true);
    client.publish("q", ["a"]);
    client.get("q");
    let [published, delivered] = &client.deliveries()[..] else { panic!() };
    assert_eq!([&published.body, &delivered.body], ["a", "a"]);
    assert_eq!(published.header("user"), Some(Value::text("guest")));
    assert!(published.header("routed_queues").is_some());
    assert_eq!(delivered.header("redelivered"), Some(Value::I32(0)));

    client.reject(published);
    assert_eq!(client.drain("q"), ["a"]);
    assert_eq!(client.delivered(), [""; 0], "a dead copy is not copied either");
}
