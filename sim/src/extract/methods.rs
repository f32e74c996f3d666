//! A client's methods, as the steps that send them.

use leveret_core::wire::{Method, Properties};

use crate::scenario::op::*;
use crate::scenario::{MAX_NAME_BYTES, Table};

/// Text as a field can hold it.
pub(super) fn text(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::from_utf8_lossy(bytes.as_ref()).into_owned();
    text.truncate(text.floor_char_boundary(MAX_NAME_BYTES));
    text
}

/// `None` if no step sends this method on this channel.
pub(super) fn op(method: Method<'_>, channel: u16) -> Option<Op> {
    // Makes a step with the method's fields of the same names, its arguments, and others as given.
    macro_rules! step {
        ($op:ident from $method:ident { $($same:ident),* ; $($field:ident: $value:expr),* }) => {{
            let mut op = $op::default();
            $(op.$same = $method.$same.into();)*
            $(op.$field = $value;)*
            Op::from(op)
        }};
    }
    let args = Table::of_wire;
    let op = match method {
        Method::ConnectionClose(_) => Close {}.into(),
        Method::ConnectionCloseOk(_) => CloseOk {}.into(),
        Method::ConnectionUpdateSecret(_) => UpdateSecret::default().into(),
        Method::ChannelOpen(_) => OpenChannel {}.into(),
        Method::ChannelClose(_) => CloseChannel {}.into(),
        Method::ChannelCloseOk(_) => CloseChannelOk {}.into(),
        Method::ChannelFlow(it) => Flow { off: !it.active }.into(),
        Method::AccessRequest(_) => Access {}.into(),
        Method::ExchangeDeclare(it) => step!(DeclareExchange from it {
            exchange, passive, durable, auto_delete, internal, no_wait;
            kind: Some(it.kind.into()), args: args(it.arguments)
        }),
        Method::ExchangeDelete(it) => {
            step!(DeleteExchange from it { exchange, if_unused, no_wait; })
        }
        Method::ExchangeBind(it) => step!(BindExchange from it {
            source, destination, no_wait; key: text(it.routing_key), args: args(it.arguments)
        }),
        Method::ExchangeUnbind(it) => step!(UnbindExchange from it {
            source, destination, no_wait; key: text(it.routing_key), args: args(it.arguments)
        }),
        Method::QueueDeclare(it) => step!(DeclareQueue from it {
            queue, passive, durable, exclusive, auto_delete, no_wait; args: args(it.arguments)
        }),
        Method::QueueBind(it) => step!(BindQueue from it {
            queue, exchange, no_wait; key: text(it.routing_key), args: args(it.arguments)
        }),
        Method::QueueUnbind(it) => step!(UnbindQueue from it {
            queue, exchange; key: text(it.routing_key), args: args(it.arguments)
        }),
        Method::QueuePurge(it) => step!(Purge from it { queue, no_wait; }),
        Method::QueueDelete(it) => {
            step!(DeleteQueue from it { queue, if_unused, if_empty, no_wait; })
        }
        Method::BasicQos(it) => {
            Qos { count: it.prefetch_count, size: it.prefetch_size, global: it.global }.into()
        }
        Method::BasicConsume(it) => step!(Consume from it {
            queue, no_ack, exclusive, no_wait; tag: it.consumer_tag.into(), args: args(it.arguments)
        }),
        Method::BasicCancel(it) => {
            step!(Cancel from it { no_wait; tag: Some(it.consumer_tag.into()) })
        }
        Method::BasicPublish(it) => step!(Publish from it {
            mandatory, immediate; exchange: text(it.exchange), key: text(it.routing_key)
        }),
        Method::BasicGet(it) => step!(Get from it { queue, no_ack; }),
        Method::BasicAck(it) => step!(Ack from it { multiple; tag: Some(it.delivery_tag) }),
        Method::BasicNack(it) => {
            step!(Nack from it { multiple, requeue; tag: Some(it.delivery_tag) })
        }
        Method::BasicReject(it) => step!(Reject from it { requeue; tag: Some(it.delivery_tag) }),
        Method::BasicRecover(it) => Recover { no_requeue: !it.requeue, no_wait: false }.into(),
        Method::BasicRecoverAsync(it) => Recover { no_requeue: !it.requeue, no_wait: true }.into(),
        Method::ConfirmSelect(it) => SelectConfirms { no_wait: it.no_wait }.into(),
        Method::TxSelect(_) => SelectTx {}.into(),
        Method::TxCommit(_) => Commit {}.into(),
        Method::TxRollback(_) => Rollback {}.into(),
        _ => return None,
    };
    ((op.scope() == Scope::Client) == (channel == 0)).then_some(op)
}

pub(super) fn add_properties(op: &mut Publish, it: Properties<'_>) {
    op.persistent = it.delivery_mode == Some(Properties::PERSISTENT);
    op.delivery_mode = it.delivery_mode.filter(|_| !op.persistent);
    (op.priority, op.timestamp) = (it.priority, it.timestamp);
    op.headers = it.headers.map(Table::of_wire);
    op.no_id = it.message_id.is_none();
    for (field, bytes) in [
        (&mut op.id, it.message_id),
        (&mut op.correlation_id, it.correlation_id),
        (&mut op.content_type, it.content_type),
        (&mut op.content_encoding, it.content_encoding),
        (&mut op.reply_to, it.reply_to),
        (&mut op.expiration, it.expiration),
        (&mut op.message_type, it.kind),
        (&mut op.user_id, it.user_id),
        (&mut op.app_id, it.app_id),
        (&mut op.cluster_id, it.cluster_id),
    ] {
        *field = bytes.map(text);
    }
}
