//! The subcommands that manage a running broker.

use std::process::{Command, Output};

use serde_json::Value;

use super::{Server, feed, leveret};

/// An operator at a shell. Lines are split at spaces, so `a  b` has an empty word in the middle.
pub struct Shell {
    pub server: Server,
}

impl Shell {
    pub fn start() -> Self {
        Self { server: Server::with_args(&["--test-controls"]) }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = leveret(&line.split(' ').collect::<Vec<_>>());
        let ready = &self.server.ready;
        let url = ready["http_url"].as_str().or(ready["https_url"].as_str()).unwrap();
        command.env_clear().env("LEVERET_API_URL", url);
        command
    }

    pub fn feed(&self, line: &str, input: &[u8]) -> Output {
        feed(&mut self.command(line), input)
    }

    #[track_caller]
    pub fn pipe(&self, line: &str, input: &[u8]) -> Vec<u8> {
        let output = self.feed(line, input);
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
        output.stdout
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        String::from_utf8(self.pipe(line, b"")).unwrap()
    }

    /// Runs changes, which must succeed in silence.
    #[track_caller]
    pub fn run_all(&self, lines: &[&str]) {
        for line in lines {
            assert_eq!(self.run(line), "", "{line}");
        }
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    /// The lines of the output after the first, with single spaces.
    #[track_caller]
    pub fn rows(&self, line: &str) -> Vec<String> {
        let squeeze = |row: &str| row.split_whitespace().collect::<Vec<_>>().join(" ");
        self.run(line).lines().skip(1).map(squeeze).collect()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, says: &str) {
        let output = self.feed(line, b"");
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && said.contains(says), "{line}: {output:?}");
    }

    pub fn status_as(&self, user: &str, password: &str) -> Option<i32> {
        let mut command = self.command(&format!("status -u {user}"));
        command.env("LEVERET_API_PASSWORD", password).output().unwrap().status.code()
    }
}
