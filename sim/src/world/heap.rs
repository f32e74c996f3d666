//! Counts the memory that the core really holds.
//!
//! That is what its calls allocate, less what they free. An input or an action that changed hands
//! would be allocated on one side and freed on the other, so each side gets a copy of its own.

use leveret_core::{Action, Bytes, DiskReply, DiskRequest, Input};

use crate::allocator;

/// The count, unless it is not asked for or the program has another allocator.
pub(super) struct Heap(Option<i64>);

impl Heap {
    pub fn new(is_counted: bool) -> Self {
        Self((is_counted && allocator::is_installed()).then_some(0))
    }

    pub fn bytes(&self) -> Option<u64> {
        self.0.map(|bytes| bytes.max(0).cast_unsigned())
    }

    pub fn count<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let Some(bytes) = &mut self.0 else { return work() };
        let (result, counts) = allocator::measure(work);
        *bytes += counts.net_bytes;
        result
    }

    pub fn hand_in(&mut self, input: Input<'_>, handle: impl FnOnce(Input<'_>)) {
        if self.0.is_none() {
            return handle(input);
        }
        let copy = Bytes::copy_from_slice;
        self.count(|| {
            handle(match &input {
                Input::Disk { id, reply: DiskReply::Data(bytes) } => {
                    Input::Disk { id: *id, reply: DiskReply::Data(copy(bytes)) }
                }
                Input::Disk { id, reply: DiskReply::Unreadable(bytes) } => {
                    Input::Disk { id: *id, reply: DiskReply::Unreadable(copy(bytes)) }
                }
                other => other.clone(),
            })
        });
    }

    pub fn take_out(&mut self, poll: impl FnOnce() -> Option<Action>) -> Option<Action> {
        if self.0.is_none() {
            return poll();
        }
        let action = self.count(poll)?;
        let mut own = action.clone();
        if let Action::Disk { request: DiskRequest::Write { parts, .. }, .. } = &mut own {
            parts.iter_mut().for_each(|part| *part = Bytes::copy_from_slice(part));
        }
        self.count(|| drop(action));
        Some(own)
    }
}
