//! Counts and times, for the sentences in answers.

/// Such as "1 message" or "2 messages".
pub(super) fn amount(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Exactly, in the largest unit that allows that.
pub(super) fn span(ms: u64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1_000, "s")];
    let unit = units.into_iter().find(|&(size, _)| ms > 0 && ms.is_multiple_of(size));
    let (size, name) = unit.unwrap_or((1, "ms"));
    format!("{} {name}", ms / size)
}
