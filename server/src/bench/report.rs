//! What a run measured.

use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

/// Above this share of a core, the generator may have held the broker back.
const SATURATED_CORES: f64 = 0.9;
/// Under this share of the offered rate, latency is mostly the wait to be sent.
const SUSTAINED_SHARE: f64 = 0.9;

/// The field names are those of `--json`.
#[derive(Debug, Serialize)]
pub(super) struct Report {
    pub version: u32,
    pub messages: u64,
    pub deliveries: u64,
    pub start_unix_seconds: f64,
    pub seconds: f64,
    pub messages_per_second: f64,
    pub body_bytes_per_second: f64,
    pub blocked_seconds: f64,
    pub generator_cpu_seconds: f64,
    pub delivery_latency_seconds: Option<Latency>,
    pub confirm_latency_seconds: Option<Latency>,
}

#[derive(Debug, Serialize)]
pub(super) struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Latency {
    pub fn of(nanos: &Histogram<u64>) -> Option<Self> {
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|quantile| nanos.value_at_quantile(quantile) as f64 / 1e9);
        (!nanos.is_empty()).then_some(Self { p50, p99, p999, max })
    }
}

impl Report {
    /// Of the JSON format. Fields may be added without changing it.
    pub const VERSION: u32 = 1;

    /// Why the figures may mislead. At a fixed rate the generator stays awake on purpose.
    pub fn warning(&self, offered_rate: Option<u64>) -> Option<&'static str> {
        match offered_rate {
            Some(rate) => (self.messages_per_second < SUSTAINED_SHARE * rate as f64)
                .then_some("--rate was not sustained, so latency grows with the length of the run"),
            None => (self.messages > 0
                && self.generator_cpu_seconds > SATURATED_CORES * self.seconds)
                .then_some("the generator's core was nearly full, so the broker may be faster"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu_percent = 100.0 * self.generator_cpu_seconds / self.seconds;
        let cpu_ns = 1e9 * self.generator_cpu_seconds / self.messages.max(1) as f64;
        writeln!(f, "messages      {:>12}", self.messages)?;
        writeln!(f, "deliveries    {:>12}", self.deliveries)?;
        writeln!(f, "time          {:>12.2} s", self.seconds)?;
        writeln!(f, "rate          {:>12.0} messages/s", self.messages_per_second)?;
        writeln!(f, "bodies        {:>12.1} MB/s", self.body_bytes_per_second / 1e6)?;
        for (title, latency) in [
            ("to delivery", &self.delivery_latency_seconds),
            ("to confirm", &self.confirm_latency_seconds),
        ] {
            if let Some(it) = latency {
                let [p50, p99, p999, max] = [it.p50, it.p99, it.p999, it.max].map(|it| it * 1e6);
                write!(f, "{title:<13} {p50:>12.0} µs median; ")?;
                writeln!(f, "99% {p99:.0}, 99.9% {p999:.0}, highest {max:.0}")?;
            }
        }
        writeln!(f, "blocked       {:>12.2} s", self.blocked_seconds)?;
        write!(f, "generator CPU {cpu_percent:>12.0} % of a core, {cpu_ns:.0} ns a message")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_format_1() {
        let report = Report {
            version: Report::VERSION,
            messages: 10,
            deliveries: 20,
            start_unix_seconds: 9.0,
            seconds: 2.0,
            messages_per_second: 5.0,
            body_bytes_per_second: 80.0,
            blocked_seconds: 0.25,
            generator_cpu_seconds: 0.5,
            delivery_latency_seconds: Some(Latency { p50: 0.1, p99: 0.2, p999: 0.3, max: 0.4 }),
            confirm_latency_seconds: None,
        };
        assert_eq!(
            serde_json::to_string(&report).unwrap(),
            "{\"version\":1,\"messages\":10,\"deliveries\":20,\"start_unix_seconds\":9.0,\
             \"seconds\":2.0,\"messages_per_second\":5.0,\"body_bytes_per_second\":80.0,\
             \"blocked_seconds\":0.25,\"generator_cpu_seconds\":0.5,\"delivery_latency_seconds\":\
             {\"p50\":0.1,\"p99\":0.2,\"p999\":0.3,\"max\":0.4},\"confirm_latency_seconds\":null}"
        );
    }
}
