//! Giving a queue other features while it holds messages, as a policy does.

use alloc::boxed::Box;

use super::{Env, Features, Queue, Reason};

impl Queue {
    /// Messages keep the deadlines that they have. Those that waited for a feature which is gone
    /// become ready again, so that none is lost.
    pub fn reconfigure(&mut self, mut new: Option<Box<Features>>, env: &mut Env) {
        let old = self.features.take().unwrap_or_default();
        let ttl_ms =
            |it: Option<&Features>| it.and_then(|it| it.message_ttl_ms).unwrap_or(u64::MAX);
        if ttl_ms(new.as_deref()) < ttl_ms(Some(&old)) {
            self.backlog.note_shorter_ttl();
        }
        match (old.dead_letters, new.as_mut().and_then(|it| it.dead_letters.as_mut())) {
            (Some(old), Some(new)) if new.exchange.is_some() || old.exchange.is_none() => {
                (new.pending, new.held) = (old.pending, old.held);
            }
            (old, _) => {
                for (position, reason, _) in old.unwrap_or_default().all() {
                    if reason == Reason::Rejected {
                        self.backlog.count_return(position, env);
                    }
                    self.backlog.revive(position, env);
                }
            }
        }
        match (old.retry, new.as_mut().and_then(|it| it.retry.as_mut())) {
            (Some(old), Some(new)) => new.waiting = old.waiting,
            (old, _) => old
                .into_iter()
                .flat_map(|it| it.waiting)
                .for_each(|(_, position)| self.backlog.revive(position, env)),
        }
        if let Some(limit) = new.as_mut().and_then(|it| it.limit.as_mut()) {
            limit.is_trimming = limit.must_drop_head(self.backlog.ready);
        }
        if let Some(lease) = new.as_mut().and_then(|it| it.lease.as_mut()) {
            lease.succeed(old.lease, env.now_ms);
        }
        self.features = new;
    }
}
