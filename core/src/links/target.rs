//! The end of a link that publishes, and its pace after a refusal.

use alloc::format;
use alloc::string::{String, ToString};

use super::address::Address;
use super::connection::Connection;
use super::context::LinkContext;
use super::dialer::{Access, Dialer};
use super::local_target::{LocalTarget, Outcome, describe};
use super::plan::Plan;
use super::remote_target::{Answers, RemoteTarget};
use super::sockets::Sockets;
use super::window::Window;
use crate::context::Context;

/// A target that owes confirms and gives none for this long counts as blocked.
const MAX_SILENCE_MS: u64 = 10_000;
const FIRST_RETRY_MS: u64 = 10;
const LAST_RETRY_MS: u64 = 1_000;
const MAX_UNCONFIRMED: usize = 1 << 16;
/// How many messages one link sends before the next has its turn.
const TURN_MESSAGES: usize = 256;

/// After a refusal or a failure, one message is sent alone, and one more at a time for each confirm. So a
/// message that always fails does not have those behind it sent again and again.
#[derive(Debug)]
struct Pace {
    max_unconfirmed: usize,
    /// While the target refuses: when to try again, and how long the last wait was.
    retry: Option<(u64, u64)>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { max_unconfirmed: MAX_UNCONFIRMED, retry: None }
    }
}

impl Pace {
    fn note(&mut self, Answers { confirmed, refused }: Answers, now_ms: u64) {
        let was_retried = self.retry.is_none_or(|(at_ms, _)| at_ms <= now_ms);
        if refused > 0 {
            self.max_unconfirmed = 1;
            if was_retried {
                let wait_ms = self
                    .retry
                    .filter(|_| confirmed == 0)
                    .map_or(FIRST_RETRY_MS, |(_, ms)| LAST_RETRY_MS.min(2 * ms));
                self.retry = Some((now_ms + wait_ms, wait_ms));
            }
        } else if confirmed > 0 && was_retried {
            self.max_unconfirmed = MAX_UNCONFIRMED.min(self.max_unconfirmed + confirmed);
            self.retry = None;
        }
    }
}

#[derive(Debug)]
enum End {
    Local(LocalTarget),
    Remote(RemoteTarget),
}

#[derive(Debug, Default)]
pub(super) struct Target {
    pub dialer: Dialer,
    end: Option<End>,
    pace: Pace,
}

impl Target {
    pub fn address<'a>(&self, plan: &'a Plan) -> &'a Address {
        self.dialer.address(&plan.targets)
    }

    pub fn is_connected(&self) -> bool {
        self.end.is_some()
    }

    pub fn is_local(&self) -> bool {
        matches!(self.end, Some(End::Local(_)))
    }

    pub fn is_ready(&self) -> bool {
        self.is_local() || matches!(&self.end, Some(End::Remote(it)) if it.connection.is_ready())
    }

    pub fn owes_confirms(&self) -> bool {
        matches!(&self.end, Some(End::Remote(it)) if it.unconfirmed() > 0)
    }

    /// Why it takes no messages, though it is connected.
    pub fn obstacle(&self, has_messages: bool, sockets: &Sockets, cx: &Context) -> Option<String> {
        let shortage = match self.end.as_ref()? {
            End::Local(it) => {
                it.shortage(&cx.engine).filter(|_| has_messages).map(|it| it.to_string())
            }
            End::Remote(it) => match sockets[it.connection.id].client.blocked() {
                None if it.silence_ms(cx.now.monotonic_ms) >= MAX_SILENCE_MS => {
                    let seconds = it.silence_ms(cx.now.monotonic_ms) / 1000;
                    return Some(format!("the target has confirmed nothing for {seconds} s"));
                }
                reason => reason.map(String::from),
            },
        };
        let refuses = has_messages && self.pace.retry.is_some();
        let refusal =
            || refuses.then(|| "the target refuses a message, as a full queue does".into());
        shortage.map(|it| format!("the target has blocked publishers: {it}")).or_else(refusal)
    }

    pub fn connect(&mut self, plan: &Plan, lx: &mut LinkContext) -> Result<(), String> {
        let address = self.address(plan);
        if self.end.is_none() {
            self.end = match self.dialer.poll(address, plan, lx)? {
                Some(Access::Local(user)) => {
                    let target = LocalTarget::open(user, &address.vhost, plan, &mut lx.cx.engine);
                    Some(End::Local(target.map_err(describe)?))
                }
                Some(access) => {
                    Some(End::Remote(RemoteTarget::new(Connection::new(access, address, plan, lx))))
                }
                None => None,
            };
        }
        Ok(())
    }

    pub fn read(
        &mut self,
        plan: &Plan,
        window: &mut Window,
        lx: &mut LinkContext,
    ) -> Result<(), String> {
        match &mut self.end {
            Some(End::Local(it)) => it.refresh(&mut lx.cx.engine).map_err(describe)?,
            Some(End::Remote(it)) => self.pace.note(it.read(plan, window, lx)?, lx.now_ms()),
            None => {}
        }
        if self.is_ready() {
            self.dialer.note_ready(lx.now_ms());
        }
        Ok(())
    }

    /// Sends what it can. With `only_settled`, it leaves out those that the source will deliver again.
    pub fn send(
        &mut self,
        plan: &Plan,
        window: &mut Window,
        only_settled: bool,
        lx: &mut LinkContext,
    ) -> Result<(), String> {
        if !self.is_ready() || self.pace.retry.is_some_and(|(at_ms, _)| !lx.is_past(at_ms)) {
            return Ok(());
        }
        // A lost target gets all of those again, and the source's prefetch holds only until a message is acked.
        let max_unconfirmed = self.pace.max_unconfirmed.min(plan.terms.prefetch.into());
        for _ in 0..TURN_MESSAGES {
            let first_unsettled = window.first_unsettled();
            let next =
                window.next().filter(|&(number, _)| !only_settled || number < first_unsettled);
            let (Some((number, draft)), Some(end)) = (next, &mut self.end) else { break };
            match end {
                End::Local(it) => match it.publish(draft, lx).map_err(describe)? {
                    Outcome::Taken(index) => {
                        window.confirm(number, index);
                        self.pace.retry = None;
                    }
                    Outcome::Refused => {
                        self.pace.note(Answers { confirmed: 0, refused: 1 }, lx.now_ms());
                        break;
                    }
                    Outcome::Waiting => break,
                },
                End::Remote(it) => {
                    let has_room = it.unconfirmed() < max_unconfirmed && it.connection.has_room(lx);
                    if !has_room || !lx.spend_on(draft.view().record().len()) {
                        break;
                    }
                    it.publish(number, draft.view(), lx);
                    window.mark_sent(number);
                }
            }
        }
        Ok(())
    }

    pub fn flush(&self, lx: &mut LinkContext) {
        if let Some(End::Remote(it)) = &self.end {
            it.connection.flush(lx);
        }
    }

    /// Returns the failure as it is shown.
    pub fn fail(
        &mut self,
        cause: &str,
        plan: &Plan,
        window: &mut Window,
        lx: &mut LinkContext,
    ) -> String {
        self.abort(window, lx);
        self.pace = Pace { max_unconfirmed: 1, retry: None };
        self.dialer.fail("target", cause, &plan.targets, plan, lx)
    }

    pub fn abort(&mut self, window: &mut Window, lx: &mut LinkContext) {
        if let Some(End::Remote(it)) = self.end.take() {
            it.abort(window, lx);
        }
    }

    /// One that still owes confirms would not answer a close either.
    pub fn close(&mut self, window: &mut Window, lx: &mut LinkContext) {
        self.dialer.hang_up(lx);
        match &mut self.end {
            Some(End::Remote(it)) if it.connection.is_ready() && it.unconfirmed() == 0 => {
                it.connection.close(lx)
            }
            _ => self.abort(window, lx),
        }
    }
}
