//! The login, and requests to the core in the name of the user who logged in.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts, Request as HttpRequest, State};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::*;
use tracing::warn;

use super::core_handle::FromAnswer;
use super::error::{Error, Result};
use super::turn::WeakTurn;
use super::{Api, locality};
use crate::password;

/// A user who has logged in and has a tag that admits to the API.
#[derive(Clone)]
pub(super) struct Caller {
    pub api: Arc<Api>,
    pub name: String,
    pub tags: Vec<String>,
    /// That of a `GET`, which lasts until its answer has room.
    turn: WeakTurn,
}

impl Caller {
    pub async fn ask<T: FromAnswer>(&self, request: Request) -> Result<T> {
        self.api.core.ask_in(self.turn.upgrade(), Actor::User(self.name.clone()), request).await
    }

    /// Makes a change, and gives the status that tells of it.
    pub async fn change(&self, request: Request) -> Result<StatusCode> {
        Ok(match self.ask(request).await? {
            Answer::Put { created: true } => StatusCode::CREATED,
            _ => StatusCode::NO_CONTENT,
        })
    }

    pub async fn put(&self, setting: Setting) -> Result<StatusCode> {
        self.change(Request::Put(Definition::Setting(setting))).await
    }

    pub async fn delete(&self, key: SettingKey) -> Result<StatusCode> {
        let missing = match &key {
            SettingKey::Vhost { name } => Error::no("vhost", name),
            SettingKey::User { name } => Error::no("user", name),
            SettingKey::Policy { vhost, name, .. } => Error::no_such("policy", name, vhost),
            SettingKey::Parameter { name, .. } => Error::no("parameter", name),
            SettingKey::Limit { owner, .. } => Error::no("such limit for", owner),
            SettingKey::Permission { user, vhost }
            | SettingKey::TopicPermission { user, vhost, .. } => {
                Error::no_such("such permission for user", user, vhost)
            }
        };
        let outcome = self.change(Request::DeleteSetting(key)).await;
        outcome.map_err(|error| if error.status == missing.status { missing } else { error })
    }

    pub async fn settings(&self, kind: SettingKind, vhost: Option<String>) -> Result<Vec<Setting>> {
        self.ask(Request::Settings { kind, vhost }).await
    }

    pub fn has_tag(&self, tags: &[&str]) -> bool {
        self.tags.iter().any(|tag| tags.contains(&&**tag))
    }

    pub fn is_monitor(&self) -> bool {
        self.has_tag(&["monitoring", "administrator"])
    }

    /// For what the host knows by itself, or to refuse before any work is done.
    pub fn must_be_monitor(&self) -> Result<()> {
        if self.is_monitor() { Ok(()) } else { Err(Error::denied("Not monitor user")) }
    }

    pub fn must_be_administrator(&self) -> Result<()> {
        let is_administrator = self.has_tag(&["administrator"]);
        if is_administrator { Ok(()) } else { Err(Error::denied("Not administrator user")) }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let caller = parts.extensions.remove().ok_or_else(login_failed)?;
        Ok(Self { turn: parts.extensions.remove().unwrap_or_default(), ..caller })
    }
}

/// Runs before every route of the API, so that no route can omit the login.
pub(super) async fn log_in(
    State(api): State<Arc<Api>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: HttpRequest,
    next: Next,
) -> Result {
    let (name, password) = credentials(request.headers()).ok_or_else(login_failed)?;
    // This comes first, so that the answer tells a remote client nothing about the password.
    if api.loopback_users.contains(&name)
        && let Err(remote) = locality::check(peer, &request)
    {
        let reason = format!(
            "user {name:?} may log in only from the broker's own machine, and this request \
             {remote}. Connect to localhost directly, or log in as another user, which \
             `leveret users add` creates"
        );
        warn!("HTTP login from {peer} refused: {reason}");
        return Err(Error::denied(reason));
    }
    let user = match api.core.ask::<UserSpec>(Actor::User(name.clone()), Request::WhoAmI).await {
        Err(error) if error.status == StatusCode::SERVICE_UNAVAILABLE => return Err(error),
        outcome => outcome.unwrap_or_default(),
    };
    if !password::is_valid(user.password.as_ref(), &password) {
        // The name stays out: it may be a password that was typed in the wrong place.
        warn!("HTTP login from {peer} refused: wrong user name or password");
        return Err(login_failed());
    }
    let caller = Caller { api: api.clone(), name, tags: user.tags, turn: WeakTurn::default() };
    if !caller.has_tag(&["management", "policymaker", "monitoring", "administrator"]) {
        return Err(Error::denied("Not management user"));
    }
    request.extensions_mut().insert(caller);
    if request.method().is_safe() {
        return Ok(api.answers.make(request, next).await);
    }
    Ok(next.run(request).await)
}

fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    let name = str::from_utf8(&pair[..colon]).ok()?;
    scheme.eq_ignore_ascii_case("basic").then(|| (name.to_owned(), pair[colon + 1..].to_vec()))
}

fn login_failed() -> Error {
    Error::denied("Login failed")
}
