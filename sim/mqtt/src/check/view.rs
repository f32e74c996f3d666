//! One session, with what several checkers need to know of it.

use std::collections::BTreeMap;

use crate::history::{History, Message, NEVER, Receipt, Session};
use crate::model::subscriptions::{self, Subscription};
use crate::model::{lifetime, messages};

pub(super) struct View<'a> {
    pub history: &'a History,
    pub session: &'a Session,
    pub subscriptions: Vec<Subscription<'a>>,
    /// By message, in the order in which they came.
    pub receipts: BTreeMap<usize, Vec<&'a Receipt>>,
    unbroken_until_ms: u64,
}

impl<'a> View<'a> {
    pub fn new(session: &'a Session, history: &'a History) -> Self {
        let mut receipts = BTreeMap::<_, Vec<_>>::new();
        session.receipts.iter().for_each(|it| receipts.entry(it.message).or_default().push(it));
        let unbroken_until_ms = lifetime::unbroken_until_ms(session, history);
        Self {
            history,
            session,
            subscriptions: subscriptions::all_of(session),
            receipts,
            unbroken_until_ms,
        }
    }

    pub fn matching(&self, message: &Message) -> impl Iterator<Item = &Subscription<'a>> {
        self.subscriptions.iter().filter(|it| it.matches(message))
    }

    /// Those by which a message may have been routed to the session.
    pub fn routes(&self, message: &Message) -> impl Iterator<Item = &Subscription<'a>> {
        let latest_ms = messages::latest_ms(message, self.history);
        self.matching(message).filter(move |it| it.is_possible(message.sent_ms, latest_ms))
    }

    /// Those for which this may be a retained message that is sent on subscribing.
    pub fn replays(&self, receipt: &Receipt) -> impl Iterator<Item = &Subscription<'a>> {
        let all =
            self.subscriptions.iter().take(if receipt.packet.retain { usize::MAX } else { 0 });
        all.filter(|it| {
            it.brings_retained() != Some(false)
                && it.change.asked_ms <= receipt.at_ms
                && it.matches(&self.history.messages[receipt.message])
                && messages::may_be_retained(receipt.message, it.change.asked_ms, self.history)
        })
    }

    /// Whether it surely was forwarded when it was published.
    pub fn is_live(&self, receipt: &Receipt) -> bool {
        self.replays(receipt).next().is_none()
    }

    /// By when the client must have had a message that is routed by this subscription, if it must.
    pub fn due_ms(&self, message: &Message, subscription: &Subscription) -> Option<u64> {
        if message.acked_ms >= self.unbroken_until_ms.min(NEVER)
            || message.bytes == 0
            || !subscription.is_sure(message.sent_ms, message.acked_ms)
            || subscription.excludes(message)
        {
            return None;
        }
        let connections =
            || self.session.connections.iter().map(|&it| &self.history.connections[it]);
        // At QoS 0 a message is for the connection that is there.
        let mut able = connections()
            .filter(|it| subscription.qos_of(message) > 0 || it.answered_ms < message.sent_ms);
        let due_ms =
            able.find_map(|it| lifetime::drained_ms(it, message.acked_ms, self.history))?;
        let mut meanwhile = self.history.connections.iter().filter(|it| {
            it.is_of(self.session.client)
                && it.ended_ms >= message.sent_ms
                && it.admitted_ms <= due_ms
        });
        let is_owed = subscription.is_sure(message.sent_ms, due_ms)
            && due_ms < messages::expiry_ms(message, self.history).0
            && meanwhile.all(|it| messages::surely_fits(message, it));
        is_owed.then_some(due_ms)
    }

    pub fn has_got(&self, number: usize, by_ms: u64) -> bool {
        self.receipts.get(&number).is_some_and(|all| all[0].at_ms <= by_ms)
    }
}
