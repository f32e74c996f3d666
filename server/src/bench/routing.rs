//! How messages find their queues: an exchange's bindings, and the addresses that match them.
//!
//! Key `k` matches binding `k % bindings` and no other, and binding `b` leads to queue
//! `b % queues`. So each message has one right queue, or with a fanout, all of them.

use leveret_core::wire::{OwnedTable, Value};

use super::args::Args;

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

    fn address(self, binding: u32, key: u32) -> Address {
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
    fn key(key: String) -> Self {
        Self { key, table: None }
    }
}

/// The addresses that lead to `queue`, which is called `name`.
pub(super) fn addresses(args: &Args, queue: u32, name: &str) -> Vec<Address> {
    let exchange = match args.exchange {
        None => return vec![Address::key(name.to_owned())],
        Some(Exchange::Fanout) => return vec![Address::default()],
        Some(exchange) => exchange,
    };
    let (bindings, keys) = (args.bindings(), args.keys());
    let of_queue = || (queue..bindings).step_by(args.queues as usize);
    (0..keys)
        .step_by(bindings as usize)
        .flat_map(|first| of_queue().map(move |binding| (binding, first + binding)))
        .filter(|&(_, key)| key < keys)
        .map(|(binding, key)| exchange.address(binding, key))
        .collect()
}
