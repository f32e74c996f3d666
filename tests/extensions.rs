//! Delays, retries, dead letters and TTLs in real time and across restarts, through `lapin`.
//!
//! Times are checked from below only: nothing may come early, and a busy machine may be late.

use std::time::{Duration, Instant};

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer, ExchangeKind};
use tokio::time::{sleep, timeout};

use crate::harness::{Data, Server, TIMEOUT};

const HOUR_MS: i64 = 3_600_000;
const ENDINGS: [fn(Server); 2] = [Server::stop, Server::crash];

type Entries<'a> = &'a [(&'a str, AMQPValue)];

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn number(value: i64) -> AMQPValue {
    AMQPValue::LongLongInt(value)
}

fn table(entries: Entries) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in entries {
        table.insert((*key).into(), value.clone());
    }
    table
}

fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

fn delayed_by(ms: i64) -> BasicProperties {
    persistent().with_headers(table(&[("x-delay", number(ms))]))
}

fn header(delivery: &Delivery, name: &str) -> Option<AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name).cloned()
}

/// The broker counts whole milliseconds, so it may be short of one.
#[track_caller]
fn assert_waited(since: Instant, ms: u64) {
    let elapsed = since.elapsed();
    assert!(elapsed >= Duration::from_millis(ms - 1), "{elapsed:?} is less than {ms} ms");
}

/// A broker on a data directory, with one confirming channel.
struct App {
    channel: Channel,
    connection: Connection,
    server: Server,
    data: Data,
}

impl App {
    async fn start(data: Data) -> Self {
        let server = data.serve();
        let url = format!("amqp://guest:guest@{}/%2f", server.address());
        let connection = Connection::connect(&url, ConnectionProperties::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(ConfirmSelectOptions::default()).await.unwrap();
        Self { channel, connection, server, data }
    }

    /// Has the durable queues `work`, with these arguments, and `dead`, for its dead letters.
    async fn with_queues(arguments: Entries<'_>) -> Self {
        let app = Self::start(Data::default()).await;
        let route =
            [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("dead"))];
        app.declare("work", &[arguments, &route].concat()).await;
        app.declare("dead", &[]).await;
        app
    }

    /// Also has the delayed exchange `later`, which leads to `work`.
    async fn with_delayed_exchange() -> Self {
        let app = Self::with_queues(&[]).await;
        let kind = ExchangeKind::Custom("x-delayed-message".into());
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let arguments = table(&[("x-delayed-type", text("direct"))]);
        app.channel.exchange_declare("later".into(), kind, options, arguments).await.unwrap();
        let (work, options) = (|| "work".into(), QueueBindOptions::default());
        app.channel.queue_bind(work(), "later".into(), work(), options, table(&[])).await.unwrap();
        app
    }

    /// Ends the broker once all that it has been told is on disk.
    async fn end(self, end: fn(Server)) -> Data {
        self.declare("barrier", &[]).await;
        self.channel.queue_delete("barrier".into(), Default::default()).await.unwrap();
        self.connection.close(200, "".into()).await.unwrap();
        end(self.server);
        self.data
    }

    async fn restart(self, end: fn(Server)) -> Self {
        Self::start(self.end(end).await).await
    }

    async fn declare(&self, queue: &str, arguments: Entries<'_>) {
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        self.channel.queue_declare(queue.into(), options, table(arguments)).await.unwrap();
    }

    async fn publish(&self, exchange: &str, body: &str, with: BasicProperties) {
        let (exchange, options) = (exchange.into(), BasicPublishOptions::default());
        let sent =
            self.channel.basic_publish(exchange, "work".into(), options, body.as_ref(), with);
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }

    async fn consume(&self, queue: &str) -> Consumer {
        let options = BasicConsumeOptions::default();
        self.channel.basic_consume(queue.into(), "".into(), options, table(&[])).await.unwrap()
    }

    async fn get(&self) -> Option<Delivery> {
        let message = self.channel.basic_get("work".into(), Default::default()).await.unwrap();
        message.map(|it| it.delivery)
    }
}

/// The next delivery, which must have this body.
async fn expect(consumer: &mut Consumer, body: &str) -> Delivery {
    let delivery = timeout(TIMEOUT, consumer.next()).await.unwrap().unwrap().unwrap();
    assert_eq!(String::from_utf8_lossy(&delivery.data), body);
    delivery
}

async fn expect_dead(dead: &mut Consumer, body: &str, reason: &str) {
    let letter = expect(dead, body).await;
    assert_eq!(header(&letter, "x-last-death-reason"), Some(text(reason)));
    assert_eq!(header(&letter, "x-last-death-queue"), Some(text("work")));
}

async fn give_back(delivery: Delivery) {
    delivery.nack(BasicNackOptions { requeue: true, multiple: false }).await.unwrap();
}

#[tokio::test]
async fn delayed_message_waits_for_its_own_delay_alone() {
    let app = App::with_delayed_exchange().await;
    let (mut work, start) = (app.consume("work").await, Instant::now());
    for (body, ms) in [("distant", HOUR_MS), ("now", 0), ("soon", 100)] {
        app.publish("later", body, delayed_by(ms)).await;
    }
    expect(&mut work, "now").await;
    assert_eq!(header(&expect(&mut work, "soon").await, "x-delay"), Some(number(-100)));
    assert_waited(start, 100);
    assert!(app.get().await.is_none());
}

#[tokio::test]
async fn delay_runs_on_across_a_restart() {
    for end in ENDINGS {
        let (app, start) = (App::with_delayed_exchange().await, Instant::now());
        app.publish("later", "distant", delayed_by(HOUR_MS)).await;
        app.publish("later", "soon", delayed_by(400)).await;
        let app = app.restart(end).await;
        expect(&mut app.consume("work").await, "soon").await;
        // Each start reads the wall clock anew, which may lose another millisecond or two.
        assert_waited(start, 395);
        assert!(app.get().await.is_none());
    }
}

#[tokio::test]
async fn back_off_grows_until_the_delivery_limit() {
    let app = App::with_queues(&[
        ("x-delayed-retry-min", number(30)),
        ("x-delayed-retry-multiplier", number(2)),
        ("x-delivery-limit", number(3)),
    ])
    .await;
    app.publish("", "poison", persistent()).await;
    let mut work = app.consume("work").await;
    let mut delivery = expect(&mut work, "poison").await;
    for (count, delay_ms) in [(1, 30), (2, 60), (3, 120)] {
        let start = Instant::now();
        give_back(delivery).await;
        delivery = expect(&mut work, "poison").await;
        assert_waited(start, delay_ms);
        assert_eq!(header(&delivery, "x-delivery-count"), Some(number(count)));
    }
    give_back(delivery).await;
    expect_dead(&mut app.consume("dead").await, "poison", "delivery_limit").await;
}

#[tokio::test]
async fn back_off_holds_up_no_other_message_and_outlasts_a_restart() {
    for end in ENDINGS {
        let app = App::with_queues(&[("x-delayed-retry-min", number(HOUR_MS))]).await;
        for body in ["failing", "second", "third"] {
            app.publish("", body, persistent()).await;
        }
        give_back(app.get().await.unwrap()).await;
        let second = app.get().await.unwrap();
        assert_eq!(second.data, b"second");
        second.ack(BasicAckOptions::default()).await.unwrap();

        let app = app.restart(end).await;
        assert_eq!(app.get().await.unwrap().data, b"third");
        assert!(app.get().await.is_none());
        assert_eq!(app.channel.queue_purge("work".into(), Default::default()).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn delivery_count_outlasts_restarts() {
    for kind in ["classic", "quorum"] {
        let arguments = [("x-queue-type", text(kind)), ("x-delivery-limit", number(2))];
        let mut app = App::with_queues(&arguments).await;
        app.publish("", "poison", persistent()).await;
        for end in ENDINGS {
            give_back(app.get().await.unwrap()).await;
            app = app.restart(end).await;
        }
        let last = app.get().await.unwrap();
        assert_eq!(header(&last, "x-delivery-count"), Some(number(2)), "{kind}");
        give_back(last).await;
        expect_dead(&mut app.consume("dead").await, "poison", "delivery_limit").await;
    }
}

#[tokio::test]
async fn dead_letters_outlast_a_restart_in_one_place() {
    for end in ENDINGS {
        let app = App::with_queues(&[("x-max-length", number(1))]).await;
        app.publish("", "refused", persistent()).await;
        app.get().await.unwrap().reject(BasicRejectOptions { requeue: false }).await.unwrap();
        for body in ["pushed out", "kept"] {
            app.publish("", body, persistent()).await;
        }

        let app = app.restart(end).await;
        let mut dead = app.consume("dead").await;
        expect_dead(&mut dead, "refused", "rejected").await;
        expect_dead(&mut dead, "pushed out", "maxlen").await;
        assert_eq!(app.get().await.unwrap().data, b"kept");
        assert!(app.get().await.is_none());
    }
}

#[tokio::test]
async fn message_that_expires_while_the_broker_is_down_is_dead_lettered() {
    for end in ENDINGS {
        let app = App::with_queues(&[("x-message-ttl", number(HOUR_MS))]).await;
        app.publish("", "brief", persistent().with_expiration("200".into())).await;
        app.publish("", "lasting", persistent()).await;
        let data = app.end(end).await;
        // Time passing is the subject here.
        sleep(Duration::from_millis(210)).await;

        let app = App::start(data).await;
        assert_eq!(app.get().await.unwrap().data, b"lasting");
        expect_dead(&mut app.consume("dead").await, "brief", "expired").await;
    }
}
