//! Where LavinMQ behaves otherwise than RabbitMQ. Each vhost follows one of them.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Rules {
    #[default]
    RabbitMq,
    LavinMq,
}

impl Rules {
    pub fn of(lavinmq_rules: bool) -> Self {
        if lavinmq_rules { Self::LavinMq } else { Self::RabbitMq }
    }

    /// A durable queue stores every message, whatever its delivery mode.
    pub fn stores_transient_messages(self) -> bool {
        self == Self::LavinMq
    }

    /// A quorum queue has a delivery limit unless told otherwise, and refuses what only a classic
    /// queue can be. A policy is skipped by the types that lack one of its keys.
    pub fn tells_queue_types_apart(self) -> bool {
        self == Self::RabbitMq
    }

    /// A policy's `overflow` beats the argument on every queue, and not only on quorum queues.
    pub fn policy_decides_overflow(self) -> bool {
        self == Self::LavinMq
    }

    /// `reject-publish-dlx` is an overflow of its own. Otherwise it means `drop-head`.
    pub fn has_reject_publish_dlx(self) -> bool {
        self == Self::RabbitMq
    }

    /// The headers `x-dead-letter-exchange` and `x-dead-letter-routing-key` beat the queue's.
    pub fn message_may_set_dead_letter_route(self) -> bool {
        self == Self::LavinMq
    }

    /// The counts in an `x-death` header that a client publishes go on, and do not start afresh.
    pub fn continues_published_deaths(self) -> bool {
        self == Self::LavinMq
    }

    /// A loop in which a message reaches a delivery limit is no cycle, like one with a rejection.
    pub fn delivery_limit_breaks_cycle(self) -> bool {
        self == Self::LavinMq
    }

    /// An exchange's own `x-match` is the default of its bindings, and `x-alternate-exchange` is
    /// another name for `alternate-exchange`.
    pub fn reads_more_exchange_arguments(self) -> bool {
        self == Self::LavinMq
    }

    /// A message with a TTL of 0 waits for its first delivery for as long as its queue has a consumer.
    pub fn zero_ttl_waits_for_consumers(self) -> bool {
        self == Self::LavinMq
    }

    /// A topic exchange ignores one dot at the end of a routing key, and the empty key is one word.
    pub fn trims_topic_keys(self) -> bool {
        self == Self::LavinMq
    }

    /// A stream takes `x-max-length`, and ignores the arguments that RabbitMQ alone refuses. The lower
    /// of a policy's limit and the argument holds, and not always the policy's.
    pub fn limits_streams_like_queues(self) -> bool {
        self == Self::LavinMq
    }

    /// A stream's consumer that names no offset begins with the first message, and not the next. If it
    /// chose its tag, its offset is kept.
    pub fn stream_consumers_resume(self) -> bool {
        self == Self::LavinMq
    }

    /// A negative `x-stream-offset` asks for the last so many messages, and not for the first.
    pub fn negative_offset_counts_back(self) -> bool {
        self == Self::LavinMq
    }

    /// Without an `x-filter-match-type`, all items of an `x-stream-filter` must match, and not any one.
    pub fn filter_needs_all_items(self) -> bool {
        self == Self::LavinMq
    }

    /// An alternate exchange also gets a message that matched a binding but reached no queue.
    pub fn alternate_takes_dead_ends(self) -> bool {
        self == Self::LavinMq
    }
}
