//! Sending the retained messages that match a new subscription, in slices. They go through the session's
//! queue, so a slow client's wait on disk.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::ops::Bound;

use super::peer::Peer;
use super::{retained, translate};
use crate::context::Context;
use crate::engine::{ValueKind, WhenFull, spend};
use crate::ids::{QueueId, VhostId};
use crate::message::Draft;
use crate::message::origin::Origin;
use crate::mqtt::topic;
use crate::routing::subscription::Options;
use crate::session::gate::Gate;
use crate::session::inbox::Stop;

#[derive(Debug)]
pub(super) struct Replay {
    filter: Box<[u8]>,
    options: Options,
    /// The last topic that has been looked at.
    after: Option<Rc<[u8]>>,
}

impl Replay {
    pub fn new(filter: &str, options: Options) -> Self {
        Self { filter: filter.as_bytes().into(), options, after: None }
    }

    /// Says why it is not done.
    pub fn advance(
        &mut self,
        vhost: VhostId,
        queue: QueueId,
        peer: &mut Peer,
        gate: &mut Gate,
        cx: &mut Context,
    ) -> Option<Stop> {
        let prefix = topic::literal_prefix(&self.filter);
        // Without a wildcard, no later topic matches.
        while self.after.is_none() || prefix.len() < self.filter.len() {
            if cx.engine.budget.sessions == 0 || cx.engine.is_locked(queue) {
                return Some(Stop::NeedsTurn);
            }
            let start = self.after.as_deref().map_or(Bound::Included(prefix), Bound::Excluded);
            let next = cx.engine.values().from(vhost, ValueKind::Retained, start).next();
            let (name, value) = next
                .filter(|(name, _)| name.starts_with(prefix))
                .map(|(a, b)| (a.clone(), b.clone()))?;
            let now_ms = cx.engine.now_ms();
            let found =
                topic::matches(&self.filter, &name).then(|| retained::read(&value)).flatten();
            if let Some((message, origin)) =
                found.filter(|(_, it)| it.expires_ms.is_none_or(|ms| ms > now_ms))
            {
                // A client that has gone cannot be made to wait.
                if peer.has_hung_up && cx.engine.publish_block(value.len(), true).is_some() {
                    return None;
                } else if peer.must_wait(value.len(), gate, cx) {
                    return Some(Stop::Stalled);
                }
                let (qos, replay) =
                    (origin.qos.min(self.options.qos), Some(self.options.id.unwrap_or(0)));
                let mut draft = Draft::default();
                translate::start_draft(
                    &Origin { qos, replay, publisher: &[], ..origin },
                    message.body().len(),
                    now_ms,
                    &mut draft,
                );
                draft.extend_body(message.body());
                cx.engine.enqueue(&mut draft, (&[queue], None), WhenFull::Overflow);
            }
            spend(&mut cx.engine.budget.sessions, 1);
            self.after = Some(name);
        }
        None
    }
}
