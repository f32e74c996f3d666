//! Clients' connections. A session speaks one protocol with one peer, and turns what the peer says
//! into calls of the engine.
//!
//! The files here serve every protocol: buffering, timers, back-pressure, consumers and limits. A new
//! protocol is a directory beside `amqp/`, and a variant of [`Session`].

mod activity;
mod amqp;
#[cfg(feature = "recording")]
pub(crate) mod checkpoint;
mod cleanup;
mod connection_counts;
mod consumer;
mod consumers;
mod diagnosis;
mod gate;
mod inbox;
mod input;
pub(crate) mod local;
mod login;
mod mqtt;
pub(crate) mod mqtt_sessions;
mod output;
mod paged_output;
mod receivers;
mod reports;
mod sessions;
mod shared;
mod table;
mod wait_lists;
mod waiters;

use alloc::boxed::Box;
use alloc::vec::Vec;

use slotmap::SecondaryMap;

use crate::context::Context;
use crate::exception::Exception;
use crate::host::manage::{ConnectionReport, VhostReport};
use crate::host::{Config, Shortage};
use crate::ids::{ConsumerId, QueueId, VhostId};
use crate::queue::{AckMode, Delivery};
use consumers::{Consumer, ConsumerBlock, Consumers, OutputLimit, Unacked};
pub(crate) use diagnosis::diagnose;
use inbox::Stop;
use login::Login;
pub(crate) use login::Proof;
use output::Output;
pub(crate) use sessions::Sessions;
use shared::Shared;

/// One peer's protocol state. Its methods are all that the rest of the broker asks of a protocol.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each AMQP frame a pointer")]
enum Session {
    Amqp(amqp::Connection),
    Mqtt(Box<mqtt::Connection>),
}

/// Declares methods of [`Session`] that call the method of the same name in each protocol.
macro_rules! for_each_protocol {
    ($($(#[$meta:meta])* fn $name:ident($self:ident: $receiver:ty $(, $argument:ident: $type:ty)* $(,)?) $(-> $result:ty)?;)*) => {
        $($(#[$meta])*
        #[inline]
        fn $name($self: $receiver $(, $argument: $type)*) $(-> $result)? {
            match $self {
                Self::Amqp(it) => it.$name($($argument),*),
                Self::Mqtt(it) => it.$name($($argument),*),
            }
        })*
    };
}

impl Session {
    for_each_protocol! {
        /// How many bytes would let the session say more about input that starts with `partial`.
        fn bytes_wanted(self: &Self, partial: &[u8]) -> usize;
        /// Handles frames from the front of `input`, at least one if it can, and advances past them.
        fn handle_input(self: &mut Self, input: &mut &[u8], shared: &mut Shared, cx: &mut Context) -> Stop;
        fn handle_written(self: &mut Self, count: usize, consumers: &mut Consumers, cx: &mut Context);
        fn handle_proof(self: &mut Self, proof: Proof, shared: &mut Shared, cx: &mut Context);
        fn handle_certificate(self: &mut Self, user: &str);
        fn note_forwarded(self: &mut Self);
        /// Says whether input that was held back may go on.
        fn handle_timer(self: &mut Self, is_paused: bool, shared: &mut Shared, cx: &mut Context) -> bool;
        /// Begins or ends the logging of its methods, as the configuration now says.
        fn choose_logging(self: &mut Self, config: &Config);
        /// Notes that the peer is alive.
        fn note_traffic(self: &mut Self, now_ms: u64);
        /// Notes that the peer has gone, so that its last frames wait for nothing that it would do.
        fn note_hang_up(self: &mut Self, cx: &Context);
        /// Sends the confirms and replies whose changes are committed.
        fn send_due_replies(self: &mut Self, shared: &mut Shared, cx: &mut Context);
        fn output(self: &Self) -> &Output;
        fn output_mut(self: &mut Self) -> &mut Output;
        /// Whether it has consumers, deliveries or queues left to end, which `handle_input` goes on with.
        fn is_cleaning_up(self: &Self) -> bool;
        fn deadline_ms(self: &Self) -> Option<u64>;

        /// Whether the consumer takes a delivery now. If not, it waits where the room will come from.
        fn has_room(self: &mut Self, id: ConsumerId, is_ranked: bool, consumers: &mut Consumers, output_limit: OutputLimit) -> bool;
        /// Wakes more of the consumers that wait for its output, if that still has room.
        fn wake_more(self: &mut Self, consumers: &mut Consumers, cx: &mut Context);
        /// Wakes more of the consumers that share a channel's prefetch, if that still has room.
        fn wake_channel(self: &mut Self, channel: u16, consumers: &mut Consumers, cx: &mut Context);
        fn deliver(self: &mut Self, id: ConsumerId, consumer: &mut Consumer, delivery: Delivery, now_ms: u64) -> AckMode;
        /// Cancels a consumer that has not asked for it.
        fn cancel_consumer(self: &mut Self, id: ConsumerId, consumers: &mut Consumers, cx: &mut Context);
        /// Whether the peer wants to hear that it is blocked, and has not yet.
        fn wants_blocked_notice(self: &Self) -> bool;
        /// Whether it waits at the gate, so that its acks are not read.
        fn waits_to_publish(self: &Self) -> bool;
        fn send_blocked(self: &mut Self, shortage: Shortage);
        /// Takes back such a notice, unless it waits at the gate.
        fn send_unblocked(self: &mut Self);
        /// Whether a confirm waits for the disk.
        fn owes_confirms(self: &Self) -> bool;
        /// Whether it is open, and has not logged in with a token.
        fn follows_stored_permissions(self: &Self) -> bool;
        /// Takes up the user's present permissions. Says whether input that was held back may go on.
        fn renew_grant(self: &mut Self, shared: &mut Shared, cx: &mut Context) -> bool;

        /// Since when it has left a message or a transaction unfinished.
        fn unfinished_since_ms(self: &Self) -> Option<u64>;
        /// Closes it and tells the peer why, unless it is closing already.
        fn close(self: &mut Self, reason: Exception, shared: &mut Shared, cx: &mut Context);
        /// Closes the socket without telling the peer, as a fault.
        fn cut(self: &mut Self, shared: &mut Shared, cx: &mut Context);
        fn handle_damaged_output(self: &mut Self, shared: &mut Shared, cx: &mut Context);
        fn handle_lost(self: &mut Self, shared: &mut Shared, cx: &mut Context);
        /// Whether the socket may be closed now.
        fn is_finished(self: &Self) -> bool;

        /// Whether it has opened a vhost and is not closing.
        fn is_open(self: &Self) -> bool;
        /// As far as the handshake has come.
        fn login(self: &Self) -> &Login;
        fn report(self: &Self) -> ConnectionReport;
        fn count_into(self: &Self, reports: &mut SecondaryMap<VhostId, VhostReport>);
        fn consumer_ids(self: &Self) -> Vec<ConsumerId>;
        /// The limit of the consumer's channel. Zero is none.
        fn shared_prefetch(self: &Self, consumer: &Consumer) -> u16;
        /// How many more deliveries the consumer would take now.
        fn room_of(self: &Self, consumer: &Consumer, consumers: &Consumers, output_limit_bytes: usize) -> u64;
        fn consumer_block(self: &Self, consumer: &Consumer, consumers: &Consumers, output_limit_bytes: usize) -> Option<ConsumerBlock>;
    }

    /// The channel and tag of each unacked delivery from `queue`, with the run that it is in. Within
    /// an AMQP channel, the oldest comes first.
    fn unacked_from(&self, queue: QueueId) -> Box<dyn Iterator<Item = (u16, u64, &Unacked)> + '_> {
        match self {
            Self::Amqp(it) => Box::new(it.unacked_from(queue)),
            Self::Mqtt(it) => Box::new(it.unacked_from(queue)),
        }
    }

    /// The oldest unacked deliveries from `queue` on each channel.
    fn oldest_unacked(&self, queue: QueueId) -> Vec<(u16, Unacked)> {
        match self {
            Self::Amqp(it) => it.oldest_unacked(queue).collect(),
            Self::Mqtt(it) => it.oldest_unacked(queue).collect(),
        }
    }

    fn as_amqp(&self) -> Option<&amqp::Connection> {
        if let Self::Amqp(it) = self { Some(it) } else { None }
    }

    fn as_amqp_mut(&mut self) -> Option<&mut amqp::Connection> {
        if let Self::Amqp(it) = self { Some(it) } else { None }
    }
}

/// What a listener's clients speak.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Protocol {
    Amqp,
    Mqtt,
}
