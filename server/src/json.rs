//! Size checks and repairs of JSON text, before it is parsed.
//!
//! A parsed value takes up to a few hundred bytes, where its text may take two. So a limit on the
//! text does not bound memory, and the values are counted first, with no allocation.

/// In the body of a request, or in one entry of a file of definitions.
pub(crate) const MAX_VALUES: usize = 65_536;
/// In a whole file of definitions. A real export has about one value for each 20 bytes.
const MAX_FILE_VALUES: usize = 4_000_000;

/// For the body of a request, which may be parsed into one tree.
pub(crate) fn check_size(json: &[u8]) -> Result<(), String> {
    let starts = punctuation(json).filter(|byte| matches!(byte, b'[' | b'{' | b','));
    if starts.count() > MAX_VALUES {
        return Err(format!("the JSON has more than {MAX_VALUES} values"));
    }
    Ok(())
}

/// For an object of lists, whose entries are parsed one at a time.
pub(crate) fn check_file_size(json: &[u8]) -> Result<(), String> {
    let (mut in_file, mut in_entry) = (0, 0);
    let (mut depth, mut is_in_list) = (0_usize, false);
    for byte in punctuation(json) {
        match byte {
            b']' | b'}' => {
                depth = depth.saturating_sub(1);
                continue;
            }
            b',' if depth == 1 || (depth == 2 && is_in_list) => in_entry = 0,
            b',' => {}
            _ => {
                depth += 1;
                is_in_list = if depth == 2 { byte == b'[' } else { is_in_list };
            }
        }
        in_file += 1;
        in_entry += 1;
        if in_entry > MAX_VALUES {
            return Err(format!("one definition has more than {MAX_VALUES} values"));
        } else if in_file > MAX_FILE_VALUES {
            return Err(format!("the definitions have more than {MAX_FILE_VALUES} values"));
        }
    }
    Ok(())
}

/// JSON allows no line break in a string. This escapes them, or gives `None` if there are none.
pub(crate) fn escape_line_breaks(json: &[u8]) -> Option<Vec<u8>> {
    if !json.contains(&b'\n') || !scan(json).any(|it| it == (b'\n', true)) {
        return None;
    }
    let mut escaped = Vec::with_capacity(json.len() + json.len() / 32);
    for item in scan(json) {
        match item {
            (b'\n', true) => escaped.extend(br"\n"),
            (b'\r', true) => escaped.extend(br"\r"),
            (byte, _) => escaped.push(byte),
        }
    }
    Some(escaped)
}

/// The brackets, braces and commas that are outside strings.
fn punctuation(json: &[u8]) -> impl Iterator<Item = u8> {
    scan(json).filter_map(|item| match item {
        (byte @ (b'[' | b']' | b'{' | b'}' | b','), false) => Some(byte),
        _ => None,
    })
}

/// Each byte, and whether it is in a string. Whether the JSON is valid is for the parser to say.
fn scan(json: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    let (mut is_in_string, mut is_escaped) = (false, false);
    json.iter().map(move |&byte| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = is_in_string,
            b'"' => is_in_string = !is_in_string,
            _ => {}
        }
        (byte, is_in_string)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_counted_and_the_text_of_strings_is_not() {
        let check = |value: serde_json::Value| check_size(value.to_string().as_bytes());
        assert!(check(json!(vec![0; MAX_VALUES])).is_ok());
        assert!(check(json!(vec![0; MAX_VALUES + 1])).is_err());
        assert!(check(json!(["\",[{".repeat(MAX_VALUES)])).is_ok());
        assert!(check(json!(["\\", vec![0; MAX_VALUES]])).is_err());
    }

    #[test]
    fn a_file_may_have_many_entries_but_no_large_one() {
        let check = |value: serde_json::Value| check_file_size(value.to_string().as_bytes());
        let many = vec![0; MAX_VALUES + 1];
        assert!(check(json!({"queues": many, "users": many})).is_ok());
        assert!(check(json!({"queues": [{"arguments": {"a": many}}]})).is_err());
        assert!(check(json!({"queues": [many]})).is_err());
        let fields: serde_json::Map<_, _> =
            (0..=MAX_VALUES).map(|n| (n.to_string(), 0.into())).collect();
        assert!(check(json!({"other": fields})).is_err());
        let endless = format!("{{\"queues\": [{}", "0,".repeat(MAX_FILE_VALUES));
        assert!(check_file_size(endless.as_bytes()).is_err());
    }
}
