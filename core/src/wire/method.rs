//! Every method, declared once. The table at the bottom yields the types, decoder and encoder.

use alloc::vec::Vec;
use core::fmt;

use super::field::{DecodeError, Field, LongBytes, Reader};
use super::show::Show;
use super::{FrameKind, Table, write_frame};

/// A method's class and index, as a close reports them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MethodId {
    pub class: u16,
    pub method: u16,
}

impl MethodId {
    /// The id at the start of a method frame's payload, or zeros if it is too short.
    pub fn of_payload(payload: &[u8]) -> Self {
        Self::decode(&mut Reader::new(payload)).unwrap_or_default()
    }

    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { class: reader.read()?, method: reader.read()? })
    }
}

/// An entry is `class method "name" Type { fields [bits] fields }`. The bits share one octet.
macro_rules! methods {
    ($($class:literal $index:literal $name:literal $method:ident $(<$life:lifetime>)? {
        $($field:ident: $kind:ty),* $([$($bit:ident),+] $($late:ident: $late_kind:ty),*)?
    })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Method<'a> {
            $($method($method $(<$life>)?),)*
        }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame.
            #[inline]
            pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
                let id = MethodId::decode(&mut Reader::new(payload))?;
                match (id.class, id.method) {
                    $(($class, $index) => $method::decode(payload).map(Self::$method),)*
                    (class, method) => Err(DecodeError::UnknownMethod(class, method)),
                }
            }

            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$method(_) => $method::ID,)*
                }
            }

            /// The name in the specification, such as `basic.publish`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$method(_) => $name,)*
                }
            }

            /// Appends the whole frame.
            pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
                match self {
                    $(Self::$method(method) => method.write(out, channel),)*
                }
            }
        }

        /// The name, and the fields that are not empty, zero or false.
        impl fmt::Display for Method<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())?;
                match self {
                    $(Self::$method($method { $($field,)* $($($bit,)+ $($late,)*)? }) => {
                        $($field.show(stringify!($field), f)?;)*
                        $($($bit.show(stringify!($bit), f)?;)+ $($late.show(stringify!($late), f)?;)*)?
                    })*
                }
                Ok(())
            }
        }

        $(
            #[doc = concat!("`", $name, "`")]
            #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
            pub struct $method $(<$life>)? {
                $(pub $field: $kind,)*
                $($(pub $bit: bool,)+ $(pub $late: $late_kind,)*)?
            }

            impl $(<$life>)? $method $(<$life>)? {
                pub const ID: MethodId = MethodId { class: $class, method: $index };

                /// Decodes a payload that starts with this method's id.
                #[inline]
                pub(crate) fn decode(payload: &$($life)? [u8]) -> Result<Self, DecodeError> {
                    let mut reader = Reader::new(payload);
                    MethodId::decode(&mut reader)?;
                    $(let $field = reader.read()?;)*
                    $(
                        let octet: u8 = reader.read()?;
                        let [$($bit),+] = core::array::from_fn(|n| octet >> n & 1 == 1);
                        $(let $late = reader.read()?;)*
                    )?
                    reader.finish()?;
                    Ok(Self { $($field,)* $($($bit,)+ $($late,)*)? })
                }

                /// Appends the whole frame.
                #[inline]
                pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
                    write_frame(out, FrameKind::Method, channel, |out| {
                        Self::ID.class.encode(out);
                        Self::ID.method.encode(out);
                        $(self.$field.encode(out);)*
                        $(
                            let bits = [$(self.$bit),+];
                            out.push(bits.iter().rfold(0, |octet, &bit| octet << 1 | u8::from(bit)));
                            $(self.$late.encode(out);)*
                        )?
                    });
                }
            }

            impl<'a> From<$method $(<$life>)?> for Method<'a> {
                fn from(method: $method $(<$life>)?) -> Self {
                    Self::$method(method)
                }
            }
        )*
    };
}

methods! {
    10 10 "connection.start" ConnectionStart<'a> {
        version_major: u8, version_minor: u8, server_properties: Table<'a>,
        mechanisms: LongBytes<'a>, locales: LongBytes<'a>
    }
    10 11 "connection.start-ok" ConnectionStartOk<'a> {
        client_properties: Table<'a>, mechanism: &'a str, response: LongBytes<'a>, locale: &'a str
    }
    10 20 "connection.secure" ConnectionSecure<'a> { challenge: LongBytes<'a> }
    10 21 "connection.secure-ok" ConnectionSecureOk<'a> { response: LongBytes<'a> }
    10 30 "connection.tune" ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 31 "connection.tune-ok" ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 40 "connection.open" ConnectionOpen<'a> { vhost: &'a str, capabilities: &'a [u8] [insist] }
    10 41 "connection.open-ok" ConnectionOpenOk<'a> { known_hosts: &'a [u8] }
    10 50 "connection.close" ConnectionClose<'a> {
        code: u16, text: &'a [u8], class: u16, method: u16
    }
    10 51 "connection.close-ok" ConnectionCloseOk {}
    10 60 "connection.blocked" ConnectionBlocked<'a> { reason: &'a str }
    10 61 "connection.unblocked" ConnectionUnblocked {}
    10 70 "connection.update-secret" ConnectionUpdateSecret<'a> {
        secret: LongBytes<'a>, reason: &'a [u8]
    }
    10 71 "connection.update-secret-ok" ConnectionUpdateSecretOk {}

    20 10 "channel.open" ChannelOpen<'a> { out_of_band: &'a [u8] }
    20 11 "channel.open-ok" ChannelOpenOk<'a> { channel_id: LongBytes<'a> }
    20 20 "channel.flow" ChannelFlow { [active] }
    20 21 "channel.flow-ok" ChannelFlowOk { [active] }
    20 40 "channel.close" ChannelClose<'a> { code: u16, text: &'a [u8], class: u16, method: u16 }
    20 41 "channel.close-ok" ChannelCloseOk {}

    30 10 "access.request" AccessRequest<'a> {
        realm: &'a [u8] [exclusive, passive, active, write, read]
    }
    30 11 "access.request-ok" AccessRequestOk { ticket: u16 }

    40 10 "exchange.declare" ExchangeDeclare<'a> {
        ticket: u16, exchange: &'a str, kind: &'a str
        [passive, durable, auto_delete, internal, no_wait] arguments: Table<'a>
    }
    40 11 "exchange.declare-ok" ExchangeDeclareOk {}
    40 20 "exchange.delete" ExchangeDelete<'a> {
        ticket: u16, exchange: &'a str [if_unused, no_wait]
    }
    40 21 "exchange.delete-ok" ExchangeDeleteOk {}
    40 30 "exchange.bind" ExchangeBind<'a> {
        ticket: u16, destination: &'a str, source: &'a str, routing_key: &'a [u8]
        [no_wait] arguments: Table<'a>
    }
    40 31 "exchange.bind-ok" ExchangeBindOk {}
    40 40 "exchange.unbind" ExchangeUnbind<'a> {
        ticket: u16, destination: &'a str, source: &'a str, routing_key: &'a [u8]
        [no_wait] arguments: Table<'a>
    }
    40 51 "exchange.unbind-ok" ExchangeUnbindOk {}

    50 10 "queue.declare" QueueDeclare<'a> {
        ticket: u16, queue: &'a str
        [passive, durable, exclusive, auto_delete, no_wait] arguments: Table<'a>
    }
    50 11 "queue.declare-ok" QueueDeclareOk<'a> {
        queue: &'a str, message_count: u32, consumer_count: u32
    }
    50 20 "queue.bind" QueueBind<'a> {
        ticket: u16, queue: &'a str, exchange: &'a str, routing_key: &'a [u8]
        [no_wait] arguments: Table<'a>
    }
    50 21 "queue.bind-ok" QueueBindOk {}
    50 30 "queue.purge" QueuePurge<'a> { ticket: u16, queue: &'a str [no_wait] }
    50 31 "queue.purge-ok" QueuePurgeOk { message_count: u32 }
    50 40 "queue.delete" QueueDelete<'a> {
        ticket: u16, queue: &'a str [if_unused, if_empty, no_wait]
    }
    50 41 "queue.delete-ok" QueueDeleteOk { message_count: u32 }
    50 50 "queue.unbind" QueueUnbind<'a> {
        ticket: u16, queue: &'a str, exchange: &'a str, routing_key: &'a [u8], arguments: Table<'a>
    }
    50 51 "queue.unbind-ok" QueueUnbindOk {}

    60 10 "basic.qos" BasicQos { prefetch_size: u32, prefetch_count: u16 [global] }
    60 11 "basic.qos-ok" BasicQosOk {}
    60 20 "basic.consume" BasicConsume<'a> {
        ticket: u16, queue: &'a str, consumer_tag: &'a str
        [no_local, no_ack, exclusive, no_wait] arguments: Table<'a>
    }
    60 21 "basic.consume-ok" BasicConsumeOk<'a> { consumer_tag: &'a str }
    60 30 "basic.cancel" BasicCancel<'a> { consumer_tag: &'a str [no_wait] }
    60 31 "basic.cancel-ok" BasicCancelOk<'a> { consumer_tag: &'a str }
    60 40 "basic.publish" BasicPublish<'a> {
        ticket: u16, exchange: &'a [u8], routing_key: &'a [u8] [mandatory, immediate]
    }
    60 50 "basic.return" BasicReturn<'a> {
        code: u16, text: &'a [u8], exchange: &'a [u8], routing_key: &'a [u8]
    }
    60 60 "basic.deliver" BasicDeliver<'a> {
        consumer_tag: &'a str, delivery_tag: u64
        [redelivered] exchange: &'a [u8], routing_key: &'a [u8]
    }
    60 70 "basic.get" BasicGet<'a> { ticket: u16, queue: &'a str [no_ack] }
    60 71 "basic.get-ok" BasicGetOk<'a> {
        delivery_tag: u64
        [redelivered] exchange: &'a [u8], routing_key: &'a [u8], message_count: u32
    }
    60 72 "basic.get-empty" BasicGetEmpty<'a> { cluster_id: &'a [u8] }
    60 80 "basic.ack" BasicAck { delivery_tag: u64 [multiple] }
    60 90 "basic.reject" BasicReject { delivery_tag: u64 [requeue] }
    60 100 "basic.recover-async" BasicRecoverAsync { [requeue] }
    60 110 "basic.recover" BasicRecover { [requeue] }
    60 111 "basic.recover-ok" BasicRecoverOk {}
    60 120 "basic.nack" BasicNack { delivery_tag: u64 [multiple, requeue] }

    85 10 "confirm.select" ConfirmSelect { [no_wait] }
    85 11 "confirm.select-ok" ConfirmSelectOk {}

    90 10 "tx.select" TxSelect {}
    90 11 "tx.select-ok" TxSelectOk {}
    90 20 "tx.commit" TxCommit {}
    90 21 "tx.commit-ok" TxCommitOk {}
    90 30 "tx.rollback" TxRollback {}
    90 31 "tx.rollback-ok" TxRollbackOk {}
}
