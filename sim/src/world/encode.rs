//! Turns the steps that need no memory of earlier ones into frames.

use leveret_core::wire::*;

use super::context::Context;
use crate::scenario::Op;
use crate::scenario::op::{BlunderKind, Consume, Publish};

/// `no-wait` is dropped when the broker picks the tag, since nobody would learn it.
pub(super) fn waits_for_tag(consume: &Consume) -> bool {
    !consume.no_wait || consume.tag.is_empty()
}

pub(super) fn request(op: &Op, context: &mut Context<'_>) {
    let Context { number, names, out } = context;
    // Sends an AMQP method, with the step's fields of the same names, and others as given.
    macro_rules! send {
        ($method:ident from $step:ident { $($same:ident),* ; $($field:ident: $value:expr),* }) => {
            $method { $($same: $step.$same,)* $($field: $value,)* }.write(out, *number)
        };
    }
    match op {
        Op::DeclareExchange(op) => send!(ExchangeDeclare from op {
            passive, durable, auto_delete, internal, no_wait;
            ticket: 0, exchange: &op.exchange, kind: op.kind.as_deref().unwrap_or("direct"),
            arguments: op.args.encode().view()
        }),
        Op::DeleteExchange(op) => {
            send!(ExchangeDelete from op { if_unused, no_wait; ticket: 0, exchange: &op.exchange });
        }
        Op::BindExchange(op) => send!(ExchangeBind from op {
            no_wait; ticket: 0, destination: &op.destination, source: &op.source,
            routing_key: names.resolve(&op.key).as_bytes(), arguments: op.args.encode().view()
        }),
        Op::UnbindExchange(op) => send!(ExchangeUnbind from op {
            no_wait; ticket: 0, destination: &op.destination, source: &op.source,
            routing_key: names.resolve(&op.key).as_bytes(), arguments: op.args.encode().view()
        }),
        Op::DeclareQueue(op) => send!(QueueDeclare from op {
            passive, durable, exclusive, auto_delete;
            ticket: 0, queue: names.resolve(&op.queue), no_wait: op.no_wait && !op.queue.is_empty(),
            arguments: op.args.encode().view()
        }),
        Op::BindQueue(op) => send!(QueueBind from op {
            no_wait; ticket: 0, queue: names.resolve(&op.queue), exchange: &op.exchange,
            routing_key: names.resolve(&op.key).as_bytes(), arguments: op.args.encode().view()
        }),
        Op::UnbindQueue(op) => send!(QueueUnbind from op {
            ; ticket: 0, queue: names.resolve(&op.queue), exchange: &op.exchange,
            routing_key: names.resolve(&op.key).as_bytes(), arguments: op.args.encode().view()
        }),
        Op::Purge(op) => {
            send!(QueuePurge from op { no_wait; ticket: 0, queue: names.resolve(&op.queue) });
        }
        Op::DeleteQueue(op) => send!(QueueDelete from op {
            if_unused, if_empty, no_wait; ticket: 0, queue: names.resolve(&op.queue)
        }),
        Op::Qos(op) => {
            send!(BasicQos from op { global; prefetch_size: op.size, prefetch_count: op.count });
        }
        Op::Consume(op) => send!(BasicConsume from op {
            no_ack, exclusive; ticket: 0, queue: names.resolve(&op.queue), consumer_tag: &op.tag,
            no_local: false, no_wait: !waits_for_tag(op), arguments: op.args.encode().view()
        }),
        Op::Get(op) => {
            send!(BasicGet from op { no_ack; ticket: 0, queue: names.resolve(&op.queue) })
        }
        Op::Recover(op) if op.no_wait => {
            context.send(BasicRecoverAsync { requeue: !op.no_requeue })
        }
        Op::Recover(op) => context.send(BasicRecover { requeue: !op.no_requeue }),
        Op::SelectConfirms(op) => context.send(ConfirmSelect { no_wait: op.no_wait }),
        Op::SelectTx(_) => context.send(TxSelect {}),
        Op::Commit(_) => context.send(TxCommit {}),
        Op::Rollback(_) => context.send(TxRollback {}),
        Op::Flow(op) => context.send(ChannelFlow { active: !op.off }),
        Op::Access(_) => context.send(AccessRequest::default()),
        Op::CloseChannel(_) => context.send(ChannelClose { code: 200, ..Default::default() }),
        Op::Blunder(op) => blunder(op.kind, context),
        _ => unreachable!("{} is not a plain request", op.word()),
    }
}

/// Writes the messages of a step, and returns any last frame that it keeps back.
///
/// Unless the step says otherwise, each has a `message-id` and a body that no other in the run has.
pub(super) fn publish(op: &Publish, frame_max: usize, context: &mut Context<'_>) -> Vec<u8> {
    let Context { number, names, out } = context;
    let mut headers = op.headers.as_ref().map(|headers| headers.encode());
    if op.republish {
        headers = Some(names.with_last_headers(headers.unwrap_or_default()));
    }
    let chunk = (op.chunk.unwrap_or(u32::MAX) as usize).clamp(1, frame_max - FRAME_OVERHEAD_BYTES);
    let mut last_frame = out.len();
    for _ in 0..op.count.unwrap_or(1) {
        let serial = names.next_message();
        let id = op.id.clone().unwrap_or_else(|| format!("m{serial}"));
        let text = |own, usual| described(op, own, usual);
        let properties = Properties {
            content_type: text(&op.content_type, "text/plain"),
            content_encoding: text(&op.content_encoding, "utf-8"),
            kind: text(&op.message_type, "job"),
            app_id: text(&op.app_id, "sim"),
            cluster_id: text(&op.cluster_id, ""),
            correlation_id: text(&op.correlation_id, id.trim_start_matches('m')),
            timestamp: op.timestamp.or(op.described.then_some(serial)),
            message_id: (!op.no_id).then_some(id.as_bytes()),
            headers: headers.as_ref().map(OwnedTable::view),
            delivery_mode: op.persistent.then_some(Properties::PERSISTENT).or(op.delivery_mode),
            priority: op.priority,
            expiration: op.expiration.as_deref().map(str::as_bytes),
            user_id: op.user_id.as_deref().map(str::as_bytes),
            reply_to: op.reply_to.as_deref().map(|it| names.resolve_alias(it).as_bytes()),
        };
        let (exchange, routing_key) = (op.exchange.as_bytes(), names.resolve(&op.key).as_bytes());
        let (mandatory, immediate) = (op.mandatory, op.immediate);
        BasicPublish { ticket: 0, exchange, routing_key, mandatory, immediate }.write(out, *number);
        last_frame = out.len();
        ContentHeader::basic(op.size.into(), &properties.encode()).write(out, *number);
        for part in body(&id, op.size).chunks(chunk) {
            last_frame = out.len();
            write_frame(out, FrameKind::Body, *number, |out| out.extend_from_slice(part));
        }
    }
    if op.unfinished { out.split_off(last_frame) } else { Vec::new() }
}

fn described<'a>(op: &Publish, own: &'a Option<String>, usual: &'a str) -> Option<&'a [u8]> {
    own.as_deref().or(op.described.then_some(usual)).map(str::as_bytes)
}

/// The message's id, over and over.
pub(super) fn body(id: &str, size: u32) -> Vec<u8> {
    let unit = if id.is_empty() { "m" } else { id }.as_bytes();
    let mut body = unit.repeat((size as usize).div_ceil(unit.len()));
    body.truncate(size as usize);
    body
}

fn blunder(kind: BlunderKind, context: &mut Context<'_>) {
    let number = context.number;
    let raw = |out: &mut Vec<u8>, kind, payload: &[u8]| {
        write_frame(out, kind, number, |out| out.extend_from_slice(payload));
    };
    let header = ContentHeader::basic(1, &[0, 0]);
    match kind {
        BlunderKind::StrayHeader => header.write(context.out, number),
        BlunderKind::StrayBody => raw(context.out, FrameKind::Body, b"x"),
        BlunderKind::NoContent => context.send(BasicPublish::default()),
        BlunderKind::LongBody => {
            context.send(BasicPublish::default());
            header.write(context.out, number);
            raw(context.out, FrameKind::Body, b"xx");
        }
        BlunderKind::Heartbeat => raw(context.out, FrameKind::Heartbeat, b""),
        BlunderKind::OpenTwice => context.send(ChannelOpen::default()),
        BlunderKind::Unopened => BasicQos::default().write(context.out, number ^ 0x400),
        BlunderKind::StrayCloseOk => ChannelCloseOk {}.write(context.out, number ^ 0x400),
        BlunderKind::ServerMethod => context.send(BasicQosOk {}),
        BlunderKind::Truncated => raw(context.out, FrameKind::Method, &[0, 50, 0, 10, 0]),
        BlunderKind::WrongClass => {
            context.send(BasicPublish::default());
            ContentHeader { class: 50, ..header }.write(context.out, number);
        }
        BlunderKind::BadProperties => {
            context.send(BasicPublish::default());
            ContentHeader::basic(1, &[0x80, 0]).write(context.out, number);
        }
        BlunderKind::ChannelZero => BasicQos::default().write(context.out, 0),
        BlunderKind::ConnectionMethod => context.send(ConnectionTuneOk::default()),
        BlunderKind::UnknownMethod => raw(context.out, FrameKind::Method, &[0, 50, 0, 99]),
        // A purge of the queue whose name is the byte 255.
        BlunderKind::NotText => {
            raw(context.out, FrameKind::Method, &[0, 50, 0, 30, 0, 0, 1, 255, 0])
        }
    }
}
