//! Sizes, times and names as people type them. Each refusal says what is allowed.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ipnet::IpNet;

use crate::links::HostPattern;
use crate::tls::NameField;

/// Under this, the program itself would be too much of what is resident.
pub(super) const SMALLEST_MEMORY_LIMIT: ByteSize = ByteSize::mib(32);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) fn size(text: &str) -> Result<ByteSize, String> {
    text.trim().parse().map_err(|_| "give a size such as 65536, 500kB or 64MiB".into())
}

fn size_within(text: &str, range: RangeInclusive<ByteSize>) -> Result<usize, String> {
    match size(text)? {
        size if range.contains(&size) => Ok(saturate(size)),
        _ => Err(format!("the size must be from {} to {}", range.start(), range.end())),
    }
}

/// No process can use more, and the core may add to a limit without overflow.
pub(super) fn saturate(size: ByteSize) -> usize {
    size.0.min(usize::MAX as u64 / 4) as usize
}

fn size_from(text: &str, least: ByteSize) -> Result<ByteSize, String> {
    match size(text)? {
        size if size >= least => Ok(size),
        size => Err(format!("{size} is too little; give {least} or more")),
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum MemoryLimit {
    Bytes(usize),
    /// Of what the machine or the cgroup allows.
    Percent(f64),
}

pub(super) fn memory_limit(text: &str) -> Result<MemoryLimit, String> {
    let Some(number) = text.trim().strip_suffix('%') else {
        return size_from(text, SMALLEST_MEMORY_LIMIT).map(|it| MemoryLimit::Bytes(saturate(it)));
    };
    let percent = number.trim().parse().ok().filter(|&it| it > 0.0 && it <= 100.0);
    percent.map(MemoryLimit::Percent).ok_or_else(|| "give a share above 0% and up to 100%".into())
}

pub(super) fn record_limit(text: &str) -> Result<u64, String> {
    size_from(text, ByteSize::kib(64)).map(|size| size.0)
}

pub(super) fn flight_size(text: &str) -> Result<usize, String> {
    size_within(text, ByteSize::mib(1)..=ByteSize::gib(16))
}

pub(super) fn message_size(text: &str) -> Result<usize, String> {
    size_within(text, ByteSize(1)..=ByteSize::gib(1))
}

pub(super) fn frame_size(text: &str) -> Result<u32, String> {
    size_within(text, ByteSize::kib(8)..=ByteSize::mib(16)).map(|bytes| bytes as u32)
}

/// A bare number is refused, because RabbitMQ reads some as seconds and some as milliseconds.
fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "give a time with its unit, such as 500ms, 30s, 15min or 2h".into())
}

pub(super) fn timeout(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|time| (Duration::from_millis(1)..=LONGEST_TIMEOUT).contains(time))
        .ok_or_else(|| "the time must be from 1ms to 365 days".into())
}

/// Nothing is unclear about a bare 0.
pub(super) fn delay(text: &str) -> Result<Duration, String> {
    if text.trim() == "0" { Ok(Duration::ZERO) } else { duration(text) }
}

/// AMQP counts heartbeats in seconds, so here a bare number is clear.
pub(super) fn heartbeat(text: &str) -> Result<u16, String> {
    let time = text.trim().parse().map(Duration::from_secs).or_else(|_| duration(text))?;
    (u16::try_from(time.as_secs()).ok())
        .filter(|_| time.subsec_nanos() == 0)
        .ok_or_else(|| "give whole seconds, from 0 to 65535".into())
}

pub(super) fn name(text: &str) -> Result<String, String> {
    match text.len() {
        1..=255 if !text.contains(char::is_control) => Ok(text.into()),
        _ => Err("give from 1 to 255 bytes, with no control character".into()),
    }
}

/// Without the spaces that follow a comma.
pub(super) fn text(text: &str) -> Result<String, String> {
    Some(text.trim().to_owned()).filter(|it| !it.is_empty()).ok_or_else(|| "it is empty".into())
}

pub(super) fn pair(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("give NAME=VALUE")?;
    Ok((self::text(name)?, self::text(value)?))
}

pub(super) fn network(text: &str) -> Result<IpNet, String> {
    (text.trim().parse().ok())
        .or_else(|| Some(text.trim().parse::<IpAddr>().ok()?.to_canonical().into()))
        .ok_or_else(|| "give an address or a network, such as 10.0.0.7 or 10.0.0.0/24".into())
}

pub(super) fn host_pattern(text: &str) -> Result<HostPattern, String> {
    (network(text).map(HostPattern::Network).ok().or_else(|| HostPattern::name(text))).ok_or_else(|| {
        "give a host with no port, such as peer.example.com, *.example.com, 10.0.0.7 or 10.0.0.0/24".into()
    })
}

pub(super) fn name_field() -> impl TypedValueParser<Value = NameField> {
    one_of(&[
        ("common-name", NameField::CommonName),
        ("subject", NameField::Subject),
        ("dns", NameField::Dns),
        ("email", NameField::Email),
        ("uri", NameField::Uri),
        ("none", NameField::None),
    ])
}

fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name))
        .map(|given| choices.iter().find(|(name, _)| *name == given).expect("it is possible").1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("65536", 65_536),
            ("500kB", 500_000),
            ("16MiB", 16 << 20),
            (" 16 mib\r", 16 << 20),
            ("16Mi", 16 << 20),
            ("1.5M", 1_500_000),
            ("1GiB", 1 << 30),
        ] {
            assert_eq!(message_size(text), Ok(bytes), "{text:?}");
        }
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for text in ["", "0", "-1", "lots", "16 parsecs", "1025MiB", "99999999999999999999999EiB"] {
            assert!(message_size(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, ms) in
            [("500ms", 500), ("30 seconds", 30_000), ("1h 30m", 5_400_000), ("2M", 120_000)]
        {
            assert_eq!(timeout(text), Ok(Duration::from_millis(ms)), "{text:?}");
        }
        assert_eq!(["0", "45", "2min"].map(heartbeat), [Ok(0), Ok(45), Ok(120)]);
    }

    #[test]
    fn unclear_and_impossible_times_are_refused() {
        for text in ["", "30", "0s", "-1s", "soon", "10 years"] {
            assert!(timeout(text).is_err(), "{text:?}");
        }
        for text in ["500ms", "65536", "1 day"] {
            assert!(heartbeat(text).is_err(), "{text:?}");
        }
    }
}
