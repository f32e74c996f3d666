//! Events that a step can wait for, and that a campaign counts, so that its blind spots show.

use leveret_sim_kit::words;

words! {
    Mark {
        Admitted "admitted",
        Written "written",
        Synced "synced",
        Acked "acked",
        Delivered "delivered",
        Released "released",
        Completed "completed",
        Subscribed "subscribed",
        Resumed "resumed",
        SessionExpired "session-expired",
        Resent "resent",
        RepeatedQos2 "repeated-qos-2",
        Redelivered "redelivered",
        WindowFull "window-full",
        Refused "refused",
        Forbidden "forbidden",
        Alias "alias",
        Owed "owed",
        OwedAfterCrash "owed-after-crash",
        OwedToGroup "owed-to-group",
        OwedToAmqp "owed-to-amqp",
        OwedFromAmqp "owed-from-amqp",
        OwedRetained "owed-retained",
        OwedWill "owed-will",
        WillCancelled "will-cancelled",
        TakenOver "taken-over",
        TimedOut "timed-out",
        WrongAnswered "wrong-answered",
        Paused "paused",
        PageRead "page-read",
        DiskFull "disk-full",
    }
}

impl Mark {
    /// Moments for a fault.
    pub(crate) const MOMENTS: &[Self] = &[
        Self::Admitted,
        Self::Written,
        Self::Synced,
        Self::Acked,
        Self::Delivered,
        Self::Released,
        Self::Completed,
        Self::Subscribed,
    ];
}
