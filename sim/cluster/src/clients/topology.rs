//! The exchanges and queues of a run, and how a message is published to them.

use leveret_core::client::Client;
use leveret_core::manage::{BindingSpec, Definition, ExchangeSpec, QueueSpec};
use leveret_core::wire::{BasicPublish, OwnedTable, Properties, Value};

use super::job::{CHANNEL, Scene};
use crate::check::MessageId;
use crate::check::history::{Sent, body};
use crate::scenario::step::{Queue, Route};

pub(super) const VHOST: &str = "/";
/// Longer than a failover, so that messages wait through one.
const TTL_MS: u32 = 3_000;
const DELAYS_MS: [u32; 4] = [4_000, 300, 2_500, 1_200];

/// What the host imports, as it would a file of definitions.
pub(crate) fn definitions(queues: &[Queue]) -> Vec<Definition> {
    let (none, vhost) = (OwnedTable::new, || VHOST.to_owned());
    let queue = |name: &str, arguments| {
        let (name, durable, auto_delete) = (name.into(), true, false);
        Definition::Queue(QueueSpec { vhost: vhost(), name, durable, auto_delete, arguments })
    };
    let exchange = |name: &str, kind: &str, arguments| {
        let spec = ExchangeSpec { vhost: vhost(), durable: true, arguments, ..Default::default() };
        Definition::Exchange(ExchangeSpec { name: name.into(), kind: kind.into(), ..spec })
    };
    let binding = |source: &str, queue: &str| {
        let spec = BindingSpec { vhost: vhost(), to_queue: true, ..Default::default() };
        Definition::Binding(BindingSpec {
            source: source.into(),
            destination: queue.into(),
            ..spec
        })
    };
    let quorum = none().with("x-queue-type", Value::text("quorum"));
    let expiring = none()
        .with("x-message-ttl", Value::U32(TTL_MS))
        .with("x-dead-letter-exchange", Value::text(""))
        .with("x-dead-letter-routing-key", Value::text("dead"));
    let mut all = vec![
        queue("plain", none()),
        queue("quorum", quorum.with("x-delivery-limit", Value::I32(-1))),
        queue("ranked", none().with("x-max-priority", Value::U32(3))),
        queue("expiring", expiring),
        queue("dead", none()),
        queue("late", none()),
        exchange("fanout", "fanout", none()),
        exchange(
            "delayed",
            "x-delayed-message",
            none().with("x-delayed-type", Value::text("fanout")),
        ),
        binding("fanout", "plain"),
        binding("fanout", "quorum"),
        binding("fanout", "ranked"),
        binding("delayed", "late"),
    ];
    // With a size and no TTL, a key lasts for the whole run.
    let cache = || none().with("x-cache-size", Value::U32(1_000_000));
    let unique = || cache().with("x-message-deduplication", Value::Bool(true));
    if queues.contains(&Queue::Stream) {
        all.push(queue("stream", unique().with("x-queue-type", Value::text("stream"))));
    }
    if queues.contains(&Queue::Unique) {
        let by_id = cache().with("x-deduplication-property", Value::text("message-id"));
        all.extend([
            queue("unique", unique()),
            exchange("unique", "x-message-deduplication", by_id),
            binding("unique", "unique"),
        ]);
    }
    all
}

pub(super) struct Letter {
    pub route: Route,
    pub bytes: u32,
    pub is_transient: bool,
    /// Chooses the priority and the delay.
    pub turn: usize,
    pub repeats: Option<MessageId>,
}

pub(super) fn publish(letter: Letter, amqp: &mut Client, scene: &mut Scene) -> MessageId {
    let Letter { route, bytes, is_transient, turn, repeats } = letter;
    let priority = if matches!(route, Route::Ranked | Route::Fanout) { turn as u8 % 3 } else { 0 };
    let (exchange, key, wait_ms) = match route {
        Route::Fanout => (route.word(), "", 0),
        Route::Delayed => (route.word(), "", DELAYS_MS[turn % DELAYS_MS.len()]),
        Route::Expiring => ("", route.word(), TTL_MS),
        Route::ExchangeOnce => ("unique", "", 0),
        _ => ("", route.queues()[0].word(), 0),
    };
    // A delayed exchange and a quorum queue would store transient messages too, and an exchange would
    // forget their keys.
    let is_transient = is_transient
        && !matches!(route, Route::Delayed | Route::Quorum | Route::Fanout | Route::ExchangeOnce);
    let is_persistent = !is_transient || !Route::COMMON.contains(&route);
    let (session, due_ms) = (scene.session, scene.now_ms + u64::from(wait_ms));
    let sent = Sent { session, route, bytes, priority, is_persistent, due_ms, repeats };
    let id = scene.history.publish(sent);
    let (header, message_id) = match (route, scene.history.key(id)) {
        (Route::Delayed, _) => (Some(("x-delay", wait_ms)), None),
        (Route::ExchangeOnce, key) => (None, key.map(|it| it.to_string())),
        (_, key) => (key.map(|it| ("x-deduplication-header", it)), None),
    };
    let headers = header.map(|(name, value)| OwnedTable::new().with(name, Value::U32(value)));
    let properties = Properties {
        delivery_mode: (!is_transient).then_some(Properties::PERSISTENT),
        message_id: message_id.as_ref().map(String::as_bytes),
        priority: (priority > 0).then_some(priority),
        headers: headers.as_ref().map(OwnedTable::view),
        ..Default::default()
    };
    let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
    let method = BasicPublish { exchange, routing_key, ..Default::default() };
    amqp.publish(CHANNEL, method, &properties.encode(), &body(id, bytes));
    id
}
