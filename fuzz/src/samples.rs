//! Valid conversations, for the fuzzer to mutate.

use leveret_core::client::Credentials;
use leveret_core::wire::*;

use crate::client::Script;

pub fn every_value() -> OwnedTable {
    use Value::*;
    let inner = OwnedTable::new().with("k", Value::text("v"));
    let array: OwnedArray = [U8(1), Table(inner.view())].into_iter().collect();
    let numbers = [I8(-1), U8(1), I16(-2), U16(2), I32(-3), U32(3), I64(-4), F32(0.5), F64(0.25)];
    let simple = [Timestamp(5), Bool(true), Decimal { scale: 1, digits: 6 }, Void];
    let sized = [String(b"s"), Bytes(b"\xFF"), Array(array.view()), Table(inner.view())];
    (b'a'..).map(|key| [key]).zip(numbers.into_iter().chain(simple).chain(sized)).collect()
}

pub fn persistent() -> Properties<'static> {
    Properties { delivery_mode: Some(Properties::PERSISTENT), ..Default::default() }
}

pub fn logins() -> [Script; 2] {
    let guest = Value::text("guest");
    let credentials = OwnedTable::new().with("LOGIN", guest).with("PASSWORD", guest);
    let response = credentials.view().as_bytes().to_vec();
    [Script::login(), Script::login_with(Credentials { mechanism: "AMQPLAIN", response })]
}

/// What a client might do on an open channel. Between them they use each method of a client.
pub fn conversations() -> Vec<Script> {
    let (queue, exchange, consumer_tag, routing_key) = ("q", "x", "c", &b"a.b"[..]);
    let table = every_value();
    let (headers, timestamp) = (Some(table.view()), Some(1));
    let (expiration, user_id) = (Some(&b"100"[..]), Some(&b"guest"[..]));
    let rich = Properties { headers, timestamp, expiration, user_id, ..persistent() };
    let declared = || Script::of(QueueDeclare { queue, durable: true, ..Default::default() });
    let fill = |script: Script| {
        script.publish("", b"q", persistent(), b"small").publish("", b"q", rich, &[b'x'; 200])
    };
    let consume = BasicConsume { queue, consumer_tag, ..Default::default() };
    let get = BasicGet { queue, ..Default::default() };
    let mut scripts = vec![
        fill(declared().then(ConfirmSelect::default()))
            .then(BasicQos { prefetch_count: 1, ..Default::default() })
            .then(consume)
            .then(BasicReject { delivery_tag: 1, requeue: true })
            .then(BasicAck { delivery_tag: 2, multiple: false })
            .then(BasicRecover { requeue: true })
            .then(BasicCancel { consumer_tag, no_wait: false }),
        fill(declared().then(TxSelect {}))
            .then(TxCommit {})
            .then(get)
            .then(BasicNack { delivery_tag: 0, multiple: true, requeue: true })
            .then(TxRollback {})
            .then(BasicRecoverAsync { requeue: true })
            .then(QueuePurge { queue, ..Default::default() })
            .then(QueueDelete { queue, ..Default::default() }),
        fill(Script::of(QueueDeclare { queue, exclusive: true, ..Default::default() })).then(get),
        Script::of(QueueDeclare { auto_delete: true, ..Default::default() })
            .then(BasicConsume { no_ack: true, ..Default::default() })
            .then(ChannelFlow { active: true })
            .then(AccessRequest::default())
            .then(ChannelClose::default())
            .then(ChannelOpen::default())
            .then(ConnectionUpdateSecret::default())
            .then(ConnectionClose::default()),
    ];
    for kind in ["direct", "fanout", "topic", "headers"] {
        let (source, destination, arguments) = ("amq.topic", exchange, table.view());
        let link = ExchangeBind { source, destination, routing_key: b"#.*", ..Default::default() };
        scripts.push(
            declared()
                .then(ExchangeDeclare { exchange, kind, durable: true, ..Default::default() })
                .then(QueueBind { queue, exchange, routing_key, arguments, ..Default::default() })
                .then(link)
                .then(consume)
                .publish(source, routing_key, rich, b"routed")
                .then(QueueUnbind { queue, exchange, routing_key, arguments, ticket: 0 })
                .then(ExchangeUnbind { source, destination, ..Default::default() })
                .publish(exchange, routing_key, persistent(), b"returned")
                .then(ExchangeDelete { exchange, ..Default::default() }),
        );
    }
    scripts.push(stream());
    scripts
}

/// A stream that deduplicates, and a reader with a filter and a stored offset.
fn stream() -> Script {
    let (queue, on) = ("s", Value::Bool(true));
    let of_stream = OwnedTable::new()
        .with("x-queue-type", Value::text("stream"))
        .with("x-max-age", Value::text("1s"))
        .with("x-message-deduplication", on);
    let of_reader = OwnedTable::new()
        .with("x-stream-offset", Value::text("first"))
        .with("x-stream-filter", Value::text("a,b"))
        .with("x-stream-automatic-offset-tracking", on);
    let headers = OwnedTable::new()
        .with("x-stream-filter-value", Value::text("a,b"))
        .with("x-deduplication-header", Value::text("k"));
    let properties = Properties { headers: Some(headers.view()), ..persistent() };
    let arguments = of_stream.view();
    Script::of(QueueDeclare { queue, durable: true, arguments, ..Default::default() })
        .publish("", b"s", properties, b"once")
        .publish("", b"s", properties, b"again")
        .then(BasicQos { prefetch_count: 1, ..Default::default() })
        .then(BasicConsume { queue, arguments: of_reader.view(), ..Default::default() })
}
