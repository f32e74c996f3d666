//! What happens to every request before it is routed, and to every response after.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::{ConnectInfo, Request};
use axum::http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_TYPE, HOST, ORIGIN, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use super::error::Error;
use crate::parse_error;

const MAX_REJECTION_BYTES: usize = 4096;
/// What the console sends as `X-Requested-With`.
const CONSOLE: &str = "leveret-console";

pub(super) async fn answer(
    router: Router,
    peer: SocketAddr,
    mut request: Request,
) -> Result<Response, Infallible> {
    let has_own_login_form = request.headers().contains_key("x-requested-with");
    let mut response = if !request.method().is_safe() && is_cross_site(request.headers()) {
        let reason = "a page of another site may not change anything here";
        Error::new(StatusCode::FORBIDDEN, reason).into_response()
    } else {
        if let Some(uri) = normalised(request.uri()) {
            *request.uri_mut() = uri;
        }
        request.extensions_mut().insert(ConnectInfo(peer));
        errors_as_json(TowerToHyperService::new(router).call(request).await?).await
    };
    let must_log_in = response.status() == StatusCode::UNAUTHORIZED && !has_own_login_form;
    let headers = response.headers_mut();
    if must_log_in {
        // Nagios's checks, among others, send a password only to this realm.
        let challenge = "Basic realm=\"RabbitMQ Management\"";
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
    }
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    Ok(response)
}

/// A browser attaches remembered credentials to requests from any page, but says which page it was.
/// Other clients send neither header.
fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    // Over plain HTTP a browser sends only `Origin`, and a proxy may have rewritten `Host`. But a
    // page of another site can add a header only if a CORS preflight allows it, and none does here.
    // The value matters: some embedded browsers add this header to every request.
    if headers.get("x-requested-with").is_some_and(|it| it == CONSOLE) {
        return false;
    }
    headers.get(ORIGIN).is_some_and(|origin| {
        let host = origin.to_str().ok().and_then(|it| it.split_once("://")).map(|(_, host)| host);
        let mut ours = headers.get(HOST).into_iter().chain(headers.get("x-forwarded-host"));
        host.is_none_or(|theirs| ours.all(|it| it != theirs))
    })
}

/// Without a trailing slash, and with a name for the default exchange where a client left a gap.
fn normalised(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_prefix("/api/")?;
    let mut path = path.strip_suffix('/').unwrap_or(path).to_owned();
    if path.starts_with("exchanges/") || path.starts_with("bindings/") {
        path = path.replace("//", "/amq.default/");
    }
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = format!("/api/{path}?{}", uri.query().unwrap_or_default()).parse().ok();
    Uri::from_parts(parts).ok()
}

/// axum words its own refusals, such as that of a bad query string, as plain text.
async fn errors_as_json(response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (head, body) = response.into_parts();
    let text = to_bytes(body, MAX_REJECTION_BYTES).await.unwrap_or_default();
    let reason = match str::from_utf8(&text) {
        Ok("") | Err(_) => head.status.canonical_reason().unwrap_or_default(),
        Ok(text) => text,
    };
    let mut response = Error::new(head.status, parse_error::of_url(reason)).into_response();
    response.headers_mut().extend(head.headers.get(ALLOW).map(|methods| (ALLOW, methods.clone())));
    response
}
