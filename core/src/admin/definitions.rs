//! Declaring exchanges, queues and bindings from their definitions. Each says whether it was new.
//!
//! A frame cannot carry a long name or a deep table, but a request can, so those are refused here.

use super::refusals::{Result, denied, invalid};
use crate::access::{Principal, Right};
use crate::engine::Engine;
use crate::host::manage::{BindingSpec, ExchangeSpec, QueueSpec};
use crate::ids::{Destination, ExchangeId, QueueId};
use crate::routing::Rule;
use crate::topology::{ExchangeDefinition, QueueDefinition, Topology, not_default};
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
    engine: &mut Engine,
    principal: &Principal,
    spec: &ExchangeSpec,
) -> Result<bool> {
    let ExchangeSpec { name, kind, durable, auto_delete, internal, arguments, .. } = spec.clone();
    principal.grant.exchange(Right::Configure, not_default(&name)?)?;
    check_name(&name)?;
    check_table(&arguments)?;
    let (name, kind) = (name.into(), kind.into());
    let definition = ExchangeDefinition { name, kind, durable, auto_delete, internal, arguments };
    Ok(engine.edit().declare_exchange(principal, definition)?)
}

pub(super) fn put_queue(
    engine: &mut Engine,
    principal: &Principal,
    spec: &QueueSpec,
) -> Result<bool> {
    let is_new = engine.topology().find_any_queue(principal.vhost, &spec.name).is_none();
    let id = declare_queue(engine, principal, spec)?;
    engine.renew_lease(id);
    Ok(is_new)
}

/// As [`put_queue`], and leaves it to the caller to renew the lease.
pub(super) fn declare_queue(
    engine: &mut Engine,
    principal: &Principal,
    spec: &QueueSpec,
) -> Result<QueueId> {
    let QueueSpec { name, durable, auto_delete, arguments, .. } = spec.clone();
    principal.grant.queue(Right::Configure, &name)?;
    check_name(&name)?;
    check_table(&arguments)?;
    if name.starts_with("amq.") {
        return Err(denied(format_args!("queue name '{name}' contains reserved prefix 'amq.*'")));
    }
    let definition =
        QueueDefinition { name: name.into(), durable, auto_delete, owner: None, arguments };
    Ok(engine.edit().declare_queue(principal, definition)?)
}

fn resolve(
    topology: &Topology,
    principal: &Principal,
    spec: &BindingSpec,
) -> Result<(ExchangeId, Destination, Rule)> {
    let BindingSpec { source, destination, to_queue, routing_key, arguments, .. } = spec;
    let is_topic = || topology.is_topic(principal.vhost, source.as_bytes());
    principal.grant.binding(not_default(source)?, *to_queue, destination, routing_key, is_topic)?;
    check_short("a routing key", routing_key)?;
    let exchange = |name: &str| topology.exchange_named(principal.vhost, name.as_bytes());
    let source = exchange(source)?;
    let destination = match to_queue {
        true => Destination::Queue(topology.queue_named(principal, destination)?),
        false => Destination::Exchange(exchange(not_default(destination)?)?),
    };
    Ok((source, destination, Rule::new(routing_key, check_table(arguments)?)))
}

pub(super) fn bind(engine: &mut Engine, principal: &Principal, spec: &BindingSpec) -> Result<bool> {
    let (source, destination, rule) = resolve(engine.topology(), principal, spec)?;
    Ok(engine.edit().bind(source, destination, &rule)?)
}

pub(super) fn unbind(engine: &mut Engine, principal: &Principal, spec: &BindingSpec) -> Result<()> {
    let (source, destination, rule) = resolve(engine.topology(), principal, spec)?;
    engine.edit().unbind(source, destination, &rule);
    Ok(())
}
