//! The phrases that the sentences of a diagnosis share.

use alloc::format;
use alloc::string::String;

use crate::host::manage::Client;

/// Whether the asker may see the connections of this user.
pub(super) type MaySee<'a> = &'a dyn Fn(&str) -> bool;

pub(super) fn messages_are(count: u64) -> String {
    if count == 1 { "1 message is".into() } else { format!("{count} messages are") }
}

pub(super) fn describe(Client { peer, user, name, channel }: &Client, may_see: MaySee) -> String {
    if !may_see(user) {
        return "another user's connection".into();
    }
    let name = if name.is_empty() { String::new() } else { format!("'{name}', ") };
    format!("{peer} ({name}user '{user}', channel {channel})")
}

pub(super) fn span(ms: u64) -> String {
    match ms {
        ..2_000 => format!("{ms} ms"),
        2_000..120_000 => format!("{} s", ms / 1_000),
        120_000..7_200_000 => format!("{} min", ms / 60_000),
        _ => format!("{} h", ms / 3_600_000),
    }
}
