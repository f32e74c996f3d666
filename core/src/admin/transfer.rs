//! Moving messages to another queue. Each copy and its removal are made within one input, so a
//! crash keeps both or neither.

use alloc::boxed::Box;

use super::job::{Job, JobContext, SLICE, Step};
use super::refusals::{Result, invalid};
use super::rights::Rights;
use crate::access::Right;
use crate::engine::{Engine, Wait, origin};
use crate::host::Shortage;
use crate::host::manage::{Answer, MoveTarget};
use crate::ids::{QueueId, VhostId};
use crate::message::Draft;
use crate::queue::{Browsed, Cursor, Found};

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

/// It takes what a consumer and a publisher to the default exchange would need.
pub(super) fn start(
    rights: &Rights,
    vhost: &str,
    queue: &str,
    to: MoveTarget,
    count: u64,
    engine: &mut Engine,
) -> Result<Step> {
    let source = rights.consumable_queue(vhost, queue, "a move", engine)?;
    let principal = rights.principal(vhost, engine)?;
    principal.grant.exchange(Right::Write, "")?;
    let target = match to {
        MoveTarget::Queue(name) if name == queue => {
            return Err(invalid("the source and the target are the same queue"));
        }
        MoveTarget::Queue(name) => Some(engine.topology().queue_named(&principal, &name)?),
        MoveTarget::Origin => None,
    };
    let unseen = engine.queue(source).browsable_messages();
    Ok(Step::Start(Box::new(Transfer {
        vhost: principal.vhost,
        source,
        target,
        cursor: Cursor::default(),
        unseen,
        count,
        moved: 0,
    })))
}

impl Job for Transfer {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let is_disk_full = cx.sessions.shortage(cx.engine) == Some(Shortage::Disk);
        let (page_bytes, engine) = (cx.engine.memory().page_bytes, &mut *cx.engine);
        let mut spent = 0;
        while self.unseen > 0 && self.moved < self.count && !is_disk_full {
            if spent >= SLICE {
                return Ok(Step::Wait(Wait::Tick));
            } else if engine.log().is_behind() {
                return Ok(Step::Wait(Wait::DiskBacklog));
            }
            let browsed = engine.browse(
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
                Browsed::Reading => return Ok(Step::Wait(Wait::Read(self.source))),
                Browsed::End => break,
            };
            (self.unseen, spent) = (self.unseen - 1, spent + 1);
            let Some((origin, mut draft)) = copy else { continue };
            spent += draft.memory_bytes() / page_bytes * 16;
            draft.forget_recent_deaths();
            let topology = engine.topology();
            let target = self.target.or_else(|| topology.find_any_queue(self.vhost, &origin));
            let target = target.filter(|&id| id != self.source && topology.has_queue(id));
            if target.is_some_and(|id| engine.enqueue_moved(&mut draft, id)) {
                engine.remove_browsed(self.source, position, None);
                self.moved += 1;
            } else if self.target.is_some() {
                break;
            }
        }
        Ok(Step::Durable(Answer::Count(self.moved)))
    }
}
