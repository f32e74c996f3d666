//! What a wide run measured.

use std::fmt;

use super::workload::Work;

/// The measurements of one run, up to any violation.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Figures {
    /// How many inputs the core handled.
    pub inputs: u64,
    /// How much virtual time passed.
    pub simulated_ms: u64,
    pub(super) peak_bytes: u64,
    pub(super) memory_bound_bytes: u64,
    /// The most that one input took while the broker was serving, and the bound at the end.
    pub(super) most_work: Work,
    pub(super) work_bound: Work,
    pub(super) most_recovery_work: Work,
    pub(super) peak_disk_bytes: u64,
    pub(super) page_reads: u64,
    pub(super) messages: u64,
    pub(super) deliveries: u64,
    pub(super) longest_light_wait_ms: u64,
    /// Steps and allocator calls for each message, in a shape that measures them.
    pub(super) cost: Option<[f64; 2]>,
    /// What only some shapes measure or draw.
    pub(super) notes: Vec<String>,
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (most, bound, recovery) = (self.most_work, self.work_bound, self.most_recovery_work);
        writeln!(f, "traffic:  {} messages, {} deliveries", self.messages, self.deliveries)?;
        let (peak_kib, bound_kib) = (self.peak_bytes >> 10, self.memory_bound_bytes >> 10);
        writeln!(f, "memory:   {peak_kib} KiB at the peak, of {bound_kib}")?;
        writeln!(
            f,
            "input:    at most {} steps of {}, {} allocator calls of {}, {} KiB allocated of {}",
            most.steps,
            bound.steps,
            most.calls,
            bound.calls,
            most.allocated_bytes >> 10,
            bound.allocated_bytes >> 10
        )?;
        writeln!(
            f,
            "recovery: at most {} steps, {} allocator calls, {} KiB allocated",
            recovery.steps,
            recovery.calls,
            recovery.allocated_bytes >> 10
        )?;
        let (disk_kib, reads) = (self.peak_disk_bytes >> 10, self.page_reads);
        writeln!(f, "disk:     {disk_kib} KiB at the peak, {reads} page reads")?;
        writeln!(f, "light:    waited at most {} ms", self.longest_light_wait_ms)?;
        if let Some([steps, calls]) = self.cost {
            writeln!(f, "cost:     {steps:.1} steps and {calls:.1} allocator calls a message")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note:     {note}"))
    }
}
