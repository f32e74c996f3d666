//! Every kind of step, declared once.

use super::choices::*;
use super::declare::{Scope, StepKind, ops};
use crate::scenario::value::{AnyField, Fields, Table, record};

ops! {
    World Plain "wait" Wait { ms: u64 }
    /// The broker's process stands still while the clocks run on.
    World Fault "pause" Pause { ms: u32 }
    World Fault "wall-jump" WallJump { ms: i64 }
    /// From now on each timer fires this late.
    World Fault "late-timers" LateTimers { ms: u32 }
    World Plain "shutdown" Shutdown {}

    /// A clean stop, and a new start `down` milliseconds later.
    World Plain "restart" Restart { down: u64, then: Inspection }
    /// The process dies now, or once the disk has done `after` more requests. With
    /// `from_rename`, the count begins with the request that installs the next checkpoint.
    World Fault "kill" Kill { after: u16, from_rename: bool, down: u64, then: Inspection }
    /// The same with a power cut. `luck` seeds the choice of which unsynced writes survive.
    World Fault "crash" Crash {
        after: u16, from_rename: bool, luck: u8, down: u64, then: Inspection,
    }
    World Fault "disk-latency" DiskLatency { ms: u32 }
    World Fault "disk-hang" DiskHang { ms: u32 }
    /// Another program takes all the space but `free` bytes, or gives it back.
    World Fault "disk-space" DiskSpace { free: Option<u64> }
    /// Once the disk has done `after` more requests, the next fails.
    World Fault "disk-error" DiskError { after: u16, full: bool }
    /// Damages the `nth` file, or the `nth` write from now. `at` picks the offset. With `mirror`
    /// only mirrors of checkpoints count, and otherwise only the other files.
    World Fault "damage" Damage { kind: DamageKind, nth: u8, at: u32, mirror: bool }

    // Management requests. They come from the host unless they are `by` a user.
    /// Commas separate several tags.
    World Plain "admin.user" PutUser {
        by: Option<String>, user: String, tag: String, no_password: bool, remove: bool,
    }
    World Plain "admin.vhost" PutVhost {
        by: Option<String>, vhost: Option<String>, queue_type: Option<String>, remove: bool,
        protected: bool, lavinmq: bool, tracing: bool,
    }
    /// With an `exchange`, a topic permission.
    World Plain "admin.permit" Permit {
        by: Option<String>, vhost: Option<String>, user: String, exchange: Option<String>,
        configure: String, write: String, read: String, remove: bool,
        /// The patterns are in the syntax of version 0.1.
        old_syntax: bool,
    }
    World Plain "admin.policy" PutPolicy {
        by: Option<String>, vhost: Option<String>, name: String, pattern: String,
        apply_to: Option<String>, priority: i64, operator: bool, args: Table, remove: bool,
        /// It only asks what the change would do.
        preview: bool,
    }
    /// The `owner` is a vhost or a user.
    World Plain "admin.limit" PutLimit {
        by: Option<String>, of: LimitedResource, owner: String, value: i64, remove: bool,
    }
    /// With an empty `vhost`, a global parameter.
    World Plain "admin.parameter" PutParameter {
        by: Option<String>, vhost: Option<String>, name: String, value: String, remove: bool,
    }
    World Plain "admin.exchange" PutExchange {
        by: Option<String>, vhost: Option<String>, exchange: String, kind: Option<String>,
        durable: bool, auto_delete: bool, internal: bool, args: Table, remove: bool,
        if_unused: bool,
    }
    World Plain "admin.queue" PutQueue {
        by: Option<String>, vhost: Option<String>, queue: String, durable: bool, auto_delete: bool,
        args: Table,
    }
    World Plain "admin.bind" PutBinding {
        by: Option<String>, vhost: Option<String>, source: String, destination: String,
        to_exchange: bool, key: String, args: Table, remove: bool,
    }
    /// What later steps would put is kept for the next import or reset instead.
    World Plain "admin.draft" Draft {}
    /// Imports the draft, and with `export` the last export too. With `reset`, it starts afresh.
    /// With `save`, it puts the draft's settings if the first is still as in the last export.
    World Plain "admin.import" Import { by: Option<String>, export: bool, reset: bool, save: bool }
    /// Without a `vhost` or a `name`, it shows all.
    World Plain "admin.view" AdminView {
        by: Option<String>, what: View, vhost: Option<String>, name: Option<String>,
    }
    World Plain "admin.queues" ListQueues { by: Option<String> }
    World Plain "admin.trace" Trace {
        by: Option<String>, vhost: Option<String>, exchange: String, key: String, headers: Table,
    }
    /// Advances the queues' clock.
    World Plain "admin.advance" Advance { by: Option<String>, ms: u64 }
    World Plain "admin.await" AwaitDepth {
        by: Option<String>, vhost: Option<String>, queue: String, depth: u64, ms: u64,
    }
    World Fault "admin.inject" Inject { by: Option<String>, fault: ChaosFault, queue: Option<String> }
    World Plain "admin.purge" AdminPurge {
        by: Option<String>, vhost: Option<String>, queue: String, count: Option<u64>,
    }
    World Plain "admin.delete" AdminDelete {
        by: Option<String>, vhost: Option<String>, queue: String, if_unused: bool, if_empty: bool,
    }
    World Plain "admin.publish" AdminPublish {
        by: Option<String>, vhost: Option<String>, exchange: String, key: String, size: u32,
        persistent: bool, id: Option<String>, priority: Option<u8>, expiration: Option<String>,
        correlation_id: Option<String>, reply_to: Option<String>, headers: Option<Table>,
        count: Option<u32>, user_id: Option<String>,
        /// The message is kept for the next `admin.publish-many`.
        keep: bool,
    }
    /// With `to`, the messages enter that queue, whatever their exchanges and keys.
    World Plain "admin.publish-many" PublishMany {
        by: Option<String>, vhost: Option<String>, to: Option<String>,
    }
    World Plain "admin.get" AdminGet {
        by: Option<String>, vhost: Option<String>, queue: String, count: u64, then: GetSettlement,
        max_body: Option<u64>,
    }
    /// With `delayed`, the `queue` is a delayed exchange.
    World Plain "admin.browse" Browse {
        by: Option<String>, vhost: Option<String>, queue: String, skip: u64, count: u64,
        max_body: Option<u64>, delayed: bool,
    }
    /// `at` is a number of messages, an offset, or Unix time or an age in milliseconds.
    World Plain "admin.browse-stream" BrowseStream {
        by: Option<String>,
        vhost: Option<String>,
        queue: String,
        from: StreamStart,
        at: u64,
        count: u64,
        max_body: Option<u64>,
    }
    World Plain "admin.pause" PauseQueue {
        by: Option<String>,
        vhost: Option<String>,
        queue: String,
        resume: bool,
    }
    /// Without `to`, dead letters go back to where they died.
    World Plain "admin.move" Move {
        by: Option<String>, vhost: Option<String>, queue: String, to: Option<String>, count: u64,
    }
    /// Says which messages the next search or removal is about.
    World Plain "admin.select" Select {
        text: String, body: String, ignore_case: bool, exchange: Option<String>, key: Option<String>,
        /// A header that is `void` may have any value.
        properties: Table, headers: Table,
        died_in: Option<String>, died_of: Option<String>, states: Vec<ShownState>,
        /// Messages by their places in the last answer that showed any, counting round and round, or
        /// by the positions with which they were last shown.
        shown: Option<Vec<u32>>, positions: Option<Vec<u64>>,
        /// A part of what the last search or removal was about, or the starts and ends of spans.
        within: Within, spans: Option<Vec<u64>>,
    }
    /// With `delayed`, the `queue` is a delayed exchange.
    World Plain "admin.search" Search {
        by: Option<String>, vhost: Option<String>, queue: String, count: u64, max_body: Option<u64>,
        delayed: bool,
    }
    /// Moves messages `to` a queue or `back` to where they died, or else deletes them.
    World Plain "admin.remove" Remove {
        by: Option<String>, vhost: Option<String>, queue: String, to: Option<String>, back: bool,
        count: Option<u64>,
    }
    /// Deletes the messages that are selected by their ids, as consumed.
    World Plain "admin.ack" AdminAck { by: Option<String>, vhost: Option<String>, queue: String }
    /// Asks what has become of the messages with this `message-id` or `correlation-id`.
    World Plain "admin.life" Life { by: Option<String>, vhost: Option<String>, id: String }
    /// The next request that is `by` a user comes with a token, which has these scopes.
    World Plain "admin.token" AdminToken { scopes: Vec<String> }
    /// Begins a backup. With `end`, copies its files, restores them elsewhere, and ends it.
    World Plain "admin.backup" Backup { by: Option<String>, id: u64, end: bool }
    /// Changes settings of the running broker. Those that it does not name are as the scenario sets them.
    World Plain "admin.reconfigure" Reconfigure {
        by: Option<String>, heartbeat_s: Option<u16>, max_message_bytes: Option<u64>,
        memory_limit_bytes: Option<u64>, free_limit_bytes: Option<u64>, page_out_bytes: Option<u64>,
        /// 0 is none.
        consumer_timeout_ms: Option<u64>,
        logged_connections: Option<Vec<String>>,
    }
    /// Has the broker close the client's connection.
    Client Plain "admin.close" AdminClose { by: Option<String>, reason: Option<String> }

    /// Opens a connection, closing the one before. Later connections use the same fields.
    Client Plain "connect" Connect {
        vhost: Option<String>, user: Option<String>, heartbeat: u16, frame_max: Option<u32>,
        channel_max: Option<u16>, amqplain: bool, wrong_password: bool, remote: bool,
        no_capabilities: bool, greeting: Greeting, name: Option<String>,
        /// The user whom its certificate names, and a mechanism other than the plain ones.
        certified: Option<String>, mechanism: Option<String>,
        /// Its password is a token with these scopes, which lasts so many milliseconds from its check.
        token: Option<u64>, scopes: Vec<String>,
        /// Sends a login that its mechanism cannot read.
        garbled: bool,
        /// Sends the handshake and what follows without waiting for answers.
        eager: bool,
        /// Says that it is Leveret's shovel.
        shovel: bool,
        /// The capabilities that it does not have.
        lacks: Vec<String>,
        /// Where it connects from, as `IP:PORT`.
        address: Option<String>,
        /// Sends its whole handshake at once, and then only what steps say. It does not reconnect.
        manual: bool,
        /// Of the handshake's four parts, a manual client sends only this many.
        handshake: Option<u8>,
    }
    Client Plain "close" Close {}
    /// Closes the socket, with no `connection.close`.
    Client Fault "hang-up" HangUp {}
    /// Sends the password, or a token as `connect` does. The `user` is by default the connection's.
    Client Plain "update-secret" UpdateSecret {
        user: Option<String>, token: Option<u64>, scopes: Vec<String>, wrong_password: bool,
        /// Why the host refuses a token that is wrong.
        cause: Option<String>,
    }
    /// Sets the latency, and the most bytes in one read and in one write of the broker's.
    Client Fault "link" Link { delay: u32, read: Option<u32>, write: Option<u32> }
    /// The client reads nothing for a while.
    Client Fault "stall" Stall { ms: u32 }
    /// The socket is reset once this many more bytes have reached the broker.
    Client Fault "reset" Reset { after: u32 }
    /// The client is gone, and the broker is not told.
    Client Fault "vanish" Vanish {}
    Client Fault "raw" Raw { bytes: Vec<u8> }

    Channel Plain "channel.close" CloseChannel {}
    Channel Plain "channel.flow" Flow { off: bool }
    Channel Plain "access.request" Access {}
    Channel Plain "exchange.declare" DeclareExchange {
        exchange: String, kind: Option<String>, passive: bool, durable: bool, auto_delete: bool,
        internal: bool, no_wait: bool, args: Table,
    }
    Channel Plain "exchange.delete" DeleteExchange { exchange: String, if_unused: bool, no_wait: bool }
    Channel Plain "exchange.bind" BindExchange {
        source: String, destination: String, key: String, no_wait: bool, args: Table,
    }
    Channel Plain "exchange.unbind" UnbindExchange {
        source: String, destination: String, key: String, no_wait: bool, args: Table,
    }
    Channel Plain "queue.declare" DeclareQueue {
        queue: String, passive: bool, durable: bool, exclusive: bool, auto_delete: bool,
        no_wait: bool, args: Table,
        /// What later steps call the name that the broker makes up.
        alias: Option<String>,
    }
    Channel Plain "queue.bind" BindQueue {
        queue: String, exchange: String, key: String, no_wait: bool, args: Table,
    }
    Channel Plain "queue.unbind" UnbindQueue { queue: String, exchange: String, key: String, args: Table }
    Channel Plain "queue.purge" Purge { queue: String, no_wait: bool }
    Channel Plain "queue.delete" DeleteQueue {
        queue: String, if_unused: bool, if_empty: bool, no_wait: bool,
    }
    Channel Plain "qos" Qos { count: u16, size: u32, global: bool }
    Channel Plain "consume" Consume {
        queue: String, tag: String, no_ack: bool, exclusive: bool, no_wait: bool, args: Table,
        then: Reaction,
        /// What later steps call the tag, and the direct reply-to address, that the broker makes up.
        alias: Option<String>, reply_alias: Option<String>,
    }
    /// Cancels the `nth` of the channel's consumers, or the one with this `tag`.
    Channel Plain "cancel" Cancel { nth: u32, tag: Option<String>, no_wait: bool }
    Channel Plain "publish" Publish {
        exchange: String, key: String, count: Option<u32>, size: u32, mandatory: bool,
        immediate: bool, persistent: bool, priority: Option<u8>, expiration: Option<String>,
        user_id: Option<String>, reply_to: Option<String>, headers: Option<Table>,
        /// The `message-id`, in place of the next of `m1`, `m2` and so on.
        id: Option<String>, no_id: bool,
        correlation_id: Option<String>, content_type: Option<String>,
        content_encoding: Option<String>, message_type: Option<String>, app_id: Option<String>,
        cluster_id: Option<String>, timestamp: Option<u64>, delivery_mode: Option<u8>,
        /// Sets all the properties that the broker only carries or hashes.
        described: bool,
        /// The most body bytes in one frame.
        chunk: Option<u32>,
        /// Keeps the last frame back until the channel is next used.
        unfinished: bool,
        /// Sends only this many frames, and keeps the others back.
        frames: Option<u32>,
        /// Adds the headers of the last message that any client has received, as a retry does.
        republish: bool,
    }
    Channel Plain "get" Get { queue: String, no_ack: bool }
    /// Settles the `nth` outstanding delivery or that of the message `id`, or else sends `tag`
    /// whatever it names. With `anywhere`, the step falls to whichever channel has that message.
    Channel Plain "ack" Ack {
        nth: u32, id: Option<String>, anywhere: bool, tag: Option<u64>, multiple: bool,
    }
    Channel Plain "nack" Nack {
        nth: u32, id: Option<String>, anywhere: bool, tag: Option<u64>, multiple: bool,
        requeue: bool,
    }
    Channel Plain "reject" Reject {
        nth: u32, id: Option<String>, anywhere: bool, tag: Option<u64>, requeue: bool,
    }
    Channel Plain "recover" Recover { no_requeue: bool, no_wait: bool }
    Channel Plain "confirm.select" SelectConfirms { no_wait: bool }
    Channel Plain "tx.select" SelectTx {}
    Channel Plain "tx.commit" Commit {}
    Channel Plain "tx.rollback" Rollback {}
    Channel Fault "blunder" Blunder { kind: BlunderKind }

    World Expect "expect.depth" ExpectDepth {
        vhost: Option<String>, queue: String, ready: u64, unacked: Option<u64>,
        consumers: Option<u64>,
    }
    // Each of these concerns what has come since the last one of its kind.
    Either Expect "expect.deliveries" ExpectDeliveries {
        count: Option<u64>, ids: Option<Vec<String>>, redelivered: Option<u64>,
    }
    Either Expect "expect.confirms" ExpectConfirms { acks: u64, nacks: u64, returns: u64 }
    /// Without a `code` or a `text`, there must be none.
    Either Expect "expect.error" ExpectError { code: Option<u16>, text: Option<String> }

    Client Manual "heartbeat" Heartbeat {}
    Client Manual "close-ok" CloseOk {}
    Channel Manual "channel.open" OpenChannel {}
    Channel Manual "channel.close-ok" CloseChannelOk {}
    /// Sends this many of the frames that a publish has kept back, or all.
    Channel Manual "continue" Continue { frames: Option<u32> }

    /// The broker reads to the end of this many frames, and so many bytes into the next.
    Client Script "read" Read { frames: u32, bytes: u32 }
    /// The broker writes this much, or all that it has.
    Client Script "write" Write { bytes: Option<u64> }
    Client Script "check-password" CheckPassword {}
    World Script "tick" Tick {}
    /// A broker starts, in place of one that has ended.
    World Script "start" Start { with: Inspection }
    /// The disk does the `nth` request that waits. The other fields change its reply.
    World Script "disk" Disk {
        nth: u32, unanswered: bool, fault: DiskFault, free: Option<u64>,
        /// A listing: the size of each file.
        files: Option<Table>,
        /// A read: its length, the bits that are flipped, and the starts and ends of the ranges
        /// that are zeros or noise.
        len: Option<u64>, flips: Vec<u64>, zeros: Vec<u64>, noise: Vec<u64>,
    }
}
