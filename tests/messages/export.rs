//! `queues export` and `import`.

use std::fs;

use leveret_core::wire::*;
use tempfile::NamedTempFile;

use super::relay::losing;
use super::{numbers, with_numbers};
use crate::harness::{Client, Shell};

/// The exchange, the key, the encoded properties and the body of each message, as a consumer gets them.
fn received(shell: &Shell, queue: &str) -> Vec<[Vec<u8>; 4]> {
    let mut client = Client::open(shell.server.address());
    let depth = client.depth(queue);
    client.consume(queue, true);
    let next = |_| match client.method() {
        Method::BasicDeliver(it) => {
            let [exchange, key] = [it.exchange, it.routing_key].map(Vec::from);
            [exchange, key, client.properties.clone(), client.content()]
        }
        other => panic!("{other:?}"),
    };
    (0..depth).map(next).collect()
}

fn file_of(bytes: impl AsRef<[u8]>) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

#[test]
fn a_client_receives_the_same_after_an_export_and_an_import_elsewhere() {
    let (old, new) = (Shell::start(), Shell::start());
    old.run_all(&["queues declare q", "bindings add amq.fanout q"]);
    new.run("queues declare copy");
    let inner = OwnedTable::new().with("type", Value::text("i8")).with("value", Value::Void);
    let list: OwnedArray = [Value::F32(-0.0), Value::Table(inner.view())].into_iter().collect();
    let headers = OwnedTable::from_iter([
        (&b"z"[..], Value::I8(-1)),
        (b"y", Value::U8(255)),
        (b"x", Value::I16(-2)),
        (b"w", Value::U16(2)),
        (b"v", Value::I32(3)),
        (b"u", Value::U32(u32::MAX)),
        (b"t", Value::I64(9_007_199_254_740_993)),
        (b"s", Value::F64(f64::NAN)),
        (b"r", Value::F64(0.1 + 0.2)),
        (b"q", Value::Decimal { scale: 2, digits: 1990 }),
        (b"p", Value::Timestamp(u64::MAX)),
        (b"o", Value::Bytes(b"text")),
        (b"n", Value::String(b"\xff")),
        (b"m", Value::Array(list.view())),
        (b"l", Value::Bool(true)),
    ]);
    let odd = Table::parse(b"\x01\xffL\0\0\0\0\0\0\0\x07\x01at\x02\x01aV").unwrap();
    let ids = Properties {
        message_id: Some(b"\xfe\0"),
        content_type: Some(b""),
        user_id: Some(b"guest"),
        expiration: Some(b"600000"),
        delivery_mode: Some(2),
        ..Properties::default()
    };
    let mut client = Client::open(old.server.address());
    for (body, properties) in [
        (&b"\xff\0\n"[..], Properties { headers: Some(headers.view()), ..ids }),
        ("\u{1b}[2J\u{9b}\u{2028}é\r\n".as_bytes(), Properties { headers: Some(odd), ..ids }),
        (&[0; 300_000], Properties { headers: Some(Table::default()), ..Properties::default() }),
        (b"", Properties::default()),
    ] {
        client.publish_with("amq.fanout", b"k\xff", body, properties);
    }
    client.depth("q");

    let export = old.run("queues export q");
    assert!(!export.contains(['\u{1b}', '\u{9b}', '\u{2028}']));
    assert_eq!(new.pipe("queues import copy -", export.as_bytes()), b"imported 4\n");
    assert!(new.run("queues export copy") == export);
    let before = received(&old, "q");
    assert!(before.len() == 4 && received(&new, "copy") == before);
}

#[test]
fn an_export_has_the_matches_and_no_expired_message_unasked() {
    let shell = with_numbers(12);
    shell.run_all(&["publish q 100 -P expiration=1000", "test advance 2s"]);
    let output = shell.feed("queues export q --body 1", b"");
    assert_eq!(output.stdout.iter().filter(|it| **it == b'\n').count(), 3);
    assert!(output.stderr.starts_with(b"left out 1 message"), "{output:?}");
    assert!(shell.run("queues export q --state expired").contains(r#""payload":"100""#));
    let first = r#"{"exchange":"","routing_key":"q","properties":{"delivery_mode":2},"payload":"0","payload_encoding":"string"}"#;
    assert_eq!(shell.run("queues export q -n 1"), format!("{first}\n"));
}

#[test]
fn a_file_is_read_as_editors_and_shells_save_it() {
    let shell = with_numbers(2);
    let export = shell.run("queues export q");
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        format!("\u{feff}{}", export.replace('\n', "\r\n\r\n")).into_bytes(),
        export.trim_end().into(),
        utf16(format!("\u{feff}{}", export.replace('\n', "\r\n"))),
    ] {
        let (_file, path) = file_of(&bytes);
        shell.run("queues purge q");
        assert_eq!(shell.run(&format!("queues import q {path}")), "imported 2\n");
        assert_eq!(shell.pipe("queues import q - --skip 1", &bytes), b"imported 1\n");
        assert_eq!(shell.run("consume q --all"), "0\n1\n1\n");
    }
}

#[test]
fn a_bad_line_stops_a_file_before_any_is_loaded_and_a_pipe_there() {
    let shell = with_numbers(2);
    let lines = shell.run("queues export q") + "\n{\"payload\": \"cut";
    let (_file, path) = file_of(&lines);
    shell.run("queues purge q");
    shell.fails(&format!("queues import q {path}"), 1, "nothing was imported: line 4: it ends");
    let (_file, path) = file_of(r#"{"payload": "", "properties": {"expiration": "5s"}}"#);
    shell.fails(&format!("queues import q {path} --dry-run"), 1, "line 1: properties: expiration");
    assert_eq!(shell.run("consume q --all"), "");
    let said = shell.feed("queues import q -", lines.as_bytes()).stderr;
    let expected = "error: stopped at line 4: it ends in the middle of a message; 2 messages went \
        in; go on with --skip 2\n";
    assert_eq!(String::from_utf8(said).unwrap(), expected);
    assert_eq!(shell.run("consume q --all"), "0\n1\n");
}

#[test]
fn an_import_that_meets_a_full_queue_goes_on_without_duplicates() {
    let shell = with_numbers(5);
    let (_file, path) = file_of(shell.run("queues export q"));
    shell.run("queues declare small x-max-length=2");
    let mut taken = String::new();
    for (skip, says) in [(0, "line 3"), (2, "2 messages went in; go on with --skip 4")] {
        shell.fails(&format!("queues import small {path} --skip {skip}"), 1, says);
        taken += &shell.run("consume small --all");
    }
    assert_eq!(shell.run(&format!("queues import small {path} --skip 4")), "imported 1\n");
    assert_eq!(taken + &shell.run("consume small --all"), numbers(0..5));
    shell.fails(&format!("queues import small {path} --skip 6"), 1, "has only 5 messages");
}

#[test]
fn after_a_lost_answer_the_depth_tells_how_many_to_skip() {
    let shell = with_numbers(3);
    let (_file, path) = file_of(shell.run("queues export q"));
    let line = format!("queues import q {path} --skip 1 {}", losing(&shell, "/import", 1));
    let output = shell.feed(&line, b"");
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("lines 2 to 3 the outcome is unknown"), "{said}");
    assert!(said.contains("its depth minus 2") && output.status.code() == Some(3), "{said}");
    assert_eq!(shell.json("queues show q")["messages"], 3 + 2);
}
