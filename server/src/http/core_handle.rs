//! Putting requests to the core, and awaiting its answers.

use std::time::Duration;

use axum::http::StatusCode;
use leveret_core::manage::*;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::error::{Error, Result};
use super::turn::{Turn, Turns};
use crate::control::{Asker, Control};

/// Most starts take less, so a script that has waited only for the port gets its answer.
const START_TIMEOUT: Duration = Duration::from_millis(250);
const START_POLL: Duration = Duration::from_millis(5);

pub(super) struct CoreHandle {
    pub control: Control,
    turns: Turns,
}

impl CoreHandle {
    pub fn new(control: Control) -> Self {
        Self { control, turns: Turns::new() }
    }

    /// Refuses while the core takes no requests, where one would wait for an unknown time.
    pub async fn must_be_serving(&self) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        let state = loop {
            if self.control.is_stopping() {
                break "stopping";
            } else if self.control.has_started() {
                return Ok(());
            } else if Instant::now() >= deadline {
                break "starting";
            }
            sleep(START_POLL).await;
        };
        Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, format!("the broker is {state}")))
    }

    pub async fn ask<T: FromAnswer>(&self, actor: Actor, request: Request) -> Result<T> {
        self.ask_in(Turn::default(), actor, request).await
    }

    /// Waits for `turn` first, if the answer may be long.
    pub async fn ask_in<T: FromAnswer>(
        &self,
        turn: Turn,
        asker: impl Into<Asker>,
        request: Request,
    ) -> Result<T> {
        let is_long = Turn::is_needed_for(&request);
        if is_long {
            self.turns.take(&turn).await;
        }
        let (sender, receiver) = oneshot::channel();
        self.control.ask(asker, request, move |outcome| drop(sender.send(outcome)));
        let outcome = if is_long {
            // The core goes on gathering for a client that has left. The task keeps the turn until
            // then, and frees the answer on this thread rather than on the loop's.
            let task = tokio::spawn(async move { (receiver.await, turn) });
            task.await.expect("the task only waits").0
        } else {
            receiver.await
        };
        let answer = outcome.expect("every request has an outcome")?;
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
    MqttSessions(Vec<MqttSessionReport>),
    MqttCounts(Vec<MqttCounts>),
    Unacked(Vec<UnackedReport>),
    Definitions(Vec<Definition>),
    Diagnosis(Diagnosis),
    Route(RouteReport),
    Incidents(IncidentReport),
    PolicyEffects(Vec<PolicyEffect>),
    Messages(Vec<MessageReport>),
    Found(SearchReport),
    Removed(RemovalReport),
    Life(LifeReport),
    Links(Vec<LinkReport>),
    Backup(Vec<BackupFile>),
}

impl FromAnswer for Answer {
    fn from_answer(answer: Answer) -> Option<Self> {
        Some(answer)
    }
}
