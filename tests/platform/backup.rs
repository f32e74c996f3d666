//! `leveret backup` and `leveret restore`. The simulator judges what a backup holds.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use leveret_core::wire::QueuePurge;
use tempfile::TempDir;

use crate::harness::{Client, Data, Server, Shell, body, failure, feed, leveret, wait_until};
use crate::http::Api;

/// Of a broker whose queue `q` held messages 0 to 2, each of 100 bytes, and which had the user `ann`.
const FORMAT_1: &[u8] = include_bytes!("../fixtures/backup-1.tar");

/// What a restore from standard input says, as an error if it fails.
fn restore(backup: &[u8], data: &Data) -> Result<String, String> {
    let output = feed(&mut leveret(&["restore", "-", "--data-dir", data.name()]), backup);
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(said) } else { Err(said) }
}

fn bodies(count: u64, size: usize) -> Vec<Vec<u8>> {
    (0..count).map(|number| body(number, size)).collect()
}

fn publish(server: &Server, count: u64, size: usize) -> Client {
    let mut client = Client::confirming(server.address(), "q");
    bodies(count, size).iter().for_each(|it| client.publish_persistent("q", it));
    client.await_confirms(count);
    client
}

#[test]
fn backup_is_a_private_file_that_restores_messages_and_users() {
    let (data, copy, directory) = (Data::default(), Data::default(), TempDir::new().unwrap());
    let (shell, file) = (Shell { server: data.serve() }, directory.path().join("a.tar"));
    publish(&shell.server, 3, 100);
    shell.pipe("users add ann administrator", b"swordfish");
    let command = format!("backup {}", file.display());
    assert!(shell.run(&command).contains("saved a backup of"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    shell.fails(&command, 1, "--force");

    let output =
        leveret(&["restore", file.to_str().unwrap(), "--data-dir", copy.name()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let server = copy.serve();
    assert_eq!(Client::open(server.address()).drain("q"), bodies(3, 100));
    assert_eq!(Api::user(&server, "ann", "swordfish").get("whoami")["name"], "ann");
}

#[test]
fn backup_of_format_1_restores() {
    let data = Data::default();
    restore(FORMAT_1, &data).unwrap();
    let server = data.serve();
    assert_eq!(Client::open(server.address()).drain("q"), bodies(3, 100));
    assert_eq!(Api::guest(&server).get("users/ann")["name"], "ann");
}

#[test]
fn slow_backup_keeps_what_is_deleted_meanwhile_and_then_gives_the_space_back() {
    const COUNT: u64 = 100;
    const SIZE: usize = 200_000;
    let (data, copy) = (Data::default(), Data::default());
    let server = data.serve();
    let mut client = publish(&server, COUNT, SIZE);
    let mut download = Api::guest(&server).start("GET /api/backup", 0);
    server.log_line("audit: backup.started");
    let checkpoint = data.file(".checkpoint");
    client.call(QueuePurge { queue: "q", ..Default::default() });
    wait_until("there is a new checkpoint", || data.file(".checkpoint") != checkpoint);

    let mut answer = Vec::new();
    download.read_to_end(&mut answer).unwrap();
    let start = answer.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
    restore(&answer[start..], &copy).unwrap();
    assert!(Client::open(copy.serve().address()).drain("q") == bodies(COUNT, SIZE));
    wait_until("the space is back", || data.size_bytes() < COUNT * SIZE as u64 / 2);
}

#[test]
fn abandoned_backups_leave_room_for_the_next() {
    let data = Data::default();
    let shell = Shell { server: data.serve() };
    publish(&shell.server, 100, 200_000);
    let begin = |_| {
        let download = Api::guest(&shell.server).start("GET /api/backup", 0);
        shell.server.log_line("audit: backup.started");
        download
    };
    let stalled = Vec::from_iter((0..4).map(begin));
    shell.fails("backup -", 3, "4 backups are under way");
    drop(stalled);
    wait_until("one succeeds", || shell.feed("backup -", b"").status.success());
}

#[test]
fn cut_or_damaged_backup_is_refused_by_name_and_leaves_nothing() {
    let data = Data::default();
    for at in (0..FORMAT_1.len()).step_by(499).chain([FORMAT_1.len() - 1]) {
        let error = restore(&FORMAT_1[..at], &data).unwrap_err();
        assert!(error.contains("it is cut short"), "{at}: {error}");
        let mut damaged = FORMAT_1.to_vec();
        damaged[at] ^= 4;
        let error = restore(&damaged, &data).unwrap_err();
        assert!(
            error.contains(if at == 0 { "not a backup" } else { "it is damaged" }),
            "{at}: {error}"
        );
        assert!(!data.path.exists());
    }
    let at = FORMAT_1.windows(16).position(|it| *it == body(1, 16)).unwrap();
    let damaged = [&FORMAT_1[..at], b"?", &FORMAT_1[at + 1..]].concat();
    assert!(restore(&damaged, &data).unwrap_err().trim_end().ends_with(".journal"));
}

#[test]
fn restore_takes_an_empty_directory_and_overwrites_nothing() {
    let (empty, used) = (Data::default(), Data::with_messages(1, 10));
    fs::create_dir(&empty.path).unwrap();
    restore(FORMAT_1, &empty).unwrap();
    let before = used.files("");
    assert!(restore(FORMAT_1, &used).unwrap_err().contains("is not empty"));
    assert_eq!(used.files(""), before);
}

#[test]
fn directory_of_a_killed_restore_is_refused() {
    let data = Data::default();
    let mut child = leveret(&["restore", "-", "--data-dir", data.name()])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.as_ref().unwrap().write_all(&FORMAT_1[..FORMAT_1.len() - 1]).unwrap();
    wait_until("the last file is there", || {
        data.path.exists() && data.files("").keys().any(|it| it.ends_with(".mirror"))
    });
    child.kill().unwrap();
    child.wait().unwrap();
    for said in [data.fail("repair"), failure(&data.serve_args())] {
        assert!(said.contains("was interrupted"), "{said}");
    }
}

#[test]
fn damage_to_the_mirror_alone_costs_a_backup_nothing() {
    let (data, copy) = (Data::with_messages(3, 100), Data::default());
    data.take_checkpoint();
    data.edit(".mirror", |bytes| bytes[100..140].fill(7));
    let backup = Shell { server: data.serve() }.feed("backup -", b"").stdout;
    assert!(restore(&backup, &copy).unwrap_err().contains("was damaged when it was taken"));
    assert_eq!(Client::open(copy.serve().address()).drain("q"), bodies(3, 100));
}

#[test]
fn broker_in_memory_has_no_backup() {
    Shell::start().fails("backup -", 1, "runs in memory");
}
