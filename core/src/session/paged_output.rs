//! Paging out the output of sessions whose peers do not read, when others wait for memory.

use super::output::front_bytes;
use super::shared::Shared;
use super::table::SessionTable;
use crate::context::Context;
use crate::engine::spend;
use crate::marks::Mark;

/// How many bytes that are paged out count for 1 in a budget.
const BYTES_PER_COST: usize = 256;

/// Pages out the output that took much memory at the last call too. Says whether there was any.
pub(super) fn page_out(table: &mut SessionTable, cx: &mut Context) -> bool {
    let (front_bytes, mut has_paged) = (front_bytes(table.len(), &cx.config), false);
    for id in table.ids() {
        let output = table.session_mut(id).output_mut();
        let size_bytes = output.pageable_bytes();
        if size_bytes <= 2 * front_bytes {
            continue;
        }
        if core::mem::replace(&mut output.is_suspect, true) && cx.engine.budget.requests > 0 {
            Mark::OutputPagedOut.hit();
            let output = table.touch(id).session.output_mut();
            output.page_out(front_bytes, &mut cx.engine, &cx.trace);
            spend(&mut cx.engine.budget.requests, 1 + size_bytes / BYTES_PER_COST);
            has_paged = true;
        }
        cx.engine.note_pageable_output();
    }
    has_paged
}

/// Gives sessions what has been read back for them. Says whether there was any.
#[inline]
pub(super) fn take_reads(table: &mut SessionTable, shared: &mut Shared, cx: &mut Context) -> bool {
    let mut has_read = false;
    while let Some((id, extent, blob)) = cx.engine.pop_output_read() {
        has_read = true;
        match blob.filter(|_| table.get(id).is_some()) {
            Some(blob) => table.touch(id).session.output_mut().load(extent, blob.bytes()),
            None if table.get(id).is_some() => {
                table.touch(id).session.handle_damaged_output(shared, cx)
            }
            None => {}
        }
    }
    has_read
}
