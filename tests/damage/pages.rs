//! Damage to a page costs only the messages that it touches.

use std::fs;

use leveret_core::wire::*;

use super::{BACKLOG, all_but, as_ops, backlog, drain_backlog, flip_bit, locate};
use crate::harness::{Client, Data, body, wait_until};

const COUNT: u64 = 50;

fn with_one_page() -> Data {
    let data = Data::with_messages(COUNT, 16);
    data.take_checkpoint();
    data
}

/// Consumes until a last message, since the queue's depth counts what is not yet known to be lost.
fn consume_all(client: &mut Client) -> Vec<Vec<u8>> {
    client.publish_persistent("q", b"last");
    client.consume("q", true);
    std::iter::repeat_with(|| client.message("basic.deliver"))
        .take_while(|it| it != b"last")
        .collect()
}

#[test]
fn broker_loses_one_message_and_keeps_the_damaged_file() {
    let data = with_one_page();
    let file = flip_bit(&data, ".pages", 20);
    let damaged = fs::read(data.path.join(&file)).unwrap();
    let server = data.serve();
    assert!(consume_all(&mut Client::open(server.address())) == all_but(20, COUNT, 16));
    server.log_line(r#"queue "q" in vhost "/" lost 1 message"#);
    wait_until("the file is replaced", || !data.path.join(&file).exists());
    server.stop();
    assert!(fs::read(data.path.join(format!("{file}.damaged"))).unwrap() == damaged);
    assert!(data.run("check").contains("is sound"));
}

#[test]
fn repair_loses_a_message_only_for_a_byte_of_its_own() {
    let sound = with_one_page();
    let (_, bytes, first) = locate(&sound, ".pages", 0).unwrap();
    let table = locate(&sound, ".pages", COUNT - 1).unwrap().2 + 16;
    // The first index, two messages, the page's own table, its last byte, and the second index.
    let cases = [(70, None), (first - 5, Some(0)), (table - 1, Some(COUNT - 1)), (table + 8, None)];
    for (at, lost) in cases.into_iter().chain([(table + 200, None), (bytes.len() - 1, None)]) {
        let data = Data::copy_of(&sound.path);
        data.edit(".pages", |bytes| bytes[at] ^= 0xFF);
        let report = data.run("repair");
        assert_eq!(report.contains("lost 1 message"), lost.is_some(), "{at}: {report}");
        assert!(data.run("check").contains("is sound") && report.contains("is repaired"));
        assert!(super::contents(&data) == all_but(lost.unwrap_or(COUNT), COUNT, 16), "{at}");
    }
}

#[test]
fn file_that_is_cut_short_or_missing_has_its_losses_counted() {
    let data = with_one_page();
    let gone = Data::copy_of(&data.path);
    let cut = locate(&data, ".pages", 30).unwrap().2;
    data.edit(".pages", |bytes| bytes.truncate(cut));
    assert!(data.run("repair").contains("lost 20 messages"));
    assert!(super::contents(&data) == all_but(COUNT, 30, 16));

    fs::remove_file(gone.file(".pages")).unwrap();
    assert!(gone.run("repair").contains("lost 50 messages"));
}

#[test]
fn damaged_message_that_is_unacked_is_lost_only_if_it_comes_back() {
    let data = Data::with_messages(COUNT, 16);
    let server = data.serve_with(&["--memory-limit", "32MiB"]);
    let mut client = Client::confirming(server.address(), "flood");
    for _ in 0..2 {
        client.call(BasicGet { queue: "q", ..Default::default() });
    }
    // This drives the page out of memory.
    client.publish("flood", &body(99, 15 << 20));
    client.publish("flood", &body(99, 15 << 20));
    client.await_confirms(2);
    wait_until("the page is written", || locate(&data, ".pages", COUNT - 1).is_some());
    // The page is read from memory until the disk has answered that write.
    server.wait_until_asleep();
    for number in [0, 1] {
        flip_bit(&data, ".pages", number);
    }
    client.call(BasicGet { queue: "q", no_ack: true, ..Default::default() });
    assert_eq!(client.content(), body(2, 16));
    server.log_line("corruption in");
    client.send(BasicAck { delivery_tag: 1, multiple: false });
    client.send(BasicReject { delivery_tag: 2, requeue: true });
    client.call(BasicGet { queue: "q", no_ack: true, ..Default::default() });
    assert_eq!(client.content(), body(3, 16));
    assert!(server.log_line("to corruption").contains("lost 1 message"));
}

#[test]
fn page_of_format_1_loses_only_the_message_with_the_wrong_byte() {
    for error in [1, 0xFF] {
        let data = Data::of_fixture(BACKLOG);
        let at = locate(&data, ".pages", 107).unwrap().2;
        data.edit(".pages", |bytes| bytes[at + 3] ^= error);
        assert!(data.run("repair").contains(r#"queue "q1" in vhost "/" lost 1 message"#));
        let mut due = backlog();
        due.retain(|it| *it != body(107, 16));
        assert!(drain_backlog(&mut as_ops(&data.serve())) == due);
    }
}
