//! A well-behaved client, for the parts of a target that the fuzzer does not choose.

use std::mem;

use leveret_core::wire::*;

use crate::host::Host;
use crate::legality;

pub const CHANNEL: u16 = 1;
pub const FRAME_MAX: u32 = 4096;

/// Bytes for the broker. Methods go on [`CHANNEL`], except those of class `connection`.
#[derive(Clone, Default)]
pub struct Script(pub Vec<u8>);

impl Script {
    /// From the protocol header to an open channel.
    pub fn login() -> Self {
        Self::login_with("PLAIN", b"\0guest\0guest")
    }

    pub fn login_with(mechanism: &str, response: &[u8]) -> Self {
        let capabilities: OwnedTable =
            ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"]
                .map(|name| (name, Value::Bool(true)))
                .into_iter()
                .collect();
        let properties = OwnedTable::new().with("capabilities", Value::Table(capabilities.view()));
        let (client_properties, response) = (properties.view(), LongBytes(response));
        Self(PROTOCOL_HEADER.to_vec())
            .then(ConnectionStartOk { client_properties, mechanism, response, locale: "en_US" })
            .then(ConnectionTuneOk { channel_max: 16, frame_max: FRAME_MAX, heartbeat: 60 })
            .then(ConnectionOpen { vhost: "/", ..Default::default() })
            .then(ChannelOpen::default())
    }

    pub fn of<'a>(method: impl Into<Method<'a>>) -> Self {
        Self::default().then(method)
    }

    pub fn then<'a>(mut self, method: impl Into<Method<'a>>) -> Self {
        let method = method.into();
        method.write(&mut self.0, if legality::is_of_connection(method) { 0 } else { CHANNEL });
        self
    }

    pub fn publish(self, exchange: &str, key: &[u8], properties: Properties, body: &[u8]) -> Self {
        let (exchange, routing_key) = (exchange.as_bytes(), key);
        let mut script = self.then(BasicPublish {
            exchange,
            routing_key,
            mandatory: true,
            ..Default::default()
        });
        write_content(&mut script.0, CHANNEL, &properties.encode(), body, FRAME_MAX as usize);
        script
    }
}

/// What the broker sent in answer to a script.
pub struct Answer(Vec<u8>);

impl Answer {
    pub fn methods(&self) -> Vec<Method<'_>> {
        legality::methods(&self.0)
    }
}

impl Host {
    pub fn log_in(&mut self) {
        self.connect();
        self.play(Script::login());
    }

    /// Sends a script, and waits until the broker has dealt with all of it.
    pub fn play(&mut self, script: Script) -> Answer {
        let (fence, reply) = (AccessRequest::default(), AccessRequestOk::ID);
        self.send(&script.then(fence).0);
        self.wait_until("a client", |host| {
            let methods = legality::methods(&host.received);
            let closed = methods.iter().any(|it| matches!(it, Method::ChannelClose(_)));
            assert!(host.is_connected && !closed, "a client was refused: {:?}", host.events);
            methods.iter().any(|method| method.id() == reply)
        });
        self.wait(0);
        self.take_answer()
    }

    pub fn take_answer(&mut self) -> Answer {
        Answer(mem::take(&mut self.received))
    }

    /// Deletes those of `queues` that exist.
    pub fn delete_queues<'a>(&mut self, queues: impl IntoIterator<Item = &'a str>) {
        let delete = |queue| QueueDelete { queue, ..Default::default() };
        self.play(queues.into_iter().map(delete).fold(Script::default(), Script::then));
    }
}
