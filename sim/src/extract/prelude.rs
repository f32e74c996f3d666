//! The steps that set up what a broker had when its recording began.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::manage::{Definition, QueueSpec, Request, Setting, SettingKey};
use leveret_core::recording::Checkpoint;
use leveret_core::recording::checkpoint::{Backlog, ChannelState, ConsumerState, ExclusiveQueue};

use super::builder::Builder;
use super::client::{Client, TagGuess};
use super::methods::text;
use super::requests;
use super::tape::{Start, What};
use crate::generated_names::chooser_of;
use crate::model::REPLY_TO;
use crate::recording::Conn;
use crate::scenario::Table;
use crate::scenario::definitions::{put, vhost_field};
use crate::scenario::op::*;

/// A longer or larger backlog is cut to this, in each queue.
const MAX_STAND_INS: u64 = 20_000;
const MAX_STAND_IN_BYTES: u64 = 16 << 20;

pub(super) fn add(start: &Start, builder: &mut Builder<'_>, clients: &mut [Client<'_>]) {
    let state = &start.state;
    let first_settings = builder.tape.config.live_settings();
    if let Some(changed) = state.live_settings.clone().filter(|it| *it != first_settings) {
        builder.add(requests::single(Request::Reconfigure(changed)));
    }
    add_definitions(&state.definitions, builder);
    let durable = state.definitions.iter().filter_map(|it| match it {
        Definition::Queue(it) if it.durable => Some((&*it.vhost, &*it.name)),
        _ => None,
    });
    let mut prelude = Prelude { start, builder, durable: durable.collect() };
    for (conn, client) in clients.iter_mut().enumerate().take(state.connections.len()) {
        prelude.add_connection(conn, client);
    }
    for (conn, channel, consumer) in consumers_in_turn(state, prelude.builder) {
        prelude.add_consumer(conn, channel, consumer);
    }
    for (conn, connection) in state.connections.iter().enumerate() {
        connection.channels.iter().for_each(|it| prelude.finish_channel(conn, it));
    }
    state.backlogs.iter().for_each(|it| prelude.add_backlog(it));
}

/// A broker starts with its first users and vhosts, so those need steps only where they differ.
fn add_definitions(all: &[Definition], builder: &mut Builder<'_>) {
    let keys = all
        .iter()
        .filter_map(|it| if let Definition::Setting(it) = it { Some(it.key()) } else { None });
    let keys = BTreeSet::from_iter(keys);
    let config = &builder.tape.config;
    let mut first = Vec::new();
    for name in &config.vhosts {
        first.push((
            SettingKey::Vhost { name: name.clone() },
            PutVhost { vhost: vhost_field(name), ..Default::default() }.into(),
        ));
    }
    for user in config.users.iter().map(|it| &it.name) {
        let put = PutUser { user: user.clone(), tag: "administrator".into(), ..Default::default() };
        first.push((SettingKey::User { name: user.clone() }, put.into()));
        for vhost in &config.vhosts {
            let (user, [configure, write, read]) = (user.clone(), [".*"; 3].map(String::from));
            let key = SettingKey::Permission { user: user.clone(), vhost: vhost.clone() };
            first.push((
                key,
                Op::from(Permit {
                    vhost: vhost_field(vhost),
                    user,
                    configure,
                    write,
                    read,
                    ..Default::default()
                }),
            ));
        }
    }
    for (key, _) in first.iter().rev().filter(|it| !keys.contains(&it.0)) {
        builder.add(requests::delete_setting(key.clone()));
    }
    for (nth, definition) in all.iter().enumerate() {
        // An operator may not give a queue such a name.
        if let Definition::Queue(QueueSpec { name, .. }) = definition
            && chooser_of(name).is_some()
        {
            builder.aliases.rename(name, format!("server-named-{nth}"));
        }
        let op = put(definition);
        if !matches!(definition, Definition::Setting(Setting::Parameter(_)))
            && first.iter().all(|it| it.1 != op)
        {
            builder.add(op);
        }
    }
}

/// A checkpoint does not say whose turn it is, so consumers start in the order in which their
/// channels settle their first new delivery.
fn consumers_in_turn<'s>(
    state: &'s Checkpoint,
    builder: &Builder<'_>,
) -> Vec<(Conn, &'s ChannelState, &'s ConsumerState)> {
    let mut arrivals = BTreeMap::<Conn, Vec<(usize, usize)>>::new();
    for (index, event) in builder.tape.events.iter().enumerate() {
        if let What::Received(conn, end) = event.what {
            arrivals.entry(conn).or_default().push((end, index));
        }
    }
    let mut all = Vec::new();
    for (conn, connection) in state.connections.iter().enumerate() {
        for channel in &connection.channels {
            let is_new = |it: &Op| matches!(it.settled(), Some(Settled::Tag(tag)) if tag > channel.last_delivery_tag);
            let mut sent = builder.conversations[conn].sent.iter();
            let first = sent.find(|it| it.channel == channel.number && is_new(&it.op));
            let event = first
                .and_then(|sent| Some(arrivals[&conn].iter().find(|it| it.0 >= sent.bytes.end)?.1));
            all.extend(
                channel
                    .consumers
                    .iter()
                    .map(|it| (event.unwrap_or(usize::MAX), (conn, channel, it))),
            );
        }
    }
    all.sort_by_key(|it| it.0);
    all.into_iter().map(|it| it.1).collect()
}

struct Prelude<'p, 'a> {
    start: &'p Start,
    builder: &'p mut Builder<'a>,
    durable: BTreeSet<(&'p str, &'p str)>,
}

impl Prelude<'_, '_> {
    fn add_connection(&mut self, conn: Conn, client: &mut Client<'_>) {
        let state = &self.start.state;
        let connection = &state.connections[conn];
        self.builder.add_for(conn, 0, client.connect.clone());
        let mut owned =
            state.exclusive_queues.iter().filter(|it| it.owner == connection.id).peekable();
        if owned.peek().is_some() {
            self.builder.add_for(conn, 1, OpenChannel {});
            owned.for_each(|it| self.add_exclusive_queue(conn, it));
            self.builder.add_for(conn, 1, CloseChannel {});
        }
        for it in connection.channels.iter().filter(|it| !it.is_closing) {
            let setup = [
                client.connect.manual.then(|| OpenChannel {}.into()),
                it.confirms.then(|| SelectConfirms::default().into()),
                it.transactional.then(|| SelectTx {}.into()),
                (it.shared_prefetch > 0)
                    .then(|| Qos { count: it.shared_prefetch, size: 0, global: true }.into()),
            ];
            setup
                .into_iter()
                .flatten()
                .for_each(|op: Op| _ = self.builder.add_for(conn, it.number, op));
            let runs = it.unacked.iter().flat_map(|run| run.first_tag..run.first_tag + run.count);
            let has_no_ack = it.consumers.iter().any(|it| it.no_ack);
            let guess =
                TagGuess { outstanding: runs.collect(), highest: it.last_delivery_tag, has_no_ack };
            client.guesses.insert(it.number, guess);
            for run in it.unacked.iter().filter(|it| it.consumer.is_none()) {
                let Some(queue) = &run.queue else { continue };
                self.add_stand_ins(&connection.vhost, queue, run.count, 0);
                for _ in 0..run.count.min(MAX_STAND_INS) {
                    self.builder.add_for(
                        conn,
                        it.number,
                        Get { queue: queue.clone(), no_ack: false },
                    );
                }
            }
        }
    }

    fn add_exclusive_queue(
        &mut self,
        conn: Conn,
        ExclusiveQueue { spec, bindings, .. }: &ExclusiveQueue,
    ) {
        let is_server_named = chooser_of(&spec.name).is_some();
        let declare = DeclareQueue {
            queue: if is_server_named { String::new() } else { spec.name.clone() },
            durable: spec.durable,
            exclusive: true,
            auto_delete: spec.auto_delete,
            args: Table::of_wire(spec.arguments.view()),
            ..Default::default()
        };
        let step = self.builder.add_for(conn, 1, declare);
        self.builder.aliases.note_origin(&spec.name, step);
        for it in bindings {
            let (queue, exchange) = (spec.name.clone(), it.source.clone());
            let (key, args) = (text(&it.routing_key), Table::of_wire(it.arguments.view()));
            self.builder.add_for(conn, 1, BindQueue { queue, exchange, key, args, no_wait: false });
        }
    }

    fn add_consumer(&mut self, conn: Conn, channel: &ChannelState, it: &ConsumerState) {
        if channel.consumers.iter().any(|it| it.prefetch > 0) {
            self.builder.add_for(
                conn,
                channel.number,
                Qos { count: it.prefetch, ..Qos::default() },
            );
        }
        let consume = Consume {
            queue: it.queue.clone(),
            tag: it.tag.clone(),
            no_ack: it.no_ack,
            exclusive: it.exclusive,
            args: Table::of_wire(it.arguments.view()),
            ..Default::default()
        };
        let step = self.builder.add_for(conn, channel.number, consume);
        if let Some(address) = channel.reply_address.as_ref().filter(|_| it.queue == REPLY_TO) {
            self.builder.aliases.note_origin(address, step);
        }
    }

    /// The deliveries that its consumers held are made anew, and fall to whoever has room.
    fn finish_channel(&mut self, conn: Conn, it: &ChannelState) {
        let last = it.consumers.iter().map(|it| it.prefetch);
        if last
            .chain(it.consumers.is_empty().then_some(0))
            .any(|count| count != it.consumer_prefetch)
        {
            self.builder.add_for(
                conn,
                it.number,
                Qos { count: it.consumer_prefetch, ..Qos::default() },
            );
        }
        let mut counts = BTreeMap::<_, u64>::new();
        for run in it.unacked.iter().filter(|it| it.consumer.is_some()) {
            run.queue.iter().for_each(|queue| *counts.entry(queue).or_default() += run.count);
        }
        let vhost = &self.start.state.connections[conn].vhost;
        counts.into_iter().for_each(|(queue, count)| self.add_stand_ins(vhost, queue, count, 0));
    }

    fn add_backlog(&mut self, Backlog { vhost, name, messages, body_bytes }: &Backlog) {
        let known =
            self.start.messages.get(&(vhost.clone(), name.clone())).map_or(&[][..], |it| it);
        for it in known {
            self.builder.add(requests::publish(
                vhost,
                name.as_bytes(),
                &it.properties,
                it.body_bytes,
            ));
        }
        let size = body_bytes.checked_div(*messages).unwrap_or(0);
        self.add_stand_ins(vhost, name, messages.saturating_sub(known.len() as u64), size);
    }

    fn add_stand_ins(&mut self, vhost: &str, queue: &str, count: u64, size: u64) {
        let most = (MAX_STAND_IN_BYTES / size.max(1)).clamp(1, MAX_STAND_INS);
        if count > 0 {
            self.builder.add(AdminPublish {
                vhost: vhost_field(vhost),
                key: queue.into(),
                size: size.min(MAX_STAND_IN_BYTES) as u32,
                persistent: self.durable.contains(&(vhost, queue)),
                count: Some(count.min(most) as u32),
                ..Default::default()
            });
        }
    }
}
