//! How one end of a link gets in: which URI is next, when, and as whom.

use alloc::format;
use alloc::string::{String, ToString};

use super::address::Address;
use super::context::LinkContext;
use super::plan::Plan;
use crate::access::{Bearer, Settings};
use crate::client::{Client, Credentials, Heartbeats, Options};
use crate::host::manage::LinkUser;
use crate::host::{Action, Config, ConnectionId, RequestId};
use crate::wire::LINK_CAPABILITY;

const EXTRA_FRAME_BYTES: usize = 64 << 10;
const ANSWER_TIMEOUT_MS: u64 = 60_000;
/// A connection that has been ready for this long has ended the failures before it.
const LASTING_MS: u64 = 5_000;
/// The delay doubles this many times, and by no more than `MAX_ADDED_DELAY_MS` in all.
const MAX_DOUBLINGS: usize = 2;
const MAX_ADDED_DELAY_MS: u64 = 30_000;
/// Up to this part of a delay is added at random, so that many links do not all come back at once.
const JITTER_DIVISOR: u64 = 8;

pub(super) enum Access {
    Remote(ConnectionId),
    Local(LinkUser),
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    /// For ever, if it is not to reconnect.
    Waiting {
        until_ms: Option<u64>,
    },
    Asking {
        id: RequestId,
        until_ms: u64,
    },
    In {
        ready_since_ms: Option<u64>,
    },
}

#[derive(Debug)]
pub(super) struct Dialer {
    stage: Stage,
    /// Counts the URIs that it has left behind.
    position: usize,
    /// Since it last had a connection that lasted.
    failures: usize,
    /// The latest of those, until it is ready again.
    pub failure: Option<String>,
}

impl Default for Dialer {
    fn default() -> Self {
        Self {
            stage: Stage::Waiting { until_ms: Some(0) },
            position: 0,
            failures: 0,
            failure: None,
        }
    }
}

impl Dialer {
    pub fn address<'a>(&self, all: &'a [Address]) -> &'a Address {
        &all[self.position % all.len()]
    }

    pub fn retry_at_ms(&self) -> Option<u64> {
        if let Stage::Waiting { until_ms } = self.stage { until_ms } else { None }
    }

    /// Goes on with an end that is not in.
    pub fn poll(
        &mut self,
        address: &Address,
        plan: &Plan,
        lx: &mut LinkContext,
    ) -> Result<Option<Access>, String> {
        let access = match self.stage {
            Stage::Waiting { until_ms: Some(ms) } if lx.is_past(ms) => {
                self.begin(address, plan, lx)?
            }
            Stage::Asking { id, until_ms } => match lx.sockets.take_answer(id).transpose()? {
                Some(Some(connection)) => Some(Access::Remote(connection)),
                Some(None) => address.user.clone().map(stored_user),
                None if lx.is_past(until_ms) => {
                    return Err("the attempt to connect has timed out".into());
                }
                None => None,
            },
            _ => None,
        };
        if access.is_some() {
            self.stage = Stage::In { ready_since_ms: None };
        }
        Ok(access)
    }

    fn begin(
        &mut self,
        address: &Address,
        plan: &Plan,
        lx: &mut LinkContext,
    ) -> Result<Option<Access>, String> {
        let (settings, author) = (lx.cx.engine.settings(), plan.author.as_ref());
        let by_administrator = author.is_some_and(|it| is_administrator(it, settings));
        let is_author =
            |name: &str| author.is_some_and(|it| it.name == name && it.scopes.is_none());
        let uri = address.uri.clone();
        let (id, action) = match address.user.as_deref() {
            _ if !address.is_local => {
                let options = options(address, plan, &lx.cx.config);
                let client_properties = options.client_properties();
                let id = lx.sockets.ask(lx.id, Some(Client::greeted(options, lx.now_ms())));
                (id, Action::Connect { id, uri, client_properties, by_administrator })
            }
            None => {
                let author =
                    author.ok_or("its URI names no user, and it has no author; resume it")?;
                return Ok(Some(Access::Local(author.clone())));
            }
            Some(name) if lx.cx.config.loopback_users.iter().any(|it| it == name) => {
                return Err(format!(
                    "a link cannot log in as user '{name}'; leave the user out of the URI"
                ));
            }
            Some(name) if address.has_password => {
                let hash = settings.user(name).and_then(|it| it.password.clone());
                let id = lx.sockets.ask(lx.id, None);
                (id, Action::CheckLinkPassword { id, uri, hash })
            }
            Some(name) if by_administrator || is_author(name) => {
                return Ok(Some(stored_user(name.to_string())));
            }
            Some(name) => return Err(format!("the URI lacks the password of user '{name}'")),
        };
        lx.cx.actions.push(action);
        self.stage = Stage::Asking { id, until_ms: lx.now_ms() + ANSWER_TIMEOUT_MS };
        lx.run_again();
        Ok(None)
    }

    pub fn note_ready(&mut self, now_ms: u64) {
        if let Stage::In { ready_since_ms: since_ms @ None } = &mut self.stage {
            (*since_ms, self.failure) = (Some(now_ms), None);
        }
    }

    /// Gives up on the present URI. The next is tried at once, until all have been. Returns the failure
    /// as it is shown. `end` is `source` or `target`.
    pub fn fail(
        &mut self,
        end: &str,
        cause: &str,
        all: &[Address],
        plan: &Plan,
        lx: &mut LinkContext,
    ) -> String {
        let (now_ms, delay_ms) = (lx.now_ms(), plan.terms.reconnect_delay_ms);
        if let Stage::In { ready_since_ms: Some(since_ms) } = self.stage
            && now_ms - since_ms >= LASTING_MS
        {
            self.failures = 0;
        }
        let failure = format!("{end} {}: {cause}", self.address(all).shown);
        self.hang_up(lx);
        (self.position, self.failures) = (self.position + 1, self.failures + 1);
        let wait_ms = match self.failures.is_multiple_of(all.len()) {
            true => delay_ms.map(|ms| {
                let doublings = (self.failures / all.len() - 1).min(MAX_DOUBLINGS);
                let ms = (ms << doublings).min(ms + MAX_ADDED_DELAY_MS);
                ms + lx.cx.random.number() % (ms / JITTER_DIVISOR)
            }),
            false => Some(0),
        };
        self.stage = Stage::Waiting { until_ms: wait_ms.map(|ms| now_ms + ms) };
        self.failure.insert(failure).clone()
    }

    /// Forgets an attempt that is under way. The next is with the same URI, and at once.
    pub fn hang_up(&mut self, lx: &mut LinkContext) {
        if let Stage::Asking { id, .. } = self.stage {
            lx.sockets.cancel(id, &mut lx.cx.actions);
        }
        self.stage = Stage::Waiting { until_ms: Some(0) };
        lx.run_again();
    }
}

fn stored_user(name: String) -> Access {
    Access::Local(LinkUser { name, scopes: None })
}

fn is_administrator(user: &LinkUser, settings: &Settings) -> bool {
    let stored = || settings.user(&user.name).map(|it| it.tags.clone()).unwrap_or_default();
    Bearer::of_link(user).map_or_else(stored, |it| it.tags()).iter().any(|it| it == "administrator")
}

pub(super) fn options(address: &Address, plan: &Plan, config: &Config) -> Options {
    let mut options = Options {
        // The host fills in the login, and a local session needs none.
        credentials: Credentials::external(),
        vhost: address.vhost.clone(),
        connection_name: plan.name.to_string(),
        max_body_bytes: config.max_message_bytes as u64,
        extra_frame_bytes: EXTRA_FRAME_BYTES,
        reports_notices: true,
        ..Options::default()
    };
    options.capabilities.push(LINK_CAPABILITY);
    options.frame_max_bytes =
        options.frame_max_bytes.min(address.frame_max_bytes.unwrap_or(u32::MAX));
    if !address.is_local && address.heartbeat_s > 0 {
        options.heartbeats = Heartbeats::Both { timeout_s: address.heartbeat_s };
    }
    options
}
