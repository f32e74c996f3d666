//! A light client with a queue and a vhost of its own, which no other workload may hold up.
//!
//! It sends itself one persistent message at a time, and waits for the confirm and the delivery.

use leveret_core::ConnectionId;
use leveret_core::client::{Client, Event, Options};
use leveret_core::wire::*;

use super::bounds::LIGHT_CLIENT_MS;
use super::host::Host;
use crate::violation::{Verdict, broken};

const CHANNEL: u16 = 1;
const QUEUE: &str = "light";
const INTERVAL_MS: u64 = 100;

pub(super) struct LightClient {
    pub connection: ConnectionId,
    client: Client,
    /// When the last message was sent, which is also its body.
    sent_ms: u64,
    awaits_confirm: bool,
    awaits_delivery: bool,
}

impl LightClient {
    pub fn connect(host: &mut Host) -> Verdict<Self> {
        let mut client = Client::pipelined(Options::default(), host.now_ms);
        client.send(CHANNEL, ChannelOpen::default());
        client.send(CHANNEL, ConfirmSelect::default());
        client.send(CHANNEL, QueueDeclare { queue: QUEUE, durable: true, ..Default::default() });
        client.send(CHANNEL, BasicConsume { queue: QUEUE, ..Default::default() });
        let connection = host.open()?;
        let mut light =
            Self { connection, client, sent_ms: 0, awaits_confirm: false, awaits_delivery: false };
        light.publish(host.now_ms);
        Ok(light)
    }

    fn publish(&mut self, now_ms: u64) {
        let method = BasicPublish { routing_key: QUEUE.as_bytes(), ..Default::default() };
        let properties =
            Properties { delivery_mode: Some(Properties::PERSISTENT), ..Default::default() };
        self.client.publish(CHANNEL, method, &properties.encode(), &now_ms.to_be_bytes());
        (self.sent_ms, self.awaits_confirm, self.awaits_delivery) = (now_ms, true, true);
    }

    pub fn take_turn(&mut self, host: &mut Host) -> Verdict {
        if !self.awaits_confirm && !self.awaits_delivery {
            if host.now_ms < self.sent_ms + INTERVAL_MS {
                return self.exchange(host);
            }
            self.publish(host.now_ms);
        }
        self.exchange(host)?;
        let waited_ms = host.now_ms - self.sent_ms;
        let longest_ms = &mut host.process.figures.longest_light_wait_ms;
        *longest_ms = waited_ms.max(*longest_ms);
        if waited_ms > LIGHT_CLIENT_MS {
            let what = if self.awaits_confirm { "confirm" } else { "delivery" };
            let blocked = self.client.blocked().map(|it| format!(", and is blocked: {it}"));
            broken!(
                "liveness",
                "A light client on its own queue is served throughout",
                "it has had no {what} for {waited_ms} ms{}",
                blocked.unwrap_or_default()
            );
        }
        Ok(())
    }

    fn exchange(&mut self, host: &mut Host) -> Verdict {
        host.read_from(self.connection, &mut self.client)?;
        host.write_to(self.connection, &mut self.client, usize::MAX)?;
        loop {
            match self.client.poll_event() {
                Err(error) => {
                    broken!("protocol", "Output is well formed", "a client found: {error}")
                }
                Ok(None) => return Ok(()),
                Ok(Some(Event::Method { method: Method::BasicAck(_), .. })) => {
                    self.awaits_confirm = false
                }
                Ok(Some(Event::Message(message))) => {
                    self.awaits_delivery &= message.body != self.sent_ms.to_be_bytes();
                    if let Method::BasicDeliver(BasicDeliver { delivery_tag, .. }) = message.method
                    {
                        self.client.send(CHANNEL, BasicAck { delivery_tag, multiple: false });
                    }
                }
                Ok(Some(_)) => {}
            }
        }
    }
}
