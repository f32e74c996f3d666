//! The command line.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{delivery, fill_log, from_offset, read_log};
use crate::harness::Shell;

#[test]
fn consume_and_peek_read_a_stream_from_anywhere_and_remove_nothing() {
    let shell = Shell::start();
    fill_log(&shell.server, 3);
    shell.run_all(&["test advance 2h", "publish log m3"]);
    for (options, bodies) in [
        ("--all", "m0 m1 m2 m3"),
        ("-n 2", "m0 m1"),
        ("--from 2 --all", "m2 m3"),
        ("--from -3 -n 2", "m1 m2"),
        ("--from last", "m3"),
        ("--from 1h --all", "m3"),
        ("--from 2020-01-01T00:00:00Z", "m0"),
        ("--from next --all", ""),
    ] {
        let printed = shell.run(&format!("consume log {options}"));
        assert_eq!(printed.trim_end().replace('\n', " "), bodies, "{options}");
    }
    shell.fails("consume log --from 3 -n 2", 6, "after 1 of 2");
    shell.fails("consume log --from soon", 2, "an offset");
    let shown = shell.run("peek log --from -2 -n 1");
    assert!(
        shown.starts_with("offset       2\narrived      2") && shown.ends_with("m2\n"),
        "{shown}"
    );
    shell.run_all(&["queues declare q", "publish q stays"]);
    shell.fails("consume q --from first", 1, "for streams");

    let mut reader = read_log(&shell.server, "reader", 1, &from_offset(0));
    delivery(&mut reader);
    assert!(shell.rows("consumers list")[0].ends_with("true 1 3"));
    assert!(shell.run("diagnose log").contains("'reader'"));
}

#[test]
fn consume_follows_a_stream_and_prints_each_message_once() {
    let shell = Shell::start();
    fill_log(&shell.server, 2);
    let mut command = shell.command("consume log --from last -n 3 --wait");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "m1");
    shell.pipe("publish log --lines", b"m2\nm3\nm4");
    assert_eq!(Vec::from_iter(lines), ["m2", "m3"]);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_paused_queue_is_listed_as_such_and_not_taken_for_empty() {
    let shell = Shell::start();
    shell.run_all(&["queues declare q", "publish q waits", "queues pause q"]);
    assert_eq!(shell.rows("queues list"), ["/ q classic true 1 0 0 paused"]);
    shell.fails("consume q --all", 6, "paused");
    assert_eq!(shell.feed("consume q", b"").stdout, b"");
    shell.run_all(&["queues resume q"]);
    assert_eq!(shell.run("consume q"), "waits\n");
    assert!(!shell.run("queues list").contains("STATE"));
}
