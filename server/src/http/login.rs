//! The login to the API, with a password or a token.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Json;
use axum::extract::{ConnectInfo, Request as HttpRequest, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::{Actor, Request, UserSpec};
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;
use tracing::warn;

use super::caller::{Caller, login_failed};
use super::error::{Error, Result};
use super::{Api, locality};
use crate::login::{Attempt, Verdict};

/// Runs before every route of the API, so that no route can omit the login.
pub(super) async fn log_in(
    State(api): State<Arc<Api>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: HttpRequest,
    next: Next,
) -> Result {
    let (name, secret) = credentials(request.headers()).ok_or_else(login_failed)?;
    let remote = locality::check(peer, &request).err();
    // This comes first, so that the answer tells a remote client nothing about the password.
    check_locality(&api, &name, peer, remote.as_ref())?;
    let stored = match api.core.ask::<UserSpec>(Actor::User(name.clone()), Request::WhoAmI).await {
        Err(error) if error.status == StatusCode::SERVICE_UNAVAILABLE => return Err(error),
        outcome => outcome.unwrap_or_default(),
    };
    let (sender, receiver) = oneshot::channel();
    let attempt =
        Attempt { from: peer.ip(), user: &name, secret: &secret, hash: stored.password.as_ref() };
    api.logins.check(attempt, |verdict, delay| drop(sender.send((verdict, delay))));
    let (verdict, delay) = receiver.await.map_err(|_| login_failed())?;
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let (actor, user) = match verdict {
        Verdict::Password { valid: true } => (Actor::User(name), stored),
        Verdict::Password { valid: false } => {
            // The name stays out: it may be a password that was typed in the wrong place.
            warn!("HTTP login from {peer} refused: wrong user name or password");
            return Err(login_failed());
        }
        Verdict::Token(Ok(token)) => {
            check_locality(&api, &token.user, peer, remote.as_ref())?;
            let actor = Actor::Bearer(token);
            (actor.clone(), api.core.ask(actor, Request::WhoAmI).await?)
        }
        Verdict::Token(Err(cause)) => {
            warn!("HTTP login from {peer} refused: the token is refused: {cause}");
            return Err(Error::denied(format!("Login failed: the token is refused: {cause}")));
        }
    };
    let caller = Caller::new(api, actor, user.tags, peer);
    if !caller.has_tag(&["management", "policymaker", "monitoring", "administrator"]) {
        return Err(Error::denied("Not management user"));
    }
    Ok(caller.run(request, next).await)
}

/// Takes the place of the login on the port that has only metrics.
pub(super) async fn as_monitor(
    State(api): State<Arc<Api>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: HttpRequest,
    next: Next,
) -> Result {
    Ok(Caller::new(api, Actor::Host, vec!["monitoring".into()], peer).run(request, next).await)
}

fn check_locality(
    api: &Api,
    name: &str,
    peer: SocketAddr,
    remote: Option<&locality::Remote>,
) -> Result<()> {
    let Some(remote) = remote.filter(|_| api.loopback_users.iter().any(|it| it == name)) else {
        return Ok(());
    };
    let reason = format!(
        "user {name:?} may log in only from the broker's own machine, and this request \
         {remote}. Connect to localhost directly, or log in as another user, which \
         `leveret users add` creates"
    );
    warn!("HTTP login from {peer} refused: {reason}");
    Err(Error::denied(reason))
}

/// A bearer token comes with no name, and no user has none.
fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some((String::new(), encoded.trim().into()));
    }
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    let name = str::from_utf8(&pair[..colon]).ok()?;
    scheme.eq_ignore_ascii_case("basic").then(|| (name.to_owned(), pair[colon + 1..].to_vec()))
}

/// What the console needs to know before anyone has logged in. None of it is secret.
pub(super) async fn methods(State(api): State<Arc<Api>>) -> Json<Value> {
    let Some(it) = api.logins.sign_in() else { return Json(json!({"oauth_enabled": false})) };
    let parameters =
        Map::from_iter(it.parameters.into_iter().map(|(name, value)| (name, value.into())));
    Json(json!({
        "oauth_enabled": true, "oauth_client_id": it.client_id, "oauth_scopes": it.scopes,
        "oauth_parameters": parameters,
        "oauth_authorization_endpoint": it.authorization_endpoint,
        "oauth_token_endpoint": it.token_endpoint,
    }))
}
