//! The classic messaging patterns, through the `lapin` client.

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer, ExchangeKind};
use tokio::time::timeout;

use crate::harness::{Server, TIMEOUT};

struct App {
    connection: Connection,
    channel: Channel,
}

impl App {
    async fn connect(server: &Server) -> Self {
        let url = format!("amqp://guest:guest@{}/%2f", server.address());
        let connection = Connection::connect(&url, ConnectionProperties::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        Self { connection, channel }
    }

    /// Declares a queue, and returns its name and depth.
    async fn declare(&self, name: &str) -> (String, u32) {
        let options = QueueDeclareOptions { exclusive: name.is_empty(), ..Default::default() };
        let queue = self.channel.queue_declare(name.into(), options, table([])).await.unwrap();
        (queue.name().to_string(), queue.message_count())
    }

    async fn consume(&self, queue: &str) -> Consumer {
        let options = BasicConsumeOptions::default();
        self.channel.basic_consume(queue.into(), "".into(), options, table([])).await.unwrap()
    }

    /// Consumes from a new queue that is bound to `exchange`.
    async fn subscribe(&self, exchange: &str, key: &str, arguments: FieldTable) -> Consumer {
        let (queue, _) = self.declare("").await;
        let (name, options) = (queue.as_str().into(), QueueBindOptions::default());
        self.channel
            .queue_bind(name, exchange.into(), key.into(), options, arguments)
            .await
            .unwrap();
        self.consume(&queue).await
    }

    async fn publish(&self, exchange: &str, key: &str, body: &str) {
        self.publish_with(exchange, key, body, BasicProperties::default()).await;
    }

    async fn publish_with(&self, exchange: &str, key: &str, body: &str, with: BasicProperties) {
        let options = BasicPublishOptions::default();
        let sent =
            self.channel.basic_publish(exchange.into(), key.into(), options, body.as_bytes(), with);
        sent.await.unwrap();
    }
}

fn table<const N: usize>(entries: [(&str, &str); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in entries {
        table.insert(key.into(), AMQPValue::LongString(value.into()));
    }
    table
}

/// The next delivery, which must have this body.
async fn expect(consumer: &mut Consumer, body: &str) -> Delivery {
    let delivery = timeout(TIMEOUT, consumer.next()).await.unwrap().unwrap().unwrap();
    assert_eq!(String::from_utf8_lossy(&delivery.data), body);
    delivery
}

#[tokio::test]
async fn work_goes_to_the_free_worker_and_outlives_a_dead_one() {
    let server = Server::start();
    let (slow, quick) = (App::connect(&server).await, App::connect(&server).await);
    for worker in [&slow, &quick] {
        worker.channel.basic_qos(1, BasicQosOptions::default()).await.unwrap();
    }
    slow.declare("tasks").await;
    for task in ["one", "two", "three"] {
        slow.publish("", "tasks", task).await;
    }
    let mut slow_tasks = slow.consume("tasks").await;
    expect(&mut slow_tasks, "one").await;

    let mut tasks = quick.consume("tasks").await;
    for task in ["two", "three"] {
        expect(&mut tasks, task).await.ack(BasicAckOptions::default()).await.unwrap();
    }
    slow.connection.close(200, "done".into()).await.unwrap();
    assert!(expect(&mut tasks, "one").await.redelivered);
}

#[tokio::test]
async fn every_subscriber_gets_a_broadcast() {
    let server = Server::start();
    let (app, other) = (App::connect(&server).await, App::connect(&server).await);
    let (kind, options) = (ExchangeKind::Fanout, ExchangeDeclareOptions::default());
    app.channel.exchange_declare("news".into(), kind, options, table([])).await.unwrap();
    let mut first = app.subscribe("news", "", table([])).await;
    let mut second = other.subscribe("news", "", table([])).await;
    app.publish("news", "any key", "extra").await;
    expect(&mut first, "extra").await;
    expect(&mut second, "extra").await;
}

#[tokio::test]
async fn subscribers_get_only_what_matches() {
    let server = Server::start();
    let app = App::connect(&server).await;
    for (exchange, pattern, miss, hit) in [
        ("amq.direct", "error", "info", "error"),
        ("amq.topic", "*.orange.#", "orange.fox", "quick.orange.fox"),
    ] {
        let mut consumer = app.subscribe(exchange, pattern, table([])).await;
        app.publish(exchange, miss, miss).await;
        app.publish(exchange, hit, hit).await;
        assert_eq!(expect(&mut consumer, hit).await.routing_key.as_str(), hit);
    }

    let mut consumer = app.subscribe("amq.headers", "", table([("format", "pdf")])).await;
    for format in ["zip", "pdf"] {
        let properties = BasicProperties::default().with_headers(table([("format", format)]));
        app.publish_with("amq.headers", "", format, properties).await;
    }
    expect(&mut consumer, "pdf").await;
}

#[tokio::test]
async fn reply_finds_its_caller() {
    let server = Server::start();
    let (caller, callee) = (App::connect(&server).await, App::connect(&server).await);
    callee.declare("rpc").await;
    let mut requests = callee.consume("rpc").await;
    let (inbox, _) = caller.declare("").await;
    let mut replies = caller.consume(&inbox).await;

    let properties =
        BasicProperties::default().with_reply_to(inbox.into()).with_correlation_id("7".into());
    caller.publish_with("", "rpc", "ping", properties.clone()).await;
    let request = expect(&mut requests, "ping").await;
    let reply_to = request.properties.reply_to().clone().unwrap();
    callee.publish_with("", reply_to.as_str(), "pong", request.properties.clone()).await;
    assert_eq!(expect(&mut replies, "pong").await.properties, properties);
}

#[tokio::test]
async fn publishes_are_confirmed_and_unroutable_ones_returned() {
    let server = Server::start();
    let app = App::connect(&server).await;
    app.declare("q").await;
    app.channel.confirm_select(ConfirmSelectOptions::default()).await.unwrap();
    let publish = |key: &str| {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let properties = BasicProperties::default();
        app.channel.basic_publish("".into(), key.into(), options, b"x", properties)
    };

    let mut pending = Vec::new();
    for _ in 0..1_000 {
        pending.push(publish("q").await.unwrap());
    }
    for confirm in pending {
        assert!(timeout(TIMEOUT, confirm).await.unwrap().unwrap().is_ack());
    }
    assert_eq!(app.declare("q").await.1, 1_000);

    let confirm = timeout(TIMEOUT, publish("nowhere").await.unwrap()).await.unwrap().unwrap();
    assert_eq!(confirm.take_message().unwrap().reply_code, 312);
}

#[tokio::test]
async fn only_committed_publishes_are_delivered() {
    let server = Server::start();
    let app = App::connect(&server).await;
    app.declare("q").await;
    let mut consumer = app.consume("q").await;
    app.channel.tx_select().await.unwrap();
    app.publish("", "q", "rolled back").await;
    app.channel.tx_rollback().await.unwrap();
    app.publish("", "q", "committed").await;
    app.channel.tx_commit().await.unwrap();
    expect(&mut consumer, "committed").await;
}
