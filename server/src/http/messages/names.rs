//! Lists of queues in a sentence.

/// Such as "'a', 'b' and 3 more", where `first` are some of `count`.
pub(super) fn names(first: &[impl AsRef<str>], count: usize) -> String {
    let mut parts: Vec<_> = first.iter().map(|it| format!("'{}'", it.as_ref())).collect();
    if count > first.len() {
        parts.push(format!("{} more", count - first.len()));
    }
    let last = parts.pop().unwrap_or_default();
    if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) }
}
