//! The names of the limits of vhosts and of users.

use leveret_core::manage::LimitKind;

/// What can have limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limited {
    Vhost,
    User,
}

impl Limited {
    pub fn kinds(self) -> [(&'static str, LimitKind); 2] {
        match self {
            Self::Vhost => [
                ("max-connections", LimitKind::VhostConnections),
                ("max-queues", LimitKind::VhostQueues),
            ],
            Self::User => [
                ("max-connections", LimitKind::UserConnections),
                ("max-channels", LimitKind::UserChannels),
            ],
        }
    }

    pub fn kind(self, name: &str) -> Result<LimitKind, String> {
        let [first, second] = self.kinds();
        let found = [first, second].into_iter().find(|(known, _)| *known == name);
        found
            .map(|(_, kind)| kind)
            .ok_or_else(|| format!("{name:?} is not a limit; use {} or {}", first.0, second.0))
    }
}
