//! The MQTT devices of a run. The clients and the checkers are those of MQTT's simulator, and this tells them
//! when to subscribe, to publish and to judge.

use leveret_mqtt_sim::scenario::{Connect, Drop, LAST_CLIENT, Publish, Subscribe};
use leveret_mqtt_sim::topics::CATCH_ALL;
use leveret_mqtt_sim::{self as mqtt, NEVER, Owner, SETTLE_MS};
use leveret_sim_kit::Verdict;

use super::context::Context;
use super::device_sockets::DeviceSockets;
use super::machine::Machine;
use crate::check::healing::check_settled;
use crate::marks::Mark;
use crate::scenario::step::{Device, Unplug};

/// How long devices may take to finish once all faults have ended.
const PATIENCE_MS: u64 = 300_000;

const MARKS: [(mqtt::Mark, Mark); 11] = [
    (mqtt::Mark::Admitted, Mark::MqttAdmitted),
    (mqtt::Mark::Acked, Mark::MqttAcked),
    (mqtt::Mark::Delivered, Mark::MqttDelivered),
    (mqtt::Mark::Released, Mark::MqttReleased),
    (mqtt::Mark::Completed, Mark::MqttCompleted),
    (mqtt::Mark::Resumed, Mark::MqttResumed),
    (mqtt::Mark::Resent, Mark::MqttResent),
    (mqtt::Mark::RepeatedQos2, Mark::MqttRepeated),
    (mqtt::Mark::OwedAfterCrash, Mark::MqttInherited),
    (mqtt::Mark::OwedRetained, Mark::MqttRetained),
    (mqtt::Mark::OwedWill, Mark::MqttWill),
];

/// A client, and what it has yet to do.
struct Application {
    client: mqtt::Device,
    step: Device,
    publish_ms: u64,
    /// The last socket for which it has looked whether its session has the subscription.
    checked: Option<usize>,
}

impl Application {
    fn wake(&mut self, client: u32, mqtt: &mut mqtt::Context) -> Verdict {
        let Device { qos, filter, topic, burst: count, every_ms, bytes, retain, .. } = self.step;
        if self.step.bursts > 0 && self.publish_ms <= mqtt.now_ms() {
            let publish =
                Publish { client, topic, qos, count, bytes, retain, ..Publish::default() };
            self.client.take_step(&publish.into(), mqtt);
            (self.step.bursts, self.publish_ms) =
                (self.step.bursts - 1, mqtt.now_ms() + u64::from(every_ms));
            mqtt.scheduler.at(self.publish_ms, mqtt::Wake::Client(Owner::Mqtt(client)));
        }
        self.client.wake(mqtt)?;
        if self.step.subscribes
            && let Some(session) = mqtt.history.sessions.iter().rfind(|it| it.client == client)
            && let socket = session.connections.last().copied()
            && std::mem::replace(&mut self.checked, socket) != socket
            && session.changes.iter().all(|it| it.answered_ms == NEVER)
        {
            self.client
                .take_step(&Subscribe { client, filter, qos, ..Subscribe::default() }.into(), mqtt);
        }
        Ok(())
    }
}

pub(super) struct Devices {
    pub sockets: DeviceSockets,
    /// By their numbers as clients.
    all: Vec<Application>,
    healed_ms: u64,
    /// When the cluster was last found not to be at rest.
    restless_ms: u64,
    /// The auditor subscribes last of all, and so is owed the retained messages.
    has_auditor: bool,
}

impl Devices {
    pub fn new(cx: &Context) -> Self {
        let sockets = DeviceSockets::new(cx);
        Self { sockets, all: Vec::new(), healed_ms: NEVER, restless_ms: 0, has_auditor: false }
    }

    pub fn add(&mut self, step: &Device, cx: &mut Context) {
        if self.all.len() <= LAST_CLIENT as usize {
            self.start(step.clone(), cx);
        }
    }

    fn start(&mut self, step: Device, cx: &mut Context) {
        let Device { version, clean, qos, hold_ms, receive_max, retain, will, will_topic, .. } =
            step;
        let number = self.all.len() as u32;
        let connect = Connect {
            client: number,
            version,
            clean,
            expiry_s: if clean { 0 } else { u32::MAX },
            receive_max,
            hold_ms,
            will,
            will_topic,
            will_qos: qos,
            will_retain: retain,
            ..Connect::default()
        };
        let mut client = mqtt::Device::new(number, false);
        client.take_step(&connect.into(), self.sockets.enter(cx));
        self.all.push(Application { client, step, publish_ms: 0, checked: None });
    }

    pub fn unplug(&mut self, &Unplug { nth: client, ms }: &Unplug, cx: &mut Context) {
        if let Some(it) = self.all.get_mut(client as usize) {
            it.client.take_step(&Drop { client, reset: true, ms }.into(), self.sockets.enter(cx));
        }
    }

    pub fn wake(&mut self, machines: &mut [Machine], cx: &mut Context) -> Verdict {
        let verdict = match self.sockets.next_event(cx) {
            Some(mqtt::Wake::Client(Owner::Mqtt(client))) => {
                self.all[client as usize].wake(client, &mut self.sockets.mqtt)
            }
            Some(mqtt::Wake::Socket(socket)) => self.sockets.serve(socket, machines, cx),
            _ => Ok(()),
        };
        self.report(cx);
        verdict
    }

    /// Passes marks and packets on to the run.
    fn report(&mut self, cx: &mut Context) {
        let mqtt = &mut self.sockets.mqtt;
        let marks = std::mem::take(&mut mqtt.marks);
        MARKS.iter().filter(|it| marks.contains(it.0)).for_each(|it| cx.mark(cx.leader, it.1));
        for line in std::mem::take(&mut mqtt.timeline).lines() {
            let what = line.trim_start_matches(|it: char| it == ' ' || it.is_ascii_digit());
            cx.trace(None, format_args!("MQTT {what}"));
        }
    }

    /// The script is over. From now on each stays connected, acks at once, and begins no burst.
    pub fn heal(&mut self, cx: &mut Context) {
        self.healed_ms = cx.now_ms();
        for it in &mut self.all {
            it.step.bursts = 0;
            it.client.heal(self.sockets.enter(cx));
        }
    }

    /// Returns whether the history has been judged. That is once all has been quiet before and after the auditor.
    pub fn finish(&mut self, is_at_rest: bool, cx: &mut Context) -> Verdict<bool> {
        let (now_ms, mqtt) = (cx.now_ms(), self.sockets.enter(cx));
        let (faults, busy) =
            (&mut mqtt.history.faults, self.all.iter().position(|it| !it.client.is_idle()));
        check_settled(now_ms < self.healed_ms + PATIENCE_MS, "each MQTT device is served", || {
            format!("device {busy:?} still waits")
        })?;
        let crash_ms = faults.crashes_ms.last().copied().unwrap_or(0);
        self.restless_ms = if is_at_rest { self.restless_ms.max(crash_ms) } else { now_ms };
        if busy.is_some() || now_ms <= self.restless_ms.max(mqtt.active_ms) + SETTLE_MS {
            return Ok(false);
        }
        if !std::mem::replace(&mut self.has_auditor, true) {
            let auditor = Device {
                clean: true,
                qos: 0,
                subscribes: true,
                filter: CATCH_ALL[0],
                ..Device::default()
            };
            self.start(auditor, cx);
            return Ok(false);
        }
        faults.stalls = vec![(0, self.restless_ms)];
        let verdict = mqtt::judge(&mut mqtt.history, now_ms, mqtt.settings, &mut mqtt.marks);
        self.report(cx);
        verdict.map(|()| true)
    }
}
