//! Checking what a client logs in with, over AMQP and HTTP alike.

mod throttle;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use leveret_core::manage::{PasswordHash, Token};

use self::throttle::Throttle;
use crate::password;

/// Verifies OAuth 2 tokens, without making its caller wait.
pub(crate) trait TokenVerifier: Send + Sync {
    /// Calls `then` once, on any thread, with what the token says or why it is refused.
    fn verify(&self, token: Vec<u8>, then: Box<dyn FnOnce(Result<Token, String>) + Send>);

    /// How the console signs in, if it can.
    fn sign_in(&self) -> Option<SignIn>;
}

#[derive(Debug, Clone, Default)]
pub(crate) struct SignIn {
    pub client_id: String,
    pub scopes: String,
    pub parameters: Vec<(String, String)>,
    /// Both are `None` until the issuer has answered.
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
}

#[derive(Debug)]
pub(crate) enum Verdict {
    Password { valid: bool },
    Token(Result<Token, String>),
}

/// What a client has sent to log in.
pub(crate) struct Attempt<'a> {
    pub from: IpAddr,
    pub user: &'a str,
    pub secret: &'a [u8],
    /// Of that user's password.
    pub hash: Option<&'a PasswordHash>,
}

#[derive(Clone, Default)]
pub(crate) struct Logins {
    pub tokens: Option<Arc<dyn TokenVerifier>>,
    throttle: Arc<Throttle>,
}

impl Logins {
    /// With a `max_delay` of zero, failed logins are not slowed down.
    pub fn new(max_delay: Duration) -> Self {
        Self { tokens: None, throttle: Throttle::new(max_delay).into() }
    }

    pub fn sign_in(&self) -> Option<SignIn> {
        self.tokens.as_ref()?.sign_in()
    }

    /// Calls `then` once, with the verdict and how long to keep it from the client. For a password
    /// that is before this returns.
    pub fn check(&self, attempt: Attempt, then: impl FnOnce(Verdict, Duration) + Send + 'static) {
        let Attempt { from, user, secret, hash } = attempt;
        let valid = password::is_valid(hash, secret);
        match &self.tokens {
            Some(tokens) if !valid && is_token(secret) => {
                let throttle = self.throttle.clone();
                let then = move |outcome: Result<Token, String>| {
                    // A valid token cannot have been guessed.
                    let delay = if outcome.is_ok() { Duration::ZERO } else { throttle.fail(from) };
                    then(Verdict::Token(outcome), delay);
                };
                tokens.verify(secret.into(), Box::new(then));
            }
            _ if valid => then(Verdict::Password { valid }, self.throttle.succeed(from, user)),
            _ => then(Verdict::Password { valid }, self.throttle.fail(from)),
        }
    }
}

/// A JWT has three parts, of which the first is a JSON object in base64.
fn is_token(secret: &[u8]) -> bool {
    secret.starts_with(b"e") && secret.iter().filter(|&&byte| byte == b'.').count() == 2
}
