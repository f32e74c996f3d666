//! Patterns that version 0.1 wrote, in the syntax of Rust's `regex` crate. Most mean the same in
//! PCRE's. The others carry `"pattern_syntax": "rust"` through exports and imports.

use leveret_core::manage::{Definition, PatternSyntax, Setting};

/// A setting's syntax and patterns.
fn patterns(setting: &Setting) -> Option<(PatternSyntax, Vec<&str>)> {
    Some(match setting {
        Setting::Permission(it) => (it.syntax, vec![&it.configure, &it.write, &it.read]),
        Setting::TopicPermission(it) => (it.syntax, vec![&it.write, &it.read]),
        Setting::Policy(it) => (it.syntax, vec![&it.pattern]),
        _ => return None,
    })
}

fn set_rust(setting: &mut Setting) {
    match setting {
        Setting::Permission(it) => it.syntax = PatternSyntax::Rust,
        Setting::TopicPermission(it) => it.syntax = PatternSyntax::Rust,
        Setting::Policy(it) => it.syntax = PatternSyntax::Rust,
        _ => {}
    }
}

fn depends_on_syntax(setting: &Setting) -> bool {
    let is_for_keys = matches!(setting, Setting::TopicPermission(_));
    patterns(setting).is_some_and(|(_, all)| !all.iter().all(|it| is_plain(it, is_for_keys)))
}

pub(super) fn needs_rust(setting: &Setting) -> bool {
    matches!(patterns(setting), Some((PatternSyntax::Rust, _))) && depends_on_syntax(setting)
}

/// For what version 0.1 exported.
pub(super) fn mark_as_rust(definition: &mut Definition) {
    if let Definition::Setting(setting) = definition
        && depends_on_syntax(setting)
    {
        set_rust(setting);
    }
}

/// A setting that is saved with the patterns that it had keeps their meaning.
pub(crate) fn inherit(new: &mut Setting, old: Option<&Setting>) {
    if let Some(old) = old.filter(|it| needs_rust(it))
        && patterns(old).map(|it| it.1) == patterns(new).map(|it| it.1)
    {
        set_rust(new);
    }
}

/// Whether it is sure to match the same in both syntaxes, over bytes or over characters. Unlike
/// names, routing keys may hold line breaks and bytes that are not UTF-8, where more differs.
pub(super) fn is_plain(pattern: &str, is_for_keys: bool) -> bool {
    let text = pattern.strip_suffix(".*").filter(|it| !it.ends_with('\\')).unwrap_or(pattern);
    let text = text.replace("{username}", "u").replace("{vhost}", "v");
    let for_names: &[&str] = if is_for_keys { &[] } else { &[".*", "$", "(?!"] };
    let mut rest = &*text;
    while let Some(first) = rest.chars().next() {
        let mut known = for_names.iter().chain(&["(?:", r"\.", r"\-", r"\/", r"\*"]);
        let len = match known.find(|it| rest.starts_with(**it)) {
            Some(token) => token.len(),
            None if rest.starts_with("(?") => return false,
            None if first.is_ascii_alphanumeric() || "^|()*+?_-/:@=, ".contains(first) => 1,
            None => return false,
        };
        let (token, after) = rest.split_at(len);
        // A `+` after a quantifier repeats it in one syntax, and makes it possessive in the other.
        if token.ends_with(['*', '+', '?']) && after.starts_with('+') {
            return false;
        }
        rest = after;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::is_plain;

    #[test]
    fn only_patterns_that_mean_the_same_in_both_syntaxes_are_plain() {
        for pattern in ["", ".*", r"^(?!amq\.).*", r"^(a|b-c)\..*\.dead$"] {
            assert!(is_plain(pattern, false), "{pattern}");
        }
        for pattern in [r"^\w+", "^a.$", "[a&&b]", r"\<a", "(?i)k", "é", "a++a", r"a\\.*b.c"] {
            assert!(!is_plain(pattern, false), "{pattern}");
        }
        assert!(is_plain(r"^{username}\..*", true));
        assert!(!is_plain("^a$", true) && !is_plain("^a.*b", true));
    }
}
