//! Shows that each checker can fail. A test records a run that passes, alters its history, and
//! names the promise that must then be found broken.

use leveret_core::Usage;
use leveret_core::wire::*;

use super::judge;
use crate::history::{Content, History, OutputItem, Payload};
use crate::recording::{Recording, What};

pub(super) fn record(steps: &str) -> Recording {
    let text = format!("leveret-scenario 1\n{}", steps.replace("; ", "\n"));
    let outcome = crate::run(&text.parse().unwrap());
    assert_eq!(outcome.violation, None);
    outcome.recording
}

#[track_caller]
pub(super) fn assert_caught(steps: &str, cause: &str, alter: impl FnOnce(&mut History<'_>)) {
    let recording = record(steps);
    let mut history = History::of(&recording);
    alter(&mut history);
    assert_eq!(judge(&history).expect_err("the altered history passes").cause(), cause);
}

impl<'a> History<'a> {
    /// Where the `nth` method of this name is, over all connections in turn.
    fn find(&self, name: &str, nth: usize) -> (usize, usize) {
        let all = self.outputs.iter().enumerate().flat_map(|(conn, item)| {
            item.iter().enumerate().map(move |(index, item)| (conn, index, item.method()))
        });
        let mut named = all.filter(|(.., method)| method.is_some_and(|it| it.name() == name));
        named.nth(nth).map(|(conn, index, _)| (conn, index)).expect("the run has such a method")
    }

    fn item(&mut self, name: &str, nth: usize) -> &mut OutputItem<'a> {
        let (conn, index) = self.find(name, nth);
        &mut self.outputs[conn][index]
    }

    pub(super) fn parts(&mut self, name: &str, nth: usize) -> (&mut Method<'a>, &mut Content<'a>) {
        let Payload::Method(method, content) = &mut self.item(name, nth).payload else { panic!() };
        (method, content)
    }

    pub(super) fn replace(&mut self, name: &str, nth: usize, method: impl Into<Method<'a>>) {
        *self.parts(name, nth).0 = method.into();
    }

    pub(super) fn deliver(&mut self, nth: usize) -> &mut BasicDeliver<'a> {
        let (Method::BasicDeliver(deliver), _) = self.parts("basic.deliver", nth) else { panic!() };
        deliver
    }

    /// Makes one delivery carry the message of another.
    pub(super) fn copy_content(&mut self, from: usize, to: usize) {
        *self.parts("basic.deliver", to).1 = self.parts("basic.deliver", from).1.clone();
    }

    pub(super) fn remove(&mut self, name: &str) {
        let (conn, index) = self.find(name, 0);
        self.outputs[conn].remove(index);
    }

    fn repeat(&mut self, name: &str) {
        let ((conn, index), again) = (self.find(name, 0), self.item(name, 0).clone());
        self.outputs[conn].insert(index, again);
    }

    pub(super) fn edit_usage(&mut self, edit: impl Fn(&mut Usage)) {
        for event in self.events.to_mut() {
            if let What::Idle(usage) = &mut event.what {
                edit(usage);
            }
        }
    }

    pub(super) fn position(&self, wanted: impl Fn(&What) -> bool) -> usize {
        self.events.iter().position(|event| wanted(&event.what)).expect("the run has such an event")
    }

    /// Moves the last delivery to just after the first.
    fn move_last_delivery_forward(&mut self) {
        let is_delivery = |what: &What| matches!(what, What::Delivered(_));
        let (first, events) = (self.position(is_delivery), self.events.to_mut());
        let last = events.iter().rposition(|event| is_delivery(&event.what)).unwrap();
        events[first + 1..=last].rotate_right(1);
    }
}

const TWO: &str = "a1 queue.declare queue=q; a1 publish key=q count=2 size=4; a1 consume queue=q";

#[test]
fn protocol_catches_illegal_output() {
    assert_caught(TWO, "protocol: Delivery tags count up from 1", |h| {
        h.deliver(1).delivery_tag = 5
    });
    assert_caught(TWO, "protocol: No frame exceeds frame_max", |h| {
        h.item("basic.deliver", 0).largest_frame_bytes = 1 << 20;
    });
    assert_caught(
        "a1 confirm.select; a1 publish",
        "protocol: Frames are sent only on open channels",
        |h| {
            h.item("basic.ack", 0).channel = 2;
        },
    );
    let mut recording = record(TWO);
    *recording.streams[0].output.last_mut().unwrap() = 0;
    let violation = judge(&History::of(&recording)).unwrap_err();
    assert_eq!(violation.cause(), "protocol: Output is well formed");
}

#[test]
fn isolation_catches_leaks_between_vhosts_and_connections() {
    let steps = format!("{TWO} no-ack; b connect vhost=other; {}", TWO.replace("a1", "b1"));
    assert_caught(&steps, "isolation: A message stays in its vhost", |h| h.copy_content(0, 2));
    let steps = "a1 queue.declare queue=q exclusive; b1 queue.purge queue=q";
    assert_caught(steps, "isolation: What is exclusive keeps others out", |h| {
        h.replace("channel.close", 0, QueuePurgeOk::default());
    });
}

#[test]
fn order_catches_a_delivery_in_the_middle_of_a_requeue() {
    let steps = "set slice-messages=1; a1 queue.declare queue=q; a1 publish key=q count=3; \
                 a1 consume queue=q; b1 consume queue=q; a hang-up";
    let cause = "order: Messages that are requeued together are back before the next delivery";
    assert_caught(steps, cause, |h| {
        let events = h.events.to_mut();
        let last =
            events.iter().rposition(|it| matches!(it.what, What::CleanedUp(0, 1..))).unwrap();
        let next = events[last..].iter().position(|it| matches!(it.what, What::Delivered(_)));
        events[last..=last + next.unwrap()].rotate_right(1);
    });
}

#[test]
fn replies_catches_wrong_missing_and_needless_answers() {
    let refusal = |code| ChannelClose { code, text: b"", class: 60, method: 70 };
    let cause = "replies: A channel is closed with 404 if there is no such queue";
    assert_caught("a1 get queue=q", cause, |h| h.replace("channel.close", 0, refusal(406)));
    assert_caught("a1 qos", "replies: A client that keeps the rules gets no exception", |h| {
        h.replace("basic.qos-ok", 0, refusal(404));
    });
    assert_caught("a1 qos", "replies: No reply comes unasked", |h| h.repeat("basic.qos-ok"));
    assert_caught("a1 qos", "replies: Every request is answered", |h| h.outputs[0].truncate(4));
}

#[test]
fn consumers_catches_stray_deliveries_and_missing_cancels() {
    let cause = "consumers: Only a live consumer gets deliveries";
    assert_caught(TWO, cause, |h| h.deliver(0).consumer_tag = "nobody");
    let steps = format!("{TWO}; b1 queue.delete queue=q");
    let cause = "consumers: A consumer is told that the broker has cancelled it";
    assert_caught(&steps, cause, |h| h.remove("basic.cancel"));
}

#[test]
fn transactions_catches_a_rolled_back_message() {
    let steps = "a1 queue.declare queue=q; a1 tx.select; a1 publish key=q; a1 tx.rollback; \
                 a1 publish key=q; a1 tx.commit; a1 consume queue=q";
    assert_caught(steps, "transactions: Only committed messages are seen", |h| {
        h.parts("basic.deliver", 0).1.properties = b"\x00\x80\x02m1".into();
    });
}

#[test]
fn routing_catches_a_misrouted_message_and_a_missing_return() {
    let steps = format!("{TWO}; {}", TWO.replace("=q", "=r"));
    let cause = "routing: A message goes where its bindings send it";
    assert_caught(&steps, cause, |h| h.copy_content(0, 2));
    let cause = "routing: An unroutable mandatory message comes back";
    assert_caught("a1 publish mandatory", cause, |h| h.remove("basic.return"));
    let steps = "a1 confirm.select; a1 publish mandatory";
    assert_caught(steps, "routing: A return comes before its confirm", |h| {
        let (conn, index) = h.find("basic.return", 0);
        h.outputs[conn].swap(index, index + 1);
    });
}

#[test]
fn conservation_catches_invented_altered_repeated_and_lost_messages() {
    assert_caught(TWO, "conservation: No message is invented", |h| {
        h.parts("basic.deliver", 0).1.properties = b"\x00\x80\x02m9".into();
    });
    assert_caught(TWO, "conservation: A message arrives as it was sent", |h| {
        h.parts("basic.deliver", 0).1.body.to_mut()[0] ^= 1;
    });
    let cause = "conservation: A message is with one client at a time";
    assert_caught(TWO, cause, |h| h.copy_content(0, 1));
    let cause = "conservation: A message that is gone stays gone";
    assert_caught(&format!("{TWO} no-ack"), cause, |h| h.copy_content(0, 1));
    let cause = "conservation: Every delivery but the first is marked redelivered";
    assert_caught(&format!("{TWO}; a1 recover"), cause, |h| h.deliver(2).redelivered = false);
    let cause = "conservation: No message is lost";
    assert_caught(TWO, cause, |h| h.edit_usage(|usage| usage.ready_messages = 0));
    let steps = "a1 queue.declare queue=q; a1 publish key=q; a1 get queue=q";
    assert_caught(steps, "conservation: A reply counts the messages that are waiting", |h| {
        h.replace("basic.get-ok", 0, BasicGetEmpty::default());
    });
}

#[test]
fn order_catches_overtaking() {
    assert_caught(TWO, "order: A queue delivers in order", |h| h.copy_content(1, 0));
}

#[test]
fn prefetch_catches_a_delivery_ahead_of_the_ack() {
    for qos in ["count=1", "count=1 global"] {
        let steps = format!("a1 qos {qos}; {TWO} then=ack");
        assert_caught(&steps, "prefetch: A prefetch is never exceeded", |h| {
            h.move_last_delivery_forward()
        });
    }
}

#[test]
fn confirms_catches_any_number_of_outcomes_but_one() {
    let steps = "a1 confirm.select; a1 publish";
    assert_caught(steps, "confirms: Every publish is confirmed", |h| h.remove("basic.ack"));
    assert_caught(steps, "confirms: A publish has one outcome", |h| h.repeat("basic.ack"));
    for close in ["a1 channel.close", "a close"] {
        let (steps, cause) =
            (format!("{steps} &; {close}"), "confirms: A client's close overtakes no confirm");
        assert_caught(&steps, cause, |h| h.remove("basic.ack"));
    }
    assert_caught(steps, "confirms: Only what was published is confirmed", |h| {
        h.replace("basic.ack", 0, BasicAck { delivery_tag: 2, multiple: true });
    });
}

#[test]
fn backpressure_catches_deliveries_that_nobody_reads() {
    let steps = "set output-high-water-bytes=1; a1 queue.declare queue=q; a1 consume queue=q no-ack; \
                 a stall ms=10; b1 publish key=q count=2; wait ms=20";
    let cause = "backpressure: Deliveries stop at the output's high-water mark";
    assert_caught(steps, cause, |h| h.move_last_delivery_forward());
}

#[test]
fn timeouts_catches_early_and_late_drops_and_silence() {
    let steps = "a connect heartbeat=1; a vanish; wait ms=5000";
    assert_caught(steps, "timeouts: A connection is dropped only when its time is up", |h| {
        h.events.to_mut().iter_mut().for_each(|event| event.at_ms /= 2);
    });
    assert_caught(steps, "timeouts: A connection whose time is up is dropped", |h| {
        h.events.to_mut().retain(|event| !matches!(event.what, What::Ended(_) | What::Closed(_)));
    });
    assert_caught("a connect heartbeat=1; wait ms=5000", "timeouts: Heartbeats are sent", |h| {
        h.outputs[0].retain(|item| !matches!(item.payload, Payload::Heartbeat));
    });
}

#[test]
fn liveness_catches_work_left_undone() {
    assert_caught(TWO, "liveness: A waiting message goes to a consumer with room", |h| {
        let first = h.position(|what| matches!(what, What::Delivered(_)));
        h.events.to_mut().drain(first..first + 2);
        h.remove("basic.deliver");
        h.remove("basic.deliver");
        h.edit_usage(|usage| usage.ready_messages += std::mem::take(&mut usage.unacked_messages));
    });
    assert_caught("a1 qos; shutdown", "liveness: A shutdown ends within the close timeout", |h| {
        h.events.to_mut().retain(|event| !matches!(event.what, What::Stopped));
    });
}

#[test]
fn leaks_catches_what_is_left_over() {
    let cause = "leaks: The broker keeps exactly the bindings that exist";
    assert_caught(TWO, cause, |h| h.edit_usage(|usage| usage.bindings += 1));
    assert_caught(TWO, "leaks: An emptied broker holds no more than a new one", |h| {
        let at = h.position(|what| matches!(what, What::Emptied(_)));
        let What::Emptied(usages) = &mut h.events.to_mut()[at].what else { panic!() };
        usages[0].memory_bytes += 1;
    });
}
