//! Each test gives a checker a history that breaks its promise. The planted bugs do that for the rest.

use std::collections::BTreeSet;

use leveret_core::{ConnectionId, DiskReply, DiskRequest, FileKind, RequestId};

use super::BrokerId;
use super::agreement::Agreement;
use super::definitions::{Definitions, State};
use super::disk::Contract;
use super::healing::{Healing, Health};
use super::history::{Delivery, History, MessageId, Sent, Session, Transaction, body};
use super::tenure::Tenure;
use crate::disk::Disk;
use crate::scenario::settings::Settings;
use crate::scenario::step::{Queue, Route};
use crate::violation::Verdict;

#[track_caller]
fn assert_breaks<T: std::fmt::Debug>(verdict: Verdict<T>, promise: &str) {
    let violation = verdict.unwrap_err();
    assert!(violation.promise.contains(promise), "{violation}");
}

fn session(broker: usize) -> Session {
    Session { connection: ConnectionId(broker as u64), broker: BrokerId(broker) }
}

/// Two messages that the first broker has been sent, and that are due at 1000 ms.
fn two_published() -> History {
    let mut history = History::default();
    let (session, route) = (session(1), Route::Plain);
    let sent = Sent { session, route, bytes: 20, priority: 0, is_persistent: true, due_ms: 1_000 };
    assert_eq!([history.publish(sent), history.publish(sent)], [0, 1]);
    history
}

fn delivery(broker: usize, body: &[u8]) -> Delivery<'_> {
    Delivery {
        session: session(broker),
        queue: Queue::Plain,
        body,
        is_redelivered: true,
        now_ms: 1_000,
    }
}

fn deliver(history: &mut History, broker: usize, id: MessageId) -> Verdict<MessageId> {
    history.deliver(delivery(broker, &body(id, 20)))
}

#[test]
fn a_confirmed_message_must_stay_until_it_is_acked() {
    let mut history = two_published();
    history.confirm(0);
    deliver(&mut history, 1, 0).unwrap();
    assert_breaks(history.check_all_delivered(), "stays until it is acked");
    history.send_ack(0, Queue::Plain);
    assert_eq!(history.check_all_delivered(), Ok(()));
}

#[test]
fn half_of_an_unanswered_transaction_must_not_survive() {
    let mut history = two_published();
    history.send_commit(Transaction { publishes: vec![0, 1], acks: Vec::new() });
    deliver(&mut history, 2, 0).unwrap();
    history.send_ack(0, Queue::Plain);
    assert_breaks(history.check_all_delivered(), "all of its transaction");
}

#[test]
fn a_message_must_not_be_altered_early_or_overtaken() {
    let mut history = two_published();
    assert_breaks(history.deliver(delivery(1, &body(0, 19))), "altered");
    assert_breaks(history.deliver(Delivery { now_ms: 900, ..delivery(1, &body(0, 20)) }), "early");
    deliver(&mut history, 2, 1).unwrap();
    assert_breaks(deliver(&mut history, 2, 0), "order");
}

#[test]
fn an_ack_may_be_undone_by_a_crash_but_not_by_a_clean_stop() {
    let mut history = two_published();
    history.ack_taken(0, Queue::Plain, BrokerId(1));
    deliver(&mut history, 2, 0).unwrap();
    history.ack_taken(0, Queue::Plain, BrokerId(2));
    history.stopped_cleanly(BrokerId(2));
    assert_breaks(deliver(&mut history, 3, 0), "An ack holds");
}

#[test]
fn an_export_must_show_what_was_answered() {
    let known = Definitions { states: vec![State::Created, State::Deleted, State::Creating] };
    let check = |found: &[usize]| known.check_export(&known, &BTreeSet::from_iter(found.to_vec()));
    assert_eq!([check(&[0]), check(&[0, 2])], [Ok(()), Ok(())]);
    assert_breaks(check(&[]), "durable reply");
    assert_breaks(check(&[0, 1]), "durable reply");
    assert_breaks(check(&[0, 3]), "invented");
}

#[test]
fn a_broker_must_find_the_answered_writes_and_may_find_the_others() {
    let (file, disk) = (FileKind::Journal.file(1), Disk::new(0, 0));
    let successor_finds = |len| {
        let (mut contract, first, second) = (Contract::default(), BrokerId(1), BrokerId(2));
        contract.start(first, 1);
        contract.reply(first, (RequestId(0), &DiskReply::Files(Vec::new())), &disk, false)?;
        let write = |offset| DiskRequest::Write { file, offset, parts: vec!["four".into()] };
        for (id, request) in [(1, DiskRequest::Create(file)), (2, write(0)), (3, write(4))] {
            contract.request(first, RequestId(id), &request);
        }
        for id in [1, 2] {
            contract.reply(first, (RequestId(id), &DiskReply::Done), &disk, false)?;
        }
        contract.start(second, 2);
        contract.reply(
            second,
            (RequestId(0), &DiskReply::Files(vec![(file, len)])),
            &disk,
            false,
        )?;
        contract.reply(first, (RequestId(3), &DiskReply::Done), &disk, false)
    };
    assert_eq!(successor_finds(8), Ok(None));
    assert_breaks(successor_finds(4), "An answered change is there");
    assert_breaks(successor_finds(6), "finds every answered change");
    assert_breaks(successor_finds(0), "finds every answered change");
}

#[test]
fn a_term_must_not_have_two_leaders() {
    let mut agreement = Agreement::default();
    agreement.leader(2, "n1").unwrap();
    agreement.leader(3, "n2").unwrap();
    assert_breaks(agreement.leader(2, "n2"), "one leader");
}

#[test]
fn only_a_deposed_leader_may_call_its_broker_the_first_after_a_confirm() {
    let mut tenure = Tenure::default();
    tenure.lease(0, (BrokerId(1), 3), 0, 500).unwrap();
    tenure.note_confirm();
    assert_eq!([tenure.start(true, 2), tenure.start(false, 4)], [Ok(()), Ok(())]);
    assert_breaks(tenure.start(true, 3), "not imported");
    assert_breaks(tenure.start(true, 4), "not imported");
}

#[test]
fn only_a_sound_majority_must_serve() {
    let mut healing = Healing::new(Settings::default());
    let idle = |has_sound_majority| Health {
        has_sound_majority,
        served_ms: None,
        is_well: false,
        data_bytes: 0,
    };
    healing.poll(60_000, &idle(false)).unwrap();
    healing.poll(70_000, &idle(true)).unwrap();
    assert_breaks(healing.poll(80_000, &idle(true)), "soon serves");
}
