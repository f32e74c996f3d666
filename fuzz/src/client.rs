//! A well-behaved client, for the parts of a target that the fuzzer does not choose.

use std::mem;

use leveret_core::client::{Client, Credentials, Heartbeats, Options};
use leveret_core::wire::*;

use crate::host::Host;
use crate::output::{self, FRAME_MAX};

const CHANNEL: u16 = 1;

/// What a client sends without waiting for answers, on one channel.
pub struct Script(Client);

/// An empty script, for a client that has logged in.
impl Default for Script {
    fn default() -> Self {
        let Self(mut client) = Self::login();
        client.handle_written(client.poll_transmit().len());
        Self(client)
    }
}

impl Script {
    /// From the protocol header to an open channel.
    pub fn login() -> Self {
        Self::login_with(Credentials::plain("guest", "guest"))
    }

    pub fn login_with(credentials: Credentials) -> Self {
        let options = Options {
            credentials,
            channel_max: 16,
            frame_max_bytes: FRAME_MAX,
            heartbeats: Heartbeats::Both { timeout_s: 60 },
            ..Options::default()
        };
        Self(Client::pipelined(options, 0)).then(ChannelOpen::default())
    }

    pub fn of<'a>(method: impl Into<Method<'a>>) -> Self {
        Self::default().then(method)
    }

    pub fn then<'a>(mut self, method: impl Into<Method<'a>>) -> Self {
        self.0.send(CHANNEL, method);
        self
    }

    pub fn publish(
        mut self,
        exchange: &str,
        key: &[u8],
        properties: Properties,
        body: &[u8],
    ) -> Self {
        let (exchange, routing_key) = (exchange.as_bytes(), key);
        let method = BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() };
        self.0.publish(CHANNEL, method, &properties.encode(), body);
        self
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.poll_transmit()
    }
}

/// What the broker sent in answer to a script.
pub struct Answer(Vec<u8>);

impl Answer {
    pub fn methods(&self) -> Vec<Method<'_>> {
        output::methods(&self.0)
    }
}

impl Host {
    pub fn log_in(&mut self) {
        self.connect();
        self.play(Script::login());
    }

    /// Sends a script, and waits until the broker has dealt with all of it.
    pub fn play(&mut self, script: Script) -> Answer {
        let (last, reply) = (AccessRequest::default(), AccessRequestOk::ID);
        self.send(script.then(last).bytes());
        self.wait_until("a client", |host| {
            let methods = output::methods(&host.received);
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
