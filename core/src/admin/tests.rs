//! Corners of imports, exports and test controls that the simulator does not reach.

use alloc::format;
use alloc::vec;
use alloc::vec::Vec;

use crate::manage::*;
use crate::testing::{TestBroker, persistent};
use crate::wire::Value;

/// More queues than an export gathers for one input.
const MANY: usize = 2_000;
const ALL_IMPORTED: Answer = Answer::Imported { skipped: Vec::new(), left_out: Vec::new() };

fn broker() -> TestBroker {
    TestBroker::with(|config, _| config.test_controls = true)
}

fn queue(name: &str) -> Definition {
    Definition::Queue(QueueSpec {
        vhost: "/".into(),
        name: name.into(),
        durable: true,
        ..QueueSpec::default()
    })
}

/// The queues of a new broker that has imported an export.
fn restore(export: Answer) -> Vec<QueueReport> {
    let Answer::Definitions(definitions) = export else { panic!("{export:?}") };
    let copy = broker();
    assert_eq!(copy.ask(Request::Import(definitions)), ALL_IMPORTED);
    let Answer::Queues(queues) = copy.ask(Request::Queues(Scope::default())) else { panic!() };
    queues
}

#[test]
fn a_queue_keeps_its_type_through_an_export_when_the_default_is_another() {
    let broker = broker();
    broker.ask(Request::Put(queue("old")));
    let vhost = VhostSpec {
        name: "/".into(),
        default_queue_type: Some("quorum".into()),
        ..VhostSpec::default()
    };
    broker.ask(Request::Put(Definition::Setting(Setting::Vhost(vhost))));
    broker.ask(Request::Put(queue("new")));
    let queues = restore(broker.ask(Request::Export { vhost: None }));
    assert_eq!(queues.iter().map(|it| it.kind).collect::<Vec<_>>(), ["classic", "quorum"]);
}

#[test]
fn an_export_can_be_imported_although_the_topology_changed_during_it() {
    let broker = broker();
    broker.ask(Request::Import((0..MANY).map(|index| queue(&format!("q{index}"))).collect()));
    broker.submit(0, Request::Export { vhost: None });
    let exchange = ExchangeSpec {
        vhost: "/".into(),
        name: "late".into(),
        kind: "fanout".into(),
        ..ExchangeSpec::default()
    };
    let binding = BindingSpec {
        vhost: "/".into(),
        source: "late".into(),
        destination: format!("q{}", MANY - 1),
        to_queue: true,
        ..BindingSpec::default()
    };
    broker.submit(
        1,
        Request::Import(vec![Definition::Exchange(exchange), Definition::Binding(binding)]),
    );
    assert_eq!(restore(broker.answer(0).unwrap().unwrap()).len(), MANY);
}

#[test]
fn a_limit_on_queues_does_not_refuse_an_import_and_outlives_it() {
    let broker = broker();
    let limit =
        Setting::Limit(LimitSpec { kind: LimitKind::VhostQueues, owner: "/".into(), value: 0 });
    broker.ask(Request::Put(Definition::Setting(limit.clone())));
    assert_eq!(broker.ask(Request::Import(vec![queue("q")])), ALL_IMPORTED);
    assert_eq!(
        broker.ask(Request::Settings { kind: SettingKind::Limit, vhost: None }),
        Answer::Settings(vec![limit])
    );
}

#[test]
fn an_import_near_the_limit_on_queues_counts_those_of_delayed_exchanges() {
    let broker = TestBroker::with(|config, _| config.max_queues = 2);
    let exchange = ExchangeSpec {
        vhost: "/".into(),
        name: "later".into(),
        kind: "x-delayed-message".into(),
        arguments: [(&b"x-delayed-type"[..], Value::String(b"fanout"))].into_iter().collect(),
        ..ExchangeSpec::default()
    };
    broker.ask(Request::Put(Definition::Exchange(exchange)));
    let refusal = broker.try_ask(Request::Import(vec![queue("a"), queue("b")])).unwrap_err();
    assert!(refusal.reason.contains("limit of 2 queues"), "{refusal:?}");
    assert_eq!(broker.ask(Request::Queues(Scope::default())), Answer::Queues(vec![]));
}

#[test]
fn a_wait_ends_at_once_when_another_request_brings_its_depth() {
    let broker = broker();
    let wait = TestControl::AwaitDepth {
        vhost: "/".into(),
        queue: "q".into(),
        depth: 0,
        timeout_ms: 1_000,
    };
    broker.submit(0, Request::Test(wait));
    assert_eq!(broker.answer(0), None);
    assert_eq!(broker.ask(Request::Put(queue("q"))), Answer::Put { created: true });
    assert_eq!(broker.answer(0), Some(Ok(Answer::Count(0))));
}

fn publish(size_bytes: usize) -> Request {
    Request::Publish {
        vhost: "/".into(),
        exchange: "".into(),
        routing_key: b"q"[..].into(),
        properties: persistent().encode(),
        body: vec![b'x'; size_bytes],
    }
}

/// A broker whose disk syncs nothing, with `count` publishes of 2,000 bytes under way.
fn behind(count: u64) -> TestBroker {
    let broker = TestBroker::with(|config, storage| {
        (config.memory_limit_bytes, storage.page_out_bytes) = (1 << 20, 1_000);
    });
    broker.ask(Request::Put(queue("q")));
    broker.disk(|disk| disk.holds_syncs = true);
    (0..count).for_each(|id| broker.submit(id, publish(2_000)));
    broker
}

#[test]
fn a_publish_waits_while_the_disk_is_behind() {
    let broker = behind(10);
    assert!(broker.usage().ready_messages <= 2);
    broker.disk(|disk| disk.holds_syncs = false);
    let queues = vec![("q".into(), Arrival::Taken)];
    let published = Some(Ok(Answer::Published { routed: true, accepted: true, queues }));
    assert!((0..10).all(|id| broker.answer(id) == published));
    assert_eq!(broker.usage().ready_messages, 10);
}

#[test]
fn publishes_that_wait_take_at_most_half_the_memory_limit() {
    let broker = behind(300);
    assert_eq!(broker.answer(200), None);
    let refusal = broker.answer(299).unwrap().unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::Unavailable);
}

/// Whoever waits for the disk gets a turn, however much the others have to write.
mod turns {
    use alloc::string::String;

    use super::*;
    use crate::testing::TestClient;

    fn flood(client: &TestClient) {
        client.publish("q", (0..40).map(|_| "x".repeat(2_000)));
    }

    /// How many messages have entered the queue before the one that begins with `late`.
    fn place_of_late(broker: &TestBroker) -> usize {
        broker.disk(|disk| disk.holds_syncs = false);
        let bodies: Vec<String> = broker.connect().drain("q");
        assert_eq!(bodies.len(), 41);
        bodies.iter().position(|it| it.starts_with("late")).unwrap()
    }

    #[test]
    fn a_client_among_operators() {
        let broker = behind(0);
        let client = broker.connect();
        (0..40).for_each(|id| broker.submit(id, publish(2_000)));
        client.publish("q", ["late".repeat(500)]);
        assert!(place_of_late(&broker) < 8);
    }

    #[test]
    fn a_move_among_clients() {
        let broker = behind(0);
        broker.disk(|disk| disk.holds_syncs = false);
        let client = broker.connect();
        client.declare("source", &[]);
        client.publish("source", ["late"]);
        broker.disk(|disk| disk.holds_syncs = true);
        flood(&client);
        let to = MoveTarget::Queue("q".into());
        broker.submit(0, Request::Move { vhost: "/".into(), queue: "source".into(), to, count: 1 });
        assert!(place_of_late(&broker) < 8);
    }

    #[test]
    fn a_dead_letter_among_clients() {
        let broker = behind(0);
        broker.disk(|disk| disk.holds_syncs = false);
        let client = broker.connect();
        let arguments = [
            ("x-message-ttl", Value::I32(5)),
            ("x-dead-letter-exchange", Value::text("")),
            ("x-dead-letter-routing-key", Value::text("q")),
        ];
        client.declare("source", &arguments);
        client.publish("source", ["late"]);
        broker.disk(|disk| disk.holds_syncs = true);
        flood(&client);
        broker.advance(5);
        assert!(place_of_late(&broker) < 8);
    }
}
