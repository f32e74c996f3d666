//! The user that a run makes for itself in Leveret, and its lock.
//!
//! The import may replace the operator's password, tags and permissions. Nor need the operator have a
//! permission in every vhost, or be allowed to publish with another user's `user-id`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use leveret_core::wire::QueueDeclare;
use serde_json::json;

use super::address::Login;
use super::broker::Broker;
use super::queue;
use crate::client::{Connection, Refusal};
use crate::ctl::text::items;
use crate::ctl::{Exit, route};
use crate::shovel;

pub(super) const PREFIX: &str = "leveret-migrate-";
const RESOURCE_LOCKED: u16 = 405;
const OTHER_RUN: &str = "another `leveret migrate` from this source is running. If its machine has \
    gone, close its connections with `leveret connections close`";

pub(super) struct Account {
    /// Logged in as the new user.
    pub leveret: Broker,
    /// What the names of all runs from this source start with: users, the lock, and exchanges.
    pub label: String,
    granted: BTreeSet<String>,
    /// It has an exclusive queue, which goes when this process does.
    lock: Option<Connection>,
}

impl Account {
    /// Nobody learns the password, so a user that `kill -9` leaves behind lets nobody in.
    pub fn create(mut leveret: Broker, source_id: &str) -> Result<Self> {
        let label = label(source_id);
        let user = format!("{label}{:08x}", getrandom::u32()?);
        let password = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        let body = json!({"password": password, "tags": "administrator,impersonator"});
        leveret.api.put(route(&["users", &user]), body)?;
        leveret.log_in(Login { user, password });
        Ok(Self { leveret, label, granted: BTreeSet::new(), lock: None })
    }

    pub fn grant(&mut self, vhost: &str) -> Result<()> {
        if !self.granted.contains(vhost) {
            let all = json!({"configure": ".*", "write": ".*", "read": ".*"});
            self.leveret.api.put(route(&["permissions", vhost, &self.leveret.login.user]), all)?;
            self.granted.insert(vhost.into());
        }
        Ok(())
    }

    pub fn connect(&mut self, vhost: &str) -> Result<Connection> {
        self.grant(vhost)?;
        // The vhost may be deleted and made again before the next try.
        self.leveret.connect(vhost).inspect_err(|_| _ = self.granted.remove(vhost))
    }

    /// Two runs at once would copy each stream twice. This also finds out if `source` is the same
    /// broker under another name, whose messages would go round for ever.
    pub fn lock(&mut self, source: &Broker) -> Result<()> {
        let name = lock_name(&self.label);
        let mut declare = QueueDeclare { queue: &name, exclusive: true, ..Default::default() };
        for vhost in self.leveret.vhosts()? {
            match ask(self.connect(&vhost), declare)? {
                Ok(connection) => self.lock = Some(connection),
                Err(RESOURCE_LOCKED) => bail!(OTHER_RUN),
                // It may be at a limit.
                Err(_) => continue,
            }
            declare.passive = true;
            let is_same = matches!(ask(source.connect(&vhost), declare)?, Err(RESOURCE_LOCKED));
            ensure!(!is_same, "both ends are the same broker; see --to and --from-amqp");
            return self.remove_leftovers();
        }
        bail!("no vhost takes a connection and a queue; see their limits, and --to-amqp")
    }

    /// What a killed run has left.
    fn remove_leftovers(&mut self) -> Result<()> {
        let own = self.leveret.login.user.clone();
        let users = self.leveret.api.get(route(&["users"]))?;
        let names = items(&users).iter().filter_map(|it| it["name"].as_str());
        for name in names.filter(|it| it.starts_with(&self.label) && *it != own) {
            self.leveret.api.delete(route(&["users", name]))?;
        }
        let prefix = shovel::prefix_for(&self.label);
        let exchanges = route(&["exchanges"]).with("name", &prefix).with("columns", "vhost,name");
        for exchange in items(&self.leveret.api.get(exchanges)?) {
            let [vhost, name] =
                ["vhost", "name"].map(|key| exchange[key].as_str().unwrap_or_default());
            if name.starts_with(&prefix) {
                self.grant(vhost)?;
                self.leveret.api.delete(route(&["exchanges", vhost, name]))?;
            }
        }
        Ok(())
    }

    pub fn delete(self) -> Result<()> {
        _ = self.lock.map(Connection::close);
        let user = &self.leveret.login.user;
        match self.leveret.api.delete(route(&["users", user])) {
            Err(error) if Exit::of(&error) == Some(Exit::Denied) => Ok(()),
            outcome => {
                outcome.with_context(|| format!("cannot delete the temporary user {user:?}"))
            }
        }
    }
}

/// Fails while another run from the same source goes on.
pub(super) fn check_is_alone(leveret: &Broker, source_id: &str) -> Result<()> {
    let name = lock_name(&label(source_id));
    ensure!(!queue::list(leveret)?.iter().any(|it| it.is_exclusive && it.name == name), OTHER_RUN);
    Ok(())
}

fn label(source_id: &str) -> String {
    format!("{PREFIX}{source_id}-")
}

fn lock_name(label: &str) -> String {
    format!("{label}lock")
}

/// The inner error is the code with which the broker refused the login or the declaration.
fn ask(connection: Result<Connection>, declare: QueueDeclare) -> Result<Result<Connection, u16>> {
    let mut connection = match connection {
        Ok(connection) => connection,
        Err(error) => return Ok(Err(error.downcast::<Refusal>()?.code)),
    };
    connection.send(declare);
    let Err(error) = connection.expect("queue.declare-ok") else { return Ok(Ok(connection)) };
    _ = connection.close();
    Ok(Err(error.downcast::<Refusal>()?.code))
}
