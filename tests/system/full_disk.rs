//! A disk that fills up.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use leveret_core::wire::Method;
use tempfile::TempDir;

use crate::harness::{Client, Data, Server, body};

const SIZE: usize = 20_000;
const LIMITS: [&str; 4] = ["--disk-free-limit", "8MiB", "--memory-limit", "32MiB"];

/// A tmpfs of 64 MiB in a mount namespace of its own, which goes with the process that holds it.
struct SmallDisk {
    data: Data,
    ballast: PathBuf,
    _holder: Child,
    _mount_point: TempDir,
}

impl SmallDisk {
    fn new() -> Self {
        Self::of_size("64m")
    }

    fn of_size(size: &str) -> Self {
        let mount_point = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o size="$1" tmpfs "$0" && echo && read -r _"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(mount_point.path());
        command.arg(size);
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        holder.stdout.take().unwrap().read_exact(&mut [0]).expect("the tmpfs is mounted");
        let root = format!("/proc/{}/root{}", holder.id(), mount_point.path().display());
        let root = PathBuf::from(root);
        let (data, ballast) = (Data::within(&root), root.join("ballast"));
        Self { data, ballast, _holder: holder, _mount_point: mount_point }
    }

    fn serve(&self) -> Server {
        self.data.serve_with(&LIMITS)
    }

    fn take_the_last_byte(&self) {
        let error = io::copy(&mut io::repeat(1), &mut File::create(&self.ballast).unwrap());
        assert_eq!(error.unwrap_err().kind(), ErrorKind::StorageFull);
    }

    fn make_room(&self) {
        fs::remove_file(&self.ballast).unwrap();
    }
}

/// Publishes one message at a time, and returns how many were confirmed before the block.
fn publish_until_blocked(client: &mut Client) -> u64 {
    let mut confirmed = 0;
    loop {
        client.publish_persistent("q", &body(confirmed, SIZE));
        match client.method() {
            Method::BasicAck(_) => confirmed += 1,
            Method::ConnectionBlocked(blocked) if blocked.reason == "low on disk" => {
                break confirmed;
            }
            other => panic!("{other:?}"),
        }
    }
}

fn assert_starts_with_confirmed(bodies: &[Vec<u8>], confirmed: u64) {
    assert!(bodies.len() as u64 >= confirmed, "{} of {confirmed} are left", bodies.len());
    assert!((0..).zip(bodies).all(|(number, found)| *found == body(number, SIZE)));
}

#[test]
fn limit_blocks_publishers_until_consumers_make_room() {
    let disk = SmallDisk::new();
    let server = disk.serve();
    let mut publisher = Client::confirming(server.address(), "q");
    let confirmed = publish_until_blocked(&mut publisher);
    assert!(confirmed * SIZE as u64 > 32 << 20, "blocked after only {confirmed} messages");
    server.log_line("publishers are blocked: low on disk");

    let mut consumer = Client::open(server.address());
    consumer.consume("q", true);
    for number in 0..=confirmed {
        assert!(consumer.message("basic.deliver") == body(number, SIZE));
    }
    assert_eq!(publisher.method().name(), "connection.unblocked");
    publisher.await_confirms(confirmed + 1);
    server.log_line("publishers are unblocked");
}

/// So do ramfs and some FUSE and network file systems.
#[test]
fn file_system_that_reports_no_blocks_holds_no_publisher() {
    let disk = SmallDisk::of_size("0");
    let server = disk.serve();
    let mut publisher = Client::confirming(server.address(), "q");
    publisher.publish_persistent("q", &body(0, SIZE));
    publisher.await_confirms(1);
}

#[test]
fn blocked_connection_that_dies_is_released() {
    let disk = SmallDisk::new();
    let server = disk.data.serve_with(&["--disk-free-limit", "1GiB"]);
    let mut publisher = Client::confirming(server.address(), "q");
    assert_eq!(publish_until_blocked(&mut publisher), 0);
    let (name, descriptors) = (publisher.name(), server.open_descriptors());
    drop(publisher);
    server.log_line(&format!("{name} closed"));
    server.wait_for_descriptors(descriptors - 1);
}

/// Has 100 messages confirmed, fills the disk, and publishes one more.
fn filled_by_another_program(disk: &SmallDisk) -> (Server, Client) {
    let server = disk.serve();
    let mut publisher = Client::confirming(server.address(), "q");
    (0..100).for_each(|number| publisher.publish_persistent("q", &body(number, SIZE)));
    publisher.await_confirms(100);
    disk.take_the_last_byte();
    publisher.publish_persistent("q", &body(100, SIZE));
    publisher.flush();
    // The write fails, unless a measurement of the free space happened to come first.
    let is_noticed = |line: String| line.contains("No space left") || line.contains("low on disk");
    while !is_noticed(server.log_line("WARN")) {}
    (server, publisher)
}

#[test]
fn confirms_resume_when_another_program_gives_the_space_back() {
    let disk = SmallDisk::new();
    let (server, mut publisher) = filled_by_another_program(&disk);
    disk.make_room();
    while !matches!(publisher.method(), Method::BasicAck(ack) if ack.delivery_tag == 101) {}
    server.crash();
    let server = disk.serve();
    assert_starts_with_confirmed(&Client::open(server.address()).drain("q"), 101);
}

#[test]
fn completely_full_disk_confirms_nothing_and_loses_nothing() {
    let disk = SmallDisk::new();
    let (server, mut publisher) = filled_by_another_program(&disk);
    let mut consumer = Client::open(server.address());
    consumer.consume("q", false);
    assert!((0..100).all(|number| consumer.message("basic.deliver") == body(number, SIZE)));
    publisher.publish_persistent("q", &body(101, 16));
    assert_eq!(publisher.method().name(), "connection.blocked");
    server.crash();

    disk.make_room();
    assert!(disk.data.run("check").contains("is sound"));
    let server = disk.serve();
    assert_starts_with_confirmed(&Client::open(server.address()).drain("q"), 100);
}
