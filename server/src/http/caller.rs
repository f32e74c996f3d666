//! Who is asking, and the way to the core in their name.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, FromRequestParts, Request as HttpRequest, State};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::*;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::error::{Error, Result};
use super::{Api, locality};
use crate::control::Control;
use crate::password;

/// Most starts take less, so a script that has waited only for the port gets its answer.
const START_PATIENCE: Duration = Duration::from_millis(250);
const START_POLL: Duration = Duration::from_millis(5);

pub(super) struct Core(Control);

impl Core {
    pub fn new(control: Control) -> Self {
        Self(control)
    }

    /// Refuses while the core takes no requests, where one would wait for an unknown time.
    pub async fn must_be_serving(&self) -> Result<()> {
        let deadline = Instant::now() + START_PATIENCE;
        let state = loop {
            if self.0.is_stopping() {
                break "stopping";
            } else if self.0.has_started() {
                return Ok(());
            } else if Instant::now() >= deadline {
                break "starting";
            }
            sleep(START_POLL).await;
        };
        Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, format!("the broker is {state}")))
    }

    pub async fn ask<T: FromAnswer>(&self, actor: Actor, request: Request) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.0.ask(actor, request, move |outcome| drop(sender.send(outcome)));
        let answer = receiver.await.expect("every request has an outcome")?;
        Ok(T::from_answer(answer).expect("each request has its kind of answer"))
    }
}

/// The contents of one kind of [`Answer`].
pub(super) trait FromAnswer: Sized {
    fn from_answer(answer: Answer) -> Option<Self>;
}

macro_rules! answers {
    ($($variant:ident($contents:ty),)*) => {$(
        impl FromAnswer for $contents {
            fn from_answer(answer: Answer) -> Option<Self> {
                if let Answer::$variant(contents) = answer { Some(contents) } else { None }
            }
        }
    )*};
}

answers! {
    Count(u64),
    User(UserSpec),
    Overview(Overview),
    Settings(Vec<Setting>),
    Exchanges(Vec<ExchangeReport>),
    Queues(Vec<QueueReport>),
    Bindings(Vec<BindingSpec>),
    Connections(Vec<ConnectionReport>),
    Consumers(Vec<ConsumerReport>),
    Unacked(Vec<UnackedReport>),
    Definitions(Vec<Definition>),
    Diagnosis(Diagnosis),
    Route(RouteReport),
    Incidents(Vec<Incident>),
    Messages(Vec<MessageReport>),
}

impl FromAnswer for Answer {
    fn from_answer(answer: Answer) -> Option<Self> {
        Some(answer)
    }
}

/// A user who has logged in and has a tag that admits to the API.
#[derive(Clone)]
pub(super) struct Caller {
    pub api: Arc<Api>,
    pub name: String,
    pub tags: Vec<String>,
}

impl Caller {
    pub async fn ask<T: FromAnswer>(&self, request: Request) -> Result<T> {
        self.api.core.ask(Actor::User(self.name.clone()), request).await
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
        parts.extensions.remove().ok_or_else(login_failed)
    }
}

/// Stands before every route of the API, so that none can forget it.
pub(super) async fn log_in(
    State(api): State<Arc<Api>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: HttpRequest,
    next: Next,
) -> Result {
    let (name, password) = credentials(request.headers()).ok_or_else(login_failed)?;
    // This comes first, so that the answer tells a stranger nothing about the password.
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
    let caller = Caller { api, name, tags: user.tags };
    if !caller.has_tag(&["management", "policymaker", "monitoring", "administrator"]) {
        return Err(Error::denied("Not management user"));
    }
    request.extensions_mut().insert(caller);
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
