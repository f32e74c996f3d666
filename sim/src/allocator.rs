//! An allocator that counts for each thread, so that seeds can run side by side.
//!
//! The `allocation-counter` crate would replace mimalloc for ordinary seeds too, and counts a
//! buffer that grows in place twice.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

/// Wraps an allocator. Wide seeds, and the checks of the heap in others, need this as the
/// `#[global_allocator]`.
#[derive(Debug)]
pub struct CountingAllocator<A>(pub A);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Counts {
    /// Allocations, reallocations and frees.
    pub calls: u64,
    pub allocated_bytes: u64,
    /// What was allocated less what was freed.
    pub net_bytes: i64,
    /// The highest that `net_bytes` has been.
    pub peak_bytes: i64,
}

const ZERO: Counts = Counts { calls: 0, allocated_bytes: 0, net_bytes: 0, peak_bytes: 0 };

thread_local!(static COUNTS: Cell<Counts> = const { Cell::new(ZERO) });

#[inline]
fn note(old_bytes: usize, new_bytes: usize) {
    let mut counts = COUNTS.get();
    counts.calls += 1;
    counts.allocated_bytes += new_bytes.saturating_sub(old_bytes) as u64;
    counts.net_bytes += new_bytes as i64 - old_bytes as i64;
    counts.peak_bytes = counts.peak_bytes.max(counts.net_bytes);
    COUNTS.set(counts);
}

// SAFETY: Each method passes its arguments on unchanged. `note` allocates nothing, and its
// thread-local has no destructor, so it can be used at any time.
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(0, layout.size());
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(0, layout.size());
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        note(layout.size(), new_size);
        unsafe { self.0.realloc(pointer, layout, new_size) }
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note(layout.size(), 0);
        unsafe { self.0.dealloc(pointer, layout) }
    }
}

/// Counts what `work` allocates and frees. Calls must not be nested.
pub(crate) fn measure<T>(work: impl FnOnce() -> T) -> (T, Counts) {
    COUNTS.set(ZERO);
    let result = work();
    (result, COUNTS.get())
}

pub(crate) fn is_installed() -> bool {
    measure(|| std::hint::black_box(Box::new(0u8))).1.calls > 0
}
