//! Shows that the checkers of test controls and of chaos can fail, as `tests.rs` does for others.

use leveret_core::Event;
use leveret_core::manage::Fault;

use super::tests::assert_caught;
use crate::history::History;
use crate::recording::What;

const QUEUE: &str = "set test-controls; a1 queue.declare queue=q";

impl History<'_> {
    fn edit_faults(&mut self, edit: impl Fn(&mut Fault, &mut u64)) {
        self.edit(|what| {
            if let What::Log(event) = what
                && let Event::Fault { fault, nth, .. } = &mut **event
            {
                edit(fault, nth);
            }
        });
    }
}

#[test]
fn controls_catches_a_clock_that_goes_too_far_or_not_far_enough() {
    let advance = |by_ms| {
        move |h: &mut History<'_>| {
            h.edit(|what| {
                if let What::ClockAdvanced(ms @ 1..) = what {
                    *ms = by_ms;
                }
            });
        }
    };
    let steps = format!("{QUEUE} args={{x-expires=50}}; admin.advance ms=30; wait ms=5");
    assert_caught(&steps, "controls: A control does all that it is asked to", advance(29));
    assert_caught(&steps, "controls: The clock stops at each deadline", advance(60));
}

#[test]
fn controls_catches_a_wait_that_goes_on() {
    let steps = format!("{QUEUE}; admin.await queue=q depth=1 ms=500; a1 publish key=q");
    assert_caught(&steps, "controls: A control ends when its work is done", |h| {
        h.drop_events(|what| matches!(what, What::RequestEnded | What::Answered(..)));
    });
}

#[test]
fn chaos_catches_faults_unasked_for_and_left_out() {
    let steps = format!("{QUEUE}; set chaos={{nack=1}}; a1 confirm.select; a1 publish key=q");
    let cause = "chaos: Only a fault that is asked for is injected";
    assert_caught(&steps, cause, |h| h.edit_faults(|_, nth| *nth += 1));
    assert_caught(&steps, cause, |h| h.edit_faults(|fault, _| *fault = Fault::Block));
    assert_caught(&steps, "chaos: A fault that is asked for is injected", |h| {
        h.drop_events(|what| matches!(what, What::Log(it) if matches!(**it, Event::Fault { .. })));
    });
}

#[test]
fn chaos_catches_a_fault_that_does_not_do_what_it_says() {
    let steps = format!("{QUEUE}; admin.inject fault=block; a1 publish key=q count=2; wait ms=300");
    assert_caught(&steps, "chaos: A fault does what the log says", |h| {
        h.remove("connection.blocked");
        h.remove("connection.unblocked");
    });
    let make_earlier = |h: &mut History<'_>| {
        h.events.to_mut().iter_mut().filter(|it| it.at_ms == 250).for_each(|it| it.at_ms = 249);
    };
    assert_caught(
        &steps,
        "chaos: No frame is taken while a fault holds or cuts a connection",
        make_earlier,
    );
    let steps = format!(
        "{QUEUE}; a1 confirm.select; admin.inject fault=delay-confirm; a1 publish key=q; wait ms=300"
    );
    assert_caught(&steps, "chaos: A delayed confirm is late", make_earlier);
    assert_caught("a1 qos; a reset", "chaos: Only a fault cuts a connection", |h| {
        h.drop_events(|what| matches!(what, What::Lost(_)));
    });
}
