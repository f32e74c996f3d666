//! Operators' regular expressions. For one that the model's own matcher cannot read, it trusts the
//! core's engine.

use std::cell::RefCell;
use std::collections::BTreeMap;

use leveret_core::Pattern;
use leveret_core::manage::{PatternSyntax, PolicySpec};

use super::regex::Regex;

/// How many parsed patterns a thread keeps.
const MAX_KNOWN: usize = 256;

/// Two patterns for which the core must find where a look-ahead ends, and one that is invalid.
pub(crate) const NESTED: &str = r"^(?!(q1|[)|]))..|^amq";
pub(crate) const ESCAPED: &str = r"^(?![]x(]|\[\))(?!q2$).|1$";
pub(crate) const BROKEN: &str = "^(?!q";
/// A pattern that only PCRE can read.
pub(crate) const BEHIND: &str = r"^[\w-.]+(?<!\Q1\E)$";

pub(super) fn matches(pattern: &str, syntax: PatternSyntax, name: &[u8]) -> bool {
    type Known = BTreeMap<(String, bool), Option<Regex>>;
    thread_local!(static KNOWN: RefCell<Known> = RefCell::default());
    if pattern == ".*" {
        return true;
    }
    let is_old = syntax == PatternSyntax::Rust;
    let by_model = KNOWN.with_borrow_mut(|known| {
        if known.len() > MAX_KNOWN {
            known.clear();
        }
        // The model has none of the Unicode classes of that syntax.
        (!is_old || name.is_ascii()).then_some(())?;
        let regex = known.entry((pattern.into(), is_old));
        regex.or_insert_with(|| Regex::parse(pattern, syntax)).as_ref()?.matches(name)
    });
    by_model.unwrap_or_else(|| {
        let policy = PolicySpec { pattern: pattern.into(), syntax, ..PolicySpec::default() };
        Pattern::of_policy(&policy).is_ok_and(|it| it.matches(name))
    })
}

pub(super) fn is_valid(pattern: &str) -> bool {
    pattern != BROKEN
        && (Regex::parse(pattern, PatternSyntax::Pcre).is_some() || Pattern::new(pattern).is_ok())
}

/// A topic permission's pattern, with the names of its user and its vhost filled in.
pub(crate) fn fill_in(pattern: &str, user: &str, vhost: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).into(),
        false => format!("\\x{byte:02x}"),
    };
    let [user, vhost] = [user, vhost].map(|name| name.bytes().map(escape).collect::<String>());
    pattern.replace("{username}", &user).replace("{vhost}", &vhost)
}

/// In a permission, the empty expression allows nothing.
pub(super) fn allows(pattern: &str, syntax: PatternSyntax, name: &[u8]) -> bool {
    !pattern.is_empty() && matches(pattern, syntax, name)
}
