//! What a run measured.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// Above this share of a core, the generator may have held the broker back.
const SATURATED_CORES: f64 = 0.9;

/// The field names are those of `--json`.
#[derive(Debug, Serialize)]
pub(super) struct Report {
    /// Of the JSON format. Fields may be added without changing it.
    version: u32,
    messages: u64,
    seconds: f64,
    messages_per_second: f64,
    body_bytes_per_second: f64,
    blocked_seconds: f64,
    generator_cpu_seconds: f64,
}

impl Report {
    pub fn new(
        messages: u64,
        body_bytes: u64,
        elapsed: Duration,
        cpu: Duration,
        blocked: Duration,
    ) -> Self {
        let seconds = elapsed.as_secs_f64();
        Self {
            version: 1,
            messages,
            seconds,
            messages_per_second: messages as f64 / seconds,
            body_bytes_per_second: body_bytes as f64 / seconds,
            blocked_seconds: blocked.as_secs_f64(),
            generator_cpu_seconds: cpu.as_secs_f64(),
        }
    }

    pub fn generator_is_saturated(&self) -> bool {
        self.messages > 0 && self.generator_cpu_seconds > SATURATED_CORES * self.seconds
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu_percent = 100.0 * self.generator_cpu_seconds / self.seconds;
        let cpu_ns = 1e9 * self.generator_cpu_seconds / self.messages.max(1) as f64;
        writeln!(f, "messages      {:>12}", self.messages)?;
        writeln!(f, "time          {:>12.2} s", self.seconds)?;
        writeln!(f, "rate          {:>12.0} messages/s", self.messages_per_second)?;
        writeln!(f, "bodies        {:>12.1} MB/s", self.body_bytes_per_second / 1e6)?;
        writeln!(f, "blocked       {:>12.2} s", self.blocked_seconds)?;
        write!(f, "generator CPU {cpu_percent:>12.0} % of a core, {cpu_ns:.0} ns a message")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_format_1() {
        let [elapsed, cpu, blocked] = [2000, 500, 250].map(Duration::from_millis);
        assert_eq!(
            serde_json::to_string(&Report::new(10, 160, elapsed, cpu, blocked)).unwrap(),
            "{\"version\":1,\"messages\":10,\"seconds\":2.0,\"messages_per_second\":5.0,\
             \"body_bytes_per_second\":80.0,\"blocked_seconds\":0.25,\"generator_cpu_seconds\":0.5}"
        );
    }
}
