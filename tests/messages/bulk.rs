//! `publish --lines` and `consume`, many messages to a request.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use serde_json::json;

use super::relay::{Fate, losing, relay};
use super::{numbers, with_numbers};
use crate::harness::{Client, Shell, wait_until};

#[test]
fn many_messages_take_few_requests_and_count_as_consumed() {
    const COUNT: usize = 12_000;
    let (shell, (sender, requests)) = (with_numbers(0), mpsc::channel());
    let option = relay(&shell, move |_| sender.send(()).map(|()| Fate::Passed).unwrap());
    shell.pipe(&format!("publish q --lines {option}"), numbers(0..COUNT).as_bytes());
    assert!(shell.run(&format!("consume q --all {option}")) == numbers(0..COUNT));
    assert!(requests.try_iter().count() < COUNT / 10);
    let queue = shell.json("queues show q");
    assert_eq!([&queue["messages"], &queue["message_stats"]["ack"]], [0, COUNT]);
    assert_eq!(queue["messages_dropped"], json!({}));
}

/// Reads as `head` does, which takes all that is in the pipe, until it has `count` lines.
fn head(shell: &Shell, count: usize) -> Child {
    let mut command = shell.command("consume q --all");
    let mut consumer = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let pipe = BufReader::with_capacity(64 * 1024, consumer.stdout.as_mut().unwrap());
    let lines: String = pipe.lines().take(count).map(|line| line.unwrap() + "\n").collect();
    assert!(lines == numbers(0..count));
    consumer
}

#[test]
fn a_reader_that_leaves_in_the_middle_of_a_batch_costs_no_message() {
    let shell = with_numbers(100);
    let mut consumer = head(&shell, 20);
    // What is printed is taken, even while the next message waits for the reader.
    wait_until("they are taken", || shell.json("queues show q")["messages"] == 80);
    drop(consumer.stdout.take());
    assert_eq!(consumer.wait().unwrap().code(), Some(1));
    assert_eq!(shell.run("consume q --all"), numbers(20..100));
}

#[test]
fn messages_that_were_written_together_stay_if_the_reader_leaves_among_them() {
    let shell = with_numbers(1_500);
    let mut consumer = head(&shell, 1_200);
    drop(consumer.stdout.take());
    assert_eq!(consumer.wait().unwrap().code(), Some(1));
    let left = shell.run("consume q --all");
    assert!(left.ends_with(&numbers(1_200..1_500)) && numbers(1_000..1_500).ends_with(&left));
}

#[test]
fn consume_keeps_to_priorities_and_to_a_pause_and_passes_over_the_expired() {
    let shell = Shell::start();
    shell.run_all(&[
        "queues declare q x-max-priority=5",
        "publish q low",
        "publish q dead -P expiration=1000",
        "publish q last",
        "publish q high -P priority=5",
        "test advance 2s",
        "queues pause q",
    ]);
    shell.fails("consume q", 6, "paused");
    shell.run("queues resume q");
    assert_eq!(shell.run("consume q --all"), "high\nlow\nlast\n");
}

#[test]
fn consume_says_if_it_cannot_tell_whether_printed_messages_are_gone() {
    let shell = with_numbers(3);
    let line = format!("consume q --all {}", losing(&shell, "/ack", 1));
    shell.fails(&line, 3, "printed messages may still be queued");
}

#[test]
fn consume_fails_if_another_consumer_has_got_what_it_printed() {
    let shell = with_numbers(3);
    let mut client = Client::open(shell.server.address());
    let option = relay(&shell, move |request| {
        if request.ends_with("/ack") {
            client.drain("q");
        }
        Fate::Passed
    });
    shell.fails(&format!("consume q --all {option}"), 6, "1 message also went to another consumer");
}

#[test]
fn a_delay_that_is_no_number_is_refused() {
    let shell = with_numbers(0);
    shell.run("exchanges declare later x-delayed-message x-delayed-type=fanout");
    shell.fails("publish -e later k x -H x-delay=5s", 1, "give milliseconds");
    shell.run("publish q x -H x-delay=5s");
}

#[test]
fn lines_are_published_as_they_come_and_an_interruption_counts_them() {
    let shell = with_numbers(0);
    let mut command = shell.command("publish q --lines");
    let mut publisher = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = publisher.stdin.take().unwrap();
    input.write_all(b"1\n2\n3\nunfinished").unwrap();
    shell.run("test wait q 3");
    Command::new("kill").args(["-INT", &publisher.id().to_string()]).status().unwrap();
    let output = publisher.wait_with_output().unwrap();
    assert_eq!(output.stderr, b"interrupted: 3 messages went in; go on with --skip 3\n");
    assert_eq!(output.status.signal(), Some(2));
}

#[test]
fn a_full_queue_stops_the_lines_and_names_those_that_took_the_last() {
    let shell = with_numbers(0);
    shell.run_all(&[
        "queues declare small x-max-length=2 x-overflow=reject-publish",
        "bindings add amq.fanout small",
        "bindings add amq.fanout q",
    ]);
    let output = shell.feed("publish -e amq.fanout k --lines --skip 1", numbers(0..9).as_bytes());
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("line 4") && said.contains("'q' took it"), "{said}");
    assert!(
        said.contains("2 messages went in; go on with --skip 3, which repeats")
            && said.contains("--skip 4"),
        "{said}"
    );
    shell.fails("publish -e amq.fanout k x", 1, "Refused by 'small', which is full. Taken by 'q'.");
    assert_eq!(shell.rows("publish q x --details"), ["q taken"]);
}

#[test]
fn a_broker_with_only_rabbitmqs_routes_gets_a_request_for_each() {
    let (shell, (sender, publishes)) = (with_numbers(2), mpsc::channel());
    let option = relay(&shell, move |request| match request.rsplit('/').next().unwrap() {
        "publish" => sender.send(()).map(|()| Fate::Answered(200, r#"{"routed":true}"#)).unwrap(),
        "q" | "get" => Fate::Passed,
        _ => Fate::Answered(404, r#"{"reason":"Not Found"}"#),
    });
    shell.pipe(&format!("publish q --lines {option}"), numbers(0..3).as_bytes());
    assert_eq!(publishes.try_iter().count(), 3);
    assert_eq!(shell.run(&format!("consume q --all {option}")), numbers(0..2));
}
