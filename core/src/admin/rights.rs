//! What the tags of a user allow, and which vhosts the user may see.

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use super::refusals::{Result, denied, invalid, not_found};
use crate::access::{Bearer, Grant, Principal, Right};
use crate::engine::Engine;
use crate::host::manage::{Actor, LinkUser, Need, Party, SettingKey};
use crate::ids::{QueueId, VhostId};

#[derive(Debug)]
pub(super) struct Rights {
    /// `None` for the host.
    pub user: Option<String>,
    /// With one, the token alone says what the user may do.
    pub bearer: Option<Bearer>,
    is_administrator: bool,
    is_policymaker: bool,
    is_monitor: bool,
}

impl Rights {
    pub const HOST: Self = Self {
        user: None,
        bearer: None,
        is_administrator: true,
        is_policymaker: true,
        is_monitor: true,
    };

    pub fn of(actor: Actor, engine: &Engine) -> Result<Self> {
        let (name, bearer) = match actor {
            Actor::Host => return Ok(Self::HOST),
            Actor::User(name) => (name, None),
            Actor::Bearer(token) => (token.user.clone(), Some(Bearer::new(token))),
        };
        let token_tags = bearer.as_ref().map(Bearer::tags);
        let stored_tags = || engine.settings().user(&name).map_or(&[][..], |it| &it.tags);
        let tags = token_tags.as_deref().unwrap_or_else(stored_tags);
        let has = |tag: &str| tags.iter().any(|it| it == tag || it == "administrator");
        let (is_administrator, is_policymaker, is_monitor) =
            (has("administrator"), has("policymaker"), has("monitoring"));
        if !(is_policymaker || is_monitor || has("management")) {
            return Err(denied("Not management user"));
        }
        Ok(Self { user: Some(name), bearer, is_administrator, is_policymaker, is_monitor })
    }

    pub fn party(&self) -> Party {
        Party::Operator(self.user.clone())
    }

    pub fn need_administrator(&self) -> Result<()> {
        if self.is_administrator { Ok(()) } else { Err(denied("Not administrator user")) }
    }

    /// For putting or deleting a setting.
    pub fn check_change(&self, key: &SettingKey, engine: &Engine) -> Result<()> {
        match (key, key.vhost()) {
            (
                SettingKey::Policy { is_operator: false, .. } | SettingKey::Parameter { .. },
                Some(vhost),
            ) => self.need_policymaker(vhost, engine),
            _ => self.need_administrator(),
        }
    }

    /// For policies and parameters. An administrator needs no permissions in the vhost.
    pub fn need_policymaker(&self, vhost: &str, engine: &Engine) -> Result<()> {
        if !self.is_policymaker {
            return Err(denied("Not policymaker user"));
        }
        self.vhost(vhost, self.is_administrator, engine).map(drop)
    }

    /// A stored user may have the name of a token's, so a token reaches no further than its vhosts.
    pub fn owns_connection(&self, user: &str, vhost: &str) -> bool {
        self.user.as_deref() == Some(user)
            && self.bearer.as_ref().is_none_or(|it| it.is_admitted(vhost))
    }

    pub fn sees_connection(&self, user: &str, vhost: &str) -> bool {
        self.is_monitor || self.owns_connection(user, vhost)
    }

    pub fn sees_links_of(&self, vhost: &str, engine: &Engine) -> bool {
        self.is_monitor || self.need_policymaker(vhost, engine).is_ok()
    }

    /// `None` for the host.
    pub fn link_user(&self) -> Option<LinkUser> {
        let scopes = self.bearer.as_ref().map(|it| it.token.scopes.clone());
        Some(LinkUser { name: self.user.clone()?, scopes })
    }

    pub fn sees_all_connections(&self) -> bool {
        self.is_monitor
    }

    /// Within a vhost that may be seen.
    pub fn sees_connections_of(&self, user: &str) -> bool {
        self.is_monitor || self.user.as_deref() == Some(user)
    }

    fn is_admitted(&self, vhost: &str, engine: &Engine) -> bool {
        match &self.bearer {
            Some(bearer) => bearer.is_admitted(vhost),
            None => self.user.as_ref().is_none_or(|user| engine.settings().admits(user, vhost)),
        }
    }

    pub fn sees(&self, vhost: &str, engine: &Engine) -> bool {
        self.is_monitor || self.is_admitted(vhost, engine)
    }

    fn vhost(&self, name: &str, is_exempt: bool, engine: &Engine) -> Result<VhostId> {
        let id = engine
            .topology()
            .find_vhost(name)
            .ok_or_else(|| not_found(format_args!("there is no vhost '{name}'")))?;
        if !is_exempt && !self.is_admitted(name, engine) {
            return Err(denied("User not authorised to access virtual host"));
        }
        Ok(id)
    }

    /// A vhost to look at.
    pub fn visible_vhost(&self, name: &str, engine: &Engine) -> Result<VhostId> {
        self.vhost(name, self.is_monitor, engine)
    }

    /// The named vhost, or all that the user may see.
    pub fn scope(&self, name: Option<&str>, engine: &Engine) -> Result<Vec<VhostId>> {
        match name {
            Some(name) => Ok([self.visible_vhost(name, engine)?].into()),
            None => Ok(engine
                .topology()
                .vhosts()
                .filter(|(name, _)| self.sees(name, engine))
                .map(|(_, id)| id)
                .collect()),
        }
    }

    /// A vhost to work in, with the same permissions as over AMQP.
    pub fn principal(&self, name: &str, engine: &mut Engine) -> Result<Principal> {
        let id = self.vhost(name, false, engine)?;
        let grant = match (&self.bearer, &self.user) {
            (Some(bearer), _) => Rc::new(Grant::of_bearer(bearer, name)),
            (None, Some(user)) => engine.grant(user, name),
            (None, None) => Rc::new(Grant::unlimited()),
        };
        Ok(Principal::new(id, grant, None))
    }

    /// A queue whose messages the user may read.
    pub fn readable_queue(&self, vhost: &str, name: &str, engine: &mut Engine) -> Result<QueueId> {
        let principal = self.principal(vhost, engine)?;
        principal.grant.queue(Right::Read, name)?;
        Ok(engine.topology().queue_named(&principal, name)?)
    }

    /// Where the messages wait of a delayed exchange that the user may read. Any other has no such queue.
    pub fn readable_delay_queue(
        &self,
        vhost: &str,
        exchange: &str,
        engine: &mut Engine,
    ) -> Result<Option<QueueId>> {
        let (principal, topology) = (self.principal(vhost, engine)?, engine.topology());
        principal.grant.exchange(Right::Read, exchange)?;
        let id = topology.exchange_named(principal.vhost, exchange.as_bytes())?;
        Ok(topology.exchange(id).delay_queue)
    }

    /// A queue from which the user may take messages by `what`.
    pub fn consumable_queue(
        &self,
        vhost: &str,
        name: &str,
        what: &str,
        engine: &mut Engine,
    ) -> Result<QueueId> {
        let id = self.readable_queue(vhost, name, engine)?;
        if engine.queue(id).is_stream() {
            let stream = engine.topology().queue_resource(id);
            return Err(invalid(format_args!(
                "{stream} is a stream, so {what} cannot remove its messages"
            )));
        }
        Ok(id)
    }

    pub fn authorize(&self, vhost: &str, need: &Need, engine: &mut Engine) -> Result<()> {
        let (right, is_queue, name) = match need {
            Need::Policymaker => return self.need_policymaker(vhost, engine),
            Need::ConfigureQueue(name) => (Right::Configure, true, name),
            Need::ReadQueue(name) => (Right::Read, true, name),
            Need::WriteQueue(name) => (Right::Write, true, name),
            Need::ConfigureExchange(name) => (Right::Configure, false, name),
            Need::WriteExchange(name) => (Right::Write, false, name),
        };
        let grant = self.principal(vhost, engine)?.grant;
        Ok(if is_queue { grant.queue(right, name) } else { grant.exchange(right, name) }?)
    }
}
