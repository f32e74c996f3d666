//! What clients see of a stream.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use crate::FileKind;
use crate::host::manage::{Answer, Request, StreamOffset};
use crate::testing::{Delivery, TestBroker, TestClient, persistent};
use crate::wire::Value::{Bool, F64, I64};
use crate::wire::*;

const STREAM: (&str, Value) = ("x-queue-type", Value::String(b"stream"));
const FIRST: (&str, Value) = ("x-stream-offset", Value::String(b"first"));
const TRACKED: (&str, Value) = ("x-stream-automatic-offset-tracking", Bool(true));

fn table(entries: &[(&str, Value)]) -> OwnedTable {
    entries.iter().copied().collect()
}

/// A broker whose pages hold a few messages, so that a short stream has lists of lists. Its client has
/// declared the stream `s`.
fn stream(arguments: &[(&str, Value)]) -> (TestBroker, TestClient) {
    let broker = TestBroker::with(|config, storage| {
        (config.page_bytes, config.max_stream_offsets) = (256, 3);
        storage.page_out_bytes = 2048;
    });
    let client = broker.connect();
    client.declare("s", &[&[STREAM], arguments].concat());
    (broker, client)
}

/// Each body is its offset.
fn append(client: &TestClient, offsets: Range<u64>) {
    client.publish("s", offsets.map(|it| format!("{it:04}")));
}

fn reader(
    broker: &TestBroker,
    tag: &str,
    prefetch: u16,
    arguments: &[(&str, Value)],
) -> TestClient {
    let (client, arguments) = (broker.connect(), table(arguments));
    client.call(BasicQos { prefetch_count: prefetch, ..Default::default() });
    let arguments = arguments.view();
    client.call(BasicConsume { queue: "s", consumer_tag: tag, arguments, ..Default::default() });
    client
}

fn offsets(deliveries: &[Delivery]) -> Vec<u64> {
    let offset = |it: &Delivery| {
        let offset = it.body.parse().unwrap();
        assert_eq!(it.header("x-stream-offset"), Some(I64(offset)));
        offset.unsigned_abs()
    };
    deliveries.iter().map(offset).collect()
}

/// What a new consumer gets.
fn read(broker: &TestBroker, prefetch: u16, arguments: &[(&str, Value)]) -> Vec<u64> {
    let client = reader(broker, "c", prefetch, arguments);
    let offsets = offsets(&client.deliveries());
    client.disconnect();
    offsets
}

fn all(offsets: Range<u64>) -> Vec<u64> {
    offsets.collect()
}

#[test]
fn readers_begin_where_they_ask_also_after_a_crash() {
    let (broker, client) = stream(&[]);
    append(&client, 0..3000);
    for _ in 0..2 {
        assert_eq!(read(&broker, 5000, &[FIRST]), all(0..3000));
        assert_eq!(read(&broker, 2, &[("x-stream-offset", I64(1234))]), [1234, 1235]);
        assert_eq!(read(&broker, 9, &[("x-stream-offset", Value::text("last"))]), [2999]);
        assert_eq!(read(&broker, 9, &[]), []);
        broker.crash();
    }
}

#[test]
fn a_reader_sees_a_message_only_once_it_is_synced() {
    let (broker, client) = stream(&[]);
    let reader = reader(&broker, "c", 9, &[]);
    broker.disk(|disk| disk.holds_syncs = true);
    append(&client, 0..2);
    broker.advance(1000);
    assert_eq!(offsets(&reader.deliveries()), []);
    broker.disk(|disk| disk.holds_syncs = false);
    assert_eq!(offsets(&reader.deliveries()), [0, 1]);
}

#[test]
fn every_time_is_found_exactly() {
    let (broker, client) = stream(&[]);
    for second in 0..100 {
        append(&client, second * 13..second * 13 + 13);
        broker.advance(1000);
    }
    broker.restart();
    for age_s in (1..=100).map(|it| it * 37 % 100 + 1) {
        let age = format!("{age_s}s");
        let found = read(&broker, 1, &[("x-stream-offset", Value::text(&age))]);
        assert_eq!(found, [(100 - age_s) * 13], "{age}");
    }
    let from = StreamOffset::Age { ms: 50_500 };
    let (vhost, queue) = ("/".into(), "s".into());
    let request = Request::BrowseStream { vhost, queue, from, count: 1, max_body_bytes: 9 };
    let Answer::Messages(found) = broker.ask(request) else { panic!() };
    assert_eq!((found[0].stream.unwrap().offset, found[0].remaining), (650, 649));
}

#[test]
fn retention_by_size_keeps_the_newest_and_a_slow_reader_goes_on_at_the_oldest() {
    let (broker, client) = stream(&[("x-max-length-bytes", I64(4 * 1000))]);
    let slow = reader(&broker, "slow", 1, &[FIRST]);
    append(&client, 0..3333);
    slow.ack(&slow.deliveries()[0]);
    assert_eq!(offsets(&slow.deliveries()), [2333]);
    broker.advance(100);
    broker.crash();
    assert_eq!(broker.connect().depth("s"), 1000);
    assert_eq!(read(&broker, 5000, &[FIRST]), all(2333..3333));
}

#[test]
fn a_quiet_stream_expires_frees_its_files_and_uses_no_offset_again() {
    let (broker, client) = stream(&[("x-max-age", Value::text("1m"))]);
    append(&client, 0..2000);
    broker.advance(30_000);
    append(&client, 2000..2005);
    broker.advance(30_000);
    assert_eq!(read(&broker, 9, &[FIRST]), all(2000..2005));
    broker.advance(60_000);
    assert_eq!(broker.disk(|disk| disk.names(FileKind::Pages)), []);
    broker.restart();
    append(&broker.connect(), 2005..2006);
    assert_eq!(read(&broker, 9, &[FIRST]), [2005]);
}

#[test]
fn a_tracked_consumer_resumes_at_the_first_that_it_has_not_finished() {
    let (broker, client) = stream(&[]);
    append(&client, 0..6);
    let reader = reader(&broker, "c", 9, &[FIRST, TRACKED]);
    let deliveries = reader.deliveries();
    [0, 1, 4].into_iter().for_each(|it| reader.ack(&deliveries[it]));
    reader.reject(&deliveries[2]);
    reader.requeue(&deliveries[3]);
    assert_eq!(offsets(&reader.deliveries()), []);
    broker.restart();
    assert_eq!(read(&broker, 9, &[FIRST, TRACKED]), [3, 4, 5]);
}

#[test]
fn invented_tags_do_not_displace_one_that_is_used_again() {
    let (broker, client) = stream(&[]);
    append(&client, 0..1);
    read(&broker, 9, &[TRACKED]);
    read(&broker, 9, &[TRACKED]);
    append(&client, 1..2);
    (0..9).for_each(|tag| reader(&broker, &tag.to_string(), 1, &[TRACKED]).disconnect());
    broker.advance(10_000);
    broker.restart();
    assert_eq!(read(&broker, 9, &[TRACKED]), [1]);
    assert_eq!(reader(&broker, "0", 9, &[FIRST, TRACKED]).delivered(), ["0000", "0001"]);
}

#[test]
fn filters_select_by_value_header_and_place() {
    const VALUE: &str = "x-stream-filter-value";
    let (broker, client) = stream(&[]);
    let place = |lat, lon| [("x-geo-lat", F64(lat)), ("x-geo-lon", F64(lon))];
    let (paris, london, suva) = (place(48.86, 2.35), place(51.51, -0.13), place(-18.1, 178.4));
    let (a, b, both) = (Value::text("a"), Value::text("b"), Value::text("a, b"));
    let messages: [&[_]; _] =
        [&[(VALUE, a)], &[(VALUE, b), ("n", I64(7))], &[(VALUE, both)], &paris, &london, &suva];
    for (offset, headers) in messages.map(table).iter().enumerate() {
        let properties = Properties { headers: Some(headers.view()), ..persistent() };
        client.publish_with("", "s", properties, &offset.to_string());
    }
    let matching = |filter: Value, more: &[(&str, Value)]| {
        read(&broker, 9, &[&[FIRST, ("x-stream-filter", filter)], more].concat())
    };
    let either: OwnedArray = [a, b].into_iter().collect();
    let either = Value::Array(either.view());
    assert_eq!(matching(a, &[]), [0, 2]);
    assert_eq!(matching(a, &[("x-stream-match-unfiltered", Bool(true))]), [0, 2, 3, 4, 5]);
    assert_eq!(matching(either, &[]), [0, 1, 2]);
    assert_eq!(matching(either, &[("x-filter-match-type", Value::text("all"))]), [2]);
    assert_eq!(matching(both, &[]), [2]);
    assert_eq!(matching(both, &[("x-filter-match-type", Value::text("any"))]), [0, 1, 2]);
    assert_eq!(matching(Value::Table(table(&[("n", Value::text("7"))]).view()), &[]), [1]);

    let within = |name, area: &[(&str, Value)]| {
        matching(Value::Table(table(&[(name, Value::Table(table(area).view()))]).view()), &[])
    };
    let around_paris = |km| [("lat", F64(48.86)), ("lon", F64(2.35)), ("radius_km", I64(km))];
    assert_eq!(within("geo-within-radius", &around_paris(340)), [3]);
    assert_eq!(within("geo-within-radius", &around_paris(350)), [3, 4]);
    let pacific = [("min_lat", -30), ("max_lat", 60), ("min_lon", 170), ("max_lon", -170)];
    assert_eq!(within("geo-bbox", &pacific.map(|(name, it)| (name, I64(it)))), [5]);
    let corners = [[50, -6], [50, 2], [59, -3]].map(|it| OwnedArray::from_iter(it.map(I64)));
    let britain: OwnedArray = corners.iter().map(|it| Value::Array(it.view())).collect();
    assert_eq!(within("geo-polygon", &[("points", Value::Array(britain.view()))]), [4]);
}

#[test]
fn large_filters_have_a_share_of_the_memory_limit() {
    let broker = TestBroker::with(|config, _| config.memory_limit_bytes = 1 << 20);
    let client = broker.connect();
    client.declare("s", &[STREAM]);
    let text = "x".repeat(40_000);
    let large = [("x-stream-filter", Value::text(&text))];
    let first = reader(&broker, "c", 1, &large);
    let arguments = table(&large);
    client.send(BasicConsume { queue: "s", arguments: arguments.view(), ..Default::default() });
    assert!(client.expect("channel.close").method().to_string().contains("memory limit"));
    first.disconnect();
    reader(&broker, "c", 1, &large);
}

#[test]
fn the_offset_joins_the_other_properties_and_replaces_a_published_one() {
    let (broker, client) = stream(&[]);
    let headers = table(&[("x-stream-offset", I64(77)), ("own", Bool(true))]);
    let properties = Properties {
        content_encoding: Some(b"gzip"),
        headers: Some(headers.view()),
        app_id: Some(b"shop"),
        ..Properties::default()
    };
    client.publish_with("", "s", properties, "0");
    let expected = table(&[("own", Bool(true)), ("x-stream-offset", I64(0))]);
    let delivery = &reader(&broker, "c", 1, &[FIRST]).deliveries()[0];
    assert_eq!(delivery.properties(), Properties { headers: Some(expected.view()), ..properties });
}

#[test]
fn a_bad_offset_is_refused_with_what_is_allowed() {
    let (_broker, client) = stream(&[]);
    let arguments = table(&[("x-stream-offset", Value::text("frist"))]);
    client.send(BasicConsume { queue: "s", arguments: arguments.view(), ..Default::default() });
    let text: String = client.expect("channel.close").method().to_string();
    assert!(text.contains("'x-stream-offset'") && text.contains("first, last, next"), "{text}");
}
