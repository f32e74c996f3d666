//! Events that a step can wait for, and that a campaign counts, so that its blind spots show.

use leveret_sim_kit::words;

words! {
    Mark {
        /// The first eight are moments for a fault.
        Dialed "dialed",
        Connected "connected",
        LinkBytes "link-bytes",
        /// The bytes that a link or its peer has got start with a message.
        LinkMessage "link-message",
        Written "written",
        Synced "synced",
        Answered "answered",
        Delivered "delivered",
        DialFailed "dial-failed",
        DialLate "dial-late",
        LinkHeldBack "link-held-back",
        Blocked "blocked",
        Down "down",
        Shovelled "shovelled",
        ShovelledLocally "shovelled-locally",
        StreamCopied "stream-copied",
        Federated "federated",
        TwoHops "two-hops",
        Pulled "pulled",
        Looped "looped",
        Duplicate "duplicate",
        FullPrefetchRepeated "full-prefetch-repeated",
        Redelivered "redelivered",
        DeletedItself "deleted-itself",
        ConnectionClosed "connection-closed",
        PageRead "page-read",
        DiskFull "disk-full",
        DrainedBesideDead "drained-beside-dead",
        Replayed "replayed",
    }
}

impl Mark {
    pub(crate) const MOMENTS: &[Self] = Self::ALL.split_at(Self::DialFailed as usize).0;
}
