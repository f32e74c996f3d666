//! Counts the core's allocations for each message on its hot paths, so that they cannot creep up.
//!
//! The core is deterministic, so the counts are exact. Run with `--nocapture` to see them.

use std::collections::VecDeque;

use leveret_core::client::{Client, Event, Options, PreparedPublish};
use leveret_core::wire::*;
use leveret_core::{
    Action, Broker, Config, ConnectionId, DiskReply, DiskRequest, Input, Now, StorageConfig,
};

const CLIENT: ConnectionId = ConnectionId(1);
const CHANNEL: u16 = 1;
/// What a host reads from a busy socket at once.
const READ_BYTES: usize = 128 << 10;
const ROUNDS: u64 = 5;

/// A broker with one client, and a disk that answers at once.
struct Pair {
    broker: Broker,
    client: Client,
    allocations: u64,
    client_allocations: u64,
    delivered: u64,
}

impl Pair {
    fn new() -> Self {
        let mut config = Config::default();
        config.storage = Some(StorageConfig::default());
        let mut pair = Self {
            broker: Broker::new(config, [7; 32]),
            client: Client::pipelined(Options::default(), 0),
            allocations: 0,
            client_allocations: 0,
            delivered: 0,
        };
        pair.handle(Input::Tick);
        pair.handle(Input::Opened { connection: CLIENT, peer: "127.0.0.1:40000".parse().unwrap() });
        pair.flush();
        pair.call(ChannelOpen::default());
        pair
    }

    fn call<'a>(&mut self, method: impl Into<Method<'a>>) {
        self.client.send(CHANNEL, method);
        self.flush();
    }

    fn with_client(&mut self, act: impl FnOnce(&mut Client)) {
        self.client_allocations +=
            allocation_counter::measure(|| act(&mut self.client)).count_total;
    }

    fn flush(&mut self) {
        let bytes = self.client.poll_transmit().to_vec();
        self.client.handle_written(bytes.len());
        for bytes in bytes.chunks(READ_BYTES) {
            self.handle(Input::Received { connection: CLIENT, bytes });
        }
    }

    /// Gives the core an input, and then all those that follow from it.
    fn handle(&mut self, input: Input<'_>) {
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
        let mut delivered = 0;
        self.with_client(|client| {
            client.handle_input(&output);
            while let Some(event) = client.poll_event().unwrap() {
                delivered += u64::from(matches!(event, Event::Message(_)));
            }
        });
        self.delivered += delivered;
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
        let (mut pair, table) = (Pair::new(), OwnedTable::new().with("site", Value::text("north")));
        for queue in (0..self.queues).map(|number| number.to_string()) {
            let (queue, exchange, arguments) = (&*queue, self.exchange, table.view());
            let routing_key = if exchange == "amq.topic" { b"*.#" } else { b"a.b" };
            pair.call(QueueDeclare { queue, durable: true, ..Default::default() });
            pair.call(QueueBind { queue, exchange, routing_key, arguments, ..Default::default() });
            pair.call(BasicConsume { queue, no_ack: !self.is_reliable, ..Default::default() });
        }
        if self.is_reliable {
            pair.call(ConfirmSelect::default());
        }
        let exchange = self.exchange.as_bytes();
        let delivery_mode = self.is_reliable.then_some(Properties::PERSISTENT);
        let properties =
            Properties { delivery_mode, headers: Some(table.view()), ..Default::default() }
                .encode();
        let method = BasicPublish { exchange, routing_key: b"a.b", ..Default::default() };
        let publish = PreparedPublish::new(CHANNEL, method, &properties, self.size_bytes);

        // The first round sizes the scratch buffers.
        for round in 0..=ROUNDS {
            let before = pair.delivered;
            pair.with_client(|client| {
                for _ in 0..self.batch {
                    client.publish_prepared(&publish, |part, out| {
                        out.resize(out.len() + part.len(), 0)
                    });
                }
            });
            pair.flush();
            assert_eq!(pair.delivered - before, self.batch * self.queues);
            for delivery_tag in (before + 1..=pair.delivered).filter(|_| self.is_reliable) {
                pair.with_client(|it| it.send(CHANNEL, BasicAck { delivery_tag, multiple: false }));
            }
            pair.flush();
            if round == 0 {
                (pair.allocations, pair.client_allocations) = (0, 0);
            }
        }
        assert_eq!(pair.client_allocations, 0, "the client reuses its buffers");
        let each = pair.allocations as f64 / (ROUNDS * self.batch) as f64;
        println!("{each:.3} allocations a message");
        assert!(each <= at_most, "{each:.3} allocations a message, and the budget is {at_most}");
    }
}

#[test]
fn small_messages_share_their_allocations() {
    SMALL.assert_allocations_per_message(0.03);
}

#[test]
fn a_topic_exchange_adds_no_allocation() {
    Workload { exchange: "amq.topic", ..SMALL }.assert_allocations_per_message(0.03);
}

#[test]
fn a_headers_exchange_adds_one_allocation() {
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
fn a_large_message_takes_a_few_allocations() {
    Workload { size_bytes: 64 << 10, batch: 20, ..SMALL }.assert_allocations_per_message(11.5);
}

#[test]
fn a_lone_message_takes_a_few_allocations() {
    Workload { batch: 1, ..SMALL }.assert_allocations_per_message(5.0);
}
