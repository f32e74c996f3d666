//! `queues search`, `deaths`, `move`, `revive` and `discard`, and `life`.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use leveret_core::wire::{BasicGet, BasicRecover};
use serde_json::json;

use super::relay::{Fate, losing, relay};
use super::{numbers, with_numbers};
use crate::harness::{Client, Shell};

const TO_DEAD: &str = "x-dead-letter-exchange= x-dead-letter-routing-key=dead";

#[test]
fn one_dead_letter_among_many_is_found_and_sent_back() {
    let shell = Shell::start();
    shell.run_all(&[
        "queues declare dead",
        &format!("queues declare work {TO_DEAD} x-max-length=0"),
        &format!("queues declare slow {TO_DEAD} x-message-ttl=0"),
        "publish slow \u{1b}[2Jlate -H tenant=7",
    ]);
    shell.pipe("publish work --lines", numbers(0..300).as_bytes());
    shell.run_all(&["test wait dead 301", "queues delete work", "queues declare work"]);
    assert_eq!(
        shell.rows("queues deaths dead"),
        ["300 work maxlen ready 790", "1 slow expired ready 8"]
    );
    assert!(shell.rows("queues search dead -H tenant")[0].ends_with("dead 8 \\u{1b}[2Jlate"));
    assert_eq!(shell.run("queues search dead --died-in work --body 29 -n 0"), "13\n");
    shell.fails("queues search dead", 0, "stopped after looking at 20 of 301 messages");
    shell.fails("queues search dead -t LATE", 6, "no message matches");

    let id = shell.json("queues search dead --body 271")[0]["id"].as_str().unwrap().to_owned();
    let revive = format!("queues revive dead --id {id}");
    let plan = "This sends 1 message back from 'dead'.\nTo 'work': 1.\n";
    assert_eq!(shell.run(&format!("{revive} --dry-run")), plan);
    assert_eq!(shell.run(&revive), "moved 1\n");
    shell.fails(&revive, 6, "1 message was not moved, because it has left the queue already.");
    assert_eq!(shell.run("consume work --all"), "271\n");
    assert_eq!(shell.json("queues discard dead -t LATE -i")["deleted"], 1);
}

#[test]
fn a_condition_that_is_missing_or_empty_deletes_nothing() {
    let shell = with_numbers(3);
    shell.fails("queues discard q", 1, "give a condition");
    shell.fails("queues discard q -n 1", 1, "give a condition");
    shell.fails("queues move q other -i", 1, "-i needs --text");
    shell.fails("queues discard q -e  -k ", 1, "conditions are empty");
    shell.fails("queues discard q -t --dry-run", 2, "--text");
    shell.fails("queues discard q --text ", 2, "--text");
    shell.fails("queues discard q -H a=1 -H a=2", 1, "given twice");
    shell.fails("queues discard q --id 1", 1, "is not the id");
    assert_eq!(shell.run("consume q --all"), numbers(0..3));
}

#[test]
fn a_move_foretells_what_its_target_does() {
    let shell = with_numbers(5);
    shell.run("queues declare to --transient x-max-length=2 x-message-ttl=5000");
    let output = shell.feed("queues move q to --dry-run", b"");
    let plan = "This moves 5 messages from 'q' to 'to'.\n'to' has room for 2, so the rest stays.\n";
    let warnings = "warning: 'to' is transient, so a restart loses its messages.\n\
        warning: In 'to' a message is dropped after 5s.\n";
    assert_eq!([output.stdout, output.stderr], [plan.as_bytes(), warnings.as_bytes()]);
    shell.run("queues declare log x-queue-type=stream");
    shell.fails("queues move log q --dry-run", 1, "is a stream");
    shell.fails("queues move q none", 5, "none");
    assert_eq!(shell.json("queues show q")["messages"], 5);
}

#[test]
fn a_removal_takes_no_more_than_it_has_counted() {
    let shell = with_numbers(3);
    let mut client = Client::open(shell.server.address());
    for _ in 0..2 {
        client.send(BasicGet { queue: "q", ..Default::default() });
        client.message("basic.get-ok");
    }
    let option = relay(&shell, move |request| {
        if request.ends_with("/discard") {
            client.call(BasicRecover { requeue: true });
        }
        Fate::Passed
    });
    shell.fails(&format!("queues discard q -k q {option}"), 6, "2 messages were not deleted");
    assert_eq!(shell.json("queues show q")["messages"], 2);
}

#[test]
fn deleting_a_dead_letter_queue_warns_of_its_sources() {
    let shell = Shell::start();
    shell.run_all(&["queues declare dead", &format!("queues declare work {TO_DEAD}")]);
    shell.fails(
        "queues delete dead",
        0,
        "'work' sends dead letters to 'dead'. Without that queue, they are dropped.",
    );
}

#[test]
fn a_lost_answer_leaves_the_outcome_unknown() {
    let shell = with_numbers(3);
    let line = format!("queues discard q --state ready {}", losing(&shell, "/discard", 1));
    shell.fails(&line, 3, "deleted 0 messages, and for further ones the outcome is unknown");
    assert_eq!(shell.json("queues show q")["messages"], 0);
}

#[test]
fn a_long_move_stops_between_slices_and_then_goes_on_in_order() {
    const SLICE: usize = 65_536;
    let shell = Shell::start();
    shell.run_all(&["queues declare q --transient", "queues declare to --transient"]);
    let mut client = Client::open(shell.server.address());
    (0..SLICE + 10).for_each(|number| client.publish("q", number.to_string().as_bytes()));
    client.depth("q");
    let (sender, receiver) = mpsc::channel::<u32>();
    let option = relay(&shell, move |request| {
        if request.ends_with("/move") {
            let id = receiver.recv().unwrap().to_string();
            assert!(Command::new("kill").args(["-INT", &id]).status().unwrap().success());
        }
        Fate::Passed
    });
    let mut command = shell.command(&format!("queues move q to {option}"));
    let mover = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    sender.send(mover.id()).unwrap();
    let output = mover.wait_with_output().unwrap();
    assert_eq!(output.stdout, format!("moved {SLICE}\n").as_bytes(), "{output:?}");
    assert_eq!(output.status.signal(), Some(2));
    assert_eq!(shell.run("queues move q to"), "moved 10\n");
    let last = shell.json(&format!("queues search to --body {}", SLICE + 9));
    assert_eq!(shell.json(&format!("peek to --skip {}", SLICE + 9))[0]["id"], last[0]["id"]);
}

#[test]
fn tracing_is_switched_and_a_life_is_told() {
    let shell = Shell::start();
    shell.run_all(&["vhosts add / --description kept", "queues declare q"]);
    shell.fails("life m1", 6, "`leveret vhosts trace-on /` turns it on");
    shell.run_all(&["vhosts trace-on /", "publish q x -P message_id=m1"]);
    shell.run("consume q");
    let rows = shell.rows("life m1");
    let steps = rows.iter().map(|row| row.split_once(' ').unwrap().1);
    assert_eq!(
        steps.collect::<Vec<_>>(),
        [
            "Published by guest over HTTP to the default exchange with the key 'q', and routed to 'q'.",
            "Entered 'q'.",
            "Fetched from 'q' by guest over HTTP.",
            "Acked, so it has left 'q'.",
        ]
    );
    shell.run("vhosts trace-off /");
    let vhost = shell.json("vhosts show /");
    assert_eq!([&vhost["tracing"], &vhost["description"]], [&json!(false), &json!("kept")]);
}
