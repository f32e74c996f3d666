//! Damaged directories: refusal, `leveret check` and `leveret repair`.

mod checkpoints;
mod pages;

use std::fs;
use std::os::unix::fs::FileExt;

use leveret_core::wire::{ConnectionClose, QueueDeclare};
use serde_json::json;

use crate::harness::{Client, Data, Server, body, failure};
use crate::http::{Api, column, connect};

/// A directory of format 1 whose only user is `ops`. Its queues hold [`backlog`], in a page each.
const BACKLOG: &str = "format-1-backlog";

fn backlog() -> Vec<Vec<u8>> {
    (0..3).flat_map(|queue| (0..40).map(move |number| body(queue * 100 + number, 16))).collect()
}

fn drain_backlog(client: &mut Client) -> Vec<Vec<u8>> {
    ["q0", "q1", "q2"].into_iter().flat_map(|queue| client.drain(queue)).collect()
}

fn as_ops(server: &Server) -> Client {
    connect(server, "ops", "secret", "/")
}

fn is_refused(server: &Server, user: &str, password: &str) -> bool {
    let mut client = Client::connect(server.address());
    client.log_in(user, password);
    client.method().name() == "connection.close"
}

/// The name and bytes of a file with this extension that holds message `number`, and where.
fn locate(data: &Data, extension: &str, number: u64) -> Option<(String, Vec<u8>, usize)> {
    let needle = body(number, 16);
    let mut files = data.files("").into_iter().filter(|(name, _)| name.ends_with(extension));
    files.find_map(|(name, bytes)| {
        let offset = bytes.windows(needle.len()).position(|window| window == needle)?;
        Some((name, bytes, offset))
    })
}

/// Flips a bit of message `number`, and returns the name of the file.
fn flip_bit(data: &Data, extension: &str, number: u64) -> String {
    let (name, bytes, offset) = locate(data, extension, number).unwrap();
    let file = fs::File::options().write(true).open(data.path.join(&name)).unwrap();
    file.write_all_at(&[bytes[offset] ^ 1], offset as u64).unwrap();
    name
}

fn contents(data: &Data) -> Vec<Vec<u8>> {
    let server = data.serve();
    Client::open(server.address()).drain("q")
}

fn all_but(lost: u64, count: u64, size: usize) -> Vec<Vec<u8>> {
    (0..count).filter(|&number| number != lost).map(|number| body(number, size)).collect()
}

fn with_a_damaged_page() -> (Data, String) {
    let data = Data::with_messages(100, 200_000);
    data.take_checkpoint();
    let file = flip_bit(&data, ".pages", 20);
    (data, file)
}

#[test]
fn undamaged_directory_is_left_alone() {
    let data = Data::with_messages(5, 100);
    let before = data.files("");
    assert!(data.run("check").contains("found 5 messages in 1 queues"));
    assert!(data.run("repair").contains("nothing was changed"));
    assert_eq!(data.files(""), before);
    assert_eq!(fs::read_dir(&data.path).unwrap().count(), before.len());
}

#[test]
fn flipped_bit_in_the_journal_is_refused_until_it_is_repaired() {
    let data = Data::with_messages(10, 100);
    let file = flip_bit(&data, ".journal", 4);
    let damaged = data.files("");
    for error in [failure(&data.serve_args()), data.fail("check")] {
        for part in [&format!("{file} at offset"), "leveret repair", data.name()] {
            assert!(error.contains(part), "{error}");
        }
    }
    assert_eq!(data.files(""), damaged);

    let report = data.run("repair");
    assert!(report.contains(&file) && report.contains("before-repair-1"), "{report}");
    assert!(report.contains(r#"queue "q" in vhost "/" lost 1 message"#), "{report}");
    assert!(data.run("check").contains("is sound"));
    assert_eq!(contents(&data), all_but(4, 10, 100));
    assert_eq!(data.files("before-repair-1"), damaged);
}

#[test]
fn flipped_bit_in_the_journal_revives_no_deleted_user() {
    let data = Data::default();
    let server = data.serve();
    let api = Api::guest(&server);
    api.put("users/dismissed", json!({"password": "old", "tags": ""}));
    assert_eq!(api.send("DELETE /api/users/dismissed", "").status, 204);
    server.stop();
    data.edit(".journal", |bytes| {
        let deletion = bytes.windows(9).rposition(|it| it == b"dismissed").unwrap();
        bytes[deletion] ^= 1;
    });
    data.run("repair");
    assert!(is_refused(&data.serve(), "dismissed", "old"));
}

#[test]
fn wider_damage_to_the_journal_costs_its_batch_and_is_counted() {
    let data = Data::with_messages(10, 100);
    let at = locate(&data, ".journal", 4).unwrap().2;
    data.edit(".journal", |bytes| bytes[at..at + 50].fill(0));
    let report = data.run("repair");
    assert!(report.contains("held 1 messages") && report.contains("and 0 changes"), "{report}");
    assert_eq!(contents(&data), all_but(4, 10, 100));
}

#[test]
fn messages_whose_queue_is_lost_are_kept_from_the_users_of_other_vhosts() {
    let data = Data::default();
    let server = data.serve();
    Api::guest(&server).put("vhosts/tenant", json!({}));
    let mut client = connect(&server, "guest", "guest", "tenant");
    client.call(QueueDeclare { queue: "payroll", durable: true, ..Default::default() });
    client.publish_persistent("payroll", b"private");
    client.call(ConnectionClose { code: 200, ..Default::default() });
    drop(client);
    server.stop();
    data.edit(".journal", |bytes| {
        let declaration = bytes.windows(7).position(|it| it == b"payroll").unwrap();
        bytes[declaration..][..7].fill(0);
    });
    data.run("repair");
    let queues = Api::guest(&data.serve()).get("queues");
    let found = ["vhost", "name", "messages"].map(|field| column(&queues, field));
    assert_eq!(found, [json!(["leveret.recovered"]), json!(["leveret.recovered.0"]), json!([1])]);
}

#[test]
fn repair_of_a_page_lists_what_was_lost() {
    let (data, file) = with_a_damaged_page();
    let damaged = data.files("");
    assert!(data.fail("check").contains(&file));
    fs::create_dir(data.path.join("before-repair-1")).unwrap();
    let report = data.run("repair");
    assert!(report.contains(r#"queue "q" in vhost "/" lost 1 message"#), "{report}");
    assert!(data.run("check").contains("found 99 messages"));
    assert!(contents(&data) == all_but(20, 100, 200_000));
    assert!(data.files("before-repair-2") == damaged);
}

#[test]
fn damaged_page_found_while_serving_is_logged_and_never_delivered() {
    let (data, file) = with_a_damaged_page();
    let server = data.serve();
    let mut client = Client::open(server.address());
    client.consume("q", true);
    for expected in all_but(20, 100, 200_000) {
        assert!(client.message("basic.deliver") == expected);
    }
    assert!(server.log_line("corruption in").contains(&file));
}

#[test]
fn torn_tail_is_no_damage() {
    let data = Data::with_messages(3, 100);
    let (name, mut bytes) =
        data.files("").into_iter().rfind(|it| it.0.ends_with(".journal")).unwrap();
    bytes.extend(b"half a batch");
    fs::write(data.path.join(name), bytes).unwrap();
    assert!(data.run("check").contains("cut short"));
    assert_eq!(contents(&data), [0, 1, 2].map(|number| body(number, 100)));
}

#[test]
fn newer_format_is_refused_untouched() {
    let data = Data::with_messages(1, 100);
    for (name, mut bytes) in data.files("") {
        // The last byte of the version, in each copy of the header.
        (bytes[11], bytes[43]) = (99, 99);
        fs::write(data.path.join(name), bytes).unwrap();
    }
    let before = data.files("");
    for error in [failure(&data.serve_args()), data.fail("check"), data.fail("repair")] {
        assert!(error.contains("format 99") && error.contains("Nothing was changed"), "{error}");
    }
    assert_eq!(data.files(""), before);
    assert_eq!(fs::read_dir(&data.path).unwrap().count(), before.len());
}
