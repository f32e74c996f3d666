//! Moving messages to another queue. Each copy and its removal are made within one input, so a
//! crash keeps both or neither.

use alloc::boxed::Box;

use super::rights::Rights;
use super::{Desk, Job, Result, SLICE, Step, invalid};
use crate::access::Right;
use crate::host::Shortage;
use crate::host::manage::{Answer, MoveTarget};
use crate::message::Draft;
use crate::queue::{Browsed, Cursor, Found};
use crate::vhost::{QueueId, VhostId, origin};

#[derive(Debug)]
struct Transfer {
    vhost: VhostId,
    source: QueueId,
    /// `None` to send each dead letter back to where it died.
    target: Option<QueueId>,
    cursor: Cursor,
    /// How many more to look at. Those that come later stay, so that one which dies again makes no loop.
    unseen: u64,
    count: u64,
    moved: u64,
}

impl Desk<'_> {
    /// It takes what a consumer and a publisher to the default exchange would need.
    pub(super) fn start_move(
        &mut self,
        rights: &Rights,
        vhost: &str,
        queue: &str,
        to: MoveTarget,
        count: u64,
    ) -> Result {
        let source = self.readable_queue(rights, vhost, queue)?;
        let vhosts = &mut self.cx.vhosts;
        let (vhost, grant) = rights.enter(vhost, vhosts)?;
        grant.exchange(Right::Write, "")?;
        let target = match to {
            MoveTarget::Queue(name) if name == queue => {
                return Err(invalid("the source and the target are the same queue"));
            }
            MoveTarget::Queue(name) => Some(vhosts.queue_named(vhost, &name, None)?),
            MoveTarget::Origin => None,
        };
        let unseen = vhosts.queue(source).browsable_messages();
        Ok(Step::Start(Box::new(Transfer {
            vhost,
            source,
            target,
            cursor: Cursor::default(),
            unseen,
            count,
            moved: 0,
        })))
    }
}

impl Job for Transfer {
    fn step(&mut self, desk: &mut Desk) -> Result {
        let is_disk_full = desk.cx.current_shortage() == Some(Shortage::Disk);
        let (vhosts, page_bytes) = (&mut desk.cx.vhosts, desk.cx.config.page_bytes);
        let mut spent = 0;
        while self.unseen > 0 && self.moved < self.count && !is_disk_full {
            if spent >= SLICE {
                return Ok(Step::Yield);
            } else if vhosts.is_disk_behind() {
                return Ok(Step::Wait(None));
            }
            let browsed = vhosts.browse(
                self.source,
                &mut self.cursor,
                |Found { delivery: it, is_expired, .. }| {
                    let copy = match self.target {
                        // It stays, and expires once those ahead of it have gone.
                        _ if is_expired => None,
                        Some(_) => Some((Box::default(), Draft::copy_of(it.message))),
                        None => origin(it.message)
                            .map(|(queue, draft)| (Box::<str>::from(queue), draft)),
                    };
                    (it.position, copy)
                },
            );
            let (position, copy) = match browsed {
                Browsed::Found(found) => found,
                Browsed::Reading => return Ok(Step::Wait(None)),
                Browsed::End => break,
            };
            (self.unseen, spent) = (self.unseen - 1, spent + 1);
            let Some((origin, mut draft)) = copy else { continue };
            spent += draft.memory_bytes() / page_bytes * 16;
            let takes = |&id: &QueueId| {
                id != self.source
                    && vhosts.has_queue(id)
                    && vhosts.queue(id).has_room_for(draft.view())
            };
            match self.target.or_else(|| vhosts.peek_queue(self.vhost, &origin)).filter(takes) {
                Some(target) => {
                    draft.forget_recent_deaths();
                    vhosts.enqueue(&mut draft, &[target]);
                    vhosts.withdraw(self.source, position, None);
                    self.moved += 1;
                }
                None if self.target.is_some() => break,
                None => {}
            }
        }
        Ok(Step::Durable(Answer::Count(self.moved)))
    }
}
