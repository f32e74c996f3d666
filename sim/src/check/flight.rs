//! A flight recorder's checkpoint shows the broker as it is. Its recording stays within its size,
//! and has each client's bytes from a frame on, with no hole and no password.

use std::collections::BTreeMap;
use std::fmt::Debug;

use leveret_core::manage::*;
use leveret_core::recording::checkpoint::*;
use leveret_core::recording::{Ending, Entry};
use leveret_core::wire::{Frame, PROTOCOL_HEADER};
use leveret_core::{ConnectionId, Input, Secret};

use super::replay::{blanked, has_sent_raw};
use super::{Checker, Seen};
use crate::model::{ChannelId, Connection, Mode, Model, Phase, host_view};
use crate::recording::{Conn, What};
use crate::replay::{Blocks, ReplayError, replay};
use crate::violation::{Verdict, broken};

const NAME: &str = "flight";

#[derive(Default)]
pub(super) struct Flight {
    /// Taken as the broker became idle, which is when the model has caught up with it.
    checkpoint: Option<Box<Checkpoint>>,
    /// The first connection of the running process.
    first_conn: Conn,
}

impl Checker<'_> for Flight {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match seen {
            Seen::Event(What::FlightCheckpoint(it)) => self.checkpoint = Some(it.clone()),
            Seen::Event(What::FlightRecorded(file, size_bytes)) => {
                return check_file(model, file, *size_bytes, self.first_conn);
            }
            Seen::Event(What::Died(_)) => self.first_conn = model.sessions.connections().len(),
            Seen::Idle(_) => {
                return self.checkpoint.take().map_or(Ok(()), |it| check_checkpoint(model, *it));
            }
            _ => {}
        }
        Ok(())
    }
}

fn check_checkpoint(model: &Model<'_>, actual: Checkpoint) -> Verdict {
    let [expected, actual] = [expected_checkpoint(model), actual].map(|mut checkpoint| {
        let raw = |it: &&mut ConnectionState| has_sent_raw(model, model.recording().conn(it.id));
        checkpoint.connections.iter_mut().filter(raw).for_each(|it| it.unhandled.fill(0));
        items(checkpoint)
    });
    if expected != actual {
        let lacking: Vec<_> = expected.iter().filter(|it| !actual.contains(it)).collect();
        let extra: Vec<_> = actual.iter().filter(|it| !expected.contains(it)).collect();
        let promise = "A checkpoint has exactly what is there";
        broken!(NAME, promise, "one has {extra:?} in place of {lacking:?}");
    }
    Ok(())
}

/// As text, in an order that does not depend on the broker's, and without what the model lacks.
fn items(mut it: Checkpoint) -> Vec<String> {
    fn texts(all: &[impl Debug]) -> Vec<String> {
        all.iter().map(|it| format!("{it:?}")).collect()
    }
    for queue in &mut it.exclusive_queues {
        queue.bindings.sort_by_cached_key(|it| format!("{it:?}"));
    }
    for channel in it.connections.iter_mut().flat_map(|it| &mut it.channels) {
        channel.consumers.sort_by(|a, b| a.tag.cmp(&b.tag));
        channel.last_queue = None;
        // A run may end anywhere, so they are compared tag by tag.
        let singly = channel.unacked.iter().flat_map(|run| {
            (0..run.count).map(|nth| UnackedRun {
                first_tag: run.first_tag + nth,
                count: 1,
                ..run.clone()
            })
        });
        channel.unacked = singly.collect();
    }
    // `Debug` hides the bytes of a secret.
    let secrets = it.definitions.iter_mut().filter_map(secret_of).map(|it| it.expose().to_vec());
    let mut all = [
        texts(&secrets.collect::<Vec<_>>()),
        texts(it.live_settings.as_slice()),
        texts(&it.definitions),
        texts(&it.exclusive_queues),
        texts(&it.backlogs),
        texts(&it.delayed.iter().map(|it| (&it.vhost, &it.name, it.messages)).collect::<Vec<_>>()),
        texts(&it.connections),
    ]
    .concat();
    all.sort_unstable();
    all
}

fn secret_of(definition: &mut Definition) -> Option<&mut Secret> {
    match definition {
        Definition::Setting(Setting::User(it)) => it.password.as_mut().map(|it| &mut it.bytes),
        Definition::Setting(Setting::Parameter(it)) => Some(&mut it.value),
        _ => None,
    }
}

fn expected_checkpoint(model: &Model<'_>) -> Checkpoint {
    let views = [
        Request::Export { vhost: None },
        Request::Queues(Scope::default()),
        Request::Bindings(Scope::default()),
    ];
    let [Answer::Definitions(mut definitions), Answer::Queues(queues), Answer::Bindings(bindings)] =
        views.map(|it| host_view(&it, &model.sessions, &model.engine, &model.env))
    else {
        unreachable!("each request has its kind of answer");
    };
    definitions.iter_mut().filter_map(secret_of).for_each(|it| *it = Secret::default());
    let exclusive = |QueueReport { spec, owner, .. }: QueueReport| {
        let leads_here = |it: &&BindingSpec| {
            it.to_queue
                && !it.source.is_empty()
                && (&it.vhost, &it.destination) == (&spec.vhost, &spec.name)
        };
        let bindings = bindings.iter().filter(leads_here).cloned().collect();
        Some(ExclusiveQueue { owner: owner?, bindings, spec })
    };
    let backlogs = |is_delayed: bool| {
        let all = model.engine.all_queues().filter(|it| it.is_delay_queue == is_delayed);
        let waiting = all.filter(|it| it.ready_count() > 0 && it.shown_name() == &*it.name);
        let backlogs = waiting.map(|it| Backlog {
            vhost: it.vhost.into(),
            name: it.name.to_string(),
            messages: it.ready_count() as u64,
            body_bytes: it.ready_bytes() as u64,
        });
        backlogs.collect()
    };
    let open =
        model.sessions.connected().filter(|(_, it)| it.phase == Phase::Open && !it.has_hung_up);
    Checkpoint {
        live_settings: Some(model.config().live_settings()),
        definitions,
        exclusive_queues: queues.into_iter().filter_map(exclusive).collect(),
        backlogs: backlogs(false),
        delayed: backlogs(true),
        connections: open.map(|(conn, _)| expected_connection(model, conn)).collect(),
        ..Checkpoint::default()
    }
}

fn expected_connection(model: &Model<'_>, conn: Conn) -> ConnectionState {
    let it = model.connection(conn);
    let waiting = it.taken_bytes()..it.taken_bytes() + it.waiting_bytes();
    ConnectionState {
        token: it.token.map(|it| it.token.clone()),
        id: model.recording().connection_id(conn),
        peer: it.streams.peer,
        user: it.user_name(),
        vhost: it.vhost.into(),
        mechanism: it.mechanism.into(),
        client_properties: it.properties.to_owned(),
        channel_max: it.channel_max,
        frame_max_bytes: it.frame_max_bytes,
        heartbeat_s: (it.heartbeat_ms / 1000) as u16,
        unhandled: if waiting.is_empty() {
            Vec::new()
        } else {
            blanked(&it.streams.sent)[waiting].into()
        },
        channels: it.channels.values().map(|&id| expected_channel(model, id)).collect(),
    }
}

fn expected_channel(model: &Model<'_>, id: ChannelId) -> ChannelState {
    let (it, receiver) = (model.channel(id), model.receiver(id));
    let consumers = || receiver.consumers.values().map(|&id| model.consumer(id));
    let is_direct = |queue| model.queue(queue).shown_name() != &*model.queue(queue).name;
    let unacked = receiver.unacked.iter().map(|(&first_tag, it)| {
        let consumer = it.consumer.filter(|id| receiver.consumers.values().any(|it| it == id));
        UnackedRun {
            first_tag,
            count: 1,
            queue: model
                .engine
                .is_live(it.queue)
                .then(|| model.queue(it.queue).shown_name().into()),
            consumer: consumer.map(|id| model.consumer(id).tag.into()),
        }
    });
    let states = consumers().map(|it| ConsumerState {
        tag: it.tag.into(),
        queue: model.queue(it.queue).shown_name().into(),
        no_ack: it.no_ack,
        exclusive: it.exclusive || is_direct(it.queue),
        prefetch: it.prefetch,
        arguments: match it.arguments.as_bytes().len() {
            ..=ConsumerReport::MAX_ARGUMENT_BYTES => it.arguments.to_owned(),
            _ => Default::default(),
        },
    });
    let reply_queue = consumers().map(|it| it.queue).find(|&queue| is_direct(queue));
    ChannelState {
        number: it.number,
        is_closing: it.closed,
        confirms: it.publisher.mode == Mode::Confirm && !it.closed,
        transactional: it.publisher.mode == Mode::Transaction && !it.closed,
        consumer_prefetch: receiver.consumer_prefetch,
        shared_prefetch: receiver.shared_prefetch,
        last_delivery_tag: model.config().counter_starts.delivery_tags + receiver.delivered,
        last_queue: None,
        reply_address: reply_queue.map(|id| model.queue(id).name.to_string()),
        consumers: states.collect(),
        unacked: unacked.collect(),
    }
}

fn check_file(model: &Model<'_>, file: &[u8], size_bytes: usize, first_conn: Conn) -> Verdict {
    if file.len() > size_bytes {
        let len = file.len();
        broken!(NAME, "A flight recording stays within its size", "{len} is over {size_bytes}");
    }
    let (streams, ending) = match read(file) {
        Ok((streams, Some(ending))) => (streams, ending),
        other => broken!(NAME, "A flight recording reads to its end", "{:?}", other.err()),
    };
    let is_from_start = match replay(file, false).map(|it| it.outcome.violation) {
        Ok(None) => true,
        Err(ReplayError::StartsAtCheckpoint) => false,
        other => broken!(NAME, "A flight recording from the start replays", "it came to {other:?}"),
    };
    let recording = model.recording();
    // From a checkpoint on, it may lack those that had gone or were in their handshakes then.
    let is_missing = |it: &&Connection<'_>| {
        is_from_start
            && ending != Ending::SizeLimit
            && !streams.contains_key(&recording.connection_id(it.id))
    };
    if let Some(it) = model.sessions.connections()[first_conn..].iter().find(is_missing) {
        broken!(
            NAME,
            "A flight recording from the start has every connection",
            "it lacks {}",
            it.streams.client
        );
    }
    for (id, recorded) in streams {
        let conn = recording.conn(id);
        let client = recording.streams[conn].client;
        if has_sent_raw(model, conn) {
            continue;
        }
        let end = recording.events.iter().rev().find_map(|event| match event.what {
            What::Received(other, end) if other == conn => Some(end),
            _ => None,
        });
        let received = &blanked(&recording.streams[conn].sent)[..end.unwrap_or(0)];
        let shortened = without_bodies(received);
        let is_whole = frame_starts(received).any(|start| {
            let mut allowed = received[start..].iter().zip(&shortened[start..]);
            // One that has paused lacks the end.
            recorded.iter().all(|it| allowed.next().is_some_and(|(a, b)| it == a || it == b))
                && (ending == Ending::SizeLimit || allowed.next().is_none())
        });
        if !is_whole {
            let promise =
                "A flight recording has a client's bytes from a frame on, but no password";
            broken!(NAME, promise, "not so for {client}");
        }
    }
    Ok(())
}

/// The offsets at which the protocol header or a frame starts, or would start.
fn frame_starts(stream: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(0), move |&start| match start {
        0 => Some(PROTOCOL_HEADER.len()).filter(|&end| end <= stream.len()),
        _ => Some(start + Frame::parse(&stream[start..], usize::MAX).ok()??.size_bytes()),
    })
}

/// With zeros after the first 32 bytes of each body frame, of which the last may be incomplete.
fn without_bodies(stream: &[u8]) -> Vec<u8> {
    let mut shortened = stream.to_vec();
    for start in frame_starts(stream) {
        if let [3, _, _, a, b, c, d, payload @ ..] = &mut shortened[start..] {
            let len = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
            payload.iter_mut().take(len).skip(32).for_each(|byte| *byte = 0);
        }
    }
    shortened
}

type Streams = BTreeMap<ConnectionId, Vec<u8>>;

/// The bytes of each connection that the file introduces, and its ending.
fn read(file: &[u8]) -> Result<(Streams, Option<Ending>), ReplayError> {
    let (mut blocks, mut streams, mut ending) = (Blocks::open(file)?, Streams::new(), None);
    blocks.next()?;
    while let Some(payload) = blocks.next()? {
        for entry in Entry::parse_all(&payload).map_err(|it| blocks.error_here(it))? {
            match entry {
                Entry::Checkpoint(it) => {
                    streams.extend(it.connections.into_iter().map(|it| (it.id, it.unhandled)));
                }
                Entry::Input { input: Input::Opened { connection, .. }, .. } => {
                    streams.insert(connection, Vec::new());
                }
                Entry::Input { input: Input::Received { connection, bytes }, .. } => {
                    streams.entry(connection).and_modify(|it| it.extend(bytes));
                }
                Entry::End(it) => ending = Some(it),
                _ => {}
            }
        }
    }
    Ok((streams, ending))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::judge;
    use crate::check::tests::{assert_caught, record};
    use crate::history::History;

    const BUSY: &str = "set record; a1 queue.declare queue=q; a1 publish key=q count=3; \
                        a1 queue.declare queue=own exclusive; \
                        a1 queue.bind queue=own exchange=amq.fanout; \
                        a1 qos count=1; a1 consume queue=q; wait ms=7";

    #[test]
    fn any_wrong_detail_of_a_checkpoint_is_caught() {
        let edits: [fn(&mut Checkpoint); 7] = [
            |it| drop(it.definitions.pop()),
            |it| {
                it.definitions.iter_mut().filter_map(secret_of).for_each(|it| *it = vec![1].into())
            },
            |it| it.exclusive_queues[0].bindings.clear(),
            |it| it.backlogs[0].body_bytes += 1,
            |it| it.connections[0].unhandled.push(1),
            |it| it.connections[0].channels[0].consumers[0].prefetch += 1,
            |it| it.connections[0].channels[0].unacked[0].count += 1,
        ];
        for edit in edits {
            assert_caught(BUSY, "flight: A checkpoint has exactly what is there", |h| {
                h.edit(|what| match what {
                    What::FlightCheckpoint(it)
                        if it
                            .connections
                            .iter()
                            .flat_map(|it| &it.channels)
                            .any(|it| !it.unacked.is_empty()) =>
                    {
                        edit(it)
                    }
                    _ => {}
                });
            });
        }
    }

    #[track_caller]
    fn assert_file_caught(cause: &str, edit: impl Fn(&mut Vec<u8>, &mut usize)) {
        assert_caught(BUSY, &format!("flight: A flight recording {cause}"), |h| {
            h.edit(|what| {
                if let What::FlightRecorded(file, size_bytes) = what {
                    edit(file, size_bytes);
                }
            });
        });
    }

    #[test]
    fn file_that_is_too_large_or_cut_short_is_caught() {
        assert_file_caught("stays within its size", |file, size_bytes| {
            *size_bytes = file.len() - 1
        });
        assert_file_caught("reads to its end", |file, _| _ = file.pop());
    }

    #[test]
    fn file_that_differs_from_what_was_sent_is_caught() {
        // A heartbeat's interval that no step waits for, so that only the file can tell.
        let mut recording = record("set record; a connect heartbeat=258");
        recording
            .events
            .retain(|it| !matches!(it.what, What::Recorded(_) | What::FlightCheckpoint(_)));
        let sent = &mut recording.streams[0].sent;
        let at = sent.windows(3).position(|it| it == [1, 2, 206]).unwrap();
        sent[at] = 2;
        let cause = judge(&History::of(&recording)).unwrap_err().cause();
        assert!(cause.starts_with("flight: A flight recording has a client's bytes"), "{cause}");
    }
}
