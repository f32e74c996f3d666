//! From the vhost and the name in a path to the scope of a core's request.

use axum::extract::Path;
use leveret_core::manage::Scope;

/// The vhost that a route may have in its path.
pub(super) type MaybeVhost = Option<Path<String>>;

pub(super) fn in_vhost(vhost: MaybeVhost) -> Scope {
    Scope { vhost: vhost.map(|Path(vhost)| vhost), name: None }
}

pub(super) fn only(vhost: &str, name: &str) -> Scope {
    Scope { vhost: Some(vhost.into()), name: Some(name.into()) }
}
