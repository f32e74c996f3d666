//! Doctored histories for streams, deduplication and pausing.

use leveret_core::QueueEvent;
use leveret_core::manage::Request;
use leveret_core::wire::{OwnedTable, Properties, Value};

use super::judge;
use super::tests::{assert_caught, record};
use crate::history::History;
use crate::recording::{QueueTrace, What};

const STREAM: &str = "a1 queue.declare queue=s durable args={x-queue-type=stream}";
const THREE: &str = "a1 publish key=s count=3 size=4; wait ms=50";
const READ: &str = "b1 qos count=9; b1 consume queue=s tag=c";
const ONCE: &str =
    "a1 queue.declare queue=q durable args={x-message-deduplication=true, x-cache-ttl=5000}";
const KEYED: &str = "a1 publish key=q headers={x-deduplication-header=k}";

fn is_event(what: &What, wanted: fn(QueueEvent) -> bool) -> bool {
    matches!(what, What::Queue(it) if wanted(it.event))
}

impl History<'_> {
    fn last_queue_event(&mut self, wanted: fn(QueueEvent) -> bool) -> &mut QueueEvent {
        let found = self.events.to_mut().iter_mut().rfind(|it| is_event(&it.what, wanted));
        let What::Queue(trace) = &mut found.unwrap().what else { panic!() };
        &mut trace.event
    }

    fn last_verdict(&mut self) -> &mut QueueEvent {
        self.last_queue_event(|it| matches!(it, QueueEvent::Duplicate | QueueEvent::Unique))
    }

    fn set_headers(&mut self, nth: usize, headers: &OwnedTable) {
        let content = self.parts("basic.deliver", nth).1;
        let old = Properties::decode(&content.properties).unwrap();
        content.properties = Properties { headers: Some(headers.view()), ..old }.encode().into();
    }

    /// Moves the first event that is `wanted` to just after the last frame before it.
    fn hasten(&mut self, wanted: impl Fn(&What) -> bool) {
        let at = self.position(wanted);
        let frame = self.events[..at].iter().rposition(|it| matches!(it.what, What::FrameTaken(_)));
        self.events.to_mut()[frame.unwrap() + 1..=at].rotate_right(1);
    }
}

#[test]
fn streams_catches_a_wrong_start_a_gap_and_a_repeat() {
    let steps = format!("{STREAM}; {THREE}; {READ} args={{x-stream-offset=first}}");
    assert_caught(&steps, "streams: A reader starts where it has asked to", |h| {
        h.copy_content(1, 0)
    });
    for wrong in [0, 2] {
        let cause = "streams: A reader gets each message once, in order";
        assert_caught(&steps, cause, |h| h.copy_content(wrong, 1));
    }
}

#[test]
fn streams_catches_a_missing_or_reused_offset() {
    let steps = format!("{STREAM}; {THREE}; {READ} args={{x-stream-offset=first}}");
    let cause = "streams: A delivery from a stream has its offset";
    assert_caught(&steps, cause, |h| h.set_headers(0, &OwnedTable::new()));
    assert_caught(&steps, "streams: An offset means the same message for ever", |h| {
        h.set_headers(1, &OwnedTable::new().with("x-stream-offset", Value::I64(0)));
    });
}

#[test]
fn streams_catches_a_message_that_a_filter_keeps_out() {
    let steps = format!(
        "{STREAM}; a1 publish key=s; a1 publish key=s headers={{x-stream-filter-value=a}}; \
         {READ} args={{x-stream-offset=first}}; c1 qos count=9; \
         c1 consume queue=s args={{x-stream-offset=first, x-stream-filter=a}}"
    );
    assert_caught(&steps, "streams: A filter lets through only what matches", |h| {
        h.copy_content(0, 2)
    });
}

#[test]
fn streams_catches_a_reader_that_does_not_resume() {
    let read =
        format!("{READ} args={{x-stream-offset=first, x-stream-automatic-offset-tracking=true}}");
    let steps = format!("set storage; {STREAM}; {THREE}; {read}; b1 ack; restart; {read}");
    assert_caught(&steps, "streams: A tracked reader resumes where it left off", |h| {
        h.copy_content(0, 3)
    });
}

#[test]
fn streams_catches_a_start_that_is_not_stored() {
    let is_start = |what: &What| is_event(what, |it| matches!(it, QueueEvent::StoreStart { .. }));
    let steps = format!(
        "{STREAM}; {READ} args={{x-stream-offset=\"1s\", x-stream-automatic-offset-tracking=true}}"
    );
    let cause = "streams: A tracked reader's place is kept before its first delivery";
    assert_caught(&steps, cause, |h| h.events.to_mut().retain(|it| !is_start(&it.what)));
}

#[test]
fn streams_and_syncs_catch_a_commit_that_is_early_or_missing() {
    let is_commit = |what: &What| is_event(what, |it| matches!(it, QueueEvent::Commit(_)));
    let forget = |h: &mut History<'_>| h.events.to_mut().retain(|it| !is_commit(&it.what));
    let steps = format!("set storage; {STREAM}; {THREE}");
    assert_caught(&steps, "syncs: A stream shows only what is synced", |h| h.hasten(is_commit));
    assert_caught(&steps, "streams: A message can be read within the flush delay", forget);
    let steps = format!("set storage; {STREAM}; a1 confirm.select; {THREE}");
    assert_caught(&steps, "streams: A confirmed message can be read", forget);
    let steps = format!("set storage; {STREAM}; {READ}; {THREE}");
    assert_caught(&steps, "streams: A reader sees only committed messages", forget);
}

#[test]
fn streams_catches_retention_that_is_early_or_missing() {
    let is_trim = |it| matches!(it, QueueEvent::TrimTo(_));
    let steps = format!("{}; {THREE}", STREAM.replace('}', ", x-max-length-bytes=8}"));
    assert_caught(
        &steps,
        "streams: A stream keeps a message for as long as its retention allows",
        |h| {
            *h.last_queue_event(is_trim) = QueueEvent::TrimTo(2);
        },
    );
    assert_caught(&steps, "streams: A stream keeps no more than its retention allows", |h| {
        h.events.to_mut().retain(|it| !is_event(&it.what, is_trim));
    });
}

#[test]
fn deduplication_catches_a_duplicate_that_passes() {
    for (between, promise) in [
        ("wait", "A duplicate is dropped"),
        ("restart", "A key survives a restart with its message"),
    ] {
        let steps = format!("set storage; {ONCE}; {KEYED}; {between}; {KEYED}");
        assert_caught(&steps, &format!("deduplication: {promise}"), |h| {
            *h.last_verdict() = QueueEvent::Unique
        });
    }
}

#[test]
fn deduplication_catches_a_key_that_outlives_its_time_or_its_message() {
    for between in ["; wait ms=5000", " &; crash"] {
        let steps = format!("set storage; {ONCE}; disk-latency ms=20; {KEYED}{between}; {KEYED}");
        assert_caught(&steps, "deduplication: Only a duplicate is dropped", |h| {
            *h.last_verdict() = QueueEvent::Duplicate
        });
    }
}

#[test]
fn deduplication_catches_a_needless_look_and_a_needless_eviction() {
    let add = |h: &mut History<'_>, what| {
        let at = h.position(|it| is_event(it, |event| event == QueueEvent::Unique));
        let event = crate::recording::Event { what, ..h.events[at].clone() };
        h.events.to_mut().insert(at + 1, event);
    };
    let steps = format!("{ONCE}; {KEYED}");
    let cause = "deduplication: Keys are forgotten early only if they fill their share of memory";
    assert_caught(&steps, cause, |h| add(h, What::KeysEvicted));
    let cause =
        "deduplication: Only a new message with a key is deduplicated, where that is asked for";
    let (vhost, queue, event) = ("/".into(), "q".into(), QueueEvent::Duplicate);
    let trace = QueueTrace { vhost, queue, is_delay_queue: false, event };
    assert_caught(&steps, cause, |h| add(h, What::Queue(trace.into())));
}

#[test]
fn syncs_catches_a_duplicate_that_is_confirmed_before_its_original_is_safe() {
    let retry = KEYED.replace("a1", "b1");
    let steps =
        format!("set storage; {ONCE}; b1 confirm.select; disk-latency ms=20; {KEYED} &; {retry}");
    assert_caught(&steps, "syncs: A duplicate's confirm follows the sync of its original", |h| {
        let dropped = h.position(|it| is_event(it, |event| event == QueueEvent::Duplicate));
        let confirm =
            h.events[dropped..].iter().position(|it| matches!(it.what, What::Output(1, _)));
        h.events.to_mut()[dropped..=dropped + confirm.unwrap()].rotate_right(1);
    });
}

#[test]
fn pausing_catches_a_delivery_and_a_get() {
    for take in ["a1 consume queue=q", "a1 get queue=q", "admin.get queue=q count=1"] {
        let mut recording = record(&format!(
            "a1 queue.declare queue=q; a1 publish key=q; admin.pause queue=q; \
             admin.pause queue=q resume; {take}"
        ));
        let (_, Request::Pause { is_paused, .. }) = &mut recording.requests[1] else { panic!() };
        *is_paused = true;
        let mut history = History::of(&recording);
        // Without this, the audit log would be faulted first.
        history.drop_events(
            |it| matches!(it, What::Log(log) if format!("{log:?}").contains("queue.resumed")),
        );
        assert_eq!(
            judge(&history).unwrap_err().cause(),
            "pausing: A paused queue delivers nothing"
        );
    }
}
