//! The lines of a `rabbitmq.conf`.

use anyhow::{Context, ensure};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Line<'a> {
    pub number: usize,
    pub key: &'a str,
    pub value: &'a str,
}

/// Of several lines with one key, the last counts. No error quotes a line, since it may hold a password.
pub(super) fn parse(text: &str) -> anyhow::Result<Vec<Line<'_>>> {
    let mut lines: Vec<Line> = Vec::new();
    for (index, line) in
        text.trim_start_matches('\u{feff}').lines().flat_map(|it| it.split('\r')).enumerate()
    {
        let (number, line) = (index + 1, line.trim());
        ensure!(
            !line.starts_with(['[', '{', '%']),
            "line {number} is not KEY = VALUE; advanced.config and other Erlang terms cannot be converted"
        );
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if let Some(value) = line.strip_prefix("include ").filter(|it| !it.contains('=')) {
            lines.push(Line { number, key: "include", value });
            continue;
        }
        let pair = line.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
        let pair = pair.filter(|(key, _)| !key.is_empty() && !key.contains(char::is_whitespace));
        let (key, value) = pair.with_context(|| format!("line {number} is not KEY = VALUE"))?;
        lines.retain(|it| it.key != key);
        lines.push(Line { number, key, value: without_comment(value) });
    }
    Ok(lines)
}

/// Only between single quotes is a `#` a part of the value.
fn without_comment(value: &str) -> &str {
    match value.strip_prefix('\'').and_then(|rest| rest.split_once('\'')) {
        Some((quoted, _)) => quoted,
        None => value.split('#').next().unwrap_or_default().trim(),
    }
}
