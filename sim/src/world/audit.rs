//! The steps that end a run: one more client drains every queue and deletes all that was declared.

use leveret_core::Chooser;

use std::collections::BTreeSet;

use crate::recording::{Recording, What};
use crate::scenario::op::*;
use crate::scenario::{ClientId, Step, Table, VHOSTS, Value};

/// The vhost that a repair makes, and the start of the names of the queues that it makes.
const RECOVERED: &str = "leveret.recovered";

pub(super) fn steps(recording: &Recording, is_model_abandoned: bool) -> Vec<Step> {
    let own_vhosts = &recording.config.vhosts;
    let mut vhosts = BTreeSet::from_iter(own_vhosts.first().map(String::as_str));
    let mut added_vhosts = BTreeSet::new();
    let mut queues = BTreeSet::new();
    let mut exchanges = BTreeSet::new();
    let mut unbinds = Vec::new();
    let built_in = |name: &str| name.is_empty() || name.starts_with("amq.");
    let known = |vhost: &Option<String>| {
        own_vhosts
            .iter()
            .map(String::as_str)
            .find(|&it| vhost.as_deref().unwrap_or(VHOSTS[0]) == it)
    };
    let (mut limits, mut resumes, mut has_streams) = (Vec::new(), Vec::new(), false);
    vhosts.extend(known(&None));
    for step in &recording.steps {
        has_streams |= step.op.names_queue_type("stream");
        match &step.op {
            Op::PauseQueue(op) if !op.resume => {
                resumes.push(PauseQueue { by: None, resume: true, ..op.clone() })
            }
            Op::PutQueue(op) => {
                vhosts.extend(known(&op.vhost));
                queues.insert(&*op.queue);
            }
            Op::PutExchange(op) if !built_in(&op.exchange) => {
                vhosts.extend(known(&op.vhost));
                exchanges.insert(&op.exchange);
            }
            Op::PutBinding(op)
                if op.to_exchange && built_in(&op.source) && built_in(&op.destination) =>
            {
                vhosts.extend(known(&op.vhost));
                let PutBinding { source, destination, key, args, .. } = op.clone();
                unbinds.push(UnbindExchange { source, destination, key, args, no_wait: false });
            }
            Op::PutVhost(op) if known(&op.vhost).is_none() => drop(added_vhosts.insert(&op.vhost)),
            Op::PutLimit(op) => limits.push(PutLimit { by: None, remove: true, ..op.clone() }),
            Op::Connect(op) => vhosts.extend(known(&op.vhost)),
            Op::DeclareQueue(op) => drop(queues.insert(op.queue.as_str())),
            Op::DeclareExchange(op) if !built_in(&op.exchange) => {
                exchanges.insert(&op.exchange);
            }
            // Every other binding goes with one of its ends.
            Op::BindExchange(op) if built_in(&op.source) && built_in(&op.destination) => {
                let BindExchange { source, destination, key, args, .. } = op.clone();
                unbinds.push(UnbindExchange { source, destination, key, args, no_wait: false });
            }
            _ => {}
        }
    }
    // The broker names these queues, and the client that asked may never have got the answer.
    if queues.remove("") {
        queues.extend(recording.events.iter().filter_map(|event| match &event.what {
            What::Choice(choice) if choice.chooser == Chooser::QueueName => Some(&*choice.name),
            _ => None,
        }));
    }
    // A repair makes one of these for each queue whose declaration is lost.
    let declares = recording
        .steps
        .iter()
        .filter(|step| matches!(step.op, Op::DeclareQueue(_) | Op::PutQueue(_) | Op::Import(_)));
    let ids = if is_model_abandoned { 0..declares.count() + 1 } else { 0..0 };
    let first_id = recording.config.counter_starts.queue_ids;
    let recovered: Vec<_> = ids.map(|id| format!("{RECOVERED}.{}", first_id + id as u64)).collect();
    queues.extend(recovered.iter().map(String::as_str));
    let mut ops: Vec<_> = limits.into_iter().map(Op::from).collect();
    ops.extend(resumes.into_iter().map(Op::from));
    let auditor = recording.config.users.first().map_or("guest", |it| &it.name);
    let connect = |vhost: &str| {
        let (vhost, user) = (Some(vhost.into()), Some(auditor.into()));
        Op::from(Connect { vhost, user, ..Default::default() })
    };
    for vhost in added_vhosts {
        // The first of these lifts any protection.
        let put = |remove| PutVhost { vhost: vhost.clone(), remove, ..Default::default() }.into();
        ops.extend([false, true].map(put));
    }
    if recording.is_managed() || recording.config.users.is_empty() {
        ops.push(PutUser { user: auditor.into(), ..Default::default() }.into());
        for name in own_vhosts {
            let (vhost, user) = (Some(name.clone()), auditor.into());
            let [configure, write, read] = [".*"; 3].map(String::from);
            ops.push(PutVhost { vhost: vhost.clone(), ..Default::default() }.into());
            ops.push(Permit { vhost, user, configure, write, read, ..Default::default() }.into());
        }
    }
    // A read that waits for memory is tried again on a timer, and so is one that the disk fails.
    let has_bad_sector = recording.steps.iter().any(|step| {
        matches!(
            step.op,
            Op::Damage(Damage { kind: DamageKind::Unreadable | DamageKind::UnreadablePage, .. })
        )
    });
    let read_ms = if has_bad_sector { 10_000 } else { 1000 };
    for vhost in vhosts {
        ops.push(connect(vhost));
        for &queue in &queues {
            // Each queue refuses one of the two ways to consume.
            if has_streams {
                let args = Table(vec![("x-stream-offset".into(), Value::Text("first".into()))]);
                ops.push(Qos { count: 50, ..Default::default() }.into());
                ops.push(
                    Consume {
                        queue: queue.into(),
                        args,
                        then: Reaction::Ack,
                        ..Default::default()
                    }
                    .into(),
                );
                ops.extend(recording.config.storage.as_ref().map(|_| Wait { ms: read_ms }.into()));
            }
            ops.push(Consume { queue: queue.into(), no_ack: true, ..Default::default() }.into());
            ops.extend(recording.config.storage.as_ref().map(|_| Wait { ms: read_ms }.into()));
            ops.push(DeleteQueue { queue: queue.into(), ..Default::default() }.into());
        }
        for &exchange in &exchanges {
            ops.push(DeleteExchange { exchange: exchange.clone(), ..Default::default() }.into());
        }
        ops.extend(unbinds.iter().cloned().map(Op::from));
    }
    if is_model_abandoned {
        let (vhost, user) = (Some(RECOVERED.to_owned()), auditor.into());
        let [configure, write, read] = [".*"; 3].map(String::from);
        ops.push(PutVhost { vhost: vhost.clone(), ..Default::default() }.into());
        ops.push(
            Permit { vhost: vhost.clone(), user, configure, write, read, ..Default::default() }
                .into(),
        );
        ops.push(connect(RECOVERED));
        for queue in recovered {
            ops.push(Consume { queue, no_ack: true, ..Default::default() }.into());
            ops.push(Wait { ms: read_ms }.into());
        }
        ops.push(PutVhost { vhost, remove: true, ..Default::default() }.into());
    }
    ops.push(Close {}.into());
    ops.into_iter().map(|op| Step::new(ClientId::AUDITOR, 1, op)).collect()
}
