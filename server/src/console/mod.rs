//! The web console: static files that are compiled into the program and use the public HTTP API.

use axum::Router;
use axum::http::HeaderName;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// Nothing inline and nothing from elsewhere. With no trusted type allowed, the browser also
/// refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("web/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed! {
    "api.js" "body.js" "chart.js" "dialog.js" "dom.js" "fields.js" "format.js" "graph.js" "icon.svg"
    "index.html" "layout.js" "live.js" "location.js" "loss.js" "main.js" "page.js" "routes.js"
    "session.js" "shell.js" "style.css" "table.js" "topology.js" "widgets.js"
    "views/bindings.js" "views/channels.js" "views/connections.js" "views/consumers.js"
    "views/definitions.js" "views/diagnosis.js" "views/discards.js" "views/exchange.js"
    "views/exchanges.js" "views/incidents.js" "views/limits.js" "views/messages.js"
    "views/overview.js" "views/permissions.js" "views/policies.js" "views/publish.js"
    "views/queue.js" "views/queues.js" "views/trace.js" "views/users.js" "views/vhosts.js"
};

/// Serves the page at `/` and its parts under `/console/`. None of them needs a login.
pub(crate) fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let path = if name == "index.html" { "/".into() } else { format!("/console/{name}") };
        router.route(&path, get(move || async move { (headers(name), text) }))
    })
}

fn headers(name: &str) -> [(HeaderName, &'static str); 5] {
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // After an upgrade, modules of two versions must not meet in one page.
        (CACHE_CONTROL, "no-cache"),
    ]
}
