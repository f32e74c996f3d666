//! Turns the payloads of format 1 into those of the current format.
//!
//! Format 1 names nothing: numbers are LEB128, a sequence follows its length, a variant follows its
//! number, and fields come in order. The tables here supply the names. They describe files that
//! exist, so they never change.

use alloc::vec::Vec;

use minicbor::Encoder;

use self::Shape::{
    Bool, Bytes, Fields, List, Number, Optional, Pair, Signed, Text, Unit, Variants,
};

#[derive(Clone, Copy)]
enum Shape {
    Unit,
    Bool,
    Number,
    Signed,
    Bytes,
    Text,
    List(&'static Shape),
    Optional(&'static Shape),
    Pair(&'static Shape, &'static Shape),
    Fields(&'static [(&'static str, Shape)]),
    /// In the order of their numbers.
    Variants(&'static [(&'static str, Shape)]),
}

/// A name without a shape is text among fields, and has no content among variants.
macro_rules! fields {
    ($($name:ident $(: $shape:expr)?),* $(,)?) => {
        Fields(&[$((stringify!($name), [$($shape,)? Text][0])),*])
    };
}

macro_rules! variants {
    ($($name:ident $(: $shape:expr)?),* $(,)?) => {
        Variants(&[$((stringify!($name), [$($shape,)? Unit][0])),*])
    };
}

const HEADER: Shape = fields! { build, seed: Bytes, config: CONFIG };
const CONFIG: Shape = fields! {
    vhosts: List(&Text), users: List(&USER), loopback_users: List(&Text), reported_version,
    channel_max: Number, frame_max_bytes: Number, heartbeat_s: Number, max_message_bytes: Number,
    max_consumers_per_channel: Number, max_queues: Number, max_exchanges: Number,
    max_bindings: Number, handshake_timeout_ms: Number, close_timeout_ms: Number,
    output_high_water_bytes: Number, unread_replies_bytes: Number, page_bytes: Number,
    slice_messages: Number, memory_limit_bytes: Number, reservation_timeout_ms: Number,
    consumer_timeout_ms: Optional(&Number), storage: Optional(&STORAGE), test_controls: Bool,
    chaos: Optional(&fields! { seed: Number, one_in: List(&Pair(&FAULT, &Number)) }),
};
const STORAGE: Shape = fields! {
    mode: variants! { Serve, Check, Repair }, free_limit_bytes: Number, journal_bytes: Number,
    page_file_bytes: Number, page_out_bytes: Number, flush_delay_ms: Number,
    checkpoint_delay_ms: Number,
};
const FAULT: Shape = variants! {
    DropBeforePublish, DropBeforeConfirm, DropAfterConfirm, Redeliver, Nack, DelayConfirm, Block,
    CancelConsumer, Crash,
};

const ENTRY: Shape = variants! {
    Input: fields! { now: fields! { monotonic_ms: Number, wall_ms: Number }, input: INPUT },
    Digest: Number,
    End: variants! { Stopped, Panic, SizeLimit, SlowDisk },
};
const INPUT: Shape = variants! {
    Opened: fields! { connection: Number, peer },
    Received: fields! { connection: Number, bytes: Bytes },
    Written: fields! { connection: Number, count: Number },
    Lost: fields! { connection: Number },
    PasswordChecked: fields! { connection: Number, valid: Bool },
    Identified: fields! { connection: Number, user },
    Manage: fields! { id: Number, actor: variants! { Host, User: Text }, request: REQUEST },
    Disk: fields! { id: Number, reply: DISK_REPLY },
    Tick,
    Shutdown,
};
const DISK_REPLY: Shape = variants! {
    Done, Files: List(&Pair(&Text, &Number)), FreeBytes: Number, Data: Bytes, Full, Failed: Text,
};

const REQUEST: Shape = variants! {
    WhoAmI,
    Overview,
    Settings: fields! {
        kind: variants! { Vhost, User, Permission, TopicPermission, Limit, Policy, Parameter },
        vhost: Optional(&Text),
    },
    Exchanges: SCOPE,
    Queues: SCOPE,
    Bindings: SCOPE,
    Connections: SCOPE,
    Consumers: SCOPE,
    Export: fields! { vhost: Optional(&Text) },
    Diagnose: fields! { vhost, queue },
    Trace: fields! { vhost, exchange, routing_key: Bytes, headers: Bytes },
    Incidents: fields! { vhost: Optional(&Text) },
    Put: DEFINITION,
    Import: List(&DEFINITION),
    DeleteSetting: SETTING_KEY,
    DeleteExchange: fields! { vhost, name, if_unused: Bool },
    DeleteQueue: fields! { vhost, name, if_unused: Bool, if_empty: Bool },
    Unbind: BINDING,
    Purge: fields! { vhost, queue },
    CloseConnection: fields! { connection: Number, reason },
    Publish: fields! { vhost, exchange, routing_key: Bytes, properties: Bytes, body: Bytes },
    Get: fields! {
        vhost, queue, count: Number, then: variants! { Ack, Reject, Requeue }, max_body_bytes: Number,
    },
    Browse: fields! { vhost, queue, skip: Number, count: Number, max_body_bytes: Number },
    BrowseDelayed: fields! { vhost, exchange, skip: Number, count: Number, max_body_bytes: Number },
    Move: fields! { vhost, queue, to: variants! { Queue: Text, Origin }, count: Number },
    Test: variants! {
        AdvanceClock: fields! { by_ms: Number },
        Reset: fields! { definitions: List(&DEFINITION) },
        AwaitDepth: fields! { vhost, queue, depth: Number, timeout_ms: Number },
        Inject: fields! { fault: FAULT, queue: Optional(&Text) },
    },
};
const SCOPE: Shape = fields! { vhost: Optional(&Text), name: Optional(&Text) };

const DEFINITION: Shape = variants! {
    Setting: SETTING,
    Exchange: fields! {
        vhost, name, kind, durable: Bool, auto_delete: Bool, internal: Bool, arguments: Bytes,
    },
    Queue: fields! { vhost, name, durable: Bool, auto_delete: Bool, arguments: Bytes },
    Binding: BINDING,
};
const BINDING: Shape =
    fields! { vhost, source, destination, to_queue: Bool, routing_key: Bytes, arguments: Bytes };
const SETTING: Shape = variants! {
    Vhost: fields! { name, description, tags: List(&Text), default_queue_type: Optional(&Text) },
    User: USER,
    Permission: fields! { user, vhost, configure, write, read },
    TopicPermission: fields! { user, vhost, exchange, write, read },
    Limit: fields! { kind: LIMIT_KIND, owner, value: Signed },
    Policy: fields! {
        vhost, name, is_operator: Bool, pattern, apply_to, priority: Signed, definition: Bytes,
    },
    Parameter: fields! { vhost, component, name, value: Bytes },
};
const USER: Shape =
    fields! { name, password: Optional(&fields! { algorithm, bytes: Bytes }), tags: List(&Text) };
const LIMIT_KIND: Shape =
    variants! { VhostConnections, VhostQueues, UserConnections, UserChannels };
const SETTING_KEY: Shape = variants! {
    Vhost: fields! { name },
    User: fields! { name },
    Permission: fields! { user, vhost },
    TopicPermission: fields! { user, vhost, exchange },
    Limit: fields! { kind: LIMIT_KIND, owner },
    Policy: fields! { vhost, is_operator: Bool, name },
    Parameter: fields! { vhost, component, name },
};

pub(super) fn upgrade(payload: &[u8], is_header: bool) -> Option<Vec<u8>> {
    let mut converter = Converter { rest: payload, out: Encoder::new(Vec::new()) };
    while !converter.rest.is_empty() {
        converter.convert(if is_header { HEADER } else { ENTRY })?;
    }
    Some(converter.out.into_writer())
}

struct Converter<'a> {
    rest: &'a [u8],
    out: Encoder<Vec<u8>>,
}

impl Converter<'_> {
    fn convert(&mut self, shape: Shape) -> Option<()> {
        let Self { rest, out } = self;
        match shape {
            Unit => {}
            Bool => _ = out.bool(number(rest)? != 0).ok()?,
            Number => _ = out.u64(number(rest)?).ok()?,
            Signed => _ = out.i64(number(rest)?.cast_signed()).ok()?,
            Bytes => _ = out.bytes(bytes(rest)?).ok()?,
            Text => _ = out.str(str::from_utf8(bytes(rest)?).ok()?).ok()?,
            List(item) => {
                let len = number(rest)?;
                out.array(len).ok()?;
                (0..len).try_for_each(|_| self.convert(*item))?;
            }
            Optional(value) => match number(rest)? {
                0 => _ = out.null().ok()?,
                _ => self.convert(*value)?,
            },
            Pair(first, second) => {
                out.array(2).ok()?;
                self.convert(*first)?;
                self.convert(*second)?;
            }
            Fields(fields) => {
                out.map(fields.len() as u64).ok()?;
                for &(name, shape) in fields {
                    self.out.str(name).ok()?;
                    self.convert(shape)?;
                }
            }
            Variants(variants) => {
                let &(name, content) = variants.get(usize::from(*rest.split_off_first()?))?;
                if !matches!(content, Unit) {
                    out.map(1).ok()?;
                }
                out.str(name).ok()?;
                self.convert(content)?;
            }
        }
        Some(())
    }
}

fn number(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(number(rest)?).ok()?;
    rest.split_off(..len)
}
