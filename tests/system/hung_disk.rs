//! A second signal while a disk request hangs for ever, as a preloaded library makes it seem.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Client, Data, Server, body, leveret};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/system/hang.c");

struct Disk(TempDir);

impl Disk {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", SOURCE, "-o"]).arg(scratch.path().join("hang.so"));
        assert!(cc.status().unwrap().success());
        Self(scratch)
    }

    fn broker(&self, data: &Data) -> Command {
        let mut command = leveret(&data.serve_args());
        command.env("LD_PRELOAD", self.0.path().join("hang.so"));
        command.env("HANG_IF_EXISTS", self.0.path().join("hang"));
        command
    }

    fn hang(&self) {
        fs::write(self.0.path().join("hang"), "").unwrap();
    }
}

fn signal_twice(server: &Server) {
    server.signal("TERM");
    server.log_line("closing connections");
    server.signal("INT");
    server.log_line("a second signal");
}

fn assert_exits_unrecorded_and_keeps_the_message(mut server: Server, data: &Data) {
    server.log_line("a disk request hangs");
    signal_twice(&server);
    assert!(server.log_line("stopped without recording it").contains("the disk has not answered"));
    assert_eq!(server.exit_status().code(), Some(1));
    assert_eq!(Client::open(data.serve().address()).drain("q")[0], body(0, 100));
}

#[test]
fn second_signal_exits_while_a_sync_hangs() {
    let (disk, data) = (Disk::new(), Data::with_messages(1, 100));
    let server = Server::spawn(&mut disk.broker(&data));
    let mut client = Client::confirming(server.address(), "q");
    disk.hang();
    client.publish_persistent("q", b"never confirmed");
    client.flush();
    assert_exits_unrecorded_and_keeps_the_message(server, &data);
}

#[test]
fn second_signal_exits_while_recovery_hangs() {
    let (disk, data) = (Disk::new(), Data::with_messages(1, 100));
    disk.hang();
    let server = Server::spawn_without_waiting(&mut disk.broker(&data));
    assert_exits_unrecorded_and_keeps_the_message(server, &data);
}

#[test]
fn second_signal_with_a_healthy_disk_is_a_clean_stop() {
    let data = Data::with_messages(1, 100);
    let mut server = data.serve();
    let _mute = Client::open(server.address());
    signal_twice(&server);
    assert!(server.log_line("stopped").ends_with("stopped"));
    assert!(server.exit_status().success());
}
