//! What a virtual client needs to send a frame: its channel, its output and the names it has
//! learnt.

use std::collections::BTreeMap;

use leveret_core::Chooser;
use leveret_core::wire::*;

use crate::recording::{Choice, Conn};
use crate::scenario::Op;
use crate::scenario::op::{ALIAS_SIGN, LAST_GENERATED, LAST_REPLY_TO};

/// Names that all clients share.
#[derive(Debug, Default)]
pub(crate) struct Names {
    /// The last server-named queue that a client has been told of.
    generated: Option<String>,
    reply_to: Option<String>,
    headers: OwnedTable,
    published: u64,
    aliases: BTreeMap<String, String>,
    /// The aliases of what the broker is yet to name, by the end of the frame that asks for it.
    awaited: BTreeMap<(Conn, usize), Vec<(Chooser, String)>>,
}

impl Names {
    pub fn resolve<'a>(&'a self, name: &'a str) -> &'a str {
        match name {
            LAST_GENERATED => self.generated.as_deref().unwrap_or(name),
            LAST_REPLY_TO => self.reply_to.as_deref().unwrap_or(name),
            _ => self.resolve_alias(name),
        }
    }

    pub fn resolve_alias<'a>(&'a self, name: &'a str) -> &'a str {
        let literal = name.strip_prefix(ALIAS_SIGN).filter(|it| it.starts_with(ALIAS_SIGN));
        literal.or(self.aliases.get(name).map(String::as_str)).unwrap_or(name)
    }

    /// Notes the aliases of a step whose frame ends at `end`.
    pub fn await_names(&mut self, op: &Op, end: (Conn, usize)) {
        let aliases = match op {
            Op::DeclareQueue(it) => &[(Chooser::QueueName, &it.alias)][..],
            Op::Consume(it) => {
                &[(Chooser::ConsumerTag, &it.alias), (Chooser::ReplyAddress, &it.reply_alias)]
            }
            _ => return,
        };
        for (chooser, alias) in aliases {
            if let Some(alias) = alias {
                self.awaited.entry(end).or_default().push((chooser.clone(), alias.clone()));
            }
        }
    }

    /// The broker has made up a name for the frame that ends at `end`.
    pub fn learn_choice(&mut self, choice: &Choice, end: (Conn, usize)) {
        let awaited = self.awaited.get(&end).into_iter().flatten();
        for (_, alias) in awaited.filter(|it| it.0 == choice.chooser) {
            self.aliases.insert(alias.clone(), choice.name.clone());
        }
    }

    /// Notes the content header of a message that a client has received. Returns its `message-id`.
    pub fn learn_header<'a>(&mut self, header: &'a [u8]) -> Option<&'a [u8]> {
        let properties = Properties::decode(ContentHeader::decode(header).ok()?.properties).ok()?;
        self.headers = properties.headers.unwrap_or_default().to_owned();
        if let Some(address) = properties.reply_to {
            self.reply_to = Some(String::from_utf8_lossy(address).into());
        }
        properties.message_id
    }

    /// `own` headers, and the other ones of the last message received.
    pub fn with_last_headers(&self, mut own: OwnedTable) -> OwnedTable {
        for (key, value) in self.headers.view().iter() {
            if own.view().get(key).is_none() {
                own.push(key, value);
            }
        }
        own
    }

    pub(super) fn learn(&mut self, method: Method<'_>) {
        if let Method::QueueDeclareOk(QueueDeclareOk { queue, .. }) = method
            && queue.starts_with("amq.gen-")
        {
            self.generated = Some(queue.into());
        }
    }

    pub fn next_message(&mut self) -> u64 {
        self.published += 1;
        self.published
    }
}

pub(crate) struct Context<'a> {
    pub number: u16,
    pub names: &'a mut Names,
    pub out: &'a mut Vec<u8>,
}

impl Context<'_> {
    pub fn send<'m>(&mut self, method: impl Into<Method<'m>>) {
        method.into().write(self.out, self.number);
    }
}
