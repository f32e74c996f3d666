//! The parameters that each request for a change may have.

use axum::http::Method;

use super::error::{Error, Result};

/// A route that is not named here takes none.
fn known_parameters(method: &Method, route: &str) -> &'static [&'static str] {
    match (method.as_str(), route) {
        ("DELETE", "queues/{vhost}/{queue}") => &["if-empty", "if-unused"],
        ("DELETE", "queues/{vhost}/{queue}/contents") => &["count"],
        ("DELETE", "exchanges/{vhost}/{exchange}") => &["if-unused"],
        (
            "POST",
            "policies/{vhost}/{name}/preview" | "operator-policies/{vhost}/{name}/preview",
        ) => &["delete"],
        ("POST", "definitions" | "definitions/{vhost}" | "all-configuration") => &["report"],
        _ => &[],
    }
}

/// An unknown parameter may be meant to narrow the change, which must then not be made in full.
pub(super) fn check_parameters<'a>(
    method: &Method,
    route: &str,
    mut given: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let known = known_parameters(method, route.trim_start_matches("/api/"));
    let Some(name) = given.find(|name| !known.contains(name)) else {
        return Ok(());
    };
    let known = if known.is_empty() { "none".into() } else { known.join(" and ") };
    Err(Error::invalid(format!(
        "nothing was changed, because the parameter {name:?} is unknown; this request takes {known}"
    )))
}
