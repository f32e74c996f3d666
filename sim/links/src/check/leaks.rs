//! Deleted links leave nothing behind: no connection, no buffer, no timer, and no queue at their source.

use leveret_core::Usage;

/// Says what is left. With `has_no_queues`, the flows' own queues are deleted too.
pub(crate) fn find(usage: Usage, has_sockets: bool, has_no_queues: bool) -> Option<String> {
    let Usage { connections, consumers, links, link_bytes, queues, bindings, timers, .. } = usage;
    let stored = if has_no_queues { queues + bindings + timers } else { 0 };
    match connections + consumers + links + link_bytes + stored {
        0 => has_sockets.then(|| "a socket".into()),
        _ => Some(format!("{usage:?}")),
    }
}
