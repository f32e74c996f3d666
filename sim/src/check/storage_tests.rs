//! Shows that the checkers of storage and memory can fail, as `tests.rs` does for others.

use leveret_core::wire::*;
use leveret_core::{DiskRequest, Event, Failure, Shortage, StartMode};

use super::judge;
use super::tests::{assert_caught, record};
use crate::history::History;
use crate::recording::{JournalEnd, What};

const QUEUE: &str = "set storage; a1 queue.declare queue=q durable";
const PUBLISH: &str = "a1 publish key=q persistent size=8";

impl History<'_> {
    pub(super) fn edit(&mut self, edit: impl FnMut(&mut What)) {
        self.events.to_mut().iter_mut().map(|event| &mut event.what).for_each(edit);
    }

    pub(super) fn drop_events(&mut self, is_dropped: impl Fn(&What) -> bool) {
        self.events.to_mut().retain(|event| !is_dropped(&event.what));
    }

    /// Has the second broker recover the journal as it was `batches` earlier.
    pub(super) fn lose_batches(&mut self, batches: usize) {
        let (mut ends, mut is_dead) = (Vec::<JournalEnd>::new(), false);
        self.edit(|what| match what {
            What::Died(_) => is_dead = true,
            What::Journal(end) if !is_dead => ends.push(*end),
            What::Journal(end) if !ends.is_empty() => {
                *end = std::mem::take(&mut ends).into_iter().nth_back(batches).unwrap();
            }
            _ => {}
        });
    }

    fn edit_log(&mut self, edit: impl Fn(&mut Event)) {
        self.edit(|what| {
            if let What::Log(event) = what {
                edit(event);
            }
        });
    }
}

#[test]
fn durability_catches_a_recovery_that_goes_back_on_a_promise() {
    let get = "a1 get queue=q no-ack";
    let cases = [
        (format!("a1 confirm.select; {PUBLISH}; crash"), 1, "A confirmed message survives a crash"),
        (
            format!("a1 tx.select; {PUBLISH}; a1 tx.commit; crash"),
            1,
            "A committed transaction survives a crash",
        ),
        (
            "a1 queue.bind queue=q exchange=amq.topic; crash".into(),
            1,
            "The topology after a restart matches the replies sent",
        ),
        (
            format!("{PUBLISH}; wait ms=30; a1 queue.purge queue=q; crash"),
            1,
            "The topology after a restart matches the replies sent",
        ),
        (
            format!("{PUBLISH}; wait ms=30; {get}; wait ms=30; crash"),
            1,
            "A change is on disk within the flush delay",
        ),
        (
            format!("{PUBLISH}; wait ms=30; {get}; restart"),
            3,
            "A clean stop loses nothing and brings nothing back",
        ),
    ];
    for (steps, batches, promise) in cases {
        let cause = format!("durability: {promise}");
        assert_caught(&format!("{QUEUE}; {steps}"), &cause, |h| h.lose_batches(batches));
    }
}

#[test]
fn durability_catches_half_a_transaction() {
    let steps = format!("{QUEUE}; a1 tx.select; {PUBLISH} count=2; a1 tx.commit; crash");
    let cause = "durability: A crash keeps all of a change or a transaction, or none";
    assert_caught(&steps, cause, |h| {
        h.edit_log(|event| {
            if let Event::Recovered { messages, .. } = event {
                *messages -= 1;
            }
        });
    });
}

#[test]
fn order_and_marks_of_redelivery_are_checked_across_a_restart() {
    let steps = |end| format!("{QUEUE}; {PUBLISH} count=2; a1 get queue=q; wait ms=30; {end}");
    let cause = "conservation: Every delivery but the first is marked redelivered";
    assert_caught(&steps("crash"), cause, |h| h.deliver(0).redelivered = false);
    assert_caught(&steps("restart"), cause, |h| h.deliver(1).redelivered = true);
    assert_caught(&steps("crash"), "order: A queue delivers in order", |h| h.copy_content(1, 0));
}

/// A sealed batch with `m1` in it is damaged. The checkpoint is file 1 and the journal file 0.
const REFUSED: &str = "a1 publish key=q persistent size=200; wait ms=30; \
                       a1 publish key=q persistent; wait ms=200; damage at=250; crash";

#[test]
fn integrity_catches_false_alarms_and_needless_writes() {
    let steps = format!("{QUEUE}; {REFUSED}");
    assert_caught(&steps, "integrity: Only damage is called corruption", |h| {
        h.drop_events(|what| matches!(what, What::Damaged(_)));
    });
    assert_caught(&steps, "integrity: A check or a repair finds what a start refused", |h| {
        h.drop_events(|what| matches!(what, What::Log(it) if it.is_warning()));
    });
    assert_caught(&steps, "integrity: A check changes nothing", |h| {
        h.edit(|what| {
            if let What::Booted(mode @ StartMode::Repair) = what {
                *mode = StartMode::Check;
            }
        });
    });
    assert_caught(&steps, "integrity: A refused directory is left as it was", |h| {
        h.edit(|what| {
            if let What::Disk(done) = what
                && let DiskRequest::Read { file, .. } = done.request
            {
                done.request = DiskRequest::Delete(file);
            }
        });
    });
    let steps = format!("{QUEUE}; disk-error; a1 queue.delete queue=q");
    assert_caught(&steps, "integrity: The broker gives up only with cause", |h| {
        h.drop_events(|what| matches!(what, What::Disk(done) if done.error.is_some()));
    });
}

#[test]
fn integrity_catches_a_loss_beyond_the_damage() {
    let steps = format!(
        "{QUEUE}; set page-bytes=100 journal-bytes=200; {PUBLISH} count=9; wait ms=6000; restart; \
         damage nth=1 at=100"
    );
    let cause = "integrity: Corruption costs only the messages that it touches, and says how many";
    assert_caught(&steps, cause, |h| {
        h.edit_log(|event| {
            if let Event::MessagesLost { count, .. } = event {
                *count += 1;
            }
        });
    });
}

#[test]
fn integrity_catches_an_intact_page_set_aside_and_a_damaged_one_deleted() {
    let steps = format!(
        "{QUEUE}; set page-bytes=100; {PUBLISH} count=9; wait ms=6000; restart; damage nth=1 at=100"
    );
    assert_caught(&steps, "integrity: An intact page is not treated as damaged", |h| {
        h.edit(|what| {
            if let What::Disk(done) = what {
                done.is_wrong = false;
            }
        });
    });
    assert_caught(&steps, "integrity: A damaged file is set aside before it goes", |h| {
        h.drop_events(
            |what| matches!(what, What::Disk(it) if matches!(it.request, DiskRequest::SetAside(_))),
        );
    });
}

/// The model goes on through such a repair, so every checker judges what comes after it.
#[test]
fn repair_of_a_checkpoint_is_held_to_every_promise() {
    for kind in ["flip", "unreadable", "cut-short", "lost-file"] {
        let nth = if kind == "cut-short" { 0 } else { 1 };
        let steps = format!("{QUEUE}; {PUBLISH}; damage kind={kind} nth={nth} at=140; restart");
        let recording = record(&steps);
        let has = |is: fn(&What) -> bool| recording.events.iter().any(|it| is(&it.what));
        assert!(has(|it| matches!(it, What::Booted(StartMode::Repair))), "{kind}");
        assert!(!has(|it| matches!(it, What::ModelAbandoned(_))), "{kind}");
        judge(&History::of(&recording)).unwrap();
    }
}

#[test]
fn salvage_catches_damage_delivered_and_a_careless_repair() {
    let steps = format!("{QUEUE}; {REFUSED}");
    assert_caught(&steps, "salvage: Damage is never delivered", |h| {
        h.parts("basic.deliver", 0).1.body.to_mut().push(0);
    });
    assert_caught(&steps, "salvage: A repair saves all that is intact", |h| {
        h.remove("basic.deliver")
    });
}

/// The checkers excuse damage at the very end of the journal, so they cannot see a missing seal.
#[test]
fn damage_to_the_last_message_is_refused_once_the_journal_has_been_idle() {
    let is_refused = |idle_ms| {
        let steps = format!(
            "{QUEUE}; a1 confirm.select; a1 publish key=q persistent size=200; wait ms={idle_ms}; \
             damage at=250; crash"
        );
        let mut events = record(&steps).events.into_iter();
        events.any(|it| matches!(it.what, What::Failed(it) if matches!(*it, Failure::Corrupt(_))))
    };
    assert_eq!([99, 100].map(is_refused), [false, true]);
}

#[test]
fn bounds_catches_memory_and_disk_that_are_not_given_back() {
    let steps = format!("{QUEUE}; set memory-limit-bytes=10000 page-bytes=500; {PUBLISH}");
    assert_caught(&steps, "bounds: Memory stays within half as much again as its limit", |h| {
        h.edit_usage(|usage| usage.memory_bytes += 20_000);
    });
    let steps = format!("{QUEUE}; set journal-bytes=1000 page-file-bytes=1000; {PUBLISH}");
    assert_caught(&steps, "bounds: Disk space comes back", |h| {
        h.edit(|what| {
            if let What::Gauges(gauges) = what {
                gauges.disk_used_bytes += 10_000;
            }
        });
    });
}

#[test]
fn blocking_catches_silent_and_needless_waits() {
    let steps = format!(
        "{QUEUE}; set checkpoint-delay-ms=60000; disk-space free=1000; wait ms=1500; {PUBLISH}; wait ms=1500; {PUBLISH}; \
         wait ms=3000; disk-space; wait ms=1500"
    );
    assert_caught(&steps, "blocking: A publisher that must wait is told", |h| {
        h.remove("connection.blocked");
    });
    assert_caught(&steps, "blocking: A publisher that may go on is told", |h| {
        h.remove("connection.unblocked");
    });
    let cause = "blocking: Blocked and unblocked take turns, for a client that asked for them";
    assert_caught(&steps, cause, |h| h.replace("connection.blocked", 0, ConnectionUnblocked {}));
    assert_caught(&steps, "blocking: A publisher waits only for memory or disk", |h| {
        h.edit(|what| {
            if let What::Gauges(gauges) = what {
                gauges.disk_free_bytes = u64::MAX;
            }
        });
    });
}

#[test]
fn memory_accounting_catches_memory_that_is_not_counted() {
    let steps = "a1 queue.declare queue=q; a1 publish key=q size=100";
    let cause = "memory-accounting: All memory is counted";
    assert_caught(steps, cause, |h| h.edit_usage(|it| it.memory_bytes = 99));
    assert_caught("a1 publish size=100 unfinished", cause, |h| {
        h.edit_usage(|it| it.memory_bytes = 99)
    });
}

#[test]
fn syncs_catches_a_confirm_of_what_is_only_written() {
    let steps = format!("{QUEUE}; a1 confirm.select; {PUBLISH}");
    assert_caught(&steps, "syncs: A confirm follows the sync of its message", |h| {
        let publish = h.position(|what| matches!(what, What::Step(2)));
        let is_sync = |what: &What| matches!(what, What::Disk(it) if matches!(it.request, DiskRequest::Sync(_)));
        let sync = h.events[publish..].iter().position(|it| is_sync(&it.what)).unwrap();
        h.events.to_mut().remove(publish + sync);
    });
}

#[test]
fn syncs_catches_a_batch_that_ends_before_the_last_is_synced() {
    let steps = format!("{QUEUE}; {PUBLISH}; wait ms=30");
    assert_caught(&steps, "syncs: No batch ends while the one before is unsynced", |h| {
        h.drop_events(
            |what| matches!(what, What::Disk(it) if matches!(it.request, DiskRequest::Sync(_))),
        );
    });
}

#[test]
fn bounds_catches_memory_that_is_not_paged_out() {
    let steps = format!("{QUEUE}; set memory-limit-bytes=10000; wait ms=200");
    assert_caught(&steps, "bounds: Messages go to the disk when publishers wait for memory", |h| {
        let wait = h.position(|what| matches!(what, What::Step(1)));
        h.events.to_mut()[wait].what = What::Log(Event::Blocked(Shortage::Memory).into());
        h.edit_usage(|usage| usage.memory_bytes = 9000);
    });
}

#[test]
fn disk_space_catches_a_message_that_the_disk_has_no_room_for() {
    let cause = "disk-space: Publishers wait rather than use the last of the disk";
    assert_caught(&format!("{QUEUE}; {PUBLISH}"), cause, |h| {
        h.edit(|what| {
            if let What::FreeSpace(bytes) = what {
                *bytes = 0;
            }
        });
    });
}

#[test]
fn disk_space_catches_a_stale_measurement_and_a_wrong_report_of_it() {
    let steps = format!("{QUEUE}; wait ms=3000; {PUBLISH}; wait ms=3000; admin.view what=overview");
    assert_caught(&steps, "disk-space: A disk that is written to is measured", |h| {
        let first = h.events.iter().position(|it| matches!(it.what, What::FreeSpace(_))).unwrap();
        let mut index = 0..;
        h.events
            .to_mut()
            .retain(|it| index.next() == Some(first) || !matches!(it.what, What::FreeSpace(_)));
    });
    let cause = "disk-space: Reported free space is what was measured, less what was written";
    assert_caught(&steps, cause, |h| {
        h.edit(|what| {
            if let What::FreeSpace(bytes) = what {
                *bytes /= 2;
            }
        });
    });
}

#[test]
fn checkpoints_catch_a_journal_that_outgrows_them() {
    let publish = "a1 publish key=q persistent size=20000; wait ms=300";
    let mut recording = record(&format!("{QUEUE}; {publish}; {publish}"));
    let storage = recording.config.storage.as_mut().unwrap();
    (storage.journal_bytes, storage.page_out_bytes) = (100, 1);
    let violation = judge(&History::of(&recording)).unwrap_err();
    assert_eq!(
        violation.cause(),
        "checkpoints: Publishers wait while a journal is twice its limit"
    );
}

#[test]
fn disk_backlog_catches_an_operator_who_does_not_wait() {
    let publish = "admin.publish key=q size=600 persistent";
    let mut recording =
        record(&format!("{QUEUE}; disk-latency ms=50; {publish} &; {publish} &; {publish}"));
    recording.config.storage.as_mut().unwrap().page_out_bytes = 500;
    let violation = judge(&History::of(&recording)).unwrap_err();
    assert_eq!(
        violation.cause(),
        "disk-backlog: An operator's publish waits while the journal is behind"
    );
}

#[test]
fn eviction_catches_needless_and_missing_evictions() {
    let unfinished =
        ["a", "b", "c"].map(|it| format!("{it}1 publish size=4000 unfinished")).join("; ");
    let steps = format!(
        "set memory-limit-bytes=10000 reservation-timeout-ms=100; {unfinished}; wait ms=3000"
    );
    assert_caught(&steps, "eviction: A client is closed only for memory that others need", |h| {
        h.drop_events(|what| matches!(what, What::Log(it) if matches!(**it, Event::Blocked(_))));
        h.drop_events(|what| matches!(what, What::Idle(_)));
    });
    let mut recording = record(&steps.replace("ms=100", "ms=60000"));
    recording.config.reservation_timeout_ms = 100;
    let violation = judge(&History::of(&recording)).unwrap_err();
    assert_eq!(
        violation.cause(),
        "eviction: Clients whose unfinished messages take memory that others need are closed"
    );
}

#[test]
fn backpressure_catches_a_client_that_is_not_read_for_a_few_replies() {
    let mut recording = record("set unread-replies-bytes=1; a1 qos; a stall ms=50; a1 qos; a1 qos");
    recording.config.unread_replies_bytes = 100;
    let violation = judge(&History::of(&recording)).unwrap_err();
    assert_eq!(violation.cause(), "backpressure: Only unread replies make the broker stop reading");
}

#[test]
fn backpressure_catches_a_client_that_is_read_despite_unread_replies() {
    let mut recording = record("a1 qos; a stall ms=50; a1 qos; wait ms=1; a1 qos");
    recording.config.unread_replies_bytes = 1;
    let violation = judge(&History::of(&recording)).unwrap_err();
    assert_eq!(
        violation.cause(),
        "backpressure: The broker stops reading from a client with too many unread replies"
    );
}

#[test]
fn slow_disk_catches_a_missing_alarm() {
    let steps = format!("{QUEUE}; disk-hang ms=20000; {PUBLISH}; wait ms=25000");
    assert_caught(&steps, "slow-disk: A slow disk is an alarm", |h| {
        h.drop_events(|it| matches!(it, What::Log(it) if matches!(**it, Event::DiskSlow { .. })));
    });
}

#[test]
fn logging_catches_input_that_is_dropped_though_there_is_memory() {
    let steps =
        "a1 queue.declare queue=q; a1 publish key=q count=30 size=1000; a reset; wait ms=100";
    let short = record(&format!("set memory-limit-bytes=10000 page-bytes=500; {steps}"));
    assert_eq!(judge(&History::of(&short)).err(), None);
    let dropped = short.events.iter().find_map(|it| match &it.what {
        What::Log(event) if matches!(**event, Event::InputDropped { .. }) => Some(&**event),
        _ => None,
    });
    assert_caught(steps, "logging: The log is true, and says nothing twice", |h| {
        h.edit_log(|event| {
            if let Event::ConnectionClosed { .. } = event {
                *event = dropped.expect("input was dropped").clone();
            }
        });
    });
}
