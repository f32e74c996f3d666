//! Settings of the C library's allocator.

/// Lets the heap keep 8 MiB of free memory. By default glibc gives back nearly all of it whenever
/// the queues run empty, and the next batch then spends a third of its time in page faults.
///
/// Blocks from 512 KiB up stay out of the heap, where a flood of large messages would leave holes.
pub(super) fn keep_a_reserve() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, bytes) in [(libc::M_TRIM_THRESHOLD, 8 << 20), (libc::M_MMAP_THRESHOLD, 1 << 19)] {
        // SAFETY: it takes two numbers, and no other thread has been started yet.
        unsafe { libc::mallopt(option, bytes) };
    }
}
