use leveret_core::manage::{LinkSpec, ParameterSpec, SHOVEL, Setting};
use leveret_core::recording::{self, BlockHead, Recorder, Unreadable};
use leveret_core::wire::{ConnectionStart, ConnectionTune, PROTOCOL_HEADER, Value};
use leveret_core::{Config, ConnectionId, DiskReply, RequestId, StorageConfig};

use super::*;
use crate::extract::{Extraction, Likeness};

/// The file of a broker that starts a handshake. `claim` changes what its header says. With `last`,
/// which is recorded and never handled, it has storage.
fn file(claim: impl FnOnce(&mut Config), last: Option<Input>) -> Vec<u8> {
    let mut config = Config::default();
    config.storage = last.is_some().then(StorageConfig::default);
    let broker = Broker::new(config.clone(), [3; 32]);
    claim(&mut config);
    let connection = ConnectionId(9);
    let inputs = [
        Input::Opened { connection, peer: "127.0.0.1:7".parse().unwrap() },
        Input::Received { connection, bytes: PROTOCOL_HEADER },
        Input::Written { connection, count: 40 },
    ];
    record(broker, &config, inputs.into(), last)
}

fn record(mut broker: Broker, config: &Config, inputs: Vec<Input>, last: Option<Input>) -> Vec<u8> {
    let (mut recorder, header) = Recorder::new(config, [3; 32]);
    let now = Now { monotonic_ms: 5, wall_ms: 1 << 40 };
    let mut payloads = vec![header];
    std::iter::from_fn(|| broker.poll_action()).for_each(|it| recorder.note_action(&it));
    for input in inputs {
        recorder.note_input(&broker, now, &input);
        broker.handle(now, input);
        std::iter::from_fn(|| broker.poll_action()).for_each(|it| recorder.note_action(&it));
        payloads.push(recorder.take(Vec::new()));
    }
    last.iter().for_each(|input| recorder.note_input(&broker, now, input));
    payloads.extend([recorder.into_rest(), Ending::Stopped.payload()]);
    let blocks = payloads.iter().map(|it| [&BlockHead::of(it).0[..], it].concat());
    [recording::preamble()].into_iter().chain(blocks).flatten().collect()
}

#[test]
fn replay_agrees_with_or_without_a_trace() {
    let file = file(|_| {}, None);
    let [plain, traced] = [false, true].map(|keep_trace| replay(&file[..], keep_trace).unwrap());
    assert_eq!((&traced.outcome.violation, traced.ending), (&None, Some(Ending::Stopped)));
    assert_eq!((plain.digest, plain.outcome.inputs()), (traced.digest, 3));
    assert!(traced.outcome.trace().contains("a <- connection.start"));
}

#[test]
fn links_replay_and_an_extraction_says_that_it_leaves_them_out() {
    let texts = [("src-uri", "amqp://far"), ("src-queue", "q"), ("dest-uri", "amqp://far")];
    let link = Some(
        LinkSpec::new(texts.map(|(key, it)| (key, Value::text(it))).into_iter().collect()).into(),
    );
    let (vhost, component) = ("/".into(), SHOVEL.into());
    let shovel = ParameterSpec { vhost, component, name: "s".into(), link, ..Default::default() };
    let mut config = Config::default();
    (config.runs_links, config.settings) = (true, vec![Setting::Parameter(shovel)]);
    let (connection, mut tune) = (ConnectionId(9), Vec::new());
    ConnectionStart::default().write(&mut tune, 0);
    ConnectionTune::default().write(&mut tune, 0);
    let inputs = vec![
        Input::Tick,
        Input::Connected { id: RequestId(1), connection },
        Input::ConnectFailed { id: RequestId(2), cause: "refused" },
        Input::Received { connection, bytes: &tune },
        Input::Written { connection, count: 20 },
    ];
    let file = record(Broker::new(config.clone(), [3; 32]), &config, inputs, None);
    let outcome = replay(&file[..], true).unwrap().outcome;
    assert_eq!(outcome.violation, None);
    assert!(outcome.trace().contains("a link has connected"), "{}", outcome.trace());
    let extraction = Extraction::of(&[file]).unwrap();
    assert!(matches!(extraction.notes(), [note] if note.contains("shovels or federation")));
    assert_eq!(extraction.best().1, Likeness::Same);
}

#[test]
fn other_output_is_noticed_at_its_input() {
    let file = file(|config| config.reported_version = "a longer one".into(), None);
    let violation = replay(&file[..], false).unwrap().outcome.violation.unwrap();
    assert_eq!(violation.detail, "it differed between inputs 2 and 3");
}

#[test]
fn panic_comes_again_with_the_trace_that_led_to_it() {
    let unasked = Input::Disk { id: RequestId(999), reply: DiskReply::Done };
    let outcome = replay(&file(|_| {}, Some(unasked))[..], true).unwrap().outcome;
    assert_eq!(outcome.violation.as_ref().unwrap().checker, "panic");
    assert!(outcome.trace().contains("connection.start"));
}

#[test]
fn file_cut_anywhere_replays_as_far_as_it_goes() {
    let file = file(|_| {}, None);
    let mut inputs = 0;
    for len in 0..file.len() {
        let Ok(replay) = replay(&file[..len], false) else {
            assert_eq!(inputs, 0, "cut at {len}");
            continue;
        };
        inputs = replay.outcome.inputs();
        assert_eq!((replay.outcome.violation, replay.ending), (None, None));
    }
    assert_eq!(inputs, 3);
}

#[test]
fn damage_anywhere_is_an_error_that_says_where() {
    let intact = file(|_| {}, None);
    for at in 0..intact.len() {
        let mut file = intact.clone();
        file[at] ^= 0x40;
        let Err(ReplayError::Unreadable { offset, cause }) = replay(&file[..], false) else {
            panic!("damage at {at} went unnoticed");
        };
        let expected = match at {
            ..16 => Unreadable::Foreign,
            16..20 => Unreadable::Version(recording::VERSION ^ (0x40 << (8 * (at - 16)))),
            _ => Unreadable::Checksum,
        };
        assert!(offset <= at as u64 && cause == expected, "at {at}: {offset}, {cause}");
    }
}

/// The header and the entries of a file, as text.
fn contents(file: &[u8]) -> (Header, String) {
    let mut blocks = Blocks::open(file).unwrap();
    let header = Header::parse(&blocks.next().unwrap().unwrap()).unwrap();
    let mut text = String::new();
    while let Some(payload) = blocks.next().unwrap() {
        text += &format!("{:?}", Entry::parse_all(&payload).unwrap());
    }
    (header, text)
}

/// Their digests belong to the builds that made them, so only their inputs are judged.
#[test]
fn every_released_format_reads() {
    let files: [&[u8]; 2] = [
        include_bytes!("../../recordings/format-1.rec"),
        include_bytes!("../../recordings/format-2.rec"),
    ];
    for (header, text) in files.map(contents) {
        assert_eq!((header.config.heartbeat_s, header.config.chaos.unwrap().seed), (17, 42));
        for part in
            ["Opened", "Received", "Written", "FreeBytes", "Import", "\"fixture\"", "Stopped"]
        {
            assert!(text.contains(part), "no {part} in {text}");
        }
    }
}

#[test]
fn requests_in_the_first_format_read() {
    let (_, text) = contents(include_bytes!("../../recordings/format-1-requests.rec"));
    let parts = "Put(Setting(Policy( größe TopicPermission( VhostQueues Parameter( Put(Exchange( Put(Binding( \
                 Publish Get Export Purge Unbind DeleteExchange DeleteQueue DeleteSetting End(Stopped)";
    for part in parts.split(' ') {
        assert!(text.contains(part), "no {part} in {text}");
    }
}

#[test]
fn flight_recording_in_the_third_format_reads_and_is_not_replayed() {
    let file = include_bytes!("../../recordings/format-3.rec");
    let (_, text) = contents(file);
    for part in [
        "Checkpoint(",
        "name: \"fixture\", messages: 3, body_bytes: 21",
        "ExclusiveQueue",
        "first_tag: 1, count: 2, queue: Some(\"fixture\"), consumer: Some(\"worker\")",
        "0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 206",
        "End(Saved)",
    ] {
        assert!(text.contains(part), "no {part} in {text}");
    }
    assert!(matches!(replay(&file[..], false), Err(ReplayError::StartsAtCheckpoint)));
}
