//! What a request for a change must pass before its body is read.
//!
//! The core checks rights again when it makes the change. Checking here too means that a user who
//! may not make it cannot have the broker read and parse a body.

use std::net::SocketAddr;

use axum::Extension;
use axum::extract::{ConnectInfo, MatchedPath, Query, RawPathParams, Request as HttpRequest};
use axum::middleware::Next;
use leveret_core::manage::{Answer, Need, Request};

use super::caller::Caller;
use super::error::{Error, Result};
use super::exchanges::ExchangeName;
use super::known_parameters::check_parameters;
use super::locality;
use super::scope::only;

pub(super) async fn check(
    Extension(caller): Extension<Caller>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    route: MatchedPath,
    path: RawPathParams,
    request: HttpRequest,
    next: Next,
) -> Result {
    if !request.method().is_safe() {
        let route = route.as_str().trim_start_matches("/api/");
        check_rights(&caller, route, &path).await?;
        if route.starts_with("test/") {
            locality::check(peer, &request).map_err(|remote| {
                Error::denied(format!(
                    "test controls work only from the broker's own machine, and this request \
                     {remote}. Connect to localhost directly"
                ))
            })?;
        }
        let Query::<Vec<(String, String)>>(query) = Query::try_from_uri(request.uri())?;
        check_parameters(request.method(), route, query.iter().map(|(name, _)| &**name))?;
    }
    Ok(next.run(request).await)
}

/// A route that is not named here is for administrators.
async fn check_rights(caller: &Caller, route: &str, path: &RawPathParams) -> Result<()> {
    let part = |name: &str| path.iter().find(|it| it.0 == name).unwrap_or_default().1.to_owned();
    let exchange = |name: &str| ExchangeName::new(part(name)).0;
    let vhost = part("vhost");
    let need = match route.split('/').collect::<Vec<_>>()[..] {
        ["queues", "{vhost}", "{queue}"] | ["queues", "{vhost}", "{queue}", "pause" | "resume"] => {
            Need::ConfigureQueue(part("queue"))
        }
        ["queues", "{vhost}", "{queue}", "contents" | "get" | "move" | "revive"]
        | ["queues", "{vhost}", "{queue}", "search" | "discard" | "ack"] => {
            Need::ReadQueue(part("queue"))
        }
        ["queues", "{vhost}", "{queue}", "import"] => Need::WriteExchange(String::new()),
        ["exchanges", _, _] => Need::ConfigureExchange(exchange("exchange")),
        ["exchanges", _, _, "publish" | "publish-many"] => {
            Need::WriteExchange(exchange("exchange"))
        }
        ["exchanges", _, _, "delayed", "search"] => {
            // It needs the same permission, and shows nothing.
            let exchange = exchange("exchange");
            let request =
                Request::BrowseDelayed { vhost, exchange, skip: 0, count: 0, max_body_bytes: 0 };
            return caller.ask::<Answer>(request).await.map(drop);
        }
        ["exchanges", _, _, "trace"] => {
            // It changes nothing, so whoever may see the exchange may ask.
            let request = Request::Exchanges(only(&vhost, &exchange("exchange")));
            return caller.ask::<Answer>(request).await.map(drop);
        }
        ["bindings", ..] if part("kind").starts_with('q') => Need::WriteQueue(part("destination")),
        ["bindings", ..] => Need::WriteExchange(exchange("destination")),
        ["policies" | "parameters" | "links" | "shovels" | "federation-links", ..] => {
            Need::Policymaker
        }
        // These read no body, and depend on whose connection or session it is.
        ["connections" | "mqtt", ..] => return Ok(()),
        _ => return caller.must_be_administrator(),
    };
    caller.ask::<Answer>(Request::Authorize { vhost, need }).await.map(drop)
}
