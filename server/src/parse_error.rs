//! The errors of serde and its parsers, in words for someone who does not know Rust.

use serde_json::error::Category;

const WHOLE: &str = "a whole number that is in range and not negative";

/// What serde says that it expected, and the same in terms of JSON.
const EXPECTATIONS: [(&str, &str); 16] = [
    ("a boolean", "true or false"),
    ("a string", "text in quotes"),
    ("a borrowed string", "text in quotes"),
    ("a sequence", "a list"),
    ("a tuple", "a list"),
    ("a map", "an object"),
    ("struct ", "an object"),
    ("string or map", "text in quotes"),
    ("enum ", "text in quotes"),
    ("u8", "a whole number from 0 to 255"),
    ("u16", WHOLE),
    ("u32", WHOLE),
    ("u64", WHOLE),
    ("usize", WHOLE),
    ("i64", "a whole number"),
    ("f64", "a number"),
];

/// The beginnings of serde's words for what it found.
const FINDINGS: [(&str, &str); 6] = [
    ("string ", "the text "),
    ("integer ", ""),
    ("floating point ", ""),
    ("boolean ", ""),
    ("sequence", "a list"),
    ("map", "an object"),
];

/// Such as `count: expected a whole number, not a list`.
pub(crate) fn of_field(error: serde_path_to_error::Error<serde_json::Error>) -> String {
    let (path, cause) = (error.path().to_string(), of_json(error.inner()));
    let is_named = path == "." || cause.contains(&format!("field '{path}'"));
    if is_named || !error.inner().is_data() { cause } else { format!("{path}: {cause}") }
}

pub(crate) fn of_json(error: &serde_json::Error) -> String {
    let (text, line, column) = (error.to_string(), error.line(), error.column());
    let message = text.strip_suffix(&format!(" at line {line} column {column}")).unwrap_or(&text);
    let cause = match error.classify() {
        Category::Data | Category::Io => return plain(message),
        Category::Eof => "it ends too early",
        Category::Syntax => match message {
            "trailing comma" => "there is a comma too many",
            "trailing characters" => "there is more after its end",
            "key must be a string" => "a key must be in double quotes",
            "expected value" | "expected ident" => "a value is missing, or text lacks its quotes",
            "recursion limit exceeded" => "it nests too deep",
            other => &other.replace('`', "'"),
        },
    };
    format!("the JSON is not valid at line {line}, column {column}: {cause}")
}

/// For what axum says of a query string or a path. Other text is returned as it is.
#[cfg(feature = "http")]
pub(crate) fn of_url(text: &str) -> String {
    let Some(rest) = text.strip_prefix("Failed to deserialize query string: ") else {
        return text.strip_prefix("Invalid URL: ").map_or(text.into(), plain);
    };
    match rest.split_once(": ").filter(|(name, _)| !name.contains(' ')) {
        Some((name, "provided string was not `true` or `false`")) => {
            format!("the parameter {name} must be true or false")
        }
        Some((
            name,
            "invalid digit found in string"
            | "cannot parse integer from empty string"
            | "number too large to fit in target type",
        )) => format!("the parameter {name} must be {WHOLE}"),
        Some((name, cause)) => format!("the parameter {name}: {}", plain(cause)),
        None => plain(rest),
    }
}

/// A message that is not one of serde's own is returned as it is.
pub(crate) fn plain(message: &str) -> String {
    let after = |start: &str| message.strip_prefix(start);
    let quoted = |text: &str| text.replace('`', "'");
    let choices = |rest: &str| {
        let (given, known) = rest.rsplit_once(", expected ").unwrap_or((rest, "none"));
        (quoted(given), quoted(known.trim_start_matches("one of ")))
    };
    if let Some(name) = after("missing field ") {
        format!("the field {} is missing", quoted(name))
    } else if let Some(name) = after("duplicate field ") {
        format!("the field {} is given twice", quoted(name))
    } else if let Some((name, known)) = after("unknown field ").map(choices) {
        format!("there is no field {name}; it can be {known}")
    } else if let Some((value, known)) = after("unknown variant ").map(choices) {
        format!("expected {known}, not {value}")
    } else if let Some(rest) = after("invalid type: ").or(after("invalid value: "))
        && let Some((found, expected)) = rest.rsplit_once(", expected ")
    {
        let known = EXPECTATIONS.iter().find(|it| expected.starts_with(it.0));
        let found = (FINDINGS.iter())
            .find_map(|(start, words)| Some([words, found.strip_prefix(start)?].concat()))
            .unwrap_or_else(|| found.into());
        format!("expected {}, not {}", known.map_or(expected, |it| it.1), found.trim_matches('`'))
    } else {
        message.into()
    }
}
