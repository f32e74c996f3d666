//! What the tags of a user allow, and which vhosts the user may see.

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use super::{Result, denied, not_found};
use crate::access::{Grant, Right};
use crate::host::manage::{Actor, Need};
use crate::vhost::{VhostId, Vhosts};

#[derive(Debug)]
pub(super) struct Rights {
    /// `None` for the host.
    pub user: Option<String>,
    is_administrator: bool,
    is_policymaker: bool,
    is_monitor: bool,
}

impl Rights {
    pub const HOST: Self =
        Self { user: None, is_administrator: true, is_policymaker: true, is_monitor: true };

    pub fn of(actor: Actor, vhosts: &Vhosts) -> Result<Self> {
        let Actor::User(name) = actor else {
            return Ok(Self::HOST);
        };
        let tags = vhosts.settings.user(&name).map_or(&[][..], |it| &it.tags);
        let has = |tag: &str| tags.iter().any(|it| it == tag || it == "administrator");
        let (is_administrator, is_policymaker, is_monitor) =
            (has("administrator"), has("policymaker"), has("monitoring"));
        if !(is_policymaker || is_monitor || has("management")) {
            return Err(denied("Not management user"));
        }
        Ok(Self { user: Some(name), is_administrator, is_policymaker, is_monitor })
    }

    pub fn need_administrator(&self) -> Result<()> {
        if self.is_administrator { Ok(()) } else { Err(denied("Not administrator user")) }
    }

    /// For policies and parameters. An administrator needs no permissions in the vhost.
    pub fn need_policymaker(&self, vhost: &str, vhosts: &Vhosts) -> Result<()> {
        if !self.is_policymaker {
            return Err(denied("Not policymaker user"));
        }
        self.vhost(vhost, self.is_administrator, vhosts).map(drop)
    }

    pub fn is(&self, user: &str) -> bool {
        self.user.as_deref() == Some(user)
    }

    pub fn sees_connections_of(&self, user: &str) -> bool {
        self.is_monitor || self.is(user)
    }

    fn is_admitted(&self, vhost: &str, vhosts: &Vhosts) -> bool {
        self.user.as_ref().is_none_or(|user| vhosts.settings.admits(user, vhost))
    }

    pub fn sees(&self, vhost: &str, vhosts: &Vhosts) -> bool {
        self.is_monitor || self.is_admitted(vhost, vhosts)
    }

    fn vhost(&self, name: &str, is_exempt: bool, vhosts: &Vhosts) -> Result<VhostId> {
        let id = vhosts
            .find_vhost(name)
            .ok_or_else(|| not_found(format_args!("there is no vhost '{name}'")))?;
        if !is_exempt && !self.is_admitted(name, vhosts) {
            return Err(denied("User not authorised to access virtual host"));
        }
        Ok(id)
    }

    /// A vhost to look at.
    pub fn visit(&self, name: &str, vhosts: &Vhosts) -> Result<VhostId> {
        self.vhost(name, self.is_monitor, vhosts)
    }

    /// The named vhost, or all that the user may see.
    pub fn scope(&self, name: Option<&str>, vhosts: &Vhosts) -> Result<Vec<VhostId>> {
        match name {
            Some(name) => Ok([self.visit(name, vhosts)?].into()),
            None => Ok(vhosts
                .vhosts()
                .filter(|(name, _)| self.sees(name, vhosts))
                .map(|(_, id)| id)
                .collect()),
        }
    }

    /// A vhost to work in, with the same permissions as over AMQP.
    pub fn enter(&self, name: &str, vhosts: &mut Vhosts) -> Result<(VhostId, Rc<Grant>)> {
        let id = self.vhost(name, false, vhosts)?;
        let grant = match &self.user {
            Some(user) => vhosts.settings.grant(user, name),
            None => Rc::new(Grant::unlimited()),
        };
        Ok((id, grant))
    }

    pub fn authorize(&self, vhost: &str, need: &Need, vhosts: &mut Vhosts) -> Result<()> {
        let (right, is_queue, name) = match need {
            Need::Policymaker => return self.need_policymaker(vhost, vhosts),
            Need::ConfigureQueue(name) => (Right::Configure, true, name),
            Need::ReadQueue(name) => (Right::Read, true, name),
            Need::WriteQueue(name) => (Right::Write, true, name),
            Need::ConfigureExchange(name) => (Right::Configure, false, name),
            Need::WriteExchange(name) => (Right::Write, false, name),
        };
        let (_, grant) = self.enter(vhost, vhosts)?;
        Ok(if is_queue { grant.queue(right, name) } else { grant.exchange(right, name) }?)
    }
}
