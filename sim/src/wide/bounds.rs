//! Every bound that wide seeds are judged by. `workload.rs` and `check.rs` add them up.

const KIB: u64 = 1024;

// Memory: a share of the configured limit, and an allowance for definitions.

pub const MEMORY_PERCENT_OF_LIMIT: u64 = 150;
/// An empty broker, and buffers whose size does not follow from the configuration.
pub const BASE_BYTES: u64 = 1024 * KIB;
pub const QUEUE_BYTES: u64 = 2 * KIB;
/// For each priority of a queue that holds messages.
pub const PRIORITY_BYTES: u64 = 400;
pub const BINDING_BYTES: u64 = 768;
pub const CONSUMER_BYTES: u64 = 512;
pub const CHANNEL_BYTES: u64 = 1024;
pub const CONNECTION_BYTES: u64 = 4 * KIB;
/// A user, a permission or a policy, without compiled patterns.
pub const SETTING_BYTES: u64 = 1024;
/// For each definition in the request of an import.
pub const IMPORTED_BYTES: u64 = 512;
/// How far the least memory in use may rise while the second half of a backlog arrives.
pub const GROWTH_PERCENT_OF_LIMIT: u64 = 25;
/// What may still count as held once a broker is dropped: tables that libraries build once.
pub const LEFT_OVER_BYTES: u64 = 64 * KIB;
/// A run that only measures still ends here, to protect the machine.
pub const MEMORY_CAP_BYTES: u64 = 1024 * 1024 * KIB;

// Work for one input. An allocator call is an allocation, a reallocation or a free.

/// For each of `slice_messages`: all the budgets of an input together, and the frames of one read.
pub const STEPS_PER_SLICE_MESSAGE: u64 = 24;
/// Paging out one page takes about a dozen.
pub const CALLS_PER_SLICE_MESSAGE: u64 = 96;
pub const ALLOCATED_BYTES_PER_SLICE_MESSAGE: u64 = 2 * KIB;
/// Paging out may encode this much at once.
pub const ALLOCATED_PERCENT_OF_LIMIT: u64 = 50;
/// A large body is assembled, and then copied once.
pub const ALLOCATED_BODIES: u64 = 2;
/// The copies of one message are made in one input.
pub const STEPS_PER_COPY: u64 = 2;
pub const CALLS_PER_COPY: u64 = 8;
/// A checkpoint or a listing starts with one pass over the ids of all queues.
pub const STEPS_PER_QUEUE: u64 = 1;
/// An import may sort and drop its whole request at once.
pub const STEPS_PER_IMPORTED: u64 = 1;
pub const CALLS_PER_IMPORTED: u64 = 8;
/// The real changes of an import are applied in one input. So may a recovery's definitions be.
pub const STEPS_PER_CHANGE: u64 = 16;
pub const CALLS_PER_CHANGE: u64 = 64;
/// What the core counts for compiling a pattern, and what that may allocate.
pub const STEPS_PER_PATTERN: u64 = 1_000;
pub const CALLS_PER_PATTERN: u64 = 2_000;
pub const ALLOCATED_BYTES_PER_PATTERN: u64 = 512 * KIB;
/// A recovery serves nobody, so one input may replay any copy, and try each policy on each queue.
pub const RECOVERY_STEPS_PER_COPY: u64 = 4;
pub const RECOVERY_CALLS_PER_COPY: u64 = 8;
pub const RECOVERY_STEPS_PER_MATCH: u64 = 3;
pub const RECOVERY_ALLOCATED_LIMITS: u64 = 4;

// Cost for each message, against the same shape at a tenth of the size.

pub const COST_FACTOR: f64 = 2.0;
/// In steps or allocator calls, so that a cost near zero may double.
pub const COST_SLACK: f64 = 2.0;
pub const PAGE_READS_PER_100_RELEASES: u64 = 40;
/// For a reader's first message, with the lists of pages on the way and what is read ahead.
pub const PAGE_READS_PER_SEEK: u64 = 64;

// Disk.

/// A message that goes to fewer queues may be stored once for each.
pub const WIDE_FANOUT_QUEUES: u64 = 100;
pub const DISK_BYTES_PER_COPY: u64 = 16;
/// A body may be in the journal and in pages, and be copied once more to free a file.
pub const DISK_COPIES_OF_BODY: u64 = 3;
pub const DISK_BYTES_PER_MESSAGE: u64 = 64;
/// In a checkpoint, its mirror and a journal.
pub const DISK_BYTES_PER_DEFINITION: u64 = 384;
/// A checkpoint and its mirror each give the end of every lane that was ever used.
pub const DISK_BYTES_PER_PRIORITY: u64 = 24;
pub const DISK_BASE_BYTES: u64 = 256 * KIB;
/// A run ends here, to protect the machine.
pub const DISK_CAP_BYTES: u64 = 1024 * 1024 * KIB;

// Virtual time. A turn of the host's loop in which anything happens takes 1 ms.

/// For the confirm and the delivery of a light client's message.
pub const LIGHT_CLIENT_MS: u64 = 2_000;
/// Without any progress, a workload counts as stuck.
pub const STUCK_MS: u64 = 20_000;
pub const SPACE_BACK_MS: u64 = 90_000;
/// For the removal of what a closed connection or a deleted vhost had.
pub const CLEANUP_MS: u64 = 5_000;
/// Two of the heartbeats that go to a connection which is not being read, and a margin.
pub const GONE_PEER_MS: u64 = 12_000;
/// The 10 s after which a disk request is slow, and a margin.
pub const SLOW_DISK_MS: u64 = 12_000;
