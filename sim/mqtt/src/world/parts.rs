//! The parts of the world, the passing of time, and what each step does.

use leveret_core::manage::{Definition, PatternSyntax, Request, Setting, TopicPermissionSpec};
use leveret_sim_kit::{Detail, Dice, Verdict, require};

use super::machine::Machine;
use crate::clients::{AmqpClient, Device};
use crate::context::Context;
use crate::history::{Deletion, NEVER};
use crate::network::{Owner, Wake};
use crate::scenario::*;
use crate::topics::{self, AUDITOR};

const CHECKER: &str = "progress";
const MAX_EVENTS: u64 = 500_000;
const AWAIT_MS: u64 = 500;
/// A broker that has found its disk full looks again this much later at the most.
const SPACE_CHECK_MS: u64 = 2_000;
/// No deletion of a session has this id.
pub(super) const REQUEST_ID: u64 = u64::MAX;

pub(super) struct World<'a> {
    pub cx: Context<'a>,
    pub machine: Machine,
    pub devices: Vec<Device>,
    pub amqp: AmqpClient,
    pub events: u64,
}

impl<'a> World<'a> {
    pub fn new(Scenario { settings, steps }: &'a Scenario, detail: Detail) -> Self {
        let mut cx = Context {
            settings,
            detail,
            dice: Dice::new(u64::from(settings.luck) | 1 << 32),
            scheduler: Default::default(),
            sockets: Vec::new(),
            is_listening: false,
            history: Default::default(),
            marks: Default::default(),
            awaited: None,
            active_ms: 0,
            timeline: String::new(),
        };
        let is_deleted =
            |client| steps.iter().any(|it| matches!(it, Step::Delete(it) if it.client == client));
        let devices = (0..=AUDITOR).map(|it| Device::new(it, is_deleted(it))).collect();
        Self { machine: Machine::new(&mut cx), cx, devices, amqp: AmqpClient::default(), events: 0 }
    }

    /// Starts the broker, and waits until it has stored what its user may not do.
    pub fn set_permissions(&mut self) -> Verdict {
        let all_but = |text| {
            let key = topics::key(text).replace('.', r"\.").replace('*', r"\*");
            format!("^(?!{key}$)")
        };
        let permission = Setting::TopicPermission(TopicPermissionSpec {
            user: "guest".into(),
            vhost: "/".into(),
            exchange: "amq.topic".into(),
            write: all_but(topics::FORBIDDEN_TOPIC),
            read: all_but(topics::FORBIDDEN_FILTER),
            syntax: PatternSyntax::default(),
        });
        self.wait(1)?;
        self.machine.manage(
            REQUEST_ID,
            Request::Put(Definition::Setting(permission)),
            &mut self.cx,
        )?;
        while self.machine.last_answer.take().is_none() {
            self.wait(1)?;
        }
        Ok(())
    }

    /// Lets time pass, or less if an awaited mark comes.
    pub fn wait(&mut self, ms: u64) -> Verdict {
        let Self { cx, machine, devices, amqp, events } = self;
        let (end_ms, was_awaiting) = (cx.now_ms() + ms, cx.awaited.is_some());
        cx.scheduler.at(end_ms, Wake::Script);
        loop {
            let wake = cx.scheduler.advance();
            *events += 1;
            require!(
                *events < MAX_EVENTS,
                "The broker does not spin",
                "{wake:?} goes on at {} ms",
                cx.now_ms()
            );
            match wake {
                Wake::Script if cx.now_ms() >= end_ms || (was_awaiting && cx.awaited.is_none()) => {
                    cx.awaited = None;
                    return Ok(());
                }
                Wake::Script => {}
                Wake::Client(Owner::Mqtt(client)) => devices[client as usize].wake(cx)?,
                Wake::Client(Owner::Amqp) => amqp.wake(cx)?,
                other => machine.wake(other, cx)?,
            }
        }
    }

    pub fn take_step(&mut self, step: &Step) -> Verdict {
        let Self { cx, machine, devices, amqp, .. } = self;
        cx.log(Detail::Events, format_args!("> {step}"));
        let (now_ms, is_awake) = (cx.now_ms(), machine.is_awake(cx));
        let mut stall = |ms: u32, extra_ms: u64| {
            cx.history.faults.stalls.push((now_ms, now_ms + u64::from(ms) + extra_ms));
            now_ms + u64::from(ms)
        };
        match *step {
            Step::Wait(Wait { ms }) => self.wait(ms.into())?,
            Step::Await(Await { mark, skip }) => {
                cx.awaited = Some((mark, skip));
                self.wait(AWAIT_MS)?;
            }
            Step::Publish(ref it) if it.amqp => amqp.publish(it, cx),
            Step::Consume(Consume { filter }) => amqp.consume(filter, cx),
            Step::Connect(Connect { client, .. })
            | Step::Disconnect(Disconnect { client, .. })
            | Step::Drop(Drop { client, .. })
            | Step::Mute(Mute { client })
            | Step::StopReading(StopReading { client, .. })
            | Step::Publish(Publish { client, .. })
            | Step::Subscribe(Subscribe { client, .. })
            | Step::WrongPacket(WrongPacket { client, .. })
            | Step::WrongConnect(WrongConnect { client, .. }) => {
                devices[client as usize].take_step(step, cx)
            }
            Step::Delete(Delete { client, queue }) if is_awake => {
                let (vhost, client_id) = ("/".into(), topics::client_id(client));
                let request = match queue {
                    true => delete_queue(format!("mqtt-subscription-{client_id}")),
                    false => Request::DeleteMqttSession { vhost, client_id },
                };
                let id = cx.history.deletions.len() as u64;
                cx.history.deletions.push(Deletion {
                    client,
                    asked_ms: now_ms,
                    answered_ms: NEVER,
                });
                machine.manage(id, request, cx)?;
            }
            Step::Delete(_) => {}
            Step::Kill(Kill { ms }) => machine.crash(None, ms.into(), cx),
            Step::PowerCut(PowerCut { ms, luck }) => machine.crash(Some(luck), ms.into(), cx),
            Step::Terminate(Terminate { ms }) => machine.shut_down(ms.into(), cx)?,
            Step::Suspend(Suspend { ms }) => {
                machine.suspended_until_ms = machine.suspended_until_ms.max(stall(ms, 0))
            }
            Step::SetClock(SetClock { by_ms, back }) => {
                machine.wall_start_ms = machine
                    .wall_start_ms
                    .wrapping_add_signed(i64::from(by_ms) * if back { -1 } else { 1 });
                cx.history.faults.clock_steps_ms += u64::from(by_ms);
            }
            Step::DiskSlow(DiskSlow { ms, by_ms }) => {
                machine.disk.slow = (stall(ms, by_ms.into()), by_ms.into())
            }
            Step::DiskHang(DiskHang { ms }) => {
                machine.disk.hung_until_ms = stall(ms, 0);
                cx.scheduler.after(ms.into(), Wake::Disk);
            }
            Step::DiskFull(DiskFull { ms, free }) => {
                machine.disk.full =
                    (stall(ms, SPACE_CHECK_MS), machine.disk.used_bytes() + u64::from(free));
                machine.may_fail_until_ms =
                    machine.may_fail_until_ms.max(machine.disk.full.0 + SPACE_CHECK_MS);
            }
        }
        Ok(())
    }
}

pub(super) fn delete_queue(name: String) -> Request {
    Request::DeleteQueue { vhost: "/".into(), name, if_unused: false, if_empty: false }
}
