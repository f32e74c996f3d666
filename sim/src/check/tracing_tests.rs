//! Shows that the checkers of lives and of the firehose can fail, as `tests.rs` does for others.

use leveret_core::manage::{Answer, LifeEvent, LifeReport, Party};

use super::judge;
use super::tests::{assert_caught, record};
use crate::history::History;
use crate::recording::What;

const TRACED: &str = "admin.vhost tracing; a1 queue.declare queue=q; a1 publish key=q size=4; \
                      a1 consume queue=q then=requeue-once";
const HOSE: &str = "a1 queue.declare queue=hose; \
                    a1 queue.bind queue=hose exchange=amq.rabbitmq.trace key=#";

#[track_caller]
fn assert_life_caught(steps: &str, cause: &str, edit: impl Fn(&mut LifeReport)) {
    assert_caught(&format!("{TRACED}; {steps}"), &format!("lives: {cause}"), |h| {
        h.edit_answers(|answer| {
            if let Ok(Answer::Life(it)) = answer {
                edit(it);
            }
        });
    });
}

#[test]
fn lives_catches_steps_that_are_invented_missing_or_out_of_order() {
    let (steps, cause) = ("admin.life id=m1", "A life has only what has happened");
    assert_life_caught(steps, cause, |it| it.steps.push(it.steps[1].clone()));
    assert_life_caught(steps, cause, |it| it.steps[1].event = LifeEvent::Trimmed);
    assert_life_caught(steps, cause, |it| it.steps[1].position = Some(7));
    assert_life_caught(steps, "A life is told in order", |it| it.steps.swap(0, 1));
    for nth in [0, 3] {
        let cause = "A life lacks no step while there is room";
        assert_life_caught(steps, cause, |it| _ = it.steps.remove(nth));
    }
    let cause = "A life says whether tracing is on, and how far back it goes";
    assert_life_caught(steps, cause, |it| it.since_ms += 1);
}

#[test]
fn lives_catches_a_client_that_the_asker_may_not_see() {
    let steps = "admin.user user=ann tag=management; admin.permit user=ann read=.*; \
                 admin.life by=ann id=m1";
    assert_life_caught(steps, "A life has only what has happened", |it| {
        let LifeEvent::Published { by, .. } = &mut it.steps[0].event else { panic!() };
        **by = Party::Operator(Some("guest".into()));
    });
}

#[test]
fn lives_catches_memory_that_tracing_should_not_take() {
    assert_caught("a1 publish", "lives: Tracing that is off takes no memory", |h| {
        h.edit_usage(|it| it.trace_bytes = 1);
    });
    assert_caught(TRACED, "lives: Tracing keeps to its share of memory", |h| {
        h.edit_usage(|it| it.trace_bytes = 65 << 20);
    });
}

#[test]
fn firehose_catches_copies_that_are_missing_repeated_or_wrong() {
    let steps = format!("{HOSE}; {TRACED}");
    assert_caught(
        &steps,
        "firehose: The firehose lacks only the copies that the log counts",
        |h| {
            h.drop_events(|what| matches!(what, What::TraceCopied(1)));
        },
    );
    let cause = "firehose: The firehose has one true copy of each publish and delivery";
    assert_caught(&steps, cause, |h| {
        let at = h.position(|what| matches!(what, What::TraceCopied(0)));
        let again = h.events[at].clone();
        h.events.to_mut().insert(at, again);
    });
    let mut recording = record(&steps);
    recording.trace_copies[0].body[0] ^= 1;
    assert_eq!(judge(&History::of(&recording)).unwrap_err().cause(), cause);
}
