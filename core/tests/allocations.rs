//! Counts the core's allocations for each message on its hot paths, so that they cannot creep up.
//!
//! The core is deterministic, so the counts are exact. Run with `--nocapture` to see them.

use std::collections::VecDeque;

use leveret_core::wire::*;
use leveret_core::{
    Action, Broker, Config, ConnectionId, DiskReply, DiskRequest, Input, Now, StorageConfig,
};

const CLIENT: ConnectionId = ConnectionId(1);
const FRAME_MAX: u32 = 128 << 10;
/// What a host reads from a busy socket at once.
const READ_BYTES: usize = 128 << 10;
const ROUNDS: u64 = 5;

/// A broker with one client, and a disk that answers at once.
struct Rig {
    broker: Broker,
    allocations: u64,
    delivered: u64,
}

impl Rig {
    fn new() -> Self {
        let mut config = Config::default();
        config.storage = Some(StorageConfig::default());
        let mut rig = Self { broker: Broker::new(config, [7; 32]), allocations: 0, delivered: 0 };
        rig.tell(Input::Tick);
        rig.tell(Input::Opened { connection: CLIENT, peer: "127.0.0.1:40000".parse().unwrap() });
        let (mut bytes, response) = (PROTOCOL_HEADER.to_vec(), LongBytes(b"\0guest\0guest"));
        ConnectionStartOk { mechanism: "PLAIN", response, ..Default::default() }
            .write(&mut bytes, 0);
        ConnectionTuneOk { channel_max: 1, frame_max: FRAME_MAX, heartbeat: 0 }
            .write(&mut bytes, 0);
        ConnectionOpen { vhost: "/", ..Default::default() }.write(&mut bytes, 0);
        rig.send(&bytes);
        rig.call(ChannelOpen::default());
        rig
    }

    fn call<'a>(&mut self, method: impl Into<Method<'a>>) {
        let mut bytes = Vec::new();
        method.into().write(&mut bytes, 1);
        self.send(&bytes);
    }

    fn send(&mut self, bytes: &[u8]) {
        for bytes in bytes.chunks(READ_BYTES) {
            self.tell(Input::Received { connection: CLIENT, bytes });
        }
    }

    /// Gives the core an input, and then all those that follow from it.
    fn tell(&mut self, input: Input<'_>) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front().or_else(|| self.write()) {
            let counts = allocation_counter::measure(|| self.broker.handle(Now::default(), input));
            self.allocations += counts.count_total;
            while let Some(action) = self.broker.poll_action() {
                inputs.extend(Self::answer(action));
            }
        }
    }

    fn write(&mut self) -> Option<Input<'static>> {
        let output = self.broker.output(CLIENT).collect::<Vec<_>>().concat();
        let mut rest = &output[..];
        while let Some(frame) = Frame::parse(rest, FRAME_MAX as usize).unwrap() {
            self.delivered += u64::from(frame.kind == FrameKind::Header);
            rest = &rest[frame.size_bytes()..];
        }
        (!output.is_empty()).then_some(Input::Written { connection: CLIENT, count: output.len() })
    }

    fn answer(action: Action) -> Option<Input<'static>> {
        Some(match action {
            Action::CheckPassword { connection, .. } => {
                Input::PasswordChecked { connection, valid: true }
            }
            Action::Disk { id, request } => {
                let reply = match request {
                    DiskRequest::List => DiskReply::Files(Vec::new()),
                    DiskRequest::MeasureSpace => DiskReply::FreeBytes(1 << 40),
                    _ => DiskReply::Done,
                };
                Input::Disk { id, reply }
            }
            Action::Log(event) if event.is_warning() => panic!("{event}"),
            _ => return None,
        })
    }
}

struct Workload {
    exchange: &'static str,
    queues: u64,
    size_bytes: usize,
    /// Persistent, confirmed, and acked one by one.
    is_reliable: bool,
    /// How many messages the client writes at once.
    batch: u64,
}

const SMALL: Workload = Workload {
    exchange: "amq.direct",
    queues: 1,
    size_bytes: 16,
    is_reliable: false,
    batch: 1_000,
};

impl Workload {
    fn assert_allocations_per_message(&self, at_most: f64) {
        let (mut rig, table) = (Rig::new(), OwnedTable::new().with("site", Value::text("north")));
        for queue in (0..self.queues).map(|number| number.to_string()) {
            let (queue, exchange, arguments) = (&*queue, self.exchange, table.view());
            let routing_key = if exchange == "amq.topic" { b"*.#" } else { b"a.b" };
            rig.call(QueueDeclare { queue, durable: true, ..Default::default() });
            rig.call(QueueBind { queue, exchange, routing_key, arguments, ..Default::default() });
            rig.call(BasicConsume { queue, no_ack: !self.is_reliable, ..Default::default() });
        }
        if self.is_reliable {
            rig.call(ConfirmSelect::default());
        }
        let (mut publish, exchange) = (Vec::new(), self.exchange.as_bytes());
        let delivery_mode = self.is_reliable.then_some(Properties::PERSISTENT);
        let properties =
            Properties { delivery_mode, headers: Some(table.view()), ..Default::default() }
                .encode();
        BasicPublish { exchange, routing_key: b"a.b", ..Default::default() }.write(&mut publish, 1);
        write_content(&mut publish, 1, &properties, &vec![0; self.size_bytes], FRAME_MAX as usize);

        // The first round sizes the scratch buffers.
        for round in 0..=ROUNDS {
            let (before, mut acks) = (rig.delivered, Vec::new());
            rig.send(&publish.repeat(self.batch as usize));
            assert_eq!(rig.delivered - before, self.batch * self.queues);
            for delivery_tag in (before + 1..=rig.delivered).filter(|_| self.is_reliable) {
                BasicAck { delivery_tag, multiple: false }.write(&mut acks, 1);
            }
            rig.send(&acks);
            if round == 0 {
                rig.allocations = 0;
            }
        }
        let each = rig.allocations as f64 / (ROUNDS * self.batch) as f64;
        println!("{each:.3} allocations a message");
        assert!(each <= at_most, "{each:.3} allocations a message, and the budget is {at_most}");
    }
}

#[test]
fn small_messages_share_their_allocations() {
    SMALL.assert_allocations_per_message(0.03);
}

#[test]
fn a_topic_adds_none() {
    Workload { exchange: "amq.topic", ..SMALL }.assert_allocations_per_message(0.03);
}

#[test]
fn headers_add_one() {
    Workload { exchange: "amq.headers", ..SMALL }.assert_allocations_per_message(1.03);
}

#[test]
fn copies_of_a_fanout_share_their_allocations() {
    Workload { exchange: "amq.fanout", queues: 10, ..SMALL }.assert_allocations_per_message(0.25);
}

#[test]
fn journal_confirms_and_acks_allocate_by_the_batch() {
    Workload { size_bytes: 1024, is_reliable: true, ..SMALL }.assert_allocations_per_message(0.5);
}

#[test]
fn a_large_message_takes_a_few() {
    Workload { size_bytes: 64 << 10, batch: 20, ..SMALL }.assert_allocations_per_message(11.5);
}

#[test]
fn a_lone_message_takes_a_few() {
    Workload { batch: 1, ..SMALL }.assert_allocations_per_message(5.0);
}
