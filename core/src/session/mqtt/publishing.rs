//! The way of a client's message or will into queues, and among the retained messages.

use super::retained::Retained;
use crate::access::Principal;
use crate::context::Context;
use crate::engine::{Publication, Sender, WhenFull};
use crate::exception::{Exception, ReplyCode};
use crate::host::manage::Party;
use crate::log::LogIndex;
use crate::message::Draft;
use crate::message::origin::Origin;
use crate::mqtt::{Fault, Reason, Result};
use crate::topology::Route;

pub(super) fn fault_of(exception: Exception) -> Fault {
    let reason = match exception.code {
        ReplyCode::AccessRefused | ReplyCode::NotAllowed | ReplyCode::ResourceLocked => {
            Reason::NotAuthorized
        }
        ReplyCode::PreconditionFailed | ReplyCode::ResourceError => Reason::QuotaExceeded,
        ReplyCode::ConnectionForced => Reason::AdministrativeAction,
        _ => Reason::ImplementationError,
    };
    reason.because(exception.cause())
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Published {
    /// It is safe once this is committed.
    pub index: LogIndex,
    pub is_routed: bool,
}

#[derive(Debug, Default)]
pub(super) struct Publishing {
    pub route: Route,
    pub retained: Retained,
}

impl Publishing {
    /// A message that `will_be_acked` reaches all of its queues or none. Any other reaches them even if it is
    /// refused as a retained message. The draft may be empty afterwards.
    #[inline]
    pub fn publish<'a>(
        &mut self,
        draft: &mut Draft,
        will_be_acked: bool,
        principal: &Principal,
        sender: impl Fn() -> Sender<'a>,
        Context { engine, totals, .. }: &mut Context,
    ) -> Result<Published> {
        engine.route(principal, draft, &mut self.route).map_err(fault_of)?;
        let (vhost, message, targets) = (principal.vhost, draft.view(), &*self.route.queues);
        let retained = Origin::of(message).filter(|it| it.retain).map(|it| {
            let mut copy = Draft::copy_of(message);
            copy.forget_past_routes();
            Retained::check_room(vhost, it.topic, copy.view(), engine).map(|()| copy)
        });
        let (retained, outcome) = match retained.transpose() {
            Ok(copy) => (copy, Ok(())),
            Err(fault) if will_be_acked => return Err(fault),
            Err(fault) => (None, Err(fault)),
        };
        totals.published += 1;
        totals.unroutable_dropped += u64::from(targets.is_empty() && retained.is_none());
        let publication = Publication { vhost, message, targets, in_transaction: false };
        engine.note_published(publication, || Party::Client(sender().to_client()));
        let when_full = if will_be_acked { WhenFull::AllOrNone } else { WhenFull::Overflow };
        let receipt = engine.enqueue(draft, (targets, self.route.passage().as_ref()), when_full);
        if will_be_acked && !receipt.is_accepted() {
            return Err(Reason::QuotaExceeded.because("a queue is full and refuses the message"));
        }
        if let Some(message) = retained.as_ref().map(Draft::view) {
            self.retained.set(vhost, message, Origin::of(message).expect("it has one"), engine);
        }
        totals.confirmed += u64::from(will_be_acked);
        let must_commit = will_be_acked && (receipt.is_logged || retained.is_some());
        let index = if must_commit { engine.commit() } else { LogIndex::default() };
        outcome.map(|()| Published { index, is_routed: !targets.is_empty() })
    }
}
