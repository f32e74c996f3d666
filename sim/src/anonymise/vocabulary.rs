//! The words that mean something to the broker, and that therefore say nothing about its user.

use crate::model::is_policy_key;
use crate::scenario::op::CAPABILITIES;

const WORDS: &str = "
    * # / @ @reply guest other amq default rabbitmq reply-to match trace
    direct fanout topic headers x-consistent-hash x-delayed-message x-delayed-type x-delay
    hash-header hash-property message_id correlation_id timestamp
    x-match all any all-with-x any-with-x CC BCC
    x-max-priority x-single-active-consumer x-queue-type classic quorum stream lazy
    drop-head reject-publish reject-publish-dlx at-most-once at-least-once failed returned disabled
    x-priority x-stream-offset x-delivery-count first last next x-stream-filter x-stream-filter-value
    x-stream-match-unfiltered x-filter-match-type x-stream-automatic-offset-tracking geo-bbox min_lat
    max_lat min_lon max_lon x-geo-lat x-geo-lon message-id memory disk paused resumed
    publish deliver content_type content_encoding delivery_mode priority reply_to expiration type user_id
    app_id cluster_id
    x-death queue reason count time exchange routing-keys original-expiration
    rejected expired maxlen delivery_limit
    x-first-death-queue x-first-death-reason x-first-death-exchange
    x-last-death-queue x-last-death-reason x-last-death-exchange
    queues exchanges classic_queues quorum_queues streams
    event user vhost connection channel consumer binding permission policy parameter limits operator
    created deleted closed updated purged set cleared changed password tags authentication success failure
    administrator monitoring policymaker management impersonator PLAIN AMQPLAIN EXTERNAL";

pub(super) fn is_known(word: &str) -> bool {
    // The ids that the simulator gives.
    let is_serial =
        word.strip_prefix('m').is_some_and(|it| it.len() < 8 && it.parse::<u32>().is_ok());
    word.is_empty()
        || is_serial
        || WORDS.split_ascii_whitespace().any(|it| it == word)
        || CAPABILITIES.iter().any(|it| it.split('.').any(|part| part == word))
        || [word, word.strip_prefix("x-").unwrap_or(word)]
            .iter()
            .any(|it| is_policy_key(it.as_bytes()))
}
