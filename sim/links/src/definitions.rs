//! The definitions of a flow, as an operator writes them.

use leveret_core::manage::*;
use leveret_core::wire::{OwnedArray, OwnedTable, Value};

use crate::flow::{Flow, Place, Port, Side};
use crate::message::{KEY_HEADER, KEY_NAMES};
use crate::scenario::site::Site;
use crate::scenario::step::{ExchangeType, FirstUri, Kind, Login, Naming, Source, Target};

pub(crate) const ADMINISTRATOR: &str = "guest";
/// Every user's.
pub(crate) const PASSWORD: &str = "guest";
/// What the host puts before a password to seal it.
pub(crate) const SEAL: &str = "sealed-";
pub(crate) const REFUSING_HOST: &str = "refusing";
pub(crate) const SILENT_HOST: &str = "silent";

fn texts<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> OwnedTable {
    pairs.into_iter().map(|(key, text)| (key, Value::text(text))).collect()
}

/// Who puts the flow's links.
pub(crate) fn author(flow: &Flow) -> Actor {
    Actor::User(if flow.spec.login == Login::Author { &flow.name } else { ADMINISTRATOR }.into())
}

/// All of a flow that is there from the start, but for policies and sets of upstreams.
pub(crate) fn topology(flow: &Flow) -> Vec<(Site, Definition)> {
    let mut all = Vec::new();
    for &site in &flow.sites {
        let tags = vec!["policymaker".into()];
        let password = Some(PasswordHash { algorithm: "none".into(), bytes: Default::default() });
        let user = UserSpec { name: flow.name.clone(), password, tags };
        all.push((site, Definition::Setting(Setting::User(user))));
        all.push((site, permission(flow, site, true)));
    }
    for (place, &site) in flow.sites.iter().enumerate() {
        let kind = match (flow.spec.kind, place, flow.spec.target) {
            (Kind::Exchange, ..) => flow.spec.exchange.word(),
            (Kind::Shovel, 0, _) if flow.starts_at_exchange() => "topic",
            (Kind::Shovel, 1, Target::Exchange | Target::Fanout) => "fanout",
            _ => continue,
        };
        let (vhost, name) = (site.vhost().into(), flow.exchange(place));
        let spec =
            ExchangeSpec { vhost, name, kind: kind.into(), durable: true, ..Default::default() };
        all.push((site, Definition::Exchange(spec)));
    }
    for place in flow.queue_places() {
        all.extend(queue(flow, place).into_iter().map(|it| (flow.queue_site(place), it)));
    }
    all
}

pub(crate) fn permission(flow: &Flow, site: Site, is_granted: bool) -> Definition {
    let [configure, write, read] = [if is_granted { ".*" } else { "" }; 3].map(String::from);
    let (user, vhost) = (flow.name.clone(), site.vhost().into());
    let spec = PermissionSpec { user, vhost, configure, write, read, ..Default::default() };
    Definition::Setting(Setting::Permission(spec))
}

fn queue_arguments(flow: &Flow, place: Place) -> OwnedTable {
    match place {
        0 if flow.has_source(Source::Stream) => texts([("x-queue-type", "stream")]),
        0 if flow.has_source(Source::Limited) => {
            texts([("x-queue-type", "quorum")]).with("x-delivery-limit", Value::I64(1))
        }
        1 if flow.has_bounded_target() => {
            texts([("x-overflow", "reject-publish")]).with("x-max-length", Value::I64(3))
        }
        _ => OwnedTable::new(),
    }
}

/// A queue, and its binding if a shovel publishes to it through an exchange.
pub(crate) fn queue(flow: &Flow, place: Place) -> Vec<Definition> {
    let (vhost, name) = (String::from(flow.queue_site(place).vhost()), flow.queue(place));
    let arguments = queue_arguments(flow, place);
    let spec = QueueSpec { vhost, name, durable: true, arguments, ..Default::default() };
    let is_bound = flow.is_shovel()
        && place > 0
        && matches!(flow.spec.target, Target::Exchange | Target::Fanout);
    let binding = is_bound.then(|| BindingSpec {
        vhost: spec.vhost.clone(),
        source: flow.exchange(1),
        destination: spec.name.clone(),
        to_queue: true,
        ..Default::default()
    });
    [Definition::Queue(spec)].into_iter().chain(binding.map(Definition::Binding)).collect()
}

/// Of a federated exchange to its queue.
pub(crate) fn binding(flow: &Flow, place: Place, key: usize) -> BindingSpec {
    let is_by_header = flow.spec.exchange == ExchangeType::Headers;
    BindingSpec {
        vhost: flow.sites[place].vhost().into(),
        source: flow.exchange(place),
        destination: flow.queue(place),
        to_queue: true,
        routing_key: KEY_NAMES[key].into(),
        arguments: texts(is_by_header.then_some((KEY_HEADER, KEY_NAMES[key]))),
    }
}

fn needs_set(flow: &Flow, place: Place) -> bool {
    flow.spec.naming == Naming::Set || flow.links_into(place).count() > 1
}

/// The set that the policy of a place names, if it names one.
pub(crate) fn upstream_set(flow: &Flow, place: Place) -> Option<Setting> {
    let names: Vec<_> = flow.links_into(place).map(|it| flow.link_name(it)).collect();
    let entries: Vec<_> = names.iter().map(|it| texts([("upstream", it.as_str())])).collect();
    let entries: OwnedArray = entries.iter().map(|it| Value::Table(it.view())).collect();
    let table = OwnedTable::new().with("upstreams", Value::Array(entries.view()));
    let name = flow.name.clone();
    needs_set(flow, place)
        .then(|| parameter(flow.sites[place], "federation-upstream-set", name, table))
}

/// `place` has an upstream.
pub(crate) fn policy(flow: &Flow, place: Place) -> Setting {
    let (key, value) = match flow.links_into(place).next() {
        Some(link) if !needs_set(flow, place) => ("federation-upstream", flow.link_name(link)),
        _ => ("federation-upstream-set", flow.name.clone()),
    };
    let is_queue = flow.spec.kind == Kind::Queue;
    Setting::Policy(PolicySpec {
        vhost: flow.sites[place].vhost().into(),
        name: flow.name.clone(),
        pattern: format!("^{}\\.", flow.name),
        apply_to: if is_queue { "queues" } else { "exchanges" }.into(),
        definition: texts([(key, value.as_str())]),
        ..Default::default()
    })
}

fn parameter(site: Site, component: &str, name: String, table: OwnedTable) -> Setting {
    Setting::Parameter(ParameterSpec {
        vhost: site.vhost().into(),
        component: component.into(),
        name,
        value: table.view().as_bytes().to_vec().into(),
        link: Some(LinkSpec::new(table).into()),
    })
}

pub(crate) fn component(flow: &Flow) -> &'static str {
    if flow.is_shovel() { "shovel" } else { "federation-upstream" }
}

fn uris(flow: &Flow, link: usize, side: Side, heartbeat_s: u32) -> OwnedArray {
    let site = flow.sites[flow.place_of(link, side)];
    let (vhost, is_remote) = (site.vhost().replace('/', "%2f"), flow.is_remote(link, side));
    let login = match flow.spec.login {
        Login::Author if !is_remote => String::new(),
        Login::Wrong if side == Side::Source => format!("{}:{SEAL}wrong@", flow.name),
        Login::Guest if side == Side::Source => format!("{ADMINISTRATOR}:{SEAL}{PASSWORD}@"),
        _ => format!("{}:{SEAL}{PASSWORD}@", flow.name),
    };
    let port = Port { flow: flow.index, link, side }.number();
    let uri = |host| format!("amqp://{login}{host}:{port}/{vhost}?heartbeat={heartbeat_s}");
    let uris = match flow.spec.first_uri {
        _ if !is_remote => vec![format!("amqp://{login}/{vhost}")],
        FirstUri::None => vec![uri(site.node().word())],
        FirstUri::Refusing => vec![uri(REFUSING_HOST), uri(site.node().word())],
        FirstUri::Silent => vec![uri(SILENT_HOST), uri(site.node().word())],
    };
    uris.iter().map(|it| Value::text(it)).collect()
}

/// What differs between the definitions of one link.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Variant {
    pub prefetch: u32,
    pub heartbeat_s: u32,
}

pub(crate) fn link(flow: &Flow, link: usize, variant: Variant) -> Setting {
    let uris = |side| uris(flow, link, side, variant.heartbeat_s);
    let prefetch = Value::I64(variant.prefetch.into());
    let mut table =
        texts([("ack-mode", flow.spec.ack.word())]).with("reconnect-delay", Value::I64(1));
    if flow.is_shovel() {
        table.push("src-uri", Value::Array(uris(Side::Source).view()));
        table.push("dest-uri", Value::Array(uris(Side::Target).view()));
        table.push("src-prefetch-count", prefetch);
        add_source(flow, &mut table);
        add_target(flow, &mut table);
    } else {
        table.push("uri", Value::Array(uris(Side::Source).view()));
        table.push("prefetch-count", prefetch);
        table.push("max-hops", Value::I64(flow.spec.hops.into()));
    }
    parameter(flow.sites[flow.links[link].on], component(flow), flow.link_name(link), table)
}

fn add_source(flow: &Flow, table: &mut OwnedTable) {
    if flow.starts_at_exchange() {
        table.push("src-exchange", Value::text(&flow.exchange(0)));
        table.push("src-exchange-key", Value::text("#"));
    } else {
        table.push("src-queue", Value::text(&flow.queue(0)));
        table.push("src-queue-args", Value::Table(queue_arguments(flow, 0).view()));
    }
    if flow.has_source(Source::Stream) {
        table.push("src-consumer-args", Value::Table(texts([("x-stream-offset", "first")]).view()));
    }
    if flow.spec.queue_length {
        table.push("src-delete-after", Value::text("queue-length"));
    } else if flow.spec.delete_after > 0 {
        table.push("src-delete-after", Value::I64(flow.spec.delete_after.into()));
    }
}

fn add_target(flow: &Flow, table: &mut OwnedTable) {
    if matches!(flow.spec.target, Target::Exchange | Target::Fanout) {
        table.push("dest-exchange", Value::text(&flow.exchange(1)));
    } else {
        table.push("dest-queue", Value::text(&flow.queue(1)));
        table.push("dest-queue-args", Value::Table(queue_arguments(flow, 1).view()));
    }
    table.push("dest-add-forward-headers", Value::Bool(flow.spec.forward_headers));
}
