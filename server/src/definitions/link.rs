//! The parameters that define links: their passwords, and their form for the core.

use leveret_core::manage::{LINK_COMPONENTS, ParameterSpec, UPSTREAM_SET};
use leveret_core::wire::OwnedTable;
use serde_json::{Value, json};

use super::link_uri::{LinkUri, Password};
use super::table;

/// What a listing has in place of a password.
pub(crate) const HIDDEN: &str = "****";
/// How a sealed password starts.
pub(crate) const SEALED: &str = "leveret-sealed-1.";

/// A password in a parameter, or all of a URI that cannot be parsed. Not `Debug`.
pub(crate) struct Found {
    /// Such as `src-uri`.
    pub key: String,
    pub text: String,
    /// That of the [`Password`]. It is empty for a whole URI.
    pub purpose: String,
    /// Why that URI cannot be parsed.
    pub fault: Option<&'static str>,
}

pub(crate) fn is_link(parameter: &ParameterSpec) -> bool {
    !parameter.vhost.is_empty() && LINK_COMPONENTS.contains(&&*parameter.component)
}

fn value_of(parameter: &ParameterSpec) -> Value {
    serde_json::from_slice(parameter.value.expose()).unwrap_or_default()
}

/// A set that overrides no key only groups upstreams, so it makes no difference whether it is paused.
pub(crate) fn can_be_paused(parameter: &ParameterSpec) -> bool {
    let overrides = |member: &Value| member.as_object().is_some_and(|keys| keys.len() > 1);
    value_of(parameter).as_array().is_none_or(|members| members.iter().any(overrides))
}

pub(crate) fn passwords(parameter: &ParameterSpec) -> Vec<Found> {
    let mut all = Vec::new();
    replace_in(&mut value_of(parameter), None, &mut |found| {
        all.push(found);
        String::new()
    });
    all
}

/// Changes only the `value`.
pub(crate) fn replace_passwords(
    parameter: &mut ParameterSpec,
    mut replace: impl FnMut(Found) -> String,
) {
    let mut value = value_of(parameter);
    replace_in(&mut value, None, &mut replace);
    parameter.value = value.to_string().into_bytes().into();
}

/// `key` is the outermost that leads to `value`. A URI counts under any key, since that may be
/// misspelt.
fn replace_in(value: &mut Value, key: Option<&str>, replace: &mut dyn FnMut(Found) -> String) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| replace_in(it, key, replace)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, it)| replace_in(it, key.or(Some(name)), replace));
        }
        Value::String(text) if key.is_some_and(names_uri) || may_have_password(text) => {
            let mut found = |text: &str, purpose, fault| {
                let key = key.unwrap_or("the value").into();
                replace(Found { key, text: text.into(), purpose, fault })
            };
            *text = match LinkUri::parse(text) {
                Ok(uri) => {
                    uri.with_passwords(|Password { text, purpose }| found(text, purpose, None))
                }
                Err(fault) => found(text, String::new(), Some(fault)),
            };
        }
        _ => {}
    }
}

fn names_uri(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["uri", "uris", "url", "urls"].iter().any(|it| key.ends_with(it))
}

fn may_have_password(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    let has_uri = lower.contains("amqp://") || lower.contains("amqps://");
    text.starts_with(SEALED) || has_uri && (text.contains('@') || lower.contains("password="))
}

pub(crate) fn hide_passwords(parameter: &mut ParameterSpec) {
    replace_passwords(parameter, |_| HIDDEN.into());
}

/// Puts in place of each [`HIDDEN`] the password that `old` has for the same user, host and port.
pub(crate) fn keep_passwords(new: &mut ParameterSpec, old: &ParameterSpec) {
    let stored = passwords(old);
    replace_passwords(new, |found| {
        let fits =
            |it: &&Found| found.text == HIDDEN && it.fault.is_none() && it.purpose == found.purpose;
        let kept = stored.iter().filter(fits).min_by_key(|it| it.key != found.key);
        kept.map_or(found.text, |it| it.text.clone())
    });
}

/// The value as the core reads it.
pub(crate) fn definition(parameter: &ParameterSpec) -> Result<OwnedTable, String> {
    let value = match (value_of(parameter), &*parameter.component) {
        (list @ Value::Array(_), UPSTREAM_SET) => json!({"upstreams": list}),
        (_, UPSTREAM_SET) => return Err("the value must be a list".into()),
        (object @ Value::Object(_), _) => object,
        _ => return Err("the value must be an object".into()),
    };
    table::deserialize(value).map_err(|it| it.to_string())
}

/// Says why a parameter whose passwords are in the clear cannot run, and quotes none of them.
pub(crate) fn check(parameter: &ParameterSpec) -> Result<(), String> {
    for Found { key, text, fault, .. } in passwords(parameter) {
        if let Some(fault) = fault {
            return Err(format!("{key} is not a valid URI: {fault}"));
        } else if text == HIDDEN {
            return Err(format!(
                "{key} has {HIDDEN} for a password, and none is stored for that user, scheme, host \
                 and port; give the password"
            ));
        }
    }
    let mut hidden = parameter.clone();
    hide_passwords(&mut hidden);
    leveret_core::check_link(&parameter.component, definition(&hidden)?.view())
}

#[cfg(test)]
mod tests {
    use leveret_core::manage::SHOVEL;

    use super::super::read;
    use super::*;

    fn shovel(value: Value) -> ParameterSpec {
        read::Parameter { value }.spec("/".into(), SHOVEL.into(), "s".into())
    }

    #[test]
    fn passwords_are_hidden_under_any_key_and_other_text_is_not() {
        let mut parameter = shovel(json!({
            "src-uri": ["amqp://a:secret@h", "a:secret@h"], "dest_URL": "secret",
            "source": {"at": "amqps://h?password=secret"}, "json": r#"{"uri": "amqp://a:secret@h"}"#,
            "src-queue": "ann@example.com", "src-consumer-args": {"callback-url": "/done"},
        }));
        hide_passwords(&mut parameter);
        let expected = json!({
            "src-uri": ["amqp://a:****@h", "****"], "dest_URL": "****",
            "source": {"at": "amqps://h?password=****"}, "json": "****",
            "src-queue": "ann@example.com", "src-consumer-args": {"callback-url": "/done"},
        });
        assert_eq!(value_of(&parameter), expected);
    }

    #[test]
    fn hidden_password_is_kept_only_for_its_user_scheme_host_and_port() {
        let old = shovel(json!({"dest-uri": "amqps://a:two@h", "src-uri": "amqps://a:one@h"}));
        let kept = |uri: &str| {
            let mut new = shovel(json!({"src-uri": uri}));
            keep_passwords(&mut new, &old);
            passwords(&new).remove(0).text
        };
        assert_eq!(kept("amqps://a:****@H:5671/other"), "one");
        assert_eq!(kept("amqps://a:new@h"), "new");
        for uri in [
            "amqps://b:****@h",
            "amqps://a:****@g",
            "amqps://a:****@h:1",
            "amqp://a:****@h:5671",
            "amqps://a@h?password=****",
        ] {
            assert_eq!(kept(uri), HIDDEN, "{uri}");
        }
    }
}
