//! Each test gives a checker a history that breaks its promise. The planted bugs do that for the rest.

use std::collections::BTreeSet;

use leveret_core::{ConnectionId, DiskReply, DiskRequest, FileKind, RequestId};
use leveret_sim_kit::Verdict;
use leveret_sim_kit::disk::Disk;

use super::agreement::Agreement;
use super::definitions::{Definitions, State};
use super::disk::Contract;
use super::healing::{Healing, Health};
use super::history::{Delivery, History, Sent, Transaction, body};
use super::pausing::Asked;
use super::tenure::Tenure;
use super::{BrokerId, MessageId, Session};
use crate::scenario::settings::Settings;
use crate::scenario::step::{Queue, Route, Start};

#[track_caller]
fn assert_breaks<T: std::fmt::Debug>(verdict: Verdict<T>, promise: &str) {
    let violation = verdict.unwrap_err();
    assert!(violation.promise.contains(promise), "{violation}");
}

fn session(broker: usize) -> Session {
    Session { connection: ConnectionId(broker as u64), broker: BrokerId(broker) }
}

/// A message that is due at 1000 ms.
fn publish(
    history: &mut History,
    broker: usize,
    route: Route,
    repeats: Option<MessageId>,
) -> MessageId {
    let (session, bytes, due_ms) = (session(broker), 20, 1_000);
    history.publish(Sent {
        session,
        route,
        bytes,
        priority: 0,
        is_persistent: true,
        due_ms,
        repeats,
    })
}

/// So many messages have been sent to the first broker.
fn published(route: Route, count: usize) -> History {
    let mut history = History::default();
    (0..count).for_each(|_| _ = publish(&mut history, 1, route, None));
    history
}

fn delivery(broker: usize, body: &[u8]) -> Delivery<'_> {
    Delivery {
        session: session(broker),
        queue: Queue::Plain,
        body,
        is_redelivered: true,
        offset: None,
        now_ms: 1_000,
    }
}

fn deliver(history: &mut History, broker: usize, id: MessageId) -> Verdict<MessageId> {
    history.deliver(delivery(broker, &body(id, 20)))
}

#[test]
fn a_confirmed_message_must_stay_until_it_is_acked() {
    let mut history = published(Route::Plain, 2);
    history.confirm(0);
    deliver(&mut history, 1, 0).unwrap();
    assert_breaks(history.check_all_delivered(), "stays until it is acked");
    history.send_ack(0, Queue::Plain);
    assert_eq!(history.check_all_delivered(), Ok(()));
}

#[test]
fn half_of_an_unanswered_transaction_must_not_survive() {
    let mut history = published(Route::Plain, 2);
    history.send_commit(Transaction { publishes: vec![0, 1], acks: Vec::new() });
    deliver(&mut history, 2, 0).unwrap();
    history.send_ack(0, Queue::Plain);
    assert_breaks(history.check_all_delivered(), "all of its transaction");
}

#[test]
fn a_message_must_not_be_altered_early_or_overtaken() {
    let mut history = published(Route::Plain, 2);
    assert_breaks(history.deliver(delivery(1, &body(0, 19))), "altered");
    assert_breaks(history.deliver(Delivery { now_ms: 900, ..delivery(1, &body(0, 20)) }), "early");
    deliver(&mut history, 2, 1).unwrap();
    assert_breaks(deliver(&mut history, 2, 0), "order");
}

#[test]
fn an_ack_may_be_undone_by_a_crash_but_not_by_a_clean_stop() {
    let mut history = published(Route::Plain, 2);
    history.ack_taken(0, Queue::Plain, BrokerId(1));
    deliver(&mut history, 2, 0).unwrap();
    history.ack_taken(0, Queue::Plain, BrokerId(2));
    history.stopped_cleanly(BrokerId(2));
    assert_breaks(deliver(&mut history, 3, 0), "An ack holds");
}

fn read(history: &mut History, broker: usize, id: MessageId, offset: u64) -> Verdict<MessageId> {
    let (queue, offset, body) = (Queue::Stream, Some(offset), &body(id, 20));
    history.deliver(Delivery { queue, offset, ..delivery(broker, body) })
}

/// Of three messages, a reader has got two from the first broker. Another has just come to the second.
fn two_read(first: Start, second: Start) -> History {
    let mut history = published(Route::Stream, 3);
    history.stream.consume(session(1), first, 0);
    (0..2).for_each(|id| _ = read(&mut history, 1, id, id.into()).unwrap());
    history.stream.consume(session(2), second, 2);
    history
}

#[test]
fn an_offset_must_keep_its_message() {
    let reads = |id, offset| read(&mut two_read(Start::First, Start::Last), 2, id, offset);
    assert_eq!([reads(1, 1), reads(2, 2)], [Ok(1), Ok(2)]);
    assert_breaks(reads(2, 1), "the same message");
    assert_breaks(reads(1, 2), "the same message");
}

#[test]
fn a_reader_must_begin_where_it_asked_and_skip_nothing() {
    let begins = |start, id| read(&mut two_read(Start::First, start), 2, id, id.into());
    assert_eq!([begins(Start::First, 0), begins(Start::Own, 2)], [Ok(0), Ok(2)]);
    for (start, id) in [(Start::First, 1), (Start::Own, 1), (Start::Next, 1), (Start::Last, 0)] {
        assert_breaks(begins(start, id), "begins where");
    }
    assert_breaks(read(&mut two_read(Start::First, Start::First), 1, 2, 3), "no gap");
    assert_breaks(read(&mut two_read(Start::First, Start::First), 1, 1, 1), "in order");
}

#[test]
fn what_was_read_or_confirmed_must_stay_in_the_stream() {
    let mut history = two_read(Start::First, Start::First);
    history.send_ack(1, Queue::Stream);
    read(&mut history, 2, 0, 0).unwrap();
    history.send_ack(0, Queue::Stream);
    assert_breaks(history.check_all_delivered(), "stays in the stream");
    read(&mut history, 2, 1, 1).unwrap();
    history.send_ack(1, Queue::Stream);
    assert_eq!(history.check_all_delivered(), Ok(()));
    history.confirm(2);
    assert_breaks(history.check_all_delivered(), "A confirmed message");
}

#[test]
fn a_tracked_consumer_must_resume_at_its_first_unacked_message_or_after_a_crash_earlier() {
    let resumes = |is_clean: bool, id| {
        let mut history = two_read(Start::Tracked, Start::Tracked);
        history.stream.send_ack(session(1), 0);
        history.stream.ack_taken(session(1), 0);
        history.stopped_cleanly(BrokerId(if is_clean { 1 } else { 2 }));
        history.stream.consume(session(3), Start::Tracked, 0);
        read(&mut history, 3, id, id.into())
    };
    assert_eq!([resumes(false, 0), resumes(false, 1), resumes(true, 1)], [Ok(0), Ok(1), Ok(1)]);
    assert_breaks(resumes(false, 2), "no later than");
    assert_breaks(resumes(true, 0), "A stored offset holds");
}

fn take_unique(history: &mut History, broker: usize, id: MessageId) -> Verdict<MessageId> {
    history.deliver(Delivery { queue: Queue::Unique, ..delivery(broker, &body(id, 20)) })
}

#[test]
fn a_retry_may_arrive_only_if_the_first_copy_can_have_been_undone() {
    let both_arrive = |is_confirmed: bool, first_from| {
        let mut history = published(Route::QueueOnce, 1);
        if is_confirmed {
            history.confirm(0);
        }
        let retry = publish(&mut history, 2, Route::QueueOnce, Some(0));
        take_unique(&mut history, first_from, 0).unwrap();
        take_unique(&mut history, 3, retry)
    };
    assert_eq!(both_arrive(false, 1), Ok(1));
    assert_breaks(both_arrive(false, 2), "exactly once");
    assert_breaks(both_arrive(true, 1), "exactly once");
}

#[test]
fn a_key_must_not_outlive_a_message_that_was_undone() {
    let mut history = published(Route::ExchangeOnce, 1);
    take_unique(&mut history, 1, 0).unwrap();
    let retry = publish(&mut history, 2, Route::ExchangeOnce, Some(0));
    history.confirm(retry);
    assert_breaks(history.check_all_delivered(), "exactly once");
    take_unique(&mut history, 2, retry).unwrap();
    history.send_ack(retry, Queue::Unique);
    assert_eq!(history.check_all_delivered(), Ok(()));
}

#[test]
fn a_paused_queue_may_deliver_only_what_was_under_way() {
    let asked = |is_paused| Asked { queue: Queue::Plain, is_paused, broker: BrokerId(1) };
    let mut history = published(Route::Plain, 1);
    history.consume(session(1), Queue::Plain);
    let number = history.pausing.ask(asked(true));
    history.pause_answered(number);
    let later = publish(&mut history, 1, Route::Plain, None);
    deliver(&mut history, 1, 0).unwrap();
    assert_breaks(deliver(&mut history, 1, later), "delivers nothing");
    history.consume(session(2), Queue::Plain);
    assert_breaks(deliver(&mut history, 2, 0), "delivers nothing");
    history.pausing.ask(asked(false));
    deliver(&mut history, 2, 0).unwrap();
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
