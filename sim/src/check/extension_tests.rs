//! Shows that the checkers of extensions can fail, as `tests.rs` does for others.

use leveret_core::QueueEvent;
use leveret_core::wire::*;

use super::judge;
use super::tests::{assert_caught, record};
use crate::history::History;
use crate::recording::What;

fn queue(arguments: &str) -> String {
    format!("a1 queue.declare queue=q durable args={{{arguments}}}")
}

impl History<'_> {
    fn drop_queue_events(&mut self, event: QueueEvent) {
        self.drop_events(|what| matches!(what, What::Queue(it) if it.event == event));
    }

    fn repeat_queue_event(&mut self) {
        let at = self.position(|what| matches!(what, What::Queue(_)));
        let events = self.events.to_mut();
        events.insert(at, events[at].clone());
    }

    fn scale_time(&mut self, scale: fn(u64) -> u64) {
        self.events.to_mut().iter_mut().for_each(|event| event.at_ms = scale(event.at_ms));
    }
}

#[test]
fn expiry_catches_what_goes_early_or_late() {
    let ttl = format!("{}; a1 publish key=q", queue("x-message-ttl=50"));
    let steps = format!("{ttl}; wait ms=60");
    let cause = "expiry: A message expires only when its time is up";
    assert_caught(&steps, cause, |h| h.scale_time(|ms| ms / 2));
    let cause = "expiry: A message at the head expires on time";
    assert_caught(&steps, cause, |h| h.drop_queue_events(QueueEvent::Expire));
    let steps = format!("{ttl}; wait ms=40 &; a1 consume queue=q");
    assert_caught(&steps, "expiry: An expired message is not delivered", |h| {
        h.scale_time(|ms| ms * 2)
    });
    let steps = format!("{}; wait ms=60", queue("x-expires=50"));
    let cause = "expiry: A queue expires only after going unused";
    assert_caught(&steps, cause, |h| h.scale_time(|ms| ms / 2));
    assert_caught(&steps, "expiry: An unused queue expires on time", |h| {
        h.drop_queue_events(QueueEvent::DeleteUnused)
    });
}

#[test]
fn overflow_catches_dropping_too_much_or_too_little() {
    let steps = format!("{}; a1 publish key=q count=2", queue("x-max-length=1"));
    assert_caught(&steps, "overflow: Only a queue over its limit drops a message", |h| {
        h.repeat_queue_event()
    });
    assert_caught(&steps, "overflow: A queue keeps to its length limit", |h| {
        h.drop_queue_events(QueueEvent::Trim)
    });
}

#[test]
fn confirms_catches_an_ack_that_covers_a_refusal() {
    let declare = queue("x-max-length=1, x-overflow=reject-publish");
    let steps = format!("{declare}; a1 confirm.select; a1 publish key=q count=2");
    assert_caught(
        &steps,
        "confirms: A message is nacked if a queue refuses it, and only then",
        |h| {
            h.replace("basic.ack", 0, BasicAck { delivery_tag: 2, multiple: true });
        },
    );
}

#[test]
fn retries_catches_a_back_off_of_the_wrong_length() {
    let declare = queue("x-delayed-retry-min=50");
    let steps = format!("{declare}; a1 publish key=q; a1 get queue=q; a1 nack requeue; wait ms=60");
    assert_caught(&steps, "retries: A back-off lasts its time", |h| h.scale_time(|ms| ms / 2));
    assert_caught(&steps, "retries: A back-off ends on time", |h| {
        h.drop_queue_events(QueueEvent::Retry)
    });
}

#[test]
fn republishing_catches_early_and_missing_copies() {
    let steps = "a1 exchange.declare exchange=x kind=x-delayed-message args={x-delayed-type=fanout}; \
                 a1 publish exchange=x headers={x-delay=50}; wait ms=60";
    let cause = "republishing: Only what is dead or due is republished";
    assert_caught(steps, cause, |h| h.scale_time(|ms| ms / 2));
    let cause = "republishing: What is dead or due is republished";
    assert_caught(steps, cause, |h| h.drop_queue_events(QueueEvent::Republish));
}

#[test]
fn conservation_catches_a_wrong_history_or_count() {
    let cause = "conservation: A message arrives as it was sent";
    let declare = queue("x-dead-letter-exchange=\"\"");
    let steps = format!("{declare}; a1 publish key=q; a1 consume queue=q; a1 reject; a1 reject");
    assert_caught(&steps, cause, |h| h.copy_content(1, 2));
    let declare = queue("x-delivery-limit=5");
    let steps = format!("{declare}; a1 publish key=q; a1 consume queue=q; a1 recover; a1 recover");
    assert_caught(&steps, cause, |h| h.copy_content(1, 2));
}

#[test]
fn durability_catches_a_forgotten_return() {
    let steps = format!(
        "set storage; {}; a1 publish key=q persistent; wait ms=30; a1 get queue=q; \
         a1 nack requeue; wait ms=30; crash",
        queue("")
    );
    assert_caught(&steps, "durability: A change is on disk within the flush delay", |h| {
        h.lose_batches(1)
    });
}

#[test]
fn ack_timeouts_catches_early_and_missing_closes() {
    let steps =
        format!("{}; a1 publish key=q; a1 get queue=q; wait ms=40", queue("x-consumer-timeout=50"));
    assert_caught(&steps, "ack-timeouts: A late ack closes its channel", |h| {
        h.scale_time(|ms| ms * 2)
    });
    let cause = "replies: A client that keeps the rules gets no exception";
    assert_caught(&format!("{steps}; wait ms=20"), cause, |h| h.scale_time(|ms| ms / 2));
}

#[test]
fn consumer_priority_catches_serving_the_wrong_consumer() {
    let steps = |arguments, priority| {
        format!(
            "{}; a1 consume queue=q tag=c args={{x-priority={priority}}}; a1 consume queue=q tag=d; \
             a1 publish key=q",
            queue(arguments)
        )
    };
    let cause = "consumer-priority: Only the single active consumer gets deliveries";
    assert_caught(&steps("x-single-active-consumer=true", 0), cause, |h| {
        h.deliver(0).consumer_tag = "d"
    });
    let cause = "consumer-priority: A consumer of higher priority is served first";
    assert_caught(&steps("", 1), cause, |h| h.deliver(0).consumer_tag = "d");
}

#[test]
fn hashing_catches_no_destination_and_a_value_that_moves() {
    let steps = "a1 exchange.declare exchange=x kind=x-consistent-hash; \
                 a1 queue.declare queue=q; a1 queue.bind exchange=x key=1; \
                 a1 queue.declare queue=r; a1 queue.bind exchange=x key=1; \
                 a1 publish exchange=x count=2";
    let cause = "hashing: A hashed message goes to one of the destinations";
    assert_caught(steps, cause, |h| h.drop_events(|what| matches!(what, What::Choice(_))));
    let mut names = ["q", "r"].into_iter();
    assert_caught(steps, "hashing: A value goes to the destination that the formula names", |h| {
        h.edit(|what| {
            if let What::Choice(choice) = what
                && matches!(choice.chooser, leveret_core::Chooser::Hash(_))
            {
                choice.name = names.next().unwrap().into();
            }
        });
    });
}

#[test]
fn fairness_catches_a_consumer_that_is_passed_over() {
    let steps = format!(
        "{}; a1 consume queue=q tag=c; a1 consume queue=q tag=d; a1 publish key=q count=2",
        queue("")
    );
    assert_caught(&steps, "fairness: Consumers with room take turns", |h| {
        h.deliver(1).consumer_tag = "c"
    });
}

#[test]
fn a_hazard_is_met_only_by_a_run_that_has_it() {
    let has_met = |last_step| {
        let steps = format!(
            "{}; a1 publish key=q; a1 get queue=q; {last_step}; a1 queue.purge queue=q",
            queue("")
        );
        judge(&History::of(&record(&steps))).unwrap().has(crate::Hazard::PurgeOfRequeued)
    };
    assert_eq!(["a1 nack requeue", "a1 ack"].map(has_met), [true, false]);
}
