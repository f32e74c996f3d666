//! What a link has done since the broker started, and what the log has been told of it.

use alloc::collections::VecDeque;
use alloc::string::String;
use core::mem;

use super::context::LinkContext;
use super::window::Batch;
use crate::host::Event;
use crate::host::manage::{LinkName, LinkNews};

#[derive(Debug)]
pub(super) struct History {
    name: LinkName,
    pub moved: u64,
    pub looped: u64,
    /// With its time by the wall clock.
    pub last_error: Option<(u64, String)>,
    /// The failures that have been logged since the link last moved a message, the latest first.
    logged: VecDeque<String>,
    is_logged_as_running: bool,
}

impl History {
    /// So many different failures may alternate, as with a list of URIs, and be logged once each.
    const REMEMBERED_FAILURES: usize = 8;

    pub fn new(name: LinkName) -> Self {
        let (last_error, logged) = Default::default();
        Self { name, moved: 0, looped: 0, last_error, logged, is_logged_as_running: false }
    }

    pub fn count(&mut self, batch: &Batch) {
        self.moved += batch.moved;
        self.looped += batch.looped;
        self.logged.clear();
    }

    pub fn note_running(&mut self, lx: &mut LinkContext) {
        if !mem::replace(&mut self.is_logged_as_running, true) {
            self.log(LinkNews::Running, lx);
        }
    }

    pub fn note_failure(&mut self, cause: String, lx: &mut LinkContext) {
        if !self.logged.contains(&cause) {
            self.log(LinkNews::Down { cause: cause.clone() }, lx);
            self.is_logged_as_running = false;
            self.logged.truncate(Self::REMEMBERED_FAILURES - 1);
            self.logged.push_front(cause.clone());
        }
        self.last_error = Some((lx.cx.now.wall_ms, cause));
    }

    pub fn log(&self, news: LinkNews, lx: &mut LinkContext) {
        lx.cx.actions.log(Event::Link { link: self.name.clone().into(), news });
    }
}
