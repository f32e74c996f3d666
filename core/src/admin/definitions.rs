//! Declaring exchanges, queues and bindings from their definitions. Each says whether it was new.
//!
//! A frame cannot carry a long name or a deep table, but a request can, so those are refused here.

use super::{Result, denied, invalid};
use crate::access::{Grant, Right};
use crate::connection::not_default;
use crate::host::manage::{BindingSpec, ExchangeSpec, QueueSpec};
use crate::queue::QueueDefinition;
use crate::routing::Rule;
use crate::vhost::{Destination, ExchangeDefinition, ExchangeId, VhostId, Vhosts};
use crate::wire::{OwnedTable, Table};

const MAX_TABLE_BYTES: usize = 128 * 1024;

pub(super) fn check_short(what: &str, text: &[u8]) -> Result<()> {
    if text.len() > u8::MAX.into() {
        return Err(invalid(format_args!("{what} may have at most 255 bytes, not {}", text.len())));
    }
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.contains(['\r', '\n']) {
        return Err(invalid("a name may not be empty or hold a line break"));
    }
    check_short("a name", name.as_bytes())
}

pub(super) fn check_table(table: &OwnedTable) -> Result<Table<'_>> {
    let bytes = table.view().as_bytes();
    if bytes.len() > MAX_TABLE_BYTES {
        return Err(invalid(format_args!("a table may take at most {MAX_TABLE_BYTES} bytes")));
    }
    Table::parse(bytes).map_err(invalid)
}

pub(super) fn put_exchange(
    vhosts: &mut Vhosts,
    vhost: VhostId,
    grant: &Grant,
    spec: &ExchangeSpec,
) -> Result<bool> {
    let ExchangeSpec { name, kind, durable, auto_delete, internal, arguments, .. } = spec.clone();
    grant.exchange(Right::Configure, not_default(&name)?)?;
    check_name(&name)?;
    check_table(&arguments)?;
    let is_new = vhosts.find_exchange(vhost, name.as_bytes()).is_none();
    if is_new {
        grant.new_exchange(&name, arguments.view())?;
    }
    vhosts.declare_exchange(
        vhost,
        ExchangeDefinition {
            name: name.into(),
            kind: kind.into(),
            durable,
            auto_delete,
            internal,
            arguments,
        },
    )?;
    Ok(is_new)
}

pub(super) fn put_queue(
    vhosts: &mut Vhosts,
    vhost: VhostId,
    grant: &Grant,
    spec: &QueueSpec,
) -> Result<bool> {
    let QueueSpec { name, durable, auto_delete, arguments, .. } = spec.clone();
    grant.queue(Right::Configure, &name)?;
    check_name(&name)?;
    check_table(&arguments)?;
    if name.starts_with("amq.") {
        return Err(denied(format_args!("queue name '{name}' contains reserved prefix 'amq.*'")));
    }
    let is_new = vhosts.peek_queue(vhost, &name).is_none();
    if is_new {
        grant.new_queue(&name, arguments.view())?;
    }
    let id = vhosts.declare_queue(
        vhost,
        QueueDefinition { name: name.into(), durable, auto_delete, owner: None, arguments },
    )?;
    vhosts.renew_lease(id);
    Ok(is_new)
}

fn resolve(
    vhosts: &Vhosts,
    vhost: VhostId,
    grant: &Grant,
    spec: &BindingSpec,
) -> Result<(ExchangeId, Destination, Rule)> {
    let BindingSpec { source, destination, to_queue, routing_key, arguments, .. } = spec;
    grant.binding(not_default(source)?, *to_queue, destination, routing_key, || {
        vhosts.is_topic(vhost, source.as_bytes())
    })?;
    check_short("a routing key", routing_key)?;
    let source = vhosts.exchange_named(vhost, source.as_bytes())?;
    let destination = match to_queue {
        true => Destination::Queue(vhosts.queue_named(vhost, destination, None)?),
        false => Destination::Exchange(
            vhosts.exchange_named(vhost, not_default(destination)?.as_bytes())?,
        ),
    };
    Ok((source, destination, Rule::new(routing_key, check_table(arguments)?)))
}

pub(super) fn bind(
    vhosts: &mut Vhosts,
    vhost: VhostId,
    grant: &Grant,
    spec: &BindingSpec,
) -> Result<bool> {
    let (source, destination, rule) = resolve(vhosts, vhost, grant, spec)?;
    Ok(vhosts.bind(source, destination, &rule)?)
}

pub(super) fn unbind(
    vhosts: &mut Vhosts,
    vhost: VhostId,
    grant: &Grant,
    spec: &BindingSpec,
) -> Result<()> {
    let (source, destination, rule) = resolve(vhosts, vhost, grant, spec)?;
    vhosts.unbind(source, destination, &rule);
    Ok(())
}
