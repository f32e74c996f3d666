//! The `leveret` binary as a child process.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::TIMEOUT;

pub const BINARY: &str = env!("CARGO_BIN_EXE_leveret");
const ANY_PORT: [&str; 3] = ["--in-memory", "--listen", "127.0.0.1:0"];

pub fn leveret(args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(args);
    command
}

/// Runs a command that must fail, and returns what it said.
pub fn failure(args: &[&str]) -> String {
    let output = leveret(args).output().unwrap();
    assert_eq!(output.status.code().map(|code| code > 0), Some(true), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// Runs a command with `input` on its standard input. A refusal need not wait for all of that.
pub fn feed(command: &mut Command, input: &[u8]) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).ok();
    child.wait_with_output().unwrap()
}

/// Polls for a condition that no event signals.
pub fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A broker that is killed when dropped. Its log is read only while a test waits for a line.
pub struct Server {
    child: Child,
    log: Receiver<String>,
    pub addresses: Vec<SocketAddr>,
    /// The line on standard output.
    pub ready: serde_json::Value,
    /// The log up to that line.
    pub start_log: String,
}

impl Server {
    pub fn start() -> Self {
        Self::with_args(&[])
    }

    pub fn with_args(args: &[&str]) -> Self {
        Self::spawn(leveret(&ANY_PORT).args(args))
    }

    /// Starts a broker under the limits that a shell's `ulimit` sets with these options.
    pub fn with_ulimit(options: &str) -> Self {
        let script = format!("ulimit {options} && exec \"$@\"");
        Self::spawn(
            Command::new("sh").args(["-c", &script, "sh", BINARY]).args(ANY_PORT).arg("--no-http"),
        )
    }

    /// Returns at once, so it knows no address.
    pub fn spawn_without_waiting(command: &mut Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (sender, log) = mpsc::sync_channel(0);
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let (addresses, ready, start_log) = Default::default();
        Self { child, log, addresses, ready, start_log }
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut server = Self::spawn_without_waiting(command);
        let mut output = BufReader::new(server.child.stdout.take().unwrap()).lines();
        server.start_log = server.log_until("Server startup complete").join("\n");
        for (_, address) in server.start_log.lines().filter_map(|it| it.split_once("listening on "))
        {
            server.addresses.push(address.trim_end_matches(['"', '}']).parse().unwrap());
        }
        server.ready = serde_json::from_str(&output.next().unwrap().unwrap()).unwrap();
        server
    }

    /// The first listener for `amqp`, `amqps`, `mqtt`, `mqtts`, `http` or `https`.
    pub fn address_for(&self, scheme: &str) -> SocketAddr {
        let url = self.ready[format!("{scheme}_url")].as_str().unwrap();
        url.split_once("://").unwrap().1.parse().unwrap()
    }

    pub fn http_address(&self) -> SocketAddr {
        self.address_for("http")
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// The unread lines of the log, up to and including the first that contains `text`.
    pub fn log_until(&self, text: &str) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        while !lines.last().is_some_and(|line| line.contains(text)) {
            match self.log.recv_timeout(TIMEOUT) {
                Ok(line) => lines.push(line),
                Err(error) => panic!("no {text:?} in the log ({error}): {lines:#?}"),
            }
        }
        lines
    }

    /// The next line of the log that contains `text`.
    pub fn log_line(&self, text: &str) -> String {
        self.log_until(text).pop().unwrap()
    }

    /// Sends a signal such as `TERM`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.log_line("stopped");
        self.exit_status()
    }

    /// For a broker whose log has said that it has stopped.
    pub fn exit_status(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// Stops the broker cleanly. Its clients should be gone, or it waits for them.
    pub fn stop(mut self) {
        self.signal("TERM");
        assert!(self.wait_for_exit().success());
    }

    /// Kills the broker as `kill -9` does.
    pub fn crash(self) {}

    /// The most memory that has been resident.
    pub fn peak_memory_bytes(&self) -> u64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<u64>().unwrap() * 1024
    }

    /// Returns once all threads are seen blocked in the kernel, as one that spins never is.
    pub fn wait_until_asleep(&self) {
        wait_until("the broker sleeps", || {
            let threads = fs::read_dir(self.proc("task")).unwrap();
            let mut states = threads.flat_map(|it| fs::read_to_string(it?.path().join("status")));
            states.all(|it| it.contains("State:\tS"))
        });
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(self.proc("fd")).unwrap().count()
    }

    pub fn deleted_files_held_open(&self) -> usize {
        let descriptors = fs::read_dir(self.proc("fd")).unwrap();
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
        targets.filter(|target| target.to_string_lossy().ends_with("(deleted)")).count()
    }

    pub fn wait_for_descriptors(&self, count: usize) {
        wait_until("descriptors are released", || self.open_descriptors() == count);
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.child.id())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
