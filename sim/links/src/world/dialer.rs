//! The host's part in a link: it reads the URI, unseals the password and connects.

use leveret_core::client::{Credentials, greeting};
use leveret_core::wire::OwnedTable;
use leveret_core::{ConnectionId, Input, RequestId, Secret};

use super::context::Context;
use super::network::Owner;
use crate::definitions::{PASSWORD, SEAL, SILENT_HOST};
use crate::flow::Port;
use crate::marks::Mark;
use crate::scenario::site::Node;
use crate::scenario::step::DialFault;

const SLOW_MS: u64 = 1_500;
/// Longer than a broker waits for an answer.
const LATE_MS: u64 = 61_000;
const RETRY_MS: u64 = 500;
const TIMEOUT_MS: u64 = 5_000;

/// The parts of a URI that `definitions` has written.
pub(super) struct Uri<'a> {
    user: &'a str,
    password: &'a str,
    host: &'a str,
    /// `None` without a host.
    pub port: Option<Port>,
}

impl<'a> Uri<'a> {
    pub fn of(uri: &'a Secret) -> Self {
        let parse = || {
            let text = str::from_utf8(uri.expose()).ok()?.strip_prefix("amqp://")?;
            let (login, address) = text.split_once('/')?.0.split_once('@')?;
            let (user, sealed) = login.split_once(':')?;
            let (host, port) = address.split_once(':').unwrap_or_default();
            let port = port.parse().ok().map(Port::of_number);
            Some(Self { user, password: sealed.strip_prefix(SEAL)?, host, port })
        };
        parse().expect("the broker hands back the URI that it was given")
    }

    pub fn has_right_password(&self) -> bool {
        self.password == PASSWORD
    }
}

/// An attempt to connect.
pub(super) struct Dial {
    id: RequestId,
    /// `None` if nobody is there.
    to: Option<Node>,
    port: Option<Port>,
    greeting: Vec<u8>,
    until_ms: u64,
}

pub(super) enum Progress {
    Answered(Input<'static>),
    /// Look again after so long.
    Waiting(u64),
}

impl Dial {
    /// Also returns how long it takes. `None` if the host never answers.
    pub fn begin(
        (id, uri, properties): (RequestId, &Uri, &OwnedTable),
        fault: Option<DialFault>,
        cx: &mut Context,
    ) -> Option<(Self, u64)> {
        let after_ms = match fault {
            Some(DialFault::Never) => return None,
            Some(DialFault::Late) => LATE_MS,
            Some(DialFault::Slow) => SLOW_MS,
            _ if uri.host == SILENT_HOST => SLOW_MS,
            _ => cx.dice.below(2 * cx.settings.network_ms + 1).into(),
        };
        if after_ms == LATE_MS {
            cx.mark(Mark::DialLate);
        }
        let dial = Self {
            id,
            to: Node::named(uri.host).filter(|_| fault != Some(DialFault::Fail)),
            port: uri.port,
            greeting: greeting(properties.view(), &Credentials::plain(uri.user, uri.password)),
            until_ms: cx.now_ms() + after_ms + TIMEOUT_MS,
        };
        Some((dial, after_ms))
    }

    pub fn advance(&mut self, from: Node, cx: &mut Context) -> Progress {
        let (network, now_ms) = (&mut cx.network, cx.scheduler.now_ms);
        let is_unreachable = self.to.is_some_and(|to| {
            network.hosts[to.index()].is_off
                || network.is_cut(from, to, now_ms)
                || network.is_cut(to, from, now_ms)
        });
        let cause = match self.to {
            _ if is_unreachable && now_ms < self.until_ms => return Progress::Waiting(RETRY_MS),
            _ if is_unreachable => "timed out",
            Some(to) if network.hosts[to.index()].is_listening => {
                let end = network.connect(Owner::Broker(from), to, self.port, &mut cx.scheduler);
                network.send(end, std::mem::take(&mut self.greeting), &mut cx.scheduler);
                cx.mark(Mark::Connected);
                let connection = ConnectionId(end as u64);
                return Progress::Answered(Input::Connected { id: self.id, connection });
            }
            _ => "connection refused",
        };
        cx.mark(Mark::DialFailed);
        Progress::Answered(Input::ConnectFailed { id: self.id, cause })
    }
}
