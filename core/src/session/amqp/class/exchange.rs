//! Class `exchange`.

use super::{ChannelContext, strip_line_breaks};
use crate::exception::Result;
use crate::ids::{Destination, ExchangeId};
use crate::routing::Rule;
use crate::topology::{ExchangeDefinition, not_default};
use crate::wire::*;

impl ChannelContext<'_> {
    pub(super) fn find_exchange(&self, name: &str) -> Result<Option<ExchangeId>> {
        let name = strip_line_breaks(name);
        Ok(self
            .cx
            .engine
            .topology()
            .find_exchange(self.state.principal.vhost, not_default(&name)?.as_bytes()))
    }

    pub(super) fn exchange_named(&self, name: &str) -> Result<ExchangeId> {
        let name = strip_line_breaks(name);
        self.cx
            .engine
            .topology()
            .exchange_named(self.state.principal.vhost, not_default(&name)?.as_bytes())
    }

    /// Whether the user may make or remove a binding.
    pub(super) fn check_binding(
        &self,
        source: &str,
        to_queue: bool,
        destination: &str,
        key: &[u8],
    ) -> Result {
        let (source, destination) = (strip_line_breaks(source), strip_line_breaks(destination));
        let is_topic =
            || self.cx.engine.topology().is_topic(self.state.principal.vhost, source.as_bytes());
        self.state.principal.grant.binding(
            not_default(&source)?,
            to_queue,
            &destination,
            key,
            is_topic,
        )
    }

    pub(super) fn declare_exchange(&mut self, declare: ExchangeDeclare) -> Result {
        if declare.passive {
            self.exchange_named(declare.exchange)?;
        } else {
            let definition = ExchangeDefinition {
                name: not_default(&strip_line_breaks(declare.exchange))?.into(),
                kind: declare.kind.into(),
                durable: declare.durable,
                auto_delete: declare.auto_delete,
                internal: declare.internal,
                arguments: declare.arguments.to_owned(),
            };
            self.cx.engine.edit().declare_exchange(&self.state.principal, definition)?;
        }
        self.reply_about_topology(declare.no_wait, ExchangeDeclareOk {});
        Ok(())
    }

    pub(super) fn delete_exchange(&mut self, delete: ExchangeDelete) -> Result {
        let name = strip_line_breaks(delete.exchange);
        self.cx.engine.edit().delete_exchange(&self.state.principal, &name, delete.if_unused)?;
        self.reply_about_topology(delete.no_wait, ExchangeDeleteOk {});
        Ok(())
    }

    pub(super) fn bind_exchange(&mut self, bind: ExchangeBind) -> Result {
        self.check_binding(bind.source, false, not_default(bind.destination)?, bind.routing_key)?;
        let source = self.exchange_named(bind.source)?;
        let destination = Destination::Exchange(self.exchange_named(bind.destination)?);
        self.cx.engine.edit().bind(
            source,
            destination,
            &Rule::new(bind.routing_key, bind.arguments),
        )?;
        self.reply_about_topology(bind.no_wait, ExchangeBindOk {});
        Ok(())
    }

    pub(super) fn unbind_exchange(&mut self, unbind: ExchangeUnbind) -> Result {
        self.check_binding(
            unbind.source,
            false,
            not_default(unbind.destination)?,
            unbind.routing_key,
        )?;
        let ends = (self.find_exchange(unbind.source)?, self.find_exchange(unbind.destination)?);
        if let (Some(source), Some(destination)) = ends {
            let rule = Rule::new(unbind.routing_key, unbind.arguments);
            self.cx.engine.edit().unbind(source, Destination::Exchange(destination), &rule);
        }
        self.reply_about_topology(unbind.no_wait, ExchangeUnbindOk {});
        Ok(())
    }
}
