//! The open connections and channels of each user and vhost, which limits are held against.

use alloc::collections::BTreeMap;
use alloc::string::String;

use super::login::Login;
use crate::access::Settings;
use crate::host::manage::LimitKind;

#[derive(Debug, Default)]
pub(super) struct ConnectionCounts(BTreeMap<(LimitKind, String), usize>);

impl ConnectionCounts {
    /// The limit that forbids one more, if any does.
    pub fn reached_limit(
        &self,
        kind: LimitKind,
        login: &Login,
        settings: &Settings,
    ) -> Option<usize> {
        let key: (_, String) = (kind, owner(login, kind).into());
        settings.reached_limit(kind, &key.1, self.0.get(&key).copied().unwrap_or(0))
    }

    pub fn add(&mut self, kind: LimitKind, login: &Login) {
        *self.0.entry((kind, owner(login, kind).into())).or_default() += 1;
    }

    pub fn remove(&mut self, kind: LimitKind, login: &Login, count: usize) {
        let key = (kind, owner(login, kind).into());
        let left = self.0.remove(&key).unwrap_or(0) - count;
        self.0.extend((left > 0).then_some((key, left)));
    }
}

fn owner(login: &Login, kind: LimitKind) -> &str {
    match kind {
        LimitKind::VhostConnections | LimitKind::VhostQueues => &login.vhost,
        LimitKind::UserConnections | LimitKind::UserChannels => &login.user,
    }
}
