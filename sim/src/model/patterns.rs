//! Operators' regular expressions, matched by hand.

/// Two patterns for which the core must find where a look-ahead ends, and one that is invalid.
pub(crate) const NESTED: &str = r"^(?!(q1|[)|]))..|^amq";
pub(crate) const ESCAPED: &str = r"^(?![]x(]|\[\))(?!q2$).|1$";
pub(crate) const BROKEN: &str = "^(?!q";
/// A pattern that only PCRE can read.
pub(crate) const BEHIND: &str = r"^[\w-.]+(?<!\Q1\E)$";

/// Supports the patterns above, `.*`, `^(?!prefix).*`, and alternatives of plain text with `^` and
/// `$`.
pub(super) fn matches(pattern: &str, name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
    match pattern {
        ".*" => return true,
        NESTED => return name.len() >= 2 && !starts(&["q1", ")", "|"]),
        BEHIND => {
            let name = name.strip_suffix('\n').unwrap_or(&name);
            let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_-.".contains(it);
            return !name.is_empty() && name.chars().all(is_allowed) && !name.ends_with('1');
        }
        ESCAPED => {
            let is_barred = starts(&["]", "x", "(", "[)"]) || name == "q2" || name.is_empty();
            return !is_barred || name.ends_with('1');
        }
        _ => {}
    }
    let pattern = pattern.replace('\\', "");
    if let Some(prefix) = pattern.strip_prefix("^(?!").and_then(|it| it.strip_suffix(").*")) {
        return !name.starts_with(prefix);
    }
    pattern.split('|').any(|part| format!("^{name}$").contains(part))
}

/// In a permission, the empty expression allows nothing.
pub(super) fn allows(pattern: &str, name: &[u8]) -> bool {
    !pattern.is_empty() && matches(pattern, name)
}
