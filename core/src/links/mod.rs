//! Shovels and federation. A link is a client within the broker: it consumes at a source, publishes at a
//! target, and acks each message only once the target has confirmed it.
//!
//! ```text
//!  settings, topology ─▶ Planner ─▶ Plan ─▶ Link ─▶ Transfer: Source ─▶ Window ─▶ Target
//! ```
//!
//! This file gives links their turns.

mod address;
mod bindings;
mod bookmark;
mod connection;
mod context;
mod dialer;
mod fields;
mod history;
mod link;
mod local_target;
mod plan;
mod planner;
mod progress;
mod remote_target;
mod report;
mod rewrite;
mod schedule;
mod script;
mod setup;
mod shovel;
mod sockets;
mod source;
mod table;
mod target;
mod transfer;
mod upstreams;
mod window;

use alloc::collections::BTreeSet;

use crate::context::Context;
use crate::engine::{Engine, spend};
use crate::host::manage::{LinkName, LinkReport, ParameterSpec};
use crate::host::{ConnectionId, RequestId, Usage};
use crate::session::{Sessions, local};
use context::LinkContext;
use planner::Planner;
pub use planner::check_link;
use sockets::Sockets;
use table::LinkTable;

/// The messages that all links hold may take this share of the memory limit, on top of it.
const SHARE_DIVISOR: usize = 16;
const MAX_SHARE_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub(crate) struct Links {
    planner: Planner,
    table: LinkTable,
    sockets: Sockets,
    /// How many more messages the current input may move.
    budget: usize,
    is_stopping: bool,
}

/// What the host says.
impl Links {
    #[inline]
    pub fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
    }

    #[inline]
    pub fn owns(&self, connection: ConnectionId) -> bool {
        self.sockets.get(connection).is_some()
    }

    #[inline]
    pub fn output(&self, connection: ConnectionId) -> Option<&[u8]> {
        let socket = self.sockets.get(connection).filter(|it| !it.is_lost)?;
        Some(socket.client.poll_transmit()).filter(|it| !it.is_empty())
    }

    pub fn handle_connected(&mut self, id: RequestId, connection: ConnectionId, cx: &mut Context) {
        self.table.schedule.wake(self.sockets.handle_connected(id, connection, &mut cx.actions));
    }

    pub fn handle_answer(&mut self, id: RequestId, answer: Result<(), &str>) {
        self.table.schedule.wake(self.sockets.handle_answer(id, answer));
    }

    pub fn handle_received(&mut self, connection: ConnectionId, bytes: &[u8], cx: &mut Context) {
        let socket = &mut self.sockets[connection];
        socket.client.handle_input(bytes);
        socket.regulate_reading(connection, &mut cx.actions);
        self.table.schedule.wake([socket.link]);
    }

    pub fn handle_written(&mut self, connection: ConnectionId, count: usize) {
        let socket = &mut self.sockets[connection];
        socket.handle_written(count);
        self.table.schedule.wake([socket.link]);
    }

    pub fn handle_lost(&mut self, connection: ConnectionId) {
        let socket = &mut self.sockets[connection];
        socket.is_lost = true;
        self.table.schedule.wake([socket.link]);
    }

    pub fn handle_tick(&mut self, now_ms: u64) {
        self.table.schedule.wake_due(now_ms);
    }

    /// Each link finishes what it has in flight.
    pub fn shut_down(&mut self) {
        self.is_stopping = true;
        self.table.wake_all();
    }

    pub fn have_stopped(&self) -> bool {
        self.table.iter().all(|link| !link.is_transferring())
    }

    /// Forgets all, as a crash does.
    pub fn handle_crash(&mut self, sessions: &mut Sessions, cx: &mut Context) {
        self.sockets.close_all(&mut cx.actions);
        local::unwatch_queues(sessions);
        (self.planner, self.table) = Default::default();
    }
}

/// Turns.
impl Links {
    /// Gives turns to the links that may be able to go on. Says whether there were any.
    #[inline]
    pub fn run(&mut self, sessions: &mut Sessions, cx: &mut Context) -> bool {
        self.review(cx);
        for connection in local::take_changed(sessions) {
            self.table.schedule.wake(self.sockets.get(connection).map(|it| it.link));
        }
        for queue in local::take_changed_queues(sessions) {
            self.table.wake_links_to(queue);
        }
        !self.table.is_empty() && {
            self.table.schedule.wake_committed(cx.engine.log().committed());
            self.take_turns(sessions, cx)
        }
    }

    /// Brings the links into line with the settings and the topology.
    #[inline]
    pub fn review(&mut self, cx: &mut Context) {
        if Planner::is_behind(cx) {
            self.planner.review(&mut self.table, cx);
        }
    }

    /// Goes on with the links that there is memory and disk for now. Says whether there were any.
    #[inline]
    pub fn admit(&mut self, sessions: &mut Sessions, cx: &mut Context) -> bool {
        let has_admitted = self.table.schedule.admit(&mut cx.engine);
        if has_admitted {
            self.run(sessions, cx);
        }
        has_admitted
    }

    fn take_turns(&mut self, sessions: &mut Sessions, cx: &mut Context) -> bool {
        let share_bytes = cx.config.memory_limit_bytes / SHARE_DIVISOR / self.table.len();
        let before = self.budget;
        while self.budget > 0
            && cx.engine.log().is_serving()
            && let Some((id, link, schedule)) = self.table.pop_runnable()
        {
            let mut lx = LinkContext {
                id,
                share_bytes: share_bytes.min(MAX_SHARE_BYTES),
                budget: &mut self.budget,
                schedule,
                sockets: &mut self.sockets,
                sessions,
                cx,
            };
            link.advance(self.is_stopping, &mut lx);
            if link.is_over()
                && let Some(vhost) = self.table.remove(id)
            {
                self.planner.review_all([vhost].into(), BTreeSet::new(), &mut self.table, cx);
            }
            spend(&mut self.budget, 1);
            // A link may have deleted itself, or a queue that another feeds.
            self.review(cx);
        }
        self.budget < before
    }

    #[inline]
    pub fn wait_for_memory(&self, engine: &Engine) -> bool {
        self.table.schedule.waits_for_memory(engine)
    }

    #[inline]
    pub fn want_tick(&self, cx: &Context) -> bool {
        Planner::is_behind(cx)
            || (self.table.schedule.has_runnable() && cx.engine.log().is_serving())
    }

    #[inline]
    pub fn deadline_ms(&self) -> Option<u64> {
        self.table.schedule.deadline_ms()
    }
}

/// Management.
impl Links {
    /// In the order of their names.
    pub fn reports(
        &self,
        is_wanted: impl Fn(&LinkName) -> bool,
        cx: &Context,
    ) -> impl Iterator<Item = LinkReport> {
        let wanted = self.table.iter().filter(move |it| is_wanted(&it.key.name));
        wanted.filter_map(|it| report::of(it, &self.sockets, cx))
    }

    /// Has the links of a parameter connect anew: all, or those of one exchange or queue.
    pub fn restart(&mut self, parameter: &ParameterSpec, resource: Option<&str>) {
        self.table.restart(|link| {
            let LinkName { vhost, subject, .. } = &link.key.name;
            let is_its = |it: &plan::Order| {
                it.component == parameter.component && it.parameter == parameter.name
            };
            *vhost == parameter.vhost
                && resource.is_none_or(|it| it == subject)
                && link.order.as_ref().is_some_and(is_its)
        });
    }

    pub fn count(&self, usage: &mut Usage) {
        let held_bytes: usize = self.table.iter().map(|it| it.held_bytes()).sum();
        (usage.links, usage.link_bytes) =
            (self.table.len(), held_bytes + self.sockets.memory_bytes());
        usage.connections += self.sockets.remote_count();
        usage.timers += self.table.schedule.timer_count();
    }
}
