//! Each reader of a stream gets the committed messages that it has asked for, in order, and
//! retention drops exactly what it must.
//!
//! `syncs` judges that only what is synced is committed, and `liveness` that a reader with room is
//! served.

use std::collections::VecDeque;

use leveret_core::QueueEvent;
use leveret_core::wire::Method;

use super::{Checker, Delivery, Output, Seen, about, reads_may_wait};
use crate::model::{Hazard, MessageId, Model, Queue, QueueId, Reader};
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "streams";
const STARTS_AS_ASKED: &str = "A reader starts where it has asked to";
const SAME_MESSAGE: &str = "An offset means the same message for ever";

#[derive(Default)]
pub(super) struct Streams {
    /// The ends of streams at idle moments, each with the time by which it must be committed.
    uncommitted: VecDeque<(u64, QueueId, u64)>,
    /// The committed ends when a broker last served clients. One that dies in its recovery shows nothing.
    shown: Vec<(QueueId, u64)>,
    is_recovering: bool,
}

fn streams<'m, 'a>(model: &'m Model<'a>) -> impl Iterator<Item = (QueueId, &'m Queue<'a>)> {
    let all = model.engine.topology().all_queues().map(|id| (id, model.queue(id)));
    all.filter(|it| it.1.stream.is_some())
}

impl Checker<'_> for Streams {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Delivery(delivery) => {
                let reader =
                    delivery.target.consumer.and_then(|id| model.consumer(id).reader.as_ref());
                return reader.map_or(Ok(()), |reader| check_delivery(model, delivery, reader));
            }
            Seen::QueueEvent { queue, event: QueueEvent::TrimTo(offset) } => {
                return check_trim(model, model.queue(queue), offset);
            }
            Seen::QueueEvent { queue, event: QueueEvent::StoreStart { tag_checksum, offset } } => {
                let first_from = |offset| model.queue(queue).readable_from(offset).next();
                let mut readers = model.seekers(queue, tag_checksum);
                if !readers.any(|(_, it)| first_from(it.next) == first_from(offset)) {
                    broken!(
                        NAME,
                        STARTS_AS_ASKED,
                        "offset {offset} was stored as the start of one"
                    );
                }
            }
            Seen::Output(&Output { channel: Some(id), item, .. })
                if let Some(Method::BasicAck(ack)) = item.method() =>
            {
                let all = &model.channel(id).publisher.to_confirm;
                let confirmed = all.get((ack.delivery_tag as usize).wrapping_sub(1));
                return confirmed.map_or(Ok(()), |&message| check_confirm(model, message));
            }
            Seen::Recovering(snapshot) => {
                if !std::mem::replace(&mut self.is_recovering, true) {
                    self.shown = streams(model).map(|(id, it)| (id, it.committed_end())).collect();
                }
                for &(id, shown) in &self.shown {
                    if let Some(end) = snapshot.stream_end(id).filter(|&it| it < shown) {
                        let name = &model.queue(id).name;
                        broken!(NAME, SAME_MESSAGE, "a restart took {end} of {name:?} back");
                    }
                }
            }
            Seen::Event(What::Ready) => self.is_recovering = false,
            Seen::Event(What::Died(_) | What::Crashed) => self.uncommitted.clear(),
            Seen::Idle(usage) => {
                self.check_commits(model)?;
                for (id, queue) in streams(model).filter(|_| !reads_may_wait(model, usage)) {
                    check_stored_starts(model, id)?;
                    if let Some(&first) = queue.beyond_retention(model.clock_ms()).first() {
                        let promise = (NAME, "A stream keeps no more than its retention allows");
                        let fate = format!("stays in {:?}", queue.name);
                        return about(promise, model, queue.copy(first).message, fate);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Streams {
    fn check_commits(&mut self, model: &Model<'_>) -> Verdict {
        let Some(storage) = &model.config().storage else { return Ok(()) };
        let due_ms = model.now_ms() + storage.flush_delay_ms;
        let ends =
            streams(model).filter_map(|(id, it)| Some((due_ms, id, it.stream.as_ref()?.end)));
        self.uncommitted.extend(ends);
        while let Some((_, id, end)) = self.uncommitted.pop_front_if(|it| it.0 <= model.now_ms()) {
            let queue = model.queue(id);
            if queue.committed_end() < end && !queue.deleted {
                let promise = "A message can be read within the flush delay";
                broken!(NAME, promise, "offset {} of {:?} cannot", end - 1, queue.name);
            }
        }
        Ok(())
    }
}

fn check_delivery(model: &Model<'_>, delivery: &Delivery<'_, '_>, reader: &Reader<'_>) -> Verdict {
    let (queue, what) = (model.queue(delivery.target.queue), || delivery.describe(model));
    let Some(offset) = delivery.content.stream_offset() else {
        broken!(NAME, "A delivery from a stream has its offset", "{} without one", what());
    };
    if offset >= queue.committed_end() {
        broken!(NAME, "A reader sees only committed messages", "{} at {offset}", what());
    }
    let message = delivery.position.map(|position| model.message(queue.copy(position).message));
    let Some(message) = message.filter(|it| it.id == delivery.content.id().unwrap_or_default())
    else {
        broken!(NAME, SAME_MESSAGE, "{} at {offset}, which is another's", what());
    };

    let due = reader.due(&model.engine).map(|position| queue.offset_of(position));
    let promise = match reader {
        _ if due == Some(offset) => {
            let is_overtaken = reader.has_had_delivery && reader.next < queue.first_offset();
            model.env.hazards.note(Hazard::RetentionOvertakesReader, is_overtaken);
            return Ok(());
        }
        _ if !reader.filter.admits(message.headers()) => "A filter lets through only what matches",
        Reader { has_had_delivery: true, .. } => "A reader gets each message once, in order",
        Reader { has_resumed: true, .. } => "A tracked reader resumes where it left off",
        _ => STARTS_AS_ASKED,
    };
    broken!(NAME, promise, "{} at {offset}, where {due:?} was due", what())
}

fn check_stored_starts(model: &Model<'_>, id: QueueId) -> Verdict {
    let queue = model.queue(id);
    // A paused stream reads nothing, and a full one may have displaced the tag.
    let max = model.config().max_stream_offsets;
    if let Some(stream) =
        queue.stream.as_ref().filter(|it| !queue.is_paused && it.stored_offsets().len() < max)
        && let Some((tag, _)) =
            model.tracked_readers(id).find(|it| stream.stored_offset(it.0).is_none())
    {
        let promise = "A tracked reader's place is kept before its first delivery";
        broken!(NAME, promise, "{:?} has none for {tag:?}", queue.name);
    }
    Ok(())
}

fn check_trim(model: &Model<'_>, queue: &Queue<'_>, offset: u64) -> Verdict {
    let may_go = queue.beyond_retention(model.clock_ms()).len();
    let first_kept = queue.readable_from(0).nth(may_go).map(|position| queue.offset_of(position));
    let kept = first_kept.unwrap_or(queue.committed_end());
    if offset > kept {
        let promise = "A stream keeps a message for as long as its retention allows";
        broken!(NAME, promise, "{:?} dropped offset {kept} early", queue.name);
    }
    Ok(())
}

fn check_confirm(model: &Model<'_>, message: MessageId) -> Verdict {
    let queues = model.message(message).queues.iter().map(|&id| model.queue(id));
    for queue in queues.filter(|it| it.stream.is_some() && !it.deleted) {
        let position = queue.copies().iter().rposition(|it| it.message == message);
        if position.is_some_and(|it| queue.offset_of(it) >= queue.committed_end()) {
            let fate = format!("cannot be in {:?}", queue.name);
            return about((NAME, "A confirmed message can be read"), model, message, fate);
        }
    }
    Ok(())
}
