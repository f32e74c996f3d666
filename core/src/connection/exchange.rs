//! Class `exchange`.

use super::channel::Call;
use super::queue::strip_line_breaks;
use crate::access::Right;
use crate::exception::{Result, raise};
use crate::routing::Rule;
use crate::vhost::{Destination, ExchangeDefinition, ExchangeId};
use crate::wire::*;

/// The default exchange takes publishes and nothing else.
pub(crate) fn not_default(name: &str) -> Result<&str> {
    if name.is_empty() {
        raise!(AccessRefused, "operation not permitted on the default exchange");
    }
    Ok(name)
}

impl Call<'_> {
    pub(super) fn find_exchange(&self, name: &str) -> Result<Option<ExchangeId>> {
        let name = strip_line_breaks(name);
        Ok(self.cx.vhosts.find_exchange(self.link.vhost, not_default(&name)?.as_bytes()))
    }

    pub(super) fn exchange_named(&self, name: &str) -> Result<ExchangeId> {
        let name = strip_line_breaks(name);
        self.cx.vhosts.exchange_named(self.link.vhost, not_default(&name)?.as_bytes())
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
        let is_topic = || self.cx.vhosts.is_topic(self.link.vhost, source.as_bytes());
        self.link.grant.binding(not_default(&source)?, to_queue, &destination, key, is_topic)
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
            self.link.grant.exchange(Right::Configure, &*definition.name)?;
            if self.find_exchange(&definition.name)?.is_none() {
                self.link.grant.new_exchange(&definition.name, declare.arguments)?;
            }
            self.cx.vhosts.declare_exchange(self.link.vhost, definition)?;
        }
        self.vouch_unless(declare.no_wait, ExchangeDeclareOk {});
        Ok(())
    }

    pub(super) fn delete_exchange(&mut self, delete: ExchangeDelete) -> Result {
        let name = strip_line_breaks(delete.exchange);
        self.link.grant.exchange(Right::Configure, not_default(&name)?)?;
        self.cx.vhosts.delete_exchange(self.link.vhost, &name, delete.if_unused)?;
        self.vouch_unless(delete.no_wait, ExchangeDeleteOk {});
        Ok(())
    }

    pub(super) fn bind_exchange(&mut self, bind: ExchangeBind) -> Result {
        self.check_binding(bind.source, false, not_default(bind.destination)?, bind.routing_key)?;
        let source = self.exchange_named(bind.source)?;
        let destination = Destination::Exchange(self.exchange_named(bind.destination)?);
        self.cx.vhosts.bind(source, destination, &Rule::new(bind.routing_key, bind.arguments))?;
        self.vouch_unless(bind.no_wait, ExchangeBindOk {});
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
            self.cx.vhosts.unbind(source, Destination::Exchange(destination), &rule);
        }
        self.vouch_unless(unbind.no_wait, ExchangeUnbindOk {});
        Ok(())
    }
}
