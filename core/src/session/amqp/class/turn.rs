//! Which frames must wait while other work goes on in slices.

use super::ChannelContext;
use crate::engine::spend;
use crate::ids::QueueId;
use crate::session::amqp::unacked::UnackedTags;
use crate::wire::*;

impl ChannelContext<'_> {
    /// Whether `frame` would use a queue that a commit has locked, or begin work in slices when none
    /// may. If not, this brings the queue that it names under the latest policies.
    #[cold]
    pub fn prepare_or_wait(&mut self, frame: Frame) -> bool {
        if let Some(assembly) = &self.channel.assembly {
            let (vhost, route) = (self.state.principal.vhost, &mut self.shared.route);
            return assembly.has_header()
                && self.cx.engine.leads_to_locked(vhost, assembly.draft.view(), route);
        }
        let queue = match Method::decode(frame.payload) {
            _ if frame.kind != FrameKind::Method || self.channel.is_closing => None,
            Ok(Method::TxCommit(_)) => return self.must_commit_wait(),
            Ok(Method::ChannelClose(_)) => {
                let consumers = self.channel.consumers.values();
                let queues = consumers.map(|&id| self.shared.consumers[id].queue);
                let is_locked = self.cx.engine.has_locks()
                    && queues.take(self.cx.config.slice_messages).any(|id| self.is_locked(id));
                return is_locked || self.must_settlement_wait(0);
            }
            Ok(Method::BasicRecover(_) | Method::BasicRecoverAsync(_)) => {
                return self.must_settlement_wait(0);
            }
            Ok(
                Method::BasicAck(BasicAck { delivery_tag, multiple: true })
                | Method::BasicNack(BasicNack { delivery_tag, multiple: true, .. }),
            ) => return self.must_settlement_wait(delivery_tag),
            Ok(
                Method::BasicAck(BasicAck { delivery_tag, .. })
                | Method::BasicNack(BasicNack { delivery_tag, .. })
                | Method::BasicReject(BasicReject { delivery_tag, .. }),
            ) => self.channel.unacked.get(delivery_tag).map(|run| run.queue),
            Ok(Method::BasicCancel(BasicCancel { consumer_tag, .. })) => {
                self.channel.consumers.get(consumer_tag).map(|&id| self.shared.consumers[id].queue)
            }
            Ok(
                Method::QueueDeclare(QueueDeclare { queue, .. })
                | Method::QueuePurge(QueuePurge { queue, .. })
                | Method::QueueDelete(QueueDelete { queue, .. })
                | Method::BasicConsume(BasicConsume { queue, .. }),
            ) => self.queue_meant_by(queue),
            _ => None,
        };
        let is_locked = queue.is_some_and(|id| self.is_locked(id));
        if !is_locked {
            self.cx.engine.finish_for(queue.as_slice());
        }
        is_locked
    }

    /// Whether `frame` would take or count the messages of a queue that some are still returning to.
    #[cold]
    pub fn must_wait_for_returns(&self, frame: Frame) -> bool {
        let Ok(
            Method::BasicGet(BasicGet { queue, .. })
            | Method::QueueDeclare(QueueDeclare { queue, .. })
            | Method::QueuePurge(QueuePurge { queue, .. })
            | Method::QueueDelete(QueueDelete { queue, .. }),
        ) = Method::decode(frame.payload)
        else {
            return false;
        };
        self.queue_meant_by(queue).is_some_and(|id| self.cx.engine.returns.is_awaiting(id))
    }

    fn is_locked(&self, id: QueueId) -> bool {
        self.cx.engine.is_locked(id)
    }

    /// For all deliveries up to `tag`, or all of them for 0. Many would go to a cleanup, which waits for
    /// locks by itself, but must not keep management requests waiting for ever.
    fn must_settlement_wait(&mut self, tag: u64) -> bool {
        let (unacked, tags) =
            (&self.channel.unacked, if tag == 0 { UnackedTags::ALL } else { 0..=tag });
        if unacked.has_more_than(self.cx.config.slice_messages as u64, &tags) {
            return self.shared.requests_wait;
        }
        let mut visited = 0;
        let is_locked = self.cx.engine.has_locks()
            && unacked
                .queues_up_to(*tags.end())
                .inspect(|_| visited += 1)
                .any(|id| self.is_locked(id));
        spend(&mut self.cx.engine.budget.sessions, visited);
        is_locked
    }
}
