//! The layout of all that a host can tell the core.
//!
//! A new variant takes the next number. Any other change needs a new [`VERSION`](super::VERSION).

use alloc::vec::Vec;

use super::codec::{Codec, Reader, conversions, enums, structs};
use super::{Ending, Entry, Header};
use crate::manage::*;
use crate::{Config, ConnectionId, DiskReply, Input, Now, RequestId, StartMode, StorageConfig};

conversions! {
    ConnectionId as u64: |it| it.0, Some(Self(it));
    RequestId as u64: |it| it.0, Some(Self(it));
}

structs! {
    Header { build, seed, config }
    Now { monotonic_ms, wall_ms }
    Config {
        vhosts, users, loopback_users, reported_version, channel_max, frame_max_bytes, heartbeat_s,
        max_message_bytes, max_consumers_per_channel, max_queues, max_exchanges, max_bindings,
        handshake_timeout_ms, close_timeout_ms, output_high_water_bytes, unread_replies_bytes,
        page_bytes, slice_messages, memory_limit_bytes, reservation_timeout_ms,
        consumer_timeout_ms, storage, test_controls, chaos,
    }
    StorageConfig {
        mode, free_limit_bytes, journal_bytes, page_file_bytes, page_out_bytes, flush_delay_ms,
        checkpoint_delay_ms,
    }
    ChaosConfig { seed, one_in }

    Scope { vhost, name }
    VhostSpec { name, description, tags, default_queue_type }
    UserSpec { name, password, tags }
    PasswordHash { algorithm, bytes }
    PermissionSpec { user, vhost, configure, write, read }
    TopicPermissionSpec { user, vhost, exchange, write, read }
    LimitSpec { kind, owner, value }
    PolicySpec { vhost, name, is_operator, pattern, apply_to, priority, definition }
    ParameterSpec { vhost, component, name, value }
    ExchangeSpec { vhost, name, kind, durable, auto_delete, internal, arguments }
    QueueSpec { vhost, name, durable, auto_delete, arguments }
    BindingSpec { vhost, source, destination, to_queue, routing_key, arguments }
}

enums! {
    Entry<'a> { 0 Input { now, input }, 1 Digest(it), 2 End(it) }
    Ending { 0 Stopped, 1 Panic, 2 SizeLimit, 3 SlowDisk }
    StartMode { 0 Serve, 1 Check, 2 Repair }
    Input<'a> {
        0 Opened { connection, peer },
        // The recorder blanks passwords in place, and counts on the bytes coming last.
        1 Received { connection, bytes },
        2 Written { connection, count },
        3 Lost { connection },
        4 PasswordChecked { connection, valid },
        5 Identified { connection, user },
        6 Manage { id, actor, request },
        7 Disk { id, reply },
        8 Tick,
        9 Shutdown,
    }
    DiskReply { 0 Done, 1 Files(it), 2 FreeBytes(it), 3 Data(it), 4 Full, 5 Failed(it) }

    Actor { 0 Host, 1 User(it) }
    Request {
        0 WhoAmI,
        1 Overview,
        2 Settings { kind, vhost },
        3 Exchanges(it),
        4 Queues(it),
        5 Bindings(it),
        6 Connections(it),
        7 Consumers(it),
        8 Export { vhost },
        9 Diagnose { vhost, queue },
        10 Trace { vhost, exchange, routing_key, headers },
        11 Incidents { vhost },
        12 Put(it),
        13 Import(it),
        14 DeleteSetting(it),
        15 DeleteExchange { vhost, name, if_unused },
        16 DeleteQueue { vhost, name, if_unused, if_empty },
        17 Unbind(it),
        18 Purge { vhost, queue },
        19 CloseConnection { connection, reason },
        20 Publish { vhost, exchange, routing_key, properties, body },
        21 Get { vhost, queue, count, then, max_body_bytes },
        22 Browse { vhost, queue, skip, count, max_body_bytes },
        23 BrowseDelayed { vhost, exchange, skip, count, max_body_bytes },
        24 Move { vhost, queue, to, count },
        25 Test(it),
    }
    TestControl {
        0 AdvanceClock { by_ms },
        1 Reset { definitions },
        2 AwaitDepth { vhost, queue, depth, timeout_ms },
        3 Inject { fault, queue },
    }
    Fault {
        0 DropBeforePublish, 1 DropBeforeConfirm, 2 DropAfterConfirm, 3 Redeliver, 4 Nack,
        5 DelayConfirm, 6 Block, 7 CancelConsumer, 8 Crash,
    }
    Settlement { 0 Ack, 1 Reject, 2 Requeue }
    MoveTarget { 0 Queue(it), 1 Origin }
    Definition { 0 Setting(it), 1 Exchange(it), 2 Queue(it), 3 Binding(it) }
    Setting {
        0 Vhost(it), 1 User(it), 2 Permission(it), 3 TopicPermission(it), 4 Limit(it), 5 Policy(it),
        6 Parameter(it),
    }
    SettingKind { 0 Vhost, 1 User, 2 Permission, 3 TopicPermission, 4 Limit, 5 Policy, 6 Parameter }
    SettingKey {
        0 Vhost { name },
        1 User { name },
        2 Permission { user, vhost },
        3 TopicPermission { user, vhost, exchange },
        4 Limit { kind, owner },
        5 Policy { vhost, is_operator, name },
        6 Parameter { vhost, component, name },
    }
    LimitKind { 0 VhostConnections, 1 VhostQueues, 2 UserConnections, 3 UserChannels }
}
