//! Shows that the checkers of access and management can fail, as `tests.rs` does for others.

use leveret_core::manage::*;
use leveret_core::wire::{QueueDeclareOk, QueuePurgeOk};

use super::tests::assert_caught;
use crate::history::History;
use crate::recording::What;

const TWO: &str = "a1 queue.declare queue=q durable; a1 publish key=q count=2 size=4";

impl History<'_> {
    pub(super) fn edit_answers(&mut self, edit: impl Fn(&mut Result<Answer, Refusal>)) {
        self.edit(|what| {
            if let What::Answered(_, answer) = what {
                edit(answer);
            }
        });
    }
}

#[test]
fn a_user_who_gets_past_a_permission_is_caught() {
    let revoke = format!("{TWO}; admin.permit user=guest configure=.* write=.* read=^r");
    let cause = "isolation: A user does only what is permitted";
    assert_caught(&format!("{revoke}; a1 queue.purge queue=q"), cause, |h| {
        h.replace("channel.close", 0, QueuePurgeOk::default());
    });
    let cause = "management: A user does only what is permitted";
    assert_caught(&format!("{revoke}; admin.purge by=guest queue=q"), cause, |h| {
        h.edit_answers(|answer| *answer = answer.clone().or(Ok(Answer::Count(2))));
    });
    let cause = "management: A connection ends with its user or vhost, or when told to";
    assert_caught("a1 qos; admin.user user=guest remove", cause, |h| {
        h.drop_events(|what| matches!(what, What::Ended(_)));
    });
}

#[test]
fn a_client_that_gets_past_a_limit_is_caught() {
    let cause = "replies: A channel is closed with 406 if an operator's limit is reached";
    assert_caught("admin.limit of=queues owner=/; a1 queue.declare queue=q", cause, |h| {
        h.replace("channel.close", 0, QueueDeclareOk::default());
    });
}

#[test]
fn management_catches_a_wait_that_a_stop_forgets() {
    let steps = "set storage test-controls; a1 queue.declare queue=q; admin.await queue=q depth=1 ms=60000; restart";
    assert_caught(steps, "management: A stop leaves no request unanswered", |h| {
        h.drop_events(|what| matches!(what, What::Answered(..) | What::RequestEnded));
    });
}

#[test]
fn management_catches_wrong_and_missing_answers() {
    let steps = "admin.draft; admin.queue queue=amq.q; admin.queue queue=q; admin.import";
    assert_caught(steps, "management: An import names what it leaves out", |h| {
        h.edit_answers(|answer| {
            if let Ok(Answer::Imported { skipped, .. }) = answer {
                skipped.clear();
            }
        });
    });
    let steps = format!("{TWO}; admin.browse queue=q count=5");
    assert_caught(&steps, "management: An operator sees messages as they are", |h| {
        h.edit_answers(|answer| {
            if let Ok(Answer::Messages(reports)) = answer {
                reports.reverse();
            }
        });
    });
    assert_caught(&steps, "management: An operator gets as many messages as asked for", |h| {
        h.drop_events(|what| matches!(what, What::Queue(_)));
    });
    assert_caught(&steps, "management: A request is answered", |h| {
        h.drop_events(|what| matches!(what, What::Answered(..)));
    });
}

#[test]
fn durability_catches_a_lost_setting() {
    let cause = "durability: What an operator was told is done survives a crash";
    assert_caught("set storage; admin.policy name=p; crash", cause, |h| h.lose_batches(1));
}

#[test]
fn a_save_over_another_change_and_the_deletion_of_a_protected_vhost_are_caught() {
    let cause = "management: A request is refused if it must be, and only then";
    let stale = "admin.view what=export; admin.user user=ann tag=management; admin.draft; \
                 admin.user user=ann tag=administrator; admin.import save";
    for steps in [stale, "admin.vhost protected; admin.vhost remove"] {
        assert_caught(steps, cause, |h| h.edit_answers(|it| *it = it.clone().or(Ok(Answer::Done))));
    }
}

#[test]
fn a_diagnosis_that_names_another_users_connection_is_caught() {
    let steps = format!(
        "{TWO}; a1 get queue=q; admin.user user=ann tag=management; admin.permit user=ann; \
         admin.view by=ann what=diagnosis name=q"
    );
    assert_caught(&steps, "diagnosis: A diagnosis names only those who may be seen", |h| {
        h.edit_answers(|answer| {
            if let Ok(Answer::Diagnosis(it)) = answer {
                it.sentence += " It is with (user 'guest', channel 1).";
            }
        });
    });
}
