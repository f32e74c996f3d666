//! Joins the sockets of MQTT devices to the broker that serves.
//!
//! MQTT's checkers know one broker, which crashes and starts again. So devices connect only to a broker that
//! has its lease, and the history has a crash when that ends or another begins to serve.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use leveret_core::{ConnectionId, Input};
use leveret_mqtt_sim::{self as mqtt, NEVER, Owner};
use leveret_sim_kit::{Detail, Dice, Verdict};

use super::context::{Context, Notice};
use super::machine::Machine;
use super::process::Item;
use super::scheduler::Wake;
use crate::check::BrokerId;

/// The connection of socket 0. Those of AMQP clients have lower ids.
const FIRST_ID: u64 = 1_000_000_000;

/// Only those of the network count here.
static SETTINGS: LazyLock<mqtt::scenario::Settings> =
    LazyLock::new(|| mqtt::scenario::Settings { network_ms: 2, split: 8, ..Default::default() });

pub(super) struct DeviceSockets {
    /// The devices' network and history. It has a scheduler of its own, which follows that of the run.
    pub mqtt: mqtt::Context<'static>,
    /// The broker that last began to serve, unless it has ended, and its machine.
    server: Option<(BrokerId, usize)>,
    /// The nodes that pass clients on to it.
    ways: Vec<usize>,
    /// The sockets that it has, each with the node that passes it on.
    accepted: Vec<(usize, usize)>,
    wake_ms: Option<u64>,
}

fn id_of(socket: usize) -> ConnectionId {
    ConnectionId(FIRST_ID + socket as u64)
}

impl DeviceSockets {
    pub fn new(cx: &Context) -> Self {
        let mut mqtt = mqtt::Context {
            settings: &SETTINGS,
            scheduler: Default::default(),
            sockets: Vec::new(),
            is_listening: false,
            history: Default::default(),
            dice: Dice::new(cx.settings.luck.into()),
            marks: Default::default(),
            awaited: None,
            active_ms: 0,
            timeline: String::new(),
            detail: if cx.timeline.detail == Detail::All { Detail::All } else { Detail::None },
        };
        // A cluster with faults may take any time, so nothing is due until it has come to rest.
        mqtt.history.faults.stalls.push((0, NEVER));
        Self { mqtt, server: None, ways: Vec::new(), accepted: Vec::new(), wake_ms: None }
    }

    /// Brings the devices' time up to date. What the caller then makes due is seen at once.
    pub fn enter(&mut self, cx: &mut Context) -> &mut mqtt::Context<'static> {
        self.mqtt.scheduler.now_ms = cx.now_ms();
        self.wake_by(cx.now_ms(), cx);
        &mut self.mqtt
    }

    fn wake_by(&mut self, due_ms: u64, cx: &mut Context) {
        if self.wake_ms.is_none_or(|it| due_ms < it) {
            cx.scheduler.at(*self.wake_ms.insert(due_ms), Wake::Devices);
        }
    }

    /// The next of the devices' events, if it is due. The run then gets a turn before the one after.
    pub fn next_event(&mut self, cx: &mut Context) -> Option<mqtt::Wake> {
        self.wake_ms.take_if(|it| *it <= cx.now_ms())?;
        let due_ms = self.mqtt.scheduler.next_ms()?;
        self.wake_by(due_ms, cx);
        (due_ms <= cx.now_ms()).then(|| self.mqtt.scheduler.advance())
    }

    /// `leaders` has the machine to which each node passes its clients on.
    pub fn follow(
        &mut self,
        leaders: &[Option<usize>],
        machines: &mut [Machine],
        cx: &mut Context,
    ) -> Verdict {
        let now_ms = self.enter(cx).now_ms();
        let serving = machines.iter().find_map(|it| {
            Some((it.broker().filter(|it| it.is_serving(now_ms))?.id, it.hardware.index))
        });
        let is_succeeded = serving.is_some() && serving != self.server;
        if let Some((broker, machine)) = self.server {
            for (socket, via) in self.accepted.clone() {
                // A frozen or lonely leader keeps its own clients until another serves.
                if is_succeeded || (via != machine && leaders[via] != Some(machine)) {
                    self.cut(socket);
                    let lost = Input::Lost { connection: id_of(socket) };
                    machines[machine].give(Item::Broker(broker, lost), cx)?;
                }
            }
        }
        if is_succeeded {
            self.end_server();
            self.server = serving;
        }
        let leads_there = |&via: &usize| serving.is_some_and(|it| leaders[via] == Some(it.1));
        self.ways = (0..leaders.len()).filter(leads_there).collect();
        self.mqtt.is_listening = !self.ways.is_empty();
        Ok(())
    }

    /// Gives the broker what has arrived on a socket.
    pub fn serve(&mut self, socket: usize, machines: &mut [Machine], cx: &mut Context) -> Verdict {
        let (it, connection) = (&mut self.mqtt.sockets[socket], id_of(socket));
        let is_new = it.is_open && !std::mem::replace(&mut it.is_accepted, true);
        if is_new && self.ways.is_empty() {
            self.cut(socket);
        }
        let it = &mut self.mqtt.sockets[socket];
        let (true, Some((broker, machine)), Owner::Mqtt(client)) =
            (it.is_open, self.server, it.owner)
        else {
            return Ok(());
        };
        let machine = &mut machines[machine];
        if is_new {
            self.accepted.push((socket, self.ways[client as usize % self.ways.len()]));
            let peer = (Ipv4Addr::LOCALHOST, socket as u16).into();
            machine.give(Item::Broker(broker, Input::MqttOpened { connection, peer }), cx)?;
        }
        while (it.is_reset || machine.broker().is_some_and(|it| !it.paused.contains(&connection)))
            && let Some(bytes) = it.to_broker.receive(cx.now_ms())
        {
            if bytes.is_empty() {
                self.close(socket);
                return machine.give(Item::Broker(broker, Input::Lost { connection }), cx);
            }
            machine.give(Item::ClientBytes(broker, connection, bytes), cx)?;
        }
        Ok(())
    }

    pub fn note(&mut self, notice: &Notice, cx: &mut Context) {
        let connection = match *notice {
            Notice::BrokerEnded(broker) if self.server.is_some_and(|it| it.0 == broker) => {
                self.enter(cx);
                return self.end_server();
            }
            Notice::Output(connection, _)
            | Notice::Resumed(connection)
            | Notice::Closed(connection)
            | Notice::Admitted(connection)
            | Notice::Ended { connection, .. } => connection,
            _ => return,
        };
        let Some(socket) = connection.0.checked_sub(FIRST_ID).map(|it| it as usize) else { return };
        let (now_ms, mqtt) = (cx.now_ms(), self.enter(cx));
        let record = &mut mqtt.history.connections[socket];
        match *notice {
            Notice::Output(_, ref bytes) if mqtt.sockets[socket].is_open => {
                mqtt.send_to_client(socket, bytes)
            }
            Notice::Resumed(_) => mqtt.scheduler.after(0, mqtt::Wake::Socket(socket)),
            Notice::Closed(_) => self.close(socket),
            // A broker that has been succeeded can commit nothing, so its log does not count.
            _ if record.ended_ms < NEVER => {}
            Notice::Admitted(_) => {
                record.admitted_ms = now_ms;
                mqtt.mark(mqtt::Mark::Admitted);
            }
            Notice::Ended { is_stopping, .. } => {
                record.ended_ms = now_ms;
                mqtt.history.faults.shutdowns_ms.extend(is_stopping.then_some(now_ms));
            }
            _ => {}
        }
    }

    fn end_server(&mut self) {
        let now_ms = self.mqtt.now_ms();
        if self.server.take().is_some() {
            self.mqtt.history.faults.crashes_ms.push(now_ms);
        }
        for socket in 0..self.mqtt.sockets.len() {
            if self.mqtt.sockets[socket].is_accepted {
                let ended_ms = &mut self.mqtt.history.connections[socket].ended_ms;
                *ended_ms = now_ms.min(*ended_ms);
                self.abort(socket);
            }
        }
        self.ways.clear();
        self.mqtt.is_listening = false;
    }

    /// The way to the broker fails, which to the broker is as if the device had hung up.
    fn cut(&mut self, socket: usize) {
        self.mqtt.history.connections[socket].has_hung_up = true;
        self.abort(socket);
    }

    /// Output that is on its way may be lost, so that a device lacks the ack of what is committed.
    fn abort(&mut self, socket: usize) {
        if self.mqtt.sockets[socket].is_open && self.mqtt.dice.one_in(2) {
            self.mqtt.sockets[socket].to_client.reset();
        }
        self.close(socket);
    }

    fn close(&mut self, socket: usize) {
        self.accepted.retain(|it| it.0 != socket);
        if std::mem::take(&mut self.mqtt.sockets[socket].is_open) {
            self.mqtt.send_to_client(socket, &[]);
        }
    }
}
