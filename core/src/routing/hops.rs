//! Where federation stops a message, by the record of its hops.

use alloc::boxed::Box;

use crate::arguments::Arguments;
use crate::exception::Result;
use crate::wire::{Array, OwnedTable, Table, Value};

/// The type of the exchange through which a link takes messages from an upstream: a fanout that keeps
/// back those which the link would drop.
pub(crate) const UPSTREAM_TYPE: &str = "x-federation-upstream";
/// The header with a table for each hop, the latest first.
pub(crate) const RECEIVED_FROM: &str = "x-received-from";

const MAX_HOPS: &str = "x-max-hops";
const DOWNSTREAM_NAME: &str = "x-downstream-name";
const DOWNSTREAM_VHOST: &str = "x-downstream-vhost";

#[derive(Debug, PartialEq)]
pub(crate) struct HopLimit {
    pub max_hops: u64,
    /// Where the next hop leads.
    pub broker: Box<[u8]>,
    pub vhost: Box<[u8]>,
}

impl HopLimit {
    pub fn parse(arguments: Arguments) -> Result<Self> {
        let missing = || arguments.invalid(MAX_HOPS, "this type of exchange needs it");
        Ok(Self {
            max_hops: arguments.count(MAX_HOPS, 0)?.ok_or_else(missing)?,
            broker: arguments.short_string(DOWNSTREAM_NAME)?.unwrap_or_default().into(),
            vhost: arguments.short_string(DOWNSTREAM_VHOST)?.unwrap_or_default().into(),
        })
    }

    pub fn to_arguments(&self) -> OwnedTable {
        OwnedTable::new()
            .with(MAX_HOPS, Value::I64(self.max_hops.cast_signed()))
            .with(DOWNSTREAM_NAME, Value::String(&self.broker))
            .with(DOWNSTREAM_VHOST, Value::String(&self.vhost))
    }

    /// Whether a message with these headers may make the hop.
    pub fn allows(&self, headers: Table) -> bool {
        let Some(Value::Array(hops)) = headers.get(RECEIVED_FROM) else { return true };
        (hops.iter().count() as u64) < self.max_hops
            && !has_visited(hops, &self.broker, &self.vhost)
    }
}

/// For the hops of a message or of a binding.
pub(crate) fn has_visited(hops: Array, broker: &[u8], vhost: &[u8]) -> bool {
    hops.iter().any(|hop| {
        matches!(hop, Value::Table(it) if it.get("cluster-name") == Some(Value::String(broker))
            && it.get("vhost") == Some(Value::String(vhost)))
    })
}
