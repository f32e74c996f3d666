//! How messages find their queues: an exchange's bindings, and the addresses that match them.
//!
//! Key `k` matches binding `k % bindings` and no other, and binding `b` leads to queue
//! `b % queues`. So each message has one right queue, or with a fanout, all of them.

use leveret_core::wire::{OwnedTable, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Exchange {
    Direct,
    Fanout,
    Topic,
    Headers,
}

/// What a binding asks for, or a message offers.
#[derive(Default)]
pub(super) struct Address {
    pub key: String,
    pub table: Option<OwnedTable>,
}

impl Exchange {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
        }
    }

    pub fn binding(self, number: u32) -> Address {
        match (self, number % 3) {
            (Self::Topic, 0) => Address::key(format!("site.{number}.#")),
            (Self::Topic, 1) => Address::key(format!("*.{number}.item.*")),
            (Self::Topic, _) => Address::key(format!("#.{number}.*.*")),
            _ => self.address(number, number),
        }
    }

    pub fn address(self, binding: u32, key: u32) -> Address {
        match self {
            Self::Direct => Address::key(format!("site.{binding}")),
            Self::Fanout => Address::default(),
            Self::Topic => Address::key(format!("site.{binding}.item.{key}")),
            Self::Headers => Address {
                key: String::new(),
                table: Some(OwnedTable::new().with("site", Value::text(&binding.to_string()))),
            },
        }
    }
}

impl Address {
    pub fn key(key: String) -> Self {
        Self { key, table: None }
    }
}
