//! Requests to the core in the name of the user who has logged in.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request as HttpRequest};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use leveret_core::manage::*;

use super::Api;
use super::core_handle::FromAnswer;
use super::error::{Error, Result};
use super::turn::WeakTurn;
use crate::control::Asker;

/// A user who has logged in and has a tag that admits to the API.
#[derive(Clone)]
pub(super) struct Caller {
    pub api: Arc<Api>,
    pub name: String,
    pub tags: Vec<String>,
    actor: Arc<Actor>,
    from: IpAddr,
    /// That of a `GET`, which lasts until its answer has room.
    turn: WeakTurn,
}

impl Caller {
    pub fn new(api: Arc<Api>, actor: Actor, tags: Vec<String>, peer: SocketAddr) -> Self {
        let (name, from) = (actor.user().unwrap_or_default().into(), peer.ip());
        Self { api, name, tags, actor: actor.into(), from, turn: WeakTurn::default() }
    }

    /// Passes a request on as this caller's.
    pub async fn run(self, mut request: HttpRequest, next: Next) -> Response {
        let api = self.api.clone();
        request.extensions_mut().insert(self);
        if request.method().is_safe() {
            return api.answers.make(request, next).await;
        }
        next.run(request).await
    }

    pub async fn ask<T: FromAnswer>(&self, request: Request) -> Result<T> {
        let asker = Asker { actor: (*self.actor).clone(), from: Some(self.from) };
        self.api.core.ask_in(self.turn.upgrade(), asker, request).await
    }

    /// For what the core has no part in.
    pub fn audit(&self, change: Change) {
        self.api.node.host_stats.audit.add_own(change, Some((&self.name, self.from)));
    }

    pub fn has_token(&self) -> bool {
        matches!(*self.actor, Actor::Bearer(_))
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

pub(super) fn login_failed() -> Error {
    Error::denied("Login failed")
}
