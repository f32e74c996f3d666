//! However slow their peers, links hold a bounded share of the memory limit.

use leveret_core::Usage;
use leveret_sim_kit::{Verdict, require};

use super::checks::Checks;
use crate::scenario::settings::Settings;
use crate::scenario::site::Node;

const CHECKER: &str = "memory";
/// All links share a sixteenth of the limit for each of their window and their output. A buffer may have
/// twice the capacity that it needs.
const SHARE_DIVISOR: usize = 4;
/// What an idle link needs for its two connections.
const BASE_BYTES: usize = 16 << 10;

pub(crate) fn check(node: Node, usage: Usage, settings: &Settings, checks: &Checks) -> Verdict {
    let largest_bytes = checks.flows.iter().map(|it| it.messages.largest_bytes).max().unwrap_or(0);
    // Each buffer takes one more message, and the input one more read: from a socket, or from a local session.
    let read_bytes = (settings.window_bytes as usize).max(64 << 10);
    let link_bytes = BASE_BYTES + 8 * largest_bytes + 2 * read_bytes;
    let most_bytes = settings.memory_bytes as usize / SHARE_DIVISOR + usage.links * link_bytes;
    require!(
        usage.link_bytes <= most_bytes,
        "Links hold bounded memory",
        "the {} of {node:?} hold {} bytes, of {most_bytes}",
        usage.links,
        usage.link_bytes
    );
    Ok(())
}
