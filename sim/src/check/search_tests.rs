//! Shows that the checkers of searches, removals, batches and previews can fail, as `tests.rs` does for
//! others.

use leveret_core::QueueEvent;
use leveret_core::manage::*;

use super::tests::assert_caught;
use crate::history::History;
use crate::recording::What;

const THREE: &str = "a1 queue.declare queue=q durable; a1 publish key=q count=3 size=4 persistent";

#[track_caller]
fn assert_edit_caught(steps: &str, cause: &str, edit: impl Fn(&mut Answer)) {
    assert_caught(&format!("{THREE}; {steps}"), cause, |h| {
        h.edit_answers(|answer| answer.iter_mut().for_each(&edit));
    });
}

fn found(edit: impl Fn(&mut SearchReport)) -> impl Fn(&mut Answer) {
    move |answer| {
        if let Answer::Found(it) = answer {
            edit(it);
        }
    }
}

impl History<'_> {
    /// The index of the event in which a search looks at the message that has `nth` ahead of it.
    fn look(&self, nth: u64) -> usize {
        self.position(|what| {
            matches!(what, What::Queue(it) if matches!(it.event, QueueEvent::ShowAt { ahead, .. } if ahead == nth))
        })
    }
}

#[test]
fn search_catches_a_message_that_is_missed_or_seen_twice() {
    let steps = format!("{THREE}; admin.search queue=q count=5");
    for nth in [1, 2] {
        assert_caught(&steps, "search: A search misses no message that stays in its queue", |h| {
            let at = h.look(nth);
            h.events.to_mut().remove(at);
        });
    }
    assert_caught(&steps, "search: A search sees each message once, in order", |h| {
        let (at, again) = (h.look(1), h.events[h.look(1)].clone());
        h.events.to_mut().insert(at, again);
    });
}

#[test]
fn search_catches_a_removal_that_reaches_a_message_which_came_later() {
    let steps = format!(
        "{THREE}; admin.search queue=q; a1 publish key=q; admin.select within=all; admin.remove queue=q"
    );
    let cause = "search: A search keeps to the messages that it set out to look at";
    assert_caught(&steps, cause, |h| {
        let events = h.events.to_mut();
        let is_look = |what: &What| matches!(what, What::Queue(it) if matches!(it.event, QueueEvent::ShowAt { .. }));
        let last = events.iter().rposition(|it| is_look(&it.what)).unwrap();
        let mut further = events[last].clone();
        let What::Queue(trace) = &mut further.what else { panic!() };
        trace.event = QueueEvent::ShowAt { ahead: 0, position: 3 };
        events.insert(last + 1, further);
    });
}

#[test]
fn search_catches_wrong_matches_counts_and_progress() {
    let steps = "admin.select text=m2; admin.search queue=q count=5";
    let cause = "search: A search shows and counts exactly the matches";
    assert_edit_caught(steps, cause, found(|it| it.messages.clear()));
    assert_edit_caught(steps, cause, found(|it| it.messages[0].state = MessageState::Unacked));
    assert_edit_caught(steps, cause, found(|it| it.groups[0].count += 1));
    let cause = "search: A search ends at its limits, and not before";
    assert_edit_caught(steps, cause, found(|it| it.progress.rest = it.progress.all.clone()));
    let cause = "search: A search says how far it has come";
    let first = "admin.search queue=q count=1";
    assert_edit_caught(first, cause, found(|it| it.progress.rest = it.progress.all.clone()));
}

#[test]
fn search_catches_an_id_that_changes_in_a_restart() {
    let steps = format!(
        "set storage; {THREE}; admin.browse queue=q count=1; restart; admin.search queue=q count=1"
    );
    let cause = "search: A message keeps its id for as long as it stays in its queue";
    assert_caught(&steps, cause, |h| {
        h.edit_answers(|it| it.iter_mut().for_each(found(|it| it.messages[0].id.checksum ^= 1)));
    });
}

#[test]
fn removal_catches_a_report_that_does_not_add_up() {
    let steps = "a1 queue.declare queue=r; admin.browse queue=q count=3; a1 get queue=q no-ack; \
                 a1 get queue=q; admin.select shown=[0, 1, 2]; admin.remove queue=q to=r";
    let edits: [fn(&mut RemovalReport); 5] = [
        |it| it.count += 1,
        |it| it.targets.clear(),
        |it| it.skipped.retain(|it| it.0 != Obstacle::Gone),
        |it| it.skipped.retain(|it| it.0 != Obstacle::Unacked),
        |it| it.stopped_by = Some(Obstacle::DiskFull),
    ];
    for edit in edits {
        assert_edit_caught(steps, "removal: A removal reports what it has done", |answer| {
            if let Answer::Removed(it) = answer {
                edit(it);
            }
        });
    }
}

#[test]
fn durability_catches_a_removal_that_a_crash_undoes() {
    let steps = format!("set storage; {THREE}; wait ms=1000; admin.remove queue=q; crash");
    let cause = "durability: What an operator was told is done survives a crash";
    assert_caught(&steps, cause, |h| h.lose_batches(1));
}

#[test]
fn management_catches_a_wrong_arrival_and_a_wrong_count_of_a_batch() {
    let full = "admin.policy name=p args={max-length=4, overflow=reject-publish}";
    let steps = format!("{full}; admin.publish key=q count=2");
    assert_edit_caught(&steps, "management: An answer tells what was done", |answer| {
        if let Answer::Published { queues, .. } = answer {
            queues[0].1 = Arrival::Taken;
        }
    });
    let steps = format!("{full}; admin.publish count=3 keep; admin.publish-many to=q");
    let cause = "management: A batch says how many are published, and why the next is not";
    assert_edit_caught(&steps, cause, |answer| {
        if let Answer::PublishedMany { refusal, .. } = answer {
            *refusal = None;
        }
    });
}

#[test]
fn reports_catches_a_preview_that_misleads() {
    let steps =
        "admin.policy name=r pattern=q; admin.policy name=p pattern=^q args={max-length=1} preview";
    let edits: [fn(&mut PolicyEffect); 3] = [
        |it| it.displaces = None,
        |it| it.after = it.before.clone(),
        |it| it.queue.as_mut().unwrap().over_limit = 1,
    ];
    for edit in edits {
        let cause = "reports: A report has exactly what is there and may be seen";
        assert_edit_caught(steps, cause, |answer| {
            if let Answer::PolicyEffects(all) = answer {
                edit(&mut all[0]);
            }
        });
    }
}
