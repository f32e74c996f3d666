//! The methods with which one end of a link is set up, in steps that each await one reply.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use crate::wire::{ChannelOpen, Method};

/// A link uses one channel of each connection.
pub(super) const CHANNEL: u16 = 1;

#[derive(Debug, Default)]
pub(super) struct Step {
    pub frames: Vec<u8>,
    /// The declaration to send if the last of them, a passive one, finds nothing.
    if_missing: Option<Vec<u8>>,
    /// The last of them asks for something that not every broker has.
    pub is_optional: bool,
}

#[derive(Debug, Default)]
pub(super) struct Script {
    steps: VecDeque<Step>,
    /// The start of the next step.
    frames: Vec<u8>,
}

impl Script {
    pub fn new() -> Self {
        let mut script = Self::default();
        script.call(ChannelOpen::default());
        script
    }

    /// For a method that has no reply.
    pub fn send<'a>(&mut self, method: impl Into<Method<'a>>) {
        method.into().write(&mut self.frames, CHANNEL);
    }

    pub fn call<'a>(&mut self, method: impl Into<Method<'a>>) -> &mut Step {
        self.send(method);
        self.steps.push_back(Step { frames: mem::take(&mut self.frames), ..Step::default() });
        self.steps.back_mut().expect("it has just been added")
    }

    /// Declares something only if it is missing, so that one with other arguments is no error.
    pub fn ensure<'a, M: Into<Method<'a>>>(&mut self, passive: M, declare: M) {
        let mut frames = Vec::new();
        declare.into().write(&mut frames, CHANNEL);
        self.call(passive).if_missing = Some(frames);
    }

    /// The step that is under way.
    pub fn current(&self) -> Option<&Step> {
        self.steps.front()
    }

    pub fn handle_reply(&mut self) {
        self.steps.pop_front();
    }

    /// The broker has closed the channel with a 404. Says whether the script goes on.
    pub fn handle_not_found(&mut self) -> bool {
        let Some(frames) = self.steps.front_mut().and_then(|it| it.if_missing.take()) else {
            return false;
        };
        self.steps[0] = Step { frames, ..Step::default() };
        self.steps.push_front(Self::new().steps.pop_front().expect("it opens the channel"));
        true
    }
}
