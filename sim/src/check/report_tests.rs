//! Shows that the checkers of reports, the log and the handshake can fail, as `tests.rs` does for
//! others.

use leveret_core::manage::Answer;
use leveret_core::wire::{ConnectionTune, Method};

use super::judge;
use super::tests::{assert_caught, record};
use crate::history::History;
use crate::recording::What;

const BUSY: &str = "a1 queue.declare queue=q; a1 queue.bind queue=q exchange=amq.fanout; \
                    a1 publish key=q count=3; a1 publish key=nowhere; a1 qos count=1; \
                    a1 consume queue=q; wait ms=7";

#[track_caller]
fn assert_answer_caught(request: &str, cause: &str, edit: impl Fn(&mut Answer)) {
    assert_caught(&format!("{BUSY}; {request}"), cause, |h| {
        h.edit_answers(|answer| answer.iter_mut().for_each(&edit));
    });
}

#[test]
fn reports_catches_any_wrong_detail() {
    let views = "overview exchanges queues bindings connections consumers incidents export";
    let views = views.split(' ').map(|what| format!("admin.view what={what}"));
    for request in views.chain(["admin.trace exchange=amq.fanout".into()]) {
        let cause = "reports: A report has exactly what is there and may be seen";
        assert_answer_caught(&request, cause, |answer| match answer {
            Answer::Overview(it) => it.traffic.delivered += 1,
            Answer::Exchanges(all) => all[0].published += 1,
            Answer::Queues(all) => all[0].ready_bytes += 1,
            Answer::Bindings(all) => all[0].routing_key.push(b'x'),
            Answer::Connections(all) => all[0].sent_bytes += 1,
            Answer::Consumers(all) => all[0].is_active = false,
            Answer::Incidents(it) => it.incidents[0].count += 1,
            Answer::Definitions(all) => drop(all.pop()),
            Answer::Route(it) => it.queues.clear(),
            _ => {}
        });
    }
}

#[test]
fn diagnosis_catches_a_wrong_cause_and_a_wrong_holder() {
    let request = "admin.view what=diagnosis name=q";
    assert_answer_caught(request, "diagnosis: A diagnosis is true", |answer| {
        let Answer::Diagnosis(it) = answer else { return };
        it.code = "flowing";
    });
    assert_answer_caught(request, "diagnosis: A diagnosis names the oldest holder", |answer| {
        let Answer::Diagnosis(it) = answer else { return };
        it.oldest_unacked.as_mut().unwrap().age_ms = 0;
    });
}

#[test]
fn diagnosis_catches_a_slow_consumer_that_is_called_stuck_or_is_not_named() {
    let request = "a1 ack; admin.view what=diagnosis name=q";
    assert_answer_caught(request, "diagnosis: A diagnosis is true", |answer| {
        let Answer::Diagnosis(it) = answer else { return };
        it.code = "prefetch_full";
    });
    let cause = "diagnosis: A diagnosis names those to blame, and the losses";
    assert_answer_caught(request, cause, |answer| {
        let Answer::Diagnosis(it) = answer else { return };
        it.sentence = it.sentence.replace("amq.ctag", "another");
    });
}

#[test]
fn logging_catches_silence_and_repeats() {
    let is_log = |what: &What| matches!(what, What::Log(_));
    assert_caught("a1 qos", "logging: The log reports starts, ends and blocking", |h| {
        h.drop_events(is_log);
    });
    assert_caught("a1 qos", "logging: The log is true, and says nothing twice", |h| {
        let first = h.position(is_log);
        let again = h.events[first].clone();
        h.events.to_mut().insert(first, again);
    });
}

#[test]
fn handshake_catches_a_false_offer_and_a_missing_protocol_header() {
    let cause = "handshake: The handshake offers what the broker has";
    assert_caught("a1 qos", cause, |h| h.replace("connection.tune", 0, ConnectionTune::default()));
    assert_caught("a connect certified=other mechanism=EXTERNAL", cause, |h| {
        let (Method::ConnectionStart(start), _) = h.parts("connection.start", 0) else { panic!() };
        start.mechanisms.0 = b"AMQPLAIN PLAIN";
    });
    let mut recording = record("a connect greeting=http");
    recording.streams[0].output.clear();
    let violation = judge(&History::of(&recording)).unwrap_err();
    assert_eq!(
        violation.cause(),
        "handshake: A client of another protocol is sent the protocol header"
    );
}

#[test]
fn replay_catches_a_file_that_is_cut_short_or_differs_from_what_was_sent() {
    assert_caught("set record; a1 qos", "replay: A recording replays to its end", |h| {
        h.edit(|what| {
            if let What::Recorded(file) = what {
                file.pop();
            }
        });
    });
    // A heartbeat's interval that no step waits for, so that only the file can tell.
    let mut recording = record("set record; a connect heartbeat=258");
    recording.events.retain(|it| !matches!(it.what, What::FlightCheckpoint(_)));
    let sent = &mut recording.streams[0].sent;
    let at = sent.windows(3).position(|it| it == [1, 2, 206]).unwrap();
    sent[at] = 2;
    let violation = judge(&History::of(&recording)).unwrap_err();
    assert_eq!(violation.cause(), "replay: A recording blanks passwords and nothing else");
}
