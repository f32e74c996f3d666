//! Corners of imports, exports and test controls that the simulator does not reach.

use alloc::format;
use alloc::vec;
use alloc::vec::Vec;

use super::job::SLICE;
use crate::host::manage::*;
use crate::wire::Value;
use crate::{Action, Broker, Config, Input, Now, RequestId};

const ALL_IMPORTED: Answer = Answer::Imported { skipped: Vec::new(), left_out: Vec::new() };

fn broker() -> Broker {
    Broker::new(Config { test_controls: true, ..Config::default() }, [0; 32])
}

fn submit(broker: &mut Broker, id: u64, request: Request) {
    broker.handle(
        Now::default(),
        Input::Manage { id: RequestId(id), actor: Actor::Host, request: request.into() },
    );
}

/// The answers that come without time passing, in the order of their requests.
fn answers(broker: &mut Broker) -> Vec<Answer> {
    while broker.deadline() == Some(0) {
        broker.handle(Now::default(), Input::Tick);
    }
    let mut answers = Vec::new();
    while let Some(action) = broker.poll_action() {
        if let Action::Answer { id, answer } = action {
            answers.push((id, answer.unwrap()));
        }
    }
    answers.sort_by_key(|(id, _)| *id);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

fn ask(broker: &mut Broker, request: Request) -> Answer {
    submit(broker, 0, request);
    answers(broker).remove(0)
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
    let mut copy = broker();
    assert_eq!(ask(&mut copy, Request::Import(definitions)), ALL_IMPORTED);
    let Answer::Queues(queues) = ask(&mut copy, Request::Queues(Scope::default())) else {
        panic!()
    };
    queues
}

#[test]
fn a_queue_keeps_its_type_through_an_export_when_the_default_is_another() {
    let broker = &mut broker();
    ask(broker, Request::Put(queue("old")));
    let vhost = VhostSpec {
        name: "/".into(),
        default_queue_type: Some("quorum".into()),
        ..VhostSpec::default()
    };
    ask(broker, Request::Put(Definition::Setting(Setting::Vhost(vhost))));
    ask(broker, Request::Put(queue("new")));
    let queues = restore(ask(broker, Request::Export { vhost: None }));
    assert_eq!(queues.iter().map(|it| it.kind).collect::<Vec<_>>(), ["classic", "quorum"]);
}

#[test]
fn an_export_under_change_imports() {
    let broker = &mut broker();
    ask(broker, Request::Import((0..=SLICE).map(|index| queue(&format!("q{index}"))).collect()));
    submit(broker, 0, Request::Export { vhost: None });
    let exchange = ExchangeSpec {
        vhost: "/".into(),
        name: "late".into(),
        kind: "fanout".into(),
        ..ExchangeSpec::default()
    };
    let binding = BindingSpec {
        vhost: "/".into(),
        source: "late".into(),
        destination: format!("q{SLICE}"),
        to_queue: true,
        ..BindingSpec::default()
    };
    submit(
        broker,
        1,
        Request::Import(vec![Definition::Exchange(exchange), Definition::Binding(binding)]),
    );
    assert_eq!(restore(answers(broker).remove(0)).len(), SLICE + 1);
}

#[test]
fn a_limit_on_queues_does_not_refuse_an_import_and_outlives_it() {
    let broker = &mut broker();
    let limit =
        Setting::Limit(LimitSpec { kind: LimitKind::VhostQueues, owner: "/".into(), value: 0 });
    ask(broker, Request::Put(Definition::Setting(limit.clone())));
    assert_eq!(ask(broker, Request::Import(vec![queue("q")])), ALL_IMPORTED);
    assert_eq!(
        ask(broker, Request::Settings { kind: SettingKind::Limit, vhost: None }),
        Answer::Settings(vec![limit])
    );
}

#[test]
fn an_import_near_the_limit_on_queues_counts_those_of_delayed_exchanges() {
    let broker = &mut Broker::new(Config { max_queues: 2, ..Config::default() }, [0; 32]);
    let exchange = ExchangeSpec {
        vhost: "/".into(),
        name: "later".into(),
        kind: "x-delayed-message".into(),
        arguments: [(&b"x-delayed-type"[..], Value::String(b"fanout"))].into_iter().collect(),
        ..ExchangeSpec::default()
    };
    ask(broker, Request::Put(Definition::Exchange(exchange)));
    submit(broker, 0, Request::Import(vec![queue("a"), queue("b")]));
    let refusal = core::iter::from_fn(|| broker.poll_action()).find_map(|action| match action {
        Action::Answer { answer, .. } => answer.err(),
        _ => None,
    });
    assert!(format!("{refusal:?}").contains("limit of 2 queues"), "{refusal:?}");
    assert_eq!(ask(broker, Request::Queues(Scope::default())), Answer::Queues(vec![]));
}

#[test]
fn a_wait_ends_at_once_when_another_request_brings_its_depth() {
    let broker = &mut broker();
    let wait = TestControl::AwaitDepth {
        vhost: "/".into(),
        queue: "q".into(),
        depth: 0,
        timeout_ms: 1_000,
    };
    submit(broker, 0, Request::Test(wait));
    assert_eq!(answers(broker), []);
    submit(broker, 1, Request::Put(queue("q")));
    assert_eq!(answers(broker), [Answer::Count(0), Answer::Put { created: true }]);
}
