//! The web console: static files that are compiled into the program and use the public HTTP API.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderName, Uri};
use axum::routing::get;

use crate::login::Logins;

/// Nothing inline and nothing from elsewhere. With no trusted type allowed, the browser also
/// refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'; connect-src 'self'";

macro_rules! embed {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("web/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed! {
    "api.js" "arrival.js" "body.js" "chart.js" "dialog.js" "dom.js" "exact.js" "fields.js"
    "format.js" "graph.js" "icon.svg" "index.html" "issuer.js" "layout.js" "links.js" "live.js"
    "location.js" "login.js" "loss.js" "main.js" "page.js" "renewal.js" "routes.js" "search.js"
    "session.js" "shell.js" "sign-in.js" "style.css" "table.js" "topology.js" "widgets.js"
    "views/audit.js" "views/bindings.js" "views/channels.js" "views/closing.js" "views/cluster.js"
    "views/connections.js" "views/consumers.js" "views/declaring.js" "views/deduplication.js"
    "views/definitions.js" "views/diagnosis.js" "views/discards.js" "views/edit.js"
    "views/exchange.js" "views/exchanges.js" "views/export.js" "views/filter.js" "views/granting.js"
    "views/history.js" "views/incidents.js" "views/limits.js" "views/link-controls.js"
    "views/link-forms.js" "views/link-status.js" "views/links.js" "views/lockout.js"
    "views/message.js" "views/messages.js" "views/mqtt.js" "views/overview.js"
    "views/permissions.js" "views/policies.js" "views/policy-preview.js" "views/publish.js"
    "views/queue.js" "views/queues.js" "views/removal.js" "views/stream.js" "views/trace.js"
    "views/tracing.js" "views/users.js" "views/vhosts.js"
};

/// Serves the page at `/` and its parts under `/console/`. None of them needs a login.
pub(crate) fn router(logins: Logins) -> Router {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let path = if name == "index.html" { "/".into() } else { format!("/console/{name}") };
        let logins = logins.clone();
        router.route(&path, get(move || async move { (headers(name, &logins), text) }))
    })
}

/// To sign in, the page also asks the issuer for a token.
fn policy(logins: &Logins) -> String {
    let endpoint = logins.sign_in().and_then(|it| it.token_endpoint?.parse::<Uri>().ok());
    let origin = endpoint.and_then(|it| Some(format!(" {}://{}", it.scheme()?, it.authority()?)));
    [POLICY, &origin.unwrap_or_default()].concat()
}

fn headers(name: &str, logins: &Logins) -> [(HeaderName, String); 5] {
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, &policy(logins)),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // After an upgrade, modules of two versions must not meet in one page.
        (CACHE_CONTROL, "no-cache"),
    ]
    .map(|(header, value)| (header, value.into()))
}
