//! Settings of the C library's allocator.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
const SETTINGS: [(libc::c_int, libc::c_int); 3] = [
    // By default glibc gives back nearly all free memory whenever the queues run empty, and the
    // next batch then spends a third of its time in page faults.
    (libc::M_TRIM_THRESHOLD, 8 << 20),
    (libc::M_MMAP_THRESHOLD, 4 << 20),
    // What paging out frees on the core's thread must serve the reads of the disk's threads.
    (libc::M_ARENA_MAX, 1),
];

/// Call it before any other thread is started.
pub(super) fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, value) in SETTINGS {
        // SAFETY: it takes two numbers, and there is no other thread.
        unsafe { libc::mallopt(option, value) };
    }
}

/// Gives free pages back to the system, also those between others that are in use.
pub(super) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes a number, and the allocator's own lock.
    unsafe {
        libc::malloc_trim(0);
    }
}
