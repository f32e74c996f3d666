//! The verdicts on AMQP logins, from the moment that they are reached until they are due.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use leveret_core::{ConnectionId, Input, RequestId};
use mio::Waker;

use crate::login::{Attempt, Logins, Verdict};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Asker {
    Client(ConnectionId),
    /// One whose URI has a user of this broker.
    Link(RequestId),
}

type Reached = (Asker, Verdict, Duration);

pub(super) struct Verdicts {
    logins: Logins,
    sender: Sender<Reached>,
    reached: Receiver<Reached>,
    waker: Arc<Waker>,
    delayed: BTreeMap<(u64, Asker), Verdict>,
}

impl Verdicts {
    pub fn new(logins: Logins, waker: Arc<Waker>) -> Self {
        let (sender, reached) = mpsc::channel();
        Self { logins, sender, reached, waker, delayed: BTreeMap::new() }
    }

    /// The verdict on a password can be taken at once. One on a token wakes the loop.
    pub fn ask(&self, asker: Asker, attempt: Attempt) {
        let (sender, waker, thread) =
            (self.sender.clone(), self.waker.clone(), thread::current().id());
        self.logins.check(attempt, move |verdict, delay| {
            if sender.send((asker, verdict, delay)).is_ok() && thread::current().id() != thread {
                waker.wake().expect("the waker is open for as long as it is held");
            }
        });
    }

    pub fn deadline(&self) -> Option<u64> {
        self.delayed.first_key_value().map(|((due_ms, _), _)| *due_ms)
    }

    pub fn take_due(&mut self, now_ms: u64) -> Option<Input<'static>> {
        for (asker, verdict, delay) in self.reached.try_iter() {
            self.delayed.insert((now_ms + delay.as_millis() as u64, asker), verdict);
        }
        let first = self.delayed.first_entry().filter(|it| it.key().0 <= now_ms)?;
        let ((_, asker), verdict) = first.remove_entry();
        Some(match (asker, verdict) {
            (Asker::Client(connection), Verdict::Password { valid }) => {
                Input::PasswordChecked { connection, valid }
            }
            (Asker::Client(connection), Verdict::Token(outcome)) => {
                Input::TokenChecked { connection, outcome: outcome.into() }
            }
            // A link outlasts any token.
            (Asker::Link(id), verdict) => Input::LinkPasswordChecked {
                id,
                valid: matches!(verdict, Verdict::Password { valid: true }),
            },
        })
    }
}
