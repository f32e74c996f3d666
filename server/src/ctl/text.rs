//! JSON as text for a terminal. Names and bodies come from other people, so their control
//! characters are escaped.

use std::fmt::Write;

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

/// Control characters, and those that reorder a line.
fn is_terminal_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with escapes for what a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        match is_terminal_control(character) {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}

/// JSON that ends in a newline, with the same characters escaped.
pub(crate) fn json(value: &Value, is_indented: bool) -> String {
    escape_json(if is_indented { format!("{value:#}\n") } else { format!("{value}\n") })
}

/// JSON has escapes already for the characters before the space.
pub(super) fn escape_json(plain: String) -> String {
    if plain.is_ascii() && !plain.contains('\u{7f}') {
        return plain;
    }
    let mut escaped = String::new();
    for character in plain.chars() {
        match is_terminal_control(character) && character != '\n' {
            true => write!(escaped, "\\u{:04x}", u32::from(character)).expect("it is a string"),
            false => escaped.push(character),
        }
    }
    escaped
}

pub(crate) fn warn(text: &str) {
    eprintln!("warning: {}", printable(text));
}

/// Such as "1 message".
pub(crate) fn messages(count: u64) -> String {
    format!("{count} {}", if count == 1 { "message" } else { "messages" })
}

/// The value at a dotted path, or `null`.
pub(super) fn field<'a>(item: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(item, |value, key| &value[key])
}

/// From milliseconds since the Unix epoch.
pub(super) fn precise_time(ms: &Value) -> String {
    // Later years have no such form.
    const LAST_MS: u64 = 253_402_300_799_999;
    let since_epoch = std::time::Duration::from_millis(ms.as_u64().unwrap_or(0).min(LAST_MS));
    humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + since_epoch).to_string()
}

/// The same, to the second.
pub(super) fn time(ms: &Value) -> String {
    let mut text = precise_time(ms);
    text.replace_range(text.len() - ".000Z".len().., "Z");
    text
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A value on one line, in the form in which commands take it.
pub(super) fn cell(value: &Value) -> String {
    let nested = |value: &Value| match value {
        Value::Array(_) | Value::Object(_) => printable(&value.to_string()),
        _ => cell(value),
    };
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.is_empty() => "\"\"".into(),
        Value::String(text) => printable(text),
        Value::Array(items) => items.iter().map(nested).collect::<Vec<_>>().join(","),
        Value::Object(entries) => {
            let pairs =
                entries.iter().map(|(key, it)| format!("{}={}", printable(key), nested(it)));
            pairs.collect::<Vec<_>>().join(" ")
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

/// A row for each item, under a heading for each path. Numbers are aligned to the right.
pub(crate) fn table_of(items: &[Value], paths: &[&str]) -> String {
    let mut rows = vec![paths.iter().map(|path| printable(path).to_uppercase()).collect()];
    rows.extend(items.iter().map(|item| paths.iter().map(|it| cell(field(item, it))).collect()));
    align(&rows, |column| items.iter().any(|item| field(item, paths[column]).is_number()))
}

/// A line for each label, with its printable text. Those without any are left out.
pub(super) fn labelled<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let known = facts.into_iter().filter(|(_, text)| !text.is_empty());
    align(&known.map(|(label, text)| vec![printable(label), text]).collect::<Vec<_>>(), |_| false)
}

/// A line for each field of an object.
pub(super) fn fields(object: &Value) -> String {
    let fields = object.as_object().into_iter().flatten();
    labelled(fields.map(|(key, value)| (key.as_str(), cell(value))))
}

fn align(rows: &[Vec<String>], is_numeric: impl Fn(usize) -> bool) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let columns = 0..rows.first().map_or(0, Vec::len);
    let columns: Vec<_> = columns.map(|column| (width(column), is_numeric(column))).collect();
    let mut table = String::new();
    for row in rows {
        let cells = row.iter().zip(&columns).map(|(text, &(width, is_numeric))| {
            let padding = " ".repeat(width - text.width());
            if is_numeric { padding + text } else { text.clone() + &padding }
        });
        table += cells.collect::<Vec<_>>().join("  ").trim_end();
        table.push('\n');
    }
    table
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn columns_line_up_in_any_script() {
        let items = [json!({"name": "注文", "n": {"ready": 1200}}), json!({"name": "a\tb"})];
        let table = table_of(&items, &["name", "n.ready"]);
        assert_eq!(table, "NAME  N.READY\n注文     1200\na\\tb\n");
    }

    #[test]
    fn json_is_escaped_and_still_means_the_same() {
        let value = json!({"name": "\u{1b}[2J\u{9b}2J\u{202e}\n"});
        let text = super::json(&value, true);
        assert!(text.is_ascii() && !text.contains('\u{1b}'), "{text:?}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
