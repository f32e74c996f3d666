use alloc::boxed::Box;
use alloc::string::String;
use alloc::{format, vec};

use super::*;
use crate::client::{Client, Options};
use crate::manage::*;
use crate::recording::{BLOCK_HEAD_BYTES, BlockHead, Checkpoint, Entry, Format};
use crate::wire::{BasicPublish, ConnectionUpdateSecret, LongBytes, Method, write_content};
use crate::{ConnectionId, DiskReply};

const SIZE_BYTES: usize = 256 * 1024;

/// A broker without storage, and its recorder. Time stands still unless a test moves it.
struct Pair {
    broker: Broker,
    recorder: FlightRecorder,
    now: Now,
}

/// What a file holds.
struct Contents {
    checkpoint: Option<Box<Checkpoint>>,
    /// As `Debug` shows them.
    inputs: Vec<String>,
    ending: Option<Ending>,
    file: Vec<u8>,
}

impl Contents {
    fn of(saved: Saved) -> Self {
        let file_bytes = saved.file_bytes();
        let file = saved.into_pieces().collect::<Vec<_>>().concat();
        assert_eq!(file.len(), file_bytes);
        let (mut checkpoint, mut inputs, mut ending) = (None, Vec::new(), None);
        let format = Format::of_preamble(&file[..PREAMBLE_BYTES]).unwrap();
        let (mut rest, mut payloads) = (&file[PREAMBLE_BYTES..], Vec::new());
        while let Some((&head, after)) = rest.split_first_chunk::<BLOCK_HEAD_BYTES>() {
            let payload;
            (payload, rest) = after.split_at(BlockHead(head).payload_bytes().unwrap() as usize);
            BlockHead(head).check(payload).unwrap();
            payloads.push(format.upgrade(payload.into(), payloads.is_empty()).unwrap());
        }
        for entry in payloads[1..].iter().flat_map(|it| Entry::parse_all(it).unwrap()) {
            match entry {
                Entry::Checkpoint(it) => assert!(checkpoint.replace(it).is_none()),
                Entry::Input { input: Input::Manage { id, .. }, .. } => {
                    inputs.push(format!("request {}", id.0));
                }
                Entry::Input { input, .. } => inputs.push(format!("{input:?}")),
                Entry::End(it) => ending = Some(it),
                Entry::Digest(_) => panic!("a flight recording has none"),
            }
        }
        Self { checkpoint, inputs, ending, file }
    }

    fn holds(&self, text: &str) -> bool {
        self.file.windows(text.len()).any(|it| it == text.as_bytes())
    }
}

impl Pair {
    fn new(size_bytes: usize) -> Self {
        let recorder = FlightRecorder::new(&Config::default(), [0; 32], size_bytes);
        Self { broker: Broker::new(Config::default(), [0; 32]), recorder, now: Now::default() }
    }

    fn handle(&mut self, input: Input) {
        self.recorder.note_input(&self.broker, self.now, &input);
        self.broker.handle(self.now, input);
        let actions: Vec<_> = core::iter::from_fn(|| self.broker.poll_action()).collect();
        actions.iter().for_each(|it| self.recorder.note_action(it));
        if let Some(&Action::CheckPassword { connection, .. }) =
            actions.iter().find(|it| matches!(it, Action::CheckPassword { .. }))
        {
            self.handle(Input::PasswordChecked { connection, valid: true });
        }
    }

    fn ask(&mut self, id: u64, request: Request) {
        self.handle(Input::Manage {
            id: RequestId(id),
            actor: Actor::Host,
            from: None,
            request: request.into(),
        });
    }

    /// A request of about this size, which changes nothing.
    fn publish(&mut self, id: u64, body_bytes: usize) {
        let (vhost, exchange, routing_key) = ("/".into(), "amq.direct".into(), Vec::new());
        let (properties, body) = (vec![0, 0], vec![b'.'; body_bytes]);
        self.ask(id, Request::Publish { vhost, exchange, routing_key, properties, body });
    }

    fn declare(&mut self, queues: core::ops::Range<usize>) {
        for name in queues.map(|number| format!("{number:0100}")) {
            let spec = QueueSpec { vhost: "/".into(), name, ..Default::default() };
            self.ask(0, Request::Put(Definition::Queue(spec)));
        }
    }

    fn connect(&mut self, id: u64) {
        let (connection, client) = (ConnectionId(id), Client::pipelined(Options::default(), 0));
        self.handle(Input::Opened { connection, peer: ([127, 0, 0, 1], 7).into() });
        self.handle(Input::Received { connection, bytes: client.poll_transmit() });
    }

    /// Publishes until nothing is left of what came before.
    fn roll(&mut self) {
        for _ in 0..SIZE_BYTES / 1000 {
            self.now.monotonic_ms += 1;
            self.publish(0, 1000);
        }
    }

    fn save(&self) -> Contents {
        Contents::of(self.recorder.save().unwrap())
    }
}

#[test]
fn file_has_the_latest_inputs_in_half_to_all_of_the_size() {
    for (size_bytes, queues, body_bytes) in
        [(SIZE_BYTES, 0, 3000), (SIZE_BYTES, 150, 3000), (8 << 20, 0, 300_000)]
    {
        let mut pair = Pair::new(size_bytes);
        pair.declare(0..queues);
        let per_round = (size_bytes / body_bytes) as u64;
        for id in 1..3 * per_round {
            pair.now.monotonic_ms += 10;
            pair.publish(id, body_bytes + id as usize);
            let Contents { inputs, file, checkpoint, .. } = pair.save();
            assert!(file.len() <= size_bytes);
            if id > per_round {
                assert!(file.len() >= size_bytes / 2 && checkpoint.is_some());
                let expected =
                    (id + 1 - inputs.len() as u64..=id).map(|id| format!("request {id}"));
                assert_eq!(inputs, Vec::from_iter(expected));
            }
        }
        assert_eq!(pair.recorder.poll_pause(), None);
    }
}

#[test]
fn recording_that_is_being_sent_does_not_change() {
    let mut pair = Pair::new(SIZE_BYTES);
    pair.roll();
    let (at_once, later) = (pair.save(), pair.recorder.save().unwrap());
    pair.roll();
    assert!(Contents::of(later).file == at_once.file);
}

#[test]
fn read_only_requests_are_kept_only_while_the_start_is() {
    let mut pair = Pair::new(SIZE_BYTES);
    pair.ask(7, Request::Overview);
    assert_eq!(pair.save().inputs, ["request 7"]);
    pair.roll();
    pair.ask(8, Request::Overview);
    assert_eq!(pair.save().inputs.last().unwrap(), "request 0");
}

#[test]
fn panic_keeps_its_input_though_that_is_of_a_kind_that_is_left_out() {
    let mut pair = Pair::new(SIZE_BYTES);
    pair.roll();
    for reply in [DiskReply::Done, DiskReply::Full, DiskReply::Data(vec![1].into())] {
        pair.recorder.note_input(&pair.broker, pair.now, &Input::Disk { id: RequestId(1), reply });
    }
    let Contents { inputs, ending, .. } = Contents::of(pair.recorder.into_last().unwrap());
    let [.., request, full, data] = &inputs[..] else { panic!() };
    assert!(request == "request 0" && full.contains("Full") && data.contains("Data(b\"\")"));
    assert_eq!(ending, Some(Ending::Panic));
}

#[test]
fn password_that_a_checkpoint_cuts_in_two_is_blanked_on_both_sides() {
    let (mut pair, connection, mut frame) = (Pair::new(SIZE_BYTES), ConnectionId(1), Vec::new());
    let secret = LongBytes(b"troutfish");
    Method::from(ConnectionUpdateSecret { secret, reason: b"" }).write(&mut frame, 0);
    let (first, second) = frame.split_at(frame.len() - "fish".len() - 2);
    pair.connect(1);
    pair.handle(Input::Received { connection, bytes: first });
    pair.roll();
    pair.handle(Input::Received { connection, bytes: second });
    let contents = pair.save();
    assert!(!contents.holds("trout") && !contents.holds("fish"));
    assert!(contents.checkpoint.unwrap().connections[0].unhandled.ends_with(b"\x09*****"));
}

#[test]
fn connection_enters_a_sliced_checkpoint_before_its_next_bytes() {
    let mut pair = Pair::new(SIZE_BYTES);
    (1..=3).for_each(|id| pair.connect(id));
    pair.recorder = pair.recorder.with_slices_of(1);
    pair.publish(1, SIZE_BYTES);
    pair.handle(Input::Received { connection: ConnectionId(3), bytes: &[8, 0] });
    pair.handle(Input::Lost { connection: ConnectionId(2) });
    while pair.recorder.is_busy() {
        pair.recorder.advance(&pair.broker);
    }
    let Contents { checkpoint, inputs, .. } = pair.save();
    let unhandled = checkpoint.unwrap().connections.into_iter().map(|it| it.unhandled.len());
    assert_eq!((Vec::from_iter(unhandled), inputs.len()), (vec![0, 0, 0], 2));
}

#[test]
fn checkpoints_wait_for_their_share_of_the_time_and_the_recorder_pauses_meanwhile() {
    let mut pair = Pair::new(SIZE_BYTES);
    pair.declare(0..200);
    (1..1000).for_each(|id| pair.publish(id, 1000));
    assert_eq!(pair.recorder.poll_pause(), Some(Pause::Full));
    let paused = pair.save();
    assert!(paused.file.len() > SIZE_BYTES / 2 && paused.ending == Some(Ending::SizeLimit));

    pair.now.monotonic_ms += 10;
    pair.publish(1000, 1000);
    let resumed = pair.save();
    assert_eq!(
        (resumed.inputs, resumed.ending),
        (vec!["request 1000".into()], Some(Ending::Saved))
    );
}

#[test]
fn bodies_are_shortened_early_if_a_checkpoint_must_wait() {
    let (mut pair, connection, mut frames) = (Pair::new(SIZE_BYTES), ConnectionId(1), Vec::new());
    Method::from(BasicPublish::default()).write(&mut frames, 1);
    write_content(&mut frames, 1, &[0, 0], &[b'.'; 1000], 4096);
    pair.declare(0..200);
    pair.recorder = FlightRecorder::new(&Config::default(), [0; 32], SIZE_BYTES);
    pair.connect(1);
    (0..500).for_each(|_| pair.handle(Input::Received { connection, bytes: &frames }));
    assert_eq!((pair.recorder.poll_pause(), pair.save().ending), (None, Some(Ending::Saved)));
}

#[test]
fn checkpoint_that_is_too_large_is_tried_again_later() {
    let mut pair = Pair::new(SIZE_BYTES);
    pair.declare(0..500);
    pair.roll();
    assert_eq!(pair.recorder.poll_pause(), Some(Pause::LargeCheckpoint));
    assert_eq!(pair.save().ending, Some(Ending::SizeLimit));

    for name in (10..500).map(|number| format!("{number:0100}")) {
        pair.ask(
            0,
            Request::DeleteQueue { vhost: "/".into(), name, if_unused: false, if_empty: false },
        );
    }
    pair.now.monotonic_ms += 2 * RETRY_MS;
    pair.handle(Input::Tick);
    let Contents { checkpoint, ending, .. } = pair.save();
    let definitions = checkpoint.unwrap().definitions;
    assert_eq!(definitions.iter().filter(|it| matches!(it, Definition::Queue(_))).count(), 10);
    assert_eq!(ending, Some(Ending::Saved));
}
