//! Logins with OAuth 2 access tokens, which are verified on a thread of their own.
//!
//! The issuer's keys are fetched on yet another, so only a token whose key is unknown waits for it.

mod claims;
mod issuer;
mod keys;
mod options;
mod refusal;
mod ring_provider;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use leveret_core::manage::Token;
use tracing::{info, warn};

pub(crate) use self::claims::ClaimRules;
use self::issuer::Fetched;
pub(crate) use self::issuer::Issuer;
use self::keys::Keys;
pub(crate) use self::options::Options;
use self::refusal::Refusal;
use crate::login::{SignIn, TokenVerifier};

/// Room for a token of 32 KiB and more, with the rest of a login.
pub(crate) const LOGIN_FRAME_MAX_BYTES: u32 = 64 * 1024;
/// So many tokens may wait to be verified, and as many again for the issuer.
const MAX_WAITING: usize = 1024;
/// A stranger with made-up keys cannot have the issuer asked more often.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// A key that the issuer has withdrawn works for so long at most.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);

type Then = Box<dyn FnOnce(Result<Token, String>) + Send>;

enum Message {
    Verify(Vec<u8>, Then),
    Fetched(anyhow::Result<Fetched>),
}

pub(crate) struct Oauth {
    sender: SyncSender<Message>,
    sign_in: Arc<Mutex<Option<SignIn>>>,
}

impl Oauth {
    /// Returns before the issuer has answered. The thread lasts as long as the process.
    pub fn start(options: Options) -> anyhow::Result<Self> {
        ring_provider::install();
        let (sender, inbox) = mpsc::sync_channel(MAX_WAITING);
        let (issuer, sign_in) =
            (Issuer::new(&options)?.into(), Arc::new(Mutex::new(options.sign_in)));
        let verifier = Verifier {
            issuer,
            rules: options.rules,
            keys: Keys::default(),
            sign_in: sign_in.clone(),
            sender: sender.clone(),
            for_this_fetch: Vec::new(),
            for_next_fetch: Vec::new(),
            next_fetch: Some(Instant::now()),
            last_fetch: Instant::now(),
            failure: None,
        };
        thread::Builder::new().name("oauth".into()).spawn(move || verifier.run(&inbox))?;
        Ok(Self { sender, sign_in })
    }
}

impl TokenVerifier for Oauth {
    fn verify(&self, token: Vec<u8>, then: Then) {
        use mpsc::TrySendError::{Disconnected, Full};
        if let Err(Full(Message::Verify(_, then)) | Disconnected(Message::Verify(_, then))) =
            self.sender.try_send(Message::Verify(token, then))
        {
            then(Err("too many tokens wait to be verified".into()));
        }
    }

    fn sign_in(&self) -> Option<SignIn> {
        self.sign_in.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

struct Verifier {
    issuer: Arc<Issuer>,
    rules: ClaimRules,
    keys: Keys,
    sign_in: Arc<Mutex<Option<SignIn>>>,
    sender: SyncSender<Message>,
    /// Tokens with an unknown key. Only a fetch that began after one came can prove that wrong.
    for_this_fetch: Vec<(Vec<u8>, Then)>,
    for_next_fetch: Vec<(Vec<u8>, Then)>,
    /// `None` while one is under way.
    next_fetch: Option<Instant>,
    last_fetch: Instant,
    /// Why the last one failed.
    failure: Option<String>,
}

impl Verifier {
    fn run(mut self, inbox: &Receiver<Message>) {
        loop {
            if self.next_fetch.is_some_and(|due| due <= Instant::now())
                && let Err(error) = self.begin_fetch()
            {
                self.end_fetch(Err(error.into()));
            }
            let wait = self
                .next_fetch
                .map_or(REFRESH_INTERVAL, |due| due.saturating_duration_since(Instant::now()));
            match inbox.recv_timeout(wait) {
                Ok(Message::Verify(token, then)) => self.verify_or_wait(token, then),
                Ok(Message::Fetched(outcome)) => self.end_fetch(outcome),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn verify_or_wait(&mut self, token: Vec<u8>, then: Then) {
        match self.keys.verify(&token, &self.rules) {
            Err(Refusal::UnknownKey) if self.for_next_fetch.len() < MAX_WAITING => {
                self.for_next_fetch.push((token, then));
                let soonest = self.last_fetch + MIN_FETCH_INTERVAL;
                self.next_fetch = self.next_fetch.map(|due| due.min(soonest));
            }
            outcome => then(outcome.map_err(|refusal| self.explain(&refusal))),
        }
    }

    fn explain(&self, refusal: &Refusal) -> String {
        match (refusal, &self.failure) {
            (Refusal::UnknownKey, Some(_)) => {
                "its key is unknown, and the issuer cannot be asked".into()
            }
            _ => refusal.to_string(),
        }
    }

    fn begin_fetch(&mut self) -> io::Result<()> {
        (self.next_fetch, self.last_fetch) = (None, Instant::now());
        self.for_this_fetch = mem::take(&mut self.for_next_fetch);
        let (issuer, sender) = (self.issuer.clone(), self.sender.clone());
        let fetch = move || _ = sender.send(Message::Fetched(issuer.fetch()));
        thread::Builder::new().name("oauth-keys".into()).spawn(fetch).map(drop)
    }

    fn end_fetch(&mut self, outcome: anyhow::Result<Fetched>) {
        let interval = if outcome.is_ok() { REFRESH_INTERVAL } else { RETRY_INTERVAL };
        self.next_fetch = Some(Instant::now() + interval);
        match outcome {
            Ok(fetched) => self.take(fetched),
            Err(error) => {
                let cause = format!("{error:#}");
                if self.failure.replace(cause.clone()).is_none_or(|last| last != cause) {
                    warn!("cannot fetch the OAuth 2 keys, so only known ones work: {cause:?}");
                }
            }
        }
        for (token, then) in mem::take(&mut self.for_this_fetch) {
            then(self.keys.verify(&token, &self.rules).map_err(|refusal| self.explain(&refusal)));
        }
        for (token, then) in mem::take(&mut self.for_next_fetch) {
            self.verify_or_wait(token, then);
        }
    }

    fn take(&mut self, Fetched { keys, discovery }: Fetched) {
        if self.failure.take().is_some() || keys.ids() != self.keys.ids() {
            info!("the OAuth 2 issuer has the keys {:?}", keys.ids());
        }
        self.keys = keys;
        if let Some(it) = &mut *self.sign_in.lock().unwrap_or_else(PoisonError::into_inner) {
            (it.authorization_endpoint, it.token_endpoint) =
                (discovery.authorization_endpoint, discovery.token_endpoint);
        }
    }
}
