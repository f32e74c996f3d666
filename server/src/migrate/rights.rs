//! Whether the user may take every message of the source, found out without changing anything.

use anyhow::{Context, Result};
use leveret_core::Pattern;

use super::broker::Broker;
use super::queue::Queue;
use crate::client::Refusal;
use crate::ctl::text::items;
use crate::ctl::{Exit, route};

pub(super) fn check(source: &Broker, queues: &[Queue]) -> Result<()> {
    let user = &source.login.user;
    // A user from LDAP or the like has none stored, and only the login below is checked.
    let permissions = source.api.get(route(&["users", user, "permissions"])).unwrap_or_default();
    let mut lacks = Vec::new();
    for vhost in source.vhosts()? {
        match source.connect(&vhost) {
            Ok(connection) => connection.close()?,
            Err(error) if error.is::<Refusal>() => {
                lacks.push(format!("vhost {vhost:?}: {error:#}"));
                continue;
            }
            Err(error) => return Err(error).with_context(|| format!("vhost {vhost:?}")),
        }
        let permission = items(&permissions).iter().find(|it| it["vhost"] == *vhost);
        let Some(read) = permission.and_then(|it| it["read"].as_str()) else { continue };
        let Ok(pattern) = Pattern::new(read) else { continue };
        let mut denied = queues.iter().filter(|it| {
            let is_wanted = it.vhost == vhost && it.obstacle().is_none();
            is_wanted && (read.is_empty() || !pattern.matches(it.name.as_bytes()))
        });
        if let Some(Queue { name, .. }) = denied.next() {
            let more =
                Some(denied.count()).filter(|&it| it > 0).map(|it| format!(" and {it} more"));
            lacks.push(format!(
                "vhost {vhost:?}: may not read the queue {name:?}{}",
                more.unwrap_or_default()
            ));
        }
    }
    match lacks.is_empty() {
        true => Ok(()),
        false => Err(Exit::Denied.because(format!(
            "{user:?} needs a permission to read every queue of every vhost, so nothing was changed: {}",
            lacks.join("; ")
        ))),
    }
}
