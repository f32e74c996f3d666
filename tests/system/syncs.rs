//! The order of system calls. A kill cannot show a missing sync, since the page cache survives it.

use std::fs;
use std::process::Command;

use leveret_core::wire::*;

use crate::harness::{BINARY, Client, Data, Server, body, wait_until};

/// A system call, with the numbers of the lines on which it began and returned.
struct Call {
    text: String,
    began: usize,
    returned: usize,
}

struct Trace(Vec<Call>);

impl Trace {
    /// Traces a broker's life. Each sync is slowed, so that what does not wait for it overtakes it.
    fn of(data: &Data, work: impl FnOnce(&Server)) -> Self {
        let log = data.path.with_extension("trace");
        let mut command = Command::new("strace");
        command.args(["--daemonize", "--follow-forks", "--decode-fds=path", "--string-limit=999"]);
        command.arg("--trace=mkdir,mkdirat,pwritev,fdatasync,fsync,sendto,writev");
        command.arg("--inject=fdatasync:delay_enter=20ms").arg("--output").arg(&log);
        let server = Server::spawn(command.arg(BINARY).args(data.serve_args()));
        work(&server);
        let last_line = format!("{} +++ exited", server.id());
        server.stop();
        let read = || fs::read_to_string(&log).unwrap();
        let words = || read().split_whitespace().collect::<Vec<_>>().join(" ");
        wait_until("strace has written all", || words().contains(&last_line));
        Self::parse(&read())
    }

    /// Joins the two halves of each call that another thread's call interrupted.
    fn parse(log: &str) -> Self {
        let mut calls: Vec<(&str, Call)> = Vec::new();
        for (number, line) in log.lines().enumerate() {
            let (thread, text) = line.split_once(' ').unwrap();
            let text = text.trim_start();
            if text.starts_with("<... ") {
                let (_, call) = calls.iter_mut().rfind(|(it, _)| *it == thread).unwrap();
                call.text += text;
                call.returned = number;
            } else {
                calls.push((thread, Call { text: text.into(), began: number, returned: number }));
            }
        }
        Self(calls.into_iter().map(|(_, call)| call).collect())
    }

    /// The first call that began at or after line `from` and has all of `parts` in it.
    fn find(&self, from: usize, parts: &[&str]) -> &Call {
        let fits = |call: &&Call| parts.iter().all(|part| call.text.contains(part));
        let found = self.0.iter().filter(|call| call.began >= from).find(fits);
        found.unwrap_or_else(|| panic!("no call with {parts:?} from line {from} on"))
    }

    /// Asserts that `stored` was written to a journal and synced before `reply` went to a socket.
    fn assert_synced_before(&self, stored: &str, reply: &str) {
        let write = self.find(0, &["pwritev(", ".journal>", stored]);
        let file = write.text.split(['<', '>']).nth(1).unwrap();
        let sync = self.find(write.returned, &["fdatasync(", file, "= 0"]);
        let reply = self.find(0, &["<socket:", reply]);
        assert!(sync.returned < reply.began, "{} overtook the sync of {stored}", reply.text);
    }
}

#[test]
fn replies_and_confirms_are_written_only_after_their_sync_returns() {
    let text = |number| String::from_utf8(body(number, 16)).unwrap();
    let trace = Trace::of(&Data::default(), |server| {
        let mut client = Client::confirming(server.address(), "promised");
        for tag in 1..=6 {
            client.publish_persistent("promised", text(tag).as_bytes());
            client.await_confirms(tag);
        }
        let mut client = Client::open(server.address());
        client.call(TxSelect {});
        client.publish_persistent("promised", b"committed");
        client.call(TxCommit {});
    });
    // The replies as strace escapes them: queue.declare-ok, basic.ack and tx.commit-ok.
    trace.assert_synced_before("promised", "promised");
    for tag in 1..=6 {
        trace.assert_synced_before(&text(tag), &format!(r"\0<\0P\0\0\0\0\0\0\0\{tag}"));
    }
    trace.assert_synced_before("committed", r"\0Z\0\25");
}

#[test]
fn names_are_durable_before_the_first_client_is_served() {
    let data = Data::default();
    let trace = Trace::of(&data, |server| drop(Client::open(server.address())));
    let served = trace.find(0, &["<socket:"]);
    let made = trace.find(0, &["mkdir", data.name()]);
    let journal = trace.find(0, &["pwritev(", ".journal>"]);
    for (creation, directory) in [(made, data.path.parent().unwrap()), (journal, &data.path)] {
        let directory = format!("<{}>", directory.canonicalize().unwrap().display());
        let sync = trace.find(creation.returned, &["fsync(", &directory, "= 0"]);
        assert!(sync.returned < served.began, "{directory}");
    }
}
