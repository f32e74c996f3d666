//! After the last step: the faults end, all clients return, the history is judged, and everything is cleared.

use leveret_core::Usage;
use leveret_core::manage::{Answer, Request};
use leveret_sim_kit::{Detail, Verdict, require};

use super::parts::{REQUEST_ID, World, delete_queue};
use crate::check;
use crate::clients::QUEUE;
use crate::history::SETTLE_MS;
use crate::scenario::{Connect, Disconnect, PowerCut, Publish, Step, Subscribe};
use crate::topics::{self, AUDITOR, CATCH_ALL, LAST_TOPIC};

const CHECKER: &str = "ending";
const MAX_SETTLE_MS: u64 = 300_000;

pub(super) fn run(world: &mut World) -> Verdict {
    world.cx.log(Detail::Events, format_args!("the script is over"));
    world.devices.iter_mut().for_each(|it| it.heal(&mut world.cx));
    settle(world)?;
    let client = AUDITOR;
    world.take_step(&Connect { client, expiry_s: 0, ..Connect::default() }.into())?;
    for filter in CATCH_ALL {
        world.take_step(&Subscribe { client, filter, qos: 0, ..Subscribe::default() }.into())?;
    }
    settle(world)?;
    let (now_ms, cx) = (world.cx.now_ms(), &mut world.cx);
    check::judge(&mut cx.history, now_ms, cx.settings, &mut cx.marks)?;

    clear(world)?;
    check_empty("once all is cleared", world)?;
    if world.cx.dice.one_in(4) {
        world.take_step(&PowerCut::default().into())?;
        settle(world)?;
        check_empty("after a restart", world)?;
    }
    Ok(())
}

/// Waits until no fault is left, and all clients have been idle for long enough to have got everything.
fn settle(world: &mut World) -> Verdict {
    let start_ms = world.cx.now_ms();
    loop {
        world.wait(SETTLE_MS / 4)?;
        let (cx, now_ms) = (&world.cx, world.cx.now_ms());
        let busy = world.devices.iter().position(|it| !it.is_idle());
        let quiet_ms = cx.history.faults.settled_ms(cx.active_ms.max(start_ms));
        if busy.is_none() && world.amqp.is_idle() && now_ms > quiet_ms + SETTLE_MS / 4 {
            return Ok(());
        }
        require!(
            now_ms < start_ms + MAX_SETTLE_MS,
            "Once the faults end, each client is served, and each wrong or old connection closed",
            "at {now_ms} ms client {busy:?} still waits, with {:?}",
            world.machine.usage()
        );
    }
}

fn clear(world: &mut World) -> Verdict {
    world.amqp.leave(&mut world.cx);
    world.machine.manage(REQUEST_ID, delete_queue(QUEUE.into()), &mut world.cx)?;
    for client in 0..AUDITOR {
        if world.cx.history.connections.iter().any(|it| it.is_of(client)) {
            world.take_step(
                &Connect { client, clean: true, expiry_s: 0, ..Connect::default() }.into(),
            )?;
            world.take_step(&Disconnect { client, ..Disconnect::default() }.into())?;
        }
    }
    settle(world)?;
    let client = AUDITOR;
    for topic in 0..=LAST_TOPIC {
        let name = topics::topic(topic);
        if world.cx.history.messages.iter().any(|it| it.retain && it.topic == name) {
            world.take_step(
                &Publish { client, topic, qos: 0, bytes: 0, retain: true, ..Publish::default() }
                    .into(),
            )?;
        }
    }
    world.take_step(&Step::Disconnect(Disconnect { client, ..Disconnect::default() }))?;
    settle(world)
}

fn check_empty(when: &str, world: &mut World) -> Verdict {
    world.machine.manage(REQUEST_ID, Request::MqttCounts, &mut world.cx)?;
    world.wait(1)?;
    let (counts, usage) = (world.machine.last_answer.take(), world.machine.usage());
    let Usage { connections, queues, bindings, consumers, timers, memory_bytes, .. } = usage;
    require!(
        connections + queues + bindings + consumers + timers + memory_bytes == 0
            && matches!(&counts, Some(Answer::MqttCounts(all)) if all.is_empty()),
        "No state or memory is left behind",
        "{when} there is {usage:?} and {counts:?}"
    );
    Ok(())
}
