//! What clients see of the disk: when a change is safe, and what a restart finds.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::testing::{TestBroker, TestClient, persistent};
use crate::wire::*;
use crate::{DiskRequest, Event, Failure, FileKind};

/// A client in confirm mode that has declared the durable queue `q`.
fn publisher(broker: &TestBroker) -> TestClient {
    let client = broker.connect();
    client.declare("q", &[]);
    client.call(ConfirmSelect::default());
    client
}

fn start() -> (TestBroker, TestClient) {
    let broker = TestBroker::new();
    let client = publisher(&broker);
    (broker, client)
}

fn hold_syncs(broker: &TestBroker, holds: bool) {
    broker.disk(|disk| disk.holds_syncs = holds);
}

mod confirms {
    use super::*;

    #[test]
    fn a_confirm_waits_for_the_sync() {
        let (broker, client) = start();
        hold_syncs(&broker, true);
        client.publish("q", ["a"]);
        broker.advance(10_000);
        assert_eq!(client.confirms(), []);
        hold_syncs(&broker, false);
        assert_eq!(client.confirms(), [true]);
    }

    #[test]
    fn a_transient_message_is_confirmed_without_the_disk() {
        let (broker, client) = start();
        hold_syncs(&broker, true);
        client.publish_with("", "q", Properties::default(), "a");
        assert_eq!(client.confirms(), [true]);
    }

    #[test]
    fn a_delivery_does_not_wait_for_the_sync() {
        let (broker, client) = start();
        client.consume("q", 0);
        hold_syncs(&broker, true);
        client.publish("q", ["a"]);
        assert_eq!(client.delivered(), ["a"]);
    }

    #[test]
    fn the_reply_to_a_durable_declare_waits_for_the_sync() {
        let (broker, client) = start();
        hold_syncs(&broker, true);
        client.send(QueueDeclare { queue: "new", durable: true, ..Default::default() });
        assert!(client.reply().is_none());
        hold_syncs(&broker, false);
        client.expect("queue.declare-ok");
    }

    #[test]
    fn all_that_is_published_during_one_sync_shares_the_next() {
        let broker = TestBroker::new();
        let clients = [(); 5].map(|()| publisher(&broker));
        let before = broker.disk(|disk| disk.journal_syncs());
        hold_syncs(&broker, true);
        clients.iter().for_each(|it| it.publish("q", ["a", "b", "c"]));
        hold_syncs(&broker, false);
        assert!(clients.iter().all(|it| it.confirms() == [true; 3]));
        assert_eq!(broker.disk(|disk| disk.journal_syncs()) - before, 2);
    }

    #[test]
    fn a_failed_sync_stops_the_broker_and_confirms_nothing() {
        let (broker, client) = start();
        broker.disk(|disk| disk.fails_syncs = true);
        client.publish("q", ["a"]);
        assert!(matches!(broker.failure(), Some(Failure::Disk { .. })));
        assert_eq!(client.confirms(), []);
    }
}

mod restart {
    use super::*;

    fn was_clean(broker: &TestBroker) -> bool {
        broker.events().iter().any(|it| matches!(it, Event::Recovered { clean: true, .. }))
    }

    #[test]
    fn a_crash_keeps_what_was_confirmed_and_loses_what_was_not_synced() {
        let (broker, client) = start();
        client.publish("q", ["a", "b"]);
        hold_syncs(&broker, true);
        client.publish("q", ["c"]);
        assert_eq!(client.confirms(), [true, true]);
        broker.crash();
        assert_eq!(broker.connect().drain("q"), ["a", "b"]);
    }

    #[test]
    fn only_durable_queues_and_persistent_messages_survive() {
        let (broker, client) = start();
        client.call(QueueDeclare { queue: "transient", ..Default::default() });
        client.publish_with("", "q", Properties::default(), "transient");
        client.publish("q", ["persistent"]);
        broker.restart();
        assert_eq!(broker.usage().queues, 1);
        assert_eq!(broker.connect().drain("q"), ["persistent"]);
    }

    #[test]
    fn bindings_survive_a_crash() {
        let (broker, client) = start();
        client.call(QueueBind { queue: "q", exchange: "amq.fanout", ..Default::default() });
        broker.crash();
        let client = broker.connect();
        client.publish_with("amq.fanout", "", persistent(), "a");
        assert_eq!(client.drain("q"), ["a"]);
    }

    #[test]
    fn a_clean_stop_keeps_every_ack_and_marks_only_what_was_delivered() {
        let (broker, client) = start();
        client.publish("q", ["acked", "unacked", "ready"]);
        client.ack(&client.get("q").unwrap());
        client.get("q");
        broker.restart();
        assert!(was_clean(&broker));
        let client = broker.connect();
        let left = [(); 2].map(|()| client.get("q").unwrap());
        assert_eq!(left.each_ref().map(|it| &*it.body), ["unacked", "ready"]);
        assert_eq!(left.map(|it| it.redelivered), [true, false]);
    }

    #[test]
    fn a_crash_marks_every_message_as_redelivered() {
        let (broker, client) = start();
        client.publish("q", ["a"]);
        broker.crash();
        assert!(!was_clean(&broker));
        assert!(broker.connect().get("q").unwrap().redelivered);
    }

    #[test]
    fn an_ack_survives_a_crash_once_the_flush_delay_has_passed() {
        let broker = TestBroker::with(|_, storage| storage.flush_delay_ms = 25);
        let client = publisher(&broker);
        client.publish("q", ["a", "b"]);
        client.ack(&client.get("q").unwrap());
        broker.advance(25);
        broker.crash();
        assert_eq!(broker.connect().drain("q"), ["b"]);
    }
}

mod torn_writes {
    use super::*;

    #[test]
    fn a_torn_tail_is_cut_off_and_the_journal_goes_on() {
        let (broker, client) = start();
        client.publish("q", ["confirmed"]);
        hold_syncs(&broker, true);
        client.publish("q", ["torn"]);
        broker.power_cycle(30, 0);
        assert!(broker.events().iter().any(|it| matches!(it, Event::TornTail { .. })));
        publisher(&broker).publish("q", ["later"]);
        broker.crash();
        assert_eq!(broker.connect().drain("q"), ["confirmed", "later"]);
    }

    #[test]
    fn a_transaction_survives_whole_or_not_at_all_wherever_its_write_is_cut() {
        let survivors = |kept_bytes| {
            let broker = TestBroker::new();
            let client = broker.connect();
            client.declare("q", &[]);
            client.call(TxSelect {});
            client.publish("q", ["a", "b"]);
            hold_syncs(&broker, true);
            client.send(TxCommit {});
            broker.power_cycle(kept_bytes, 0);
            broker.connect().depth("q")
        };
        let mut depths: Vec<_> = (0..150).map(survivors).collect();
        depths.dedup();
        assert_eq!(depths, [0, 2]);
    }

    #[test]
    fn damage_before_an_intact_batch_is_corruption_and_changes_nothing() {
        let (broker, client) = start();
        client.publish("q", ["damaged", "intact"]);
        broker.disk(|disk| disk.corrupt(FileKind::Journal, "damaged"));
        let before = broker.disk(|disk| disk.history.len());
        broker.crash();
        broker.advance(10_000);
        assert!(matches!(broker.failure(), Some(Failure::Corrupt(_))), "{:?}", broker.events());
        use DiskRequest::{List, MeasureSpace, Read, Reread, Sync, SyncDirectory};
        let changes_nothing = |it: &_| {
            matches!(
                it,
                List | MeasureSpace | Read { .. } | Reread { .. } | Sync(_) | SyncDirectory
            )
        };
        assert!(broker.disk(|disk| disk.history[before..].iter().all(changes_nothing)));
    }
}

mod checkpoints {
    use super::*;

    /// A hundred messages of a kilobyte, through a journal of a tenth of that.
    fn backlog() -> (TestBroker, TestClient, Vec<String>) {
        let broker = TestBroker::with(|config, storage| {
            (config.page_bytes, storage.journal_bytes) = (4 << 10, 10 << 10);
        });
        let client = publisher(&broker);
        let bodies: Vec<_> = (0..100).map(|number| format!("{number:1000}")).collect();
        client.publish("q", &bodies);
        (broker, client, bodies)
    }

    #[test]
    fn a_checkpoint_replaces_a_full_journal() {
        let (broker, _, bodies) = backlog();
        broker.disk(|disk| {
            let [journal] = disk.names(FileKind::Journal)[..] else { panic!("one is left") };
            assert!(disk.bytes(journal).len() < 20 << 10);
            assert_eq!(disk.names(FileKind::Checkpoint).len(), 1);
        });
        broker.crash();
        assert!(broker.connect().drain("q") == bodies);
    }

    #[test]
    fn a_restart_reads_no_page() {
        let (broker, ..) = backlog();
        let before = broker.disk(|disk| disk.history.len());
        broker.crash();
        assert_eq!(broker.usage().ready_messages, 100);
        let reads_a_page =
            |it: &_| matches!(it, DiskRequest::Read { file, .. } if file.kind() == FileKind::Pages);
        assert!(!broker.disk(|disk| disk.history[before..].iter().any(reads_a_page)));
    }

    #[test]
    fn the_space_of_consumed_messages_is_given_back() {
        let (broker, client, _) = backlog();
        assert!(broker.disk(|disk| disk.used_bytes()) > 100_000);
        client.drain("q");
        broker.advance(30_000);
        assert!(broker.disk(|disk| disk.used_bytes()) < 10_000);
    }

    #[test]
    fn a_crash_in_the_middle_of_a_checkpoint_loses_nothing() {
        let (broker, client) = start();
        client.publish("q", ["a", "b"]);
        broker.advance(1_000);
        hold_syncs(&broker, true);
        let before = broker.disk(|disk| disk.history.len());
        broker.advance(10_000);
        let creates = |it: &_| matches!(it, DiskRequest::Create(_));
        assert!(broker.disk(|disk| disk.history[before..].iter().any(creates)), "one has begun");
        broker.crash();
        assert_eq!(broker.connect().drain("q"), ["a", "b"]);
    }
}

mod full_disk {
    use super::*;

    #[test]
    fn low_space_blocks_publishers_and_not_consumers_until_it_is_freed() {
        let (broker, client) = start();
        client.publish("q", ["before"]);
        broker.disk(|disk| disk.free_bytes = Some(1 << 20));
        broker.advance(2_000);
        client.publish("q", ["waits"]);
        assert_eq!(client.blocked().as_deref(), Some("low on disk"));
        assert_eq!(broker.connect().drain("q"), ["before"]);
        broker.disk(|disk| disk.free_bytes = None);
        broker.advance(2_000);
        assert_eq!((client.blocked(), client.confirms()), (None, [true, true].into()));
    }

    #[test]
    fn a_write_that_finds_no_space_is_tried_again_and_its_confirm_waits() {
        let (broker, client) = start();
        broker.disk(|disk| disk.refuses_writes = true);
        client.publish("q", ["a"]);
        broker.advance(3_000);
        assert_eq!((broker.failure(), client.confirms()), (None, [].into()));
        broker.disk(|disk| disk.refuses_writes = false);
        broker.advance(1_000);
        assert_eq!(client.confirms(), [true]);
        broker.crash();
        assert_eq!(broker.connect().drain("q"), ["a"]);
    }
}

#[test]
fn a_held_dead_letter_leaves_an_idle_disk_alone() {
    let broker = TestBroker::with(|_, storage| storage.journal_bytes = 100);
    let client = broker.connect();
    let arguments = [
        ("x-message-ttl", Value::I32(0)),
        ("x-dead-letter-exchange", Value::text("missing")),
        ("x-dead-letter-strategy", Value::text("at-least-once")),
    ];
    client.declare("q", &arguments);
    client.publish("q", ["a"]);
    client.disconnect();
    broker.advance(600_000);
    let before = broker.disk(|disk| disk.journal_syncs());
    broker.advance(600_000);
    assert_eq!(broker.disk(|disk| disk.journal_syncs()), before);
    assert_eq!(broker.usage().unacked_messages, 1);
}
