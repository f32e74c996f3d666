//! A disk that fails reads and deletes, as `strace` makes it seem.

use std::path::Path;
use std::process::Command;

use crate::harness::{BINARY, Client, Data, Server, body, wait_until};

const SIZE: usize = 1000;

/// The binary, with `fault` injected into its calls on `files`, or on any file if there are none.
fn with_fault(fault: &str, files: &[&Path]) -> Command {
    let mut command = Command::new("strace");
    command.args(["--daemonize", "--follow-forks", "--output=/dev/null"]);
    command.args(fault.split(' ').map(|it| format!("--inject={it}")));
    command.args(files.iter().map(|file| format!("--trace-path={}", file.display())));
    command.arg(BINARY);
    command
}

fn inspect(command: &str, data: &Data, fault: &str, file: &Path) -> (bool, String) {
    let args = [command, "--data-dir", data.name()];
    let output = with_fault(fault, &[file]).args(args).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn with_one_page() -> Data {
    let data = Data::with_messages(20, SIZE);
    data.take_checkpoint();
    data
}

fn assert_has_all(server: &Server) {
    let due: Vec<_> = (0..20).map(|number| body(number, SIZE)).collect();
    assert!(Client::open(server.address()).drain("q") == due);
}

#[test]
fn permanent_read_error_loses_its_page_and_the_broker_goes_on() {
    let data = with_one_page();
    let (file, copy) = (data.file(".pages"), Data::copy_of(&data.path));
    let server = Server::spawn(with_fault("pread64:error=EIO", &[&file]).args(data.serve_args()));
    let mut client = Client::open(server.address());
    client.publish_persistent("q", b"later");
    client.consume("q", true);
    assert_eq!(client.message("basic.deliver"), b"later");
    server.log_line("the disk cannot read a page");
    server.log_line("lost 20 messages");
    wait_until("the file is kept", || file.with_extension("pages.damaged").exists());

    let (is_done, report) = inspect("repair", &copy, "pread64:error=EIO", &copy.file(".pages"));
    assert!(is_done && report.contains("lost 20 messages"), "{report}");
}

#[test]
fn transient_read_error_loses_nothing() {
    for extension in [".pages", ".journal", ".checkpoint"] {
        let data = with_one_page();
        let mut command = with_fault("pread64:error=EIO:when=1..4", &[&data.file(extension)]);
        assert_has_all(&Server::spawn(command.args(data.serve_args())));
    }
}

#[test]
fn disk_that_fails_altogether_stops_the_broker_and_costs_nothing() {
    let data = with_one_page();
    let files = [&*data.file(".pages"), &data.path.join("lock")];
    let mut command = with_fault("pread64:error=EIO fsync:error=EIO", &files);
    let server = Server::spawn(command.args(data.serve_args()));
    Client::open(server.address()).consume("q", false);
    server.log_line("the disk fails reads and writes alike");
    server.crash();
    assert_has_all(&data.serve());
}

#[test]
fn unreadable_checkpoint_is_repaired_from_its_mirror() {
    let data = with_one_page();
    let (is_done, report) =
        inspect("repair", &data, "pread64:error=EIO", &data.file(".checkpoint"));
    assert!(is_done && report.contains("the disk cannot read it"), "{report}");
    assert_has_all(&data.serve());
}

#[test]
fn unreadable_journal_does_not_pass_for_a_torn_write() {
    let data = Data::with_messages(3, SIZE);
    let (is_sound, report) = inspect("check", &data, "pread64:error=EIO", &data.file(".journal"));
    assert!(!is_sound && report.contains("are lost") && !report.contains("harmless"), "{report}");
}

#[test]
fn delete_that_finds_the_disk_full_is_tried_again() {
    let data = with_one_page();
    let old = data.file(".checkpoint");
    // Without its mirror, a checkpoint is replaced at once.
    std::fs::remove_file(data.file(".mirror")).unwrap();
    let mut command = with_fault("unlink,unlinkat:error=ENOSPC:when=1", &[]);
    let server = Server::spawn(command.args(data.serve_args()));
    wait_until("the old checkpoint is gone", || !old.exists());
    assert_has_all(&server);
}
