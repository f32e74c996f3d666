//! What a virtual client needs to send a frame: its channel, its output and the names it has
//! learnt.

use leveret_core::wire::*;

use crate::scenario::op::{LAST_GENERATED, LAST_REPLY_TO};

/// Names that all clients share.
#[derive(Debug, Default)]
pub(crate) struct Names {
    /// The last server-named queue that a client has been told of.
    generated: Option<String>,
    reply_to: Option<String>,
    headers: OwnedTable,
    published: u64,
}

impl Names {
    pub fn resolve<'a>(&'a self, name: &'a str) -> &'a str {
        match name {
            LAST_GENERATED => self.generated.as_deref().unwrap_or(name),
            LAST_REPLY_TO => self.reply_to.as_deref().unwrap_or(name),
            _ => name,
        }
    }

    /// Notes the content header of a message that a client has received.
    pub fn learn_header(&mut self, header: &[u8]) {
        let header = ContentHeader::decode(header);
        let Ok(properties) = header.and_then(|it| Properties::decode(it.properties)) else {
            return;
        };
        self.headers = properties.headers.unwrap_or_default().to_owned();
        if let Some(address) = properties.reply_to {
            self.reply_to = Some(String::from_utf8_lossy(address).into());
        }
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
