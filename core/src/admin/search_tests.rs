//! Finding messages, and moving or deleting just those.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use crate::manage::*;
use crate::testing::{TestBroker, TestClient, persistent};
use crate::wire::{OwnedTable, Properties, Value};

const TO_DEAD: [(&str, Value); 2] = [
    ("x-dead-letter-exchange", Value::String(b"")),
    ("x-dead-letter-routing-key", Value::String(b"dead")),
];

fn start(arguments: &[(&str, Value)]) -> (TestBroker, TestClient) {
    let broker = TestBroker::new();
    let client = broker.connect();
    client.declare("q", arguments);
    (broker, client)
}

fn try_search(broker: &TestBroker, queue: &str, selection: Selection) -> Result<Answer, Refusal> {
    let (vhost, source) = ("/".into(), Source::Queue(queue.into()));
    broker.try_ask(Request::Search { vhost, source, selection, count: 10_000, max_body_bytes: 16 })
}

fn search(broker: &TestBroker, queue: &str, selection: Selection) -> SearchReport {
    let Ok(Answer::Found(report)) = try_search(broker, queue, selection) else { panic!() };
    report
}

fn bodies(report: &SearchReport) -> Vec<String> {
    report.messages.iter().map(|it| String::from_utf8_lossy(&it.body).trim().into()).collect()
}

fn matching(filter: MessageFilter) -> Selection {
    Selection { filter, ..Selection::default() }
}

fn text(text: &str) -> MessageFilter {
    MessageFilter { text: text.into(), ..MessageFilter::default() }
}

fn with_ids(ids: impl IntoIterator<Item = MessageId>) -> Selection {
    Selection { ids: Some(ids.into_iter().collect()), ..Selection::default() }
}

fn remove(
    broker: &TestBroker,
    queue: &str,
    selection: Selection,
    to: Option<MoveTarget>,
) -> RemovalReport {
    let (vhost, queue, count) = ("/".into(), queue.into(), u64::MAX);
    let answer = broker.ask(Request::Remove { vhost, queue, selection, to, count });
    let Answer::Removed(report) = answer else { panic!("{answer:?}") };
    report
}

#[test]
fn each_condition_narrows_the_matches() {
    let (broker, client) = start(&[]);
    let nested = OwnedTable::new().with("city", Value::text("Oslo"));
    let headers =
        OwnedTable::new().with("order", Value::I32(4711)).with("to", Value::Table(nested.view()));
    client.publish("q", ["Plain"]);
    let with_headers = Properties { headers: Some(headers.view()), ..persistent() };
    client.publish_with("", "q", with_headers, "headed");
    client.publish_with(
        "",
        "q",
        Properties { message_id: Some(b"m-4711"), ..persistent() },
        "named",
    );
    let find = |filter| bodies(&search(&broker, "q", matching(filter)));
    let any = MessageFilter::default;
    let header = |name: &str, value: Option<&str>| MessageFilter {
        headers: vec![(name.into(), value.map(String::from))],
        ..any()
    };
    let id =
        |id: &str| MessageFilter { properties: vec![("message_id".into(), id.into())], ..any() };

    assert_eq!(find(text("4711")), ["headed", "named"]);
    assert_eq!(find(text("Oslo")), ["headed"]);
    assert_eq!(find(MessageFilter { ignore_case: true, ..text("pLAIN") }), ["Plain"]);
    assert_eq!(find(header("order", Some("4711"))), ["headed"]);
    assert_eq!(find(header("to", None)), ["headed"]);
    assert_eq!(find(id("m-4711")), ["named"]);
    let body = MessageFilter { body: "4711".into(), ..any() };
    for filter in [text("plain"), text("order"), header("order", Some("47")), id("4711"), body] {
        assert!(find(filter.clone()).is_empty(), "{filter:?}");
    }
    let misspelt = MessageFilter { properties: vec![("message-id".into(), "x".into())], ..any() };
    assert!(
        try_search(&broker, "q", matching(misspelt)).unwrap_err().reason.contains("message_id")
    );
}

#[test]
fn a_text_is_found_across_the_parts_in_which_case_is_folded() {
    let (broker, client) = start(&[]);
    client.publish("q", [format!("{}NEEDLE", " ".repeat(64 * 1024 - 3))]);
    let filter = MessageFilter { ignore_case: true, ..text("needle") };
    assert_eq!(search(&broker, "q", matching(filter)).messages.len(), 1);
}

#[test]
fn a_search_goes_on_where_it_ended_and_leaves_out_what_came_later() {
    let broker = TestBroker::with(|config, storage| {
        (config.slice_messages, config.page_bytes, storage.page_out_bytes) = (8, 1_000, 10_000);
    });
    let client = broker.connect();
    client.declare("q", &[]);
    client.publish("q", (0..1_000).map(|it| format!("{it:<200}")));
    assert!(broker.usage().memory_bytes < 100_000, "most are on disk");
    let (mut found, mut within, mut requests) = (Vec::new(), None, 0);
    while within.as_ref().is_none_or(|it: &Spans| !it.is_empty()) {
        let report = search(&broker, "q", Selection { within, ..matching(text("99")) });
        client.publish("q", ["99 late"]);
        found.extend(bodies(&report));
        (within, requests) = (Some(report.progress.rest), requests + 1);
    }
    let all = (0..1_000).map(|it| format!("{it}"));
    assert_eq!(found, all.filter(|it| it.contains("99")).collect::<Vec<_>>());
    assert!(requests >= 1_000 / 128);
}

#[test]
fn messages_are_found_in_every_state_and_only_waiting_ones_are_moved() {
    let (broker, client) = start(&[
        ("x-delayed-retry-type", Value::text("all")),
        ("x-delayed-retry-min", Value::I32(60_000)),
    ]);
    client.declare("other", &[]);
    client.publish("q", ["unacked", "back-off", "ready"]);
    client.publish_with("", "q", Properties { expiration: Some(b"5"), ..persistent() }, "expired");
    client.get("q");
    client.requeue(&client.get("q").unwrap());
    broker.advance(10);
    let states: Vec<_> = search(&broker, "q", Selection::default())
        .messages
        .iter()
        .map(|it| it.state.name())
        .collect();
    assert_eq!(states, ["unacked", "back_off", "ready", "expired"]);

    let report =
        remove(&broker, "q", Selection::default(), Some(MoveTarget::Queue("other".into())));
    assert_eq!(report.skipped, [(Obstacle::Unacked, 1), (Obstacle::Expired, 1)]);
    broker.crash();
    assert_eq!(broker.connect().drain("other"), ["back-off", "ready"]);
    assert_eq!(bodies(&search(&broker, "q", Selection::default())), ["unacked"]);
}

#[test]
fn one_dead_letter_goes_back_and_is_alive_there() {
    let (broker, client) = start(&TO_DEAD);
    client.declare("dead", &[]);
    client.publish("q", ["a", "b", "c"]);
    (0..3).for_each(|_| client.reject(&client.get("q").unwrap()));
    let all = search(&broker, "dead", Selection::default());
    let (death, state) = (Some(Death::from(("q", "rejected"))), MessageState::Ready);
    assert_eq!(all.groups, [MatchGroup { death, state, count: 3, body_bytes: 3 }]);

    let send_back =
        || remove(&broker, "dead", with_ids([all.messages[1].id]), Some(MoveTarget::Origin));
    assert_eq!(send_back().targets, [("q".into(), 1)]);
    assert_eq!(send_back().skipped, [(Obstacle::Gone, 1)]);
    assert_eq!(search(&broker, "q", Selection::default()).messages[0].death, None);
    assert_eq!([client.drain("q"), client.drain("dead")], [vec!["b"], vec!["a", "c"]]);
}

#[test]
fn an_id_survives_a_restart_and_names_nothing_in_a_new_queue() {
    let (broker, client) = start(&[]);
    client.publish("q", ["old"]);
    let SearchReport { messages, progress, .. } = search(&broker, "q", Selection::default());
    let id = messages[0].id;
    broker.advance(1);
    broker.restart();
    let (within, epoch) = (Some(progress.all), Some(progress.epoch));
    let stale = try_search(&broker, "q", Selection { within, epoch, ..Selection::default() });
    assert_eq!(stale.unwrap_err().kind, RefusalKind::Conflict);
    assert_eq!(bodies(&search(&broker, "q", with_ids([id]))), ["old"]);

    let (vhost, name) = ("/".into(), "q".into());
    broker.ask(Request::DeleteQueue { vhost, name, if_unused: false, if_empty: false });
    let client = broker.connect();
    client.declare("q", &[]);
    client.publish("q", ["new"]);
    assert_eq!(remove(&broker, "q", with_ids([id]), None).skipped, [(Obstacle::Gone, 1)]);
    assert_eq!(client.drain("q"), ["new"]);
}

#[test]
fn a_move_stops_at_a_full_queue_and_goes_on_from_that_message() {
    let (broker, client) = start(&[]);
    client.declare("small", &[("x-max-length", Value::I32(2))]);
    client.publish("q", ["a", "b", "c"]);
    let to = || Some(MoveTarget::Queue("small".into()));
    let report = remove(&broker, "q", Selection::default(), to());
    assert_eq!((report.count, report.stopped_by), (2, Some(Obstacle::TargetFull("small".into()))));
    assert_eq!(client.drain("small"), ["a", "b"]);
    let rest = Selection { within: Some(report.progress.rest), ..Selection::default() };
    assert_eq!(remove(&broker, "q", rest, to()).count, 1);
    assert_eq!(client.drain("small"), ["c"]);
}
