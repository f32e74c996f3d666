//! Any bytes from the broker at the other end of a link, cut anywhere: the link sends whole frames, holds
//! bounded memory, shows plain text, and leaves nothing once it is deleted.
//!
//! ```text
//! options u8 | the sizes of the pieces in which the bytes arrive, in turn, 4 × u8 | the bytes
//! ```

use leveret_core::manage::*;
use leveret_core::wire::*;
use leveret_core::{Config, Usage};

use crate::connection::{pieces, reframe};
use crate::disk::Directory;
use crate::host::Host;
use crate::output::{self, FRAME_MAX};

/// The peer is a shovel's source, a shovel's target, an exchange's upstream or a queue's upstream.
const ROLE: u8 = 3;
const SOURCE: u8 = 0;
const TARGET: u8 = 1;
const EXCHANGE: u8 = 2;
/// The bytes follow a proper handshake and set-up.
const SET_UP: u8 = 4;
/// Each frame's size is set by the next end marker.
const REFRAMED: u8 = 8;
const NO_ACK: u8 = 16;
/// The shovel reads a stream, and ends after three messages.
const PROGRESS: u8 = 32;
/// The peer reads nothing, and time passes after each piece.
const SLOW: u8 = 64;
/// The peer falls silent, and the link must hang up.
const SILENT_END: u8 = 128;

const CHANNEL: u16 = 1;
const QUEUE: &str = "q";
const PUBLISHED_MESSAGES: u64 = 5;
/// Inputs are a few kilobytes, and the broker takes no message of more than 64 KiB.
const MAX_LINK_BYTES: usize = 1 << 20;

pub fn check(input: &[u8]) {
    let Some((&[options, ref sizes @ ..], bytes)) = input.split_first_chunk::<5>() else { return };
    let has = |option| options & option != 0;
    let bytes = if has(REFRAMED) { reframe(bytes) } else { bytes.to_vec() };
    let mut config = Config::default();
    (config.runs_links, config.max_message_bytes) = (true, 64 << 10);
    let mut host = Host::start(config, Directory::new());
    let link = start_link(options, &mut host);
    if has(SET_UP) {
        answer_setup(&mut host);
    }

    host.set_reading(!has(SLOW));
    let mut pieces = pieces(&bytes, sizes);
    while let Some(piece) = pieces.next().filter(|_| host.is_connected) {
        host.send(piece);
        host.wait(if has(SLOW) { 700 } else { 0 });
        assert!(host.usage().link_bytes < MAX_LINK_BYTES, "a link holds bounded memory");
    }
    host.set_reading(true);
    if has(SILENT_END) {
        host.wait_until("a silent peer's end", |host| !host.is_connected);
    }
    let framed_bytes: usize = output::frames(&host.received).map(|it| it.size_bytes()).sum();
    assert_eq!(framed_bytes, host.received.len(), "a link sends frames within the limit");

    host.manage(Request::Links { vhost: None });
    host.manage(Request::DeleteSetting(link));
    host.wait_until("the end of a link", |host| host.usage().links == 0);
    let Usage { connections, consumers, link_bytes, unacked_messages, .. } = host.usage();
    assert_eq!((connections, consumers, link_bytes, unacked_messages), (0, 0, 0, 0));
    assert!(!host.is_connected, "a deleted link has closed its socket");
    let (vhost, queue) = ("/".into(), QUEUE.into());
    let (count, then, max_body_bytes) = (1_000, Settlement::Ack, usize::MAX);
    host.manage(Request::Get { vhost, queue, count, then, max_body_bytes });
    host.stop();
}

fn definition(options: u8) -> OwnedTable {
    let peer = format!("amqp://peer?frame_max={FRAME_MAX}");
    let (peer, here, queue) = (Value::text(&peer), Value::text("amqp://"), Value::text(QUEUE));
    let mut table = OwnedTable::from_iter(match options & ROLE {
        SOURCE => {
            vec![("src-uri", peer), ("dest-uri", here), ("src-queue", queue), ("dest-queue", queue)]
        }
        TARGET => {
            vec![("src-uri", here), ("dest-uri", peer), ("src-queue", queue), ("dest-queue", queue)]
        }
        _ => vec![("uri", peer), ("max-hops", Value::I64(2))],
    });
    if options & NO_ACK != 0 {
        table.push("ack-mode", Value::text("no-ack"));
    } else if options & (ROLE | PROGRESS) == SOURCE | PROGRESS {
        let arguments = OwnedTable::new().with("x-stream-offset", Value::text("first"));
        table.push("src-consumer-args", Value::Table(arguments.view()));
        table.push("src-delete-after", Value::I64(3));
    }
    table
}

/// Returns the key of its parameter.
fn start_link(options: u8, host: &mut Host) -> SettingKey {
    let (vhost, role) = (|| String::from("/"), options & ROLE);
    let policy = PolicySpec {
        vhost: vhost(),
        name: "federate".into(),
        pattern: if role == EXCHANGE { "^amq.fanout$" } else { "^q$" }.into(),
        apply_to: "all".into(),
        definition: OwnedTable::new().with(UPSTREAM_SET, Value::text("all")),
        ..Default::default()
    };
    let (source, destination) = ("amq.fanout".into(), QUEUE.into());
    host.manage(Request::Import(vec![
        Definition::Setting(Setting::Policy(policy)),
        Definition::Queue(QueueSpec {
            vhost: vhost(),
            name: QUEUE.into(),
            durable: true,
            ..Default::default()
        }),
        Definition::Binding(BindingSpec {
            vhost: vhost(),
            source,
            destination,
            to_queue: true,
            ..Default::default()
        }),
    ]));
    for _ in (0..PUBLISHED_MESSAGES).filter(|_| role == TARGET) {
        let (exchange, routing_key, body) = (String::new(), QUEUE.into(), b"body".into());
        let properties = Properties::default().encode();
        host.manage(Request::Publish { vhost: vhost(), exchange, routing_key, properties, body });
    }
    let author = Some(LinkUser { name: "guest".into(), scopes: None });
    let parameter = Setting::Parameter(ParameterSpec {
        vhost: vhost(),
        component: if role <= TARGET { SHOVEL } else { UPSTREAM }.into(),
        name: "link".into(),
        link: Some(LinkSpec { author, ..LinkSpec::new(definition(options)) }.into()),
        ..Default::default()
    });
    let key = parameter.key();
    host.manage(Request::Put(Definition::Setting(parameter)));
    assert!(host.is_connected, "a link connects at once: {:?}", host.events);
    key
}

fn written(methods: &[Method]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for it in methods {
        it.write(&mut bytes, if it.id().class == ConnectionStart::ID.class { 0 } else { CHANNEL });
    }
    bytes
}

fn handshake() -> Vec<u8> {
    let name = OwnedTable::new().with("cluster_name", Value::text("peer"));
    written(&[
        ConnectionStart { server_properties: name.view(), ..Default::default() }.into(),
        ConnectionTune { channel_max: 16, frame_max: FRAME_MAX, heartbeat: 10 }.into(),
        ConnectionOpenOk::default().into(),
    ])
}

/// Answers all that the link asks, until it asks no more.
fn answer_setup(host: &mut Host) {
    let mut answers = handshake();
    while !answers.is_empty() {
        host.send(&answers);
        host.wait(0);
        let asked = std::mem::take(&mut host.received);
        let methods = output::frames(&asked).filter(|it| it.kind == FrameKind::Method);
        answers = written(&Vec::from_iter(
            methods.filter_map(|it| answer(Method::decode(it.payload).ok()?)),
        ));
    }
}

fn answer(method: Method) -> Option<Method<'static>> {
    Some(match method {
        Method::ChannelOpen(_) => ChannelOpenOk::default().into(),
        Method::ExchangeDeclare(it) if !it.no_wait => ExchangeDeclareOk {}.into(),
        Method::ExchangeDelete(_) => ExchangeDeleteOk {}.into(),
        Method::QueueDeclare(_) => QueueDeclareOk::default().into(),
        Method::QueueBind(_) => QueueBindOk {}.into(),
        Method::BasicQos(_) => BasicQosOk {}.into(),
        Method::BasicConsume(_) => BasicConsumeOk::default().into(),
        Method::ConfirmSelect(_) => ConfirmSelectOk {}.into(),
        _ => return None,
    })
}

fn with_content<'a>(method: impl Into<Method<'a>>, properties: &Properties) -> Vec<u8> {
    let mut bytes = written(&[method.into()]);
    write_content(&mut bytes, CHANNEL, &properties.encode(), b"body", FRAME_MAX as usize);
    bytes
}

/// What a peer may well send once it is set up.
fn conversations() -> Vec<Vec<u8>> {
    let hop = OwnedTable::new()
        .with("cluster-name", Value::text("far"))
        .with("vhost", Value::text("/"))
        .with("visit-count", Value::I64(1));
    let (hops, keys) = (
        OwnedArray::from_iter([Value::Table(hop.view())]),
        OwnedArray::from_iter([Value::text(QUEUE)]),
    );
    let headers = OwnedTable::new()
        .with("x-received-from", Value::Array(hops.view()))
        .with("x-stream-offset", Value::I64(7))
        .with("CC", Value::Array(keys.view()));
    let (expiration, user_id) = (Some(&b"1000"[..]), Some(&b"guest"[..]));
    let rich =
        Properties { headers: Some(headers.view()), expiration, user_id, ..Default::default() };
    let deliveries = (1..=4).flat_map(|delivery_tag| {
        let deliver = BasicDeliver { delivery_tag, routing_key: b"key", ..Default::default() };
        with_content(deliver, &if delivery_tag > 2 { rich } else { Properties::default() })
    });
    let ack = |delivery_tag, multiple| BasicAck { delivery_tag, multiple }.into();
    vec![
        deliveries.collect(),
        written(&[
            ack(2, false),
            BasicNack { delivery_tag: 3, ..Default::default() }.into(),
            ack(0, true),
        ]),
        with_content(BasicReturn { code: 312, ..Default::default() }, &rich),
        written(&[
            ConnectionBlocked { reason: "low on memory" }.into(),
            BasicCancel::default().into(),
        ]),
        written(&[ChannelClose { code: 404, text: b"no\nqueue", ..Default::default() }.into()]),
        written(&[ConnectionClose { code: 320, ..Default::default() }.into()]),
    ]
}

pub fn seeds() -> Vec<Vec<u8>> {
    let variants = [
        [SET_UP | REFRAMED | PROGRESS, 0, 0, 0, 0],
        [SET_UP | NO_ACK | SLOW | SILENT_END, 40, 1, 7, 255],
        [REFRAMED, 100, 0, 0, 0],
    ];
    let mut seeds = Vec::new();
    for (role, bytes) in
        (0..=ROLE).flat_map(|role| conversations().into_iter().map(move |it| (role, it)))
    {
        seeds.extend(variants.map(|[options, sizes @ ..]| {
            let start = if options & SET_UP == 0 { handshake() } else { Vec::new() };
            [&[role | options][..], &sizes, &start, &bytes].concat()
        }));
    }
    seeds
}
