//! A link's AMQP connection, to another broker or to a session of this one: its set-up, its timers and
//! its end.

use alloc::format;
use alloc::rc::Rc;
use alloc::string::{String, ToString};

use super::address::Address;
use super::context::LinkContext;
use super::dialer::{self, Access};
use super::plan::Plan;
use super::script::{CHANNEL, Script};
use super::sockets::is_local;
use crate::client::{Client, Event};
use crate::host::ConnectionId;
use crate::session::local;
use crate::wire::{ChannelClose, ConnectionClose, Method};

/// For the handshake, and for each step of a script.
const REPLY_TIMEOUT_MS: u64 = 60_000;
/// How much of a local session's output is taken at a time.
const MAX_LOCAL_READ_BYTES: usize = 64 << 10;

const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
/// The codes with which brokers refuse a type of exchange.
const UNSUPPORTED: [u16; 2] = [406, 503];

#[derive(Debug)]
enum Stage {
    Handshake,
    AwaitingScript,
    SettingUp(Script),
    Ready,
    Closing,
}

/// Who reads a connection.
pub(super) trait Reader {
    fn has_room(&self) -> bool;
    /// The replies to a script come here too.
    fn take(&mut self, event: Event) -> Result<(), String>;
}

#[derive(Debug)]
pub(super) struct Connection {
    pub id: ConnectionId,
    stage: Stage,
    deadline_ms: u64,
    /// What the broker at the other end calls itself.
    pub peer_name: Rc<str>,
    /// The broker has refused an optional step.
    pub lacks_option: bool,
    logs_in_as_guest: bool,
}

impl Connection {
    pub fn new(access: Access, address: &Address, plan: &Plan, lx: &mut LinkContext) -> Self {
        let id = match access {
            Access::Remote(id) => id,
            Access::Local(user) => {
                let id = local::open(lx.sessions, &user, lx.cx);
                let client =
                    Client::new(dialer::options(address, plan, &lx.cx.config), lx.now_ms());
                lx.sockets.add(id, lx.id, client);
                id
            }
        };
        Self {
            id,
            stage: Stage::Handshake,
            deadline_ms: lx.now_ms() + REPLY_TIMEOUT_MS,
            peer_name: "".into(),
            lacks_option: false,
            logs_in_as_guest: !address.is_local
                && address.user.as_deref().is_none_or(|it| it == "guest"),
        }
    }

    pub fn is_local(&self) -> bool {
        is_local(self.id)
    }

    pub fn wants_script(&self) -> bool {
        matches!(self.stage, Stage::AwaitingScript)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.stage, Stage::Ready)
    }

    pub fn client<'a>(&self, lx: &'a mut LinkContext) -> &'a mut Client {
        &mut lx.sockets[self.id].client
    }

    pub fn send<'a>(&self, method: impl Into<Method<'a>>, lx: &mut LinkContext) {
        self.client(lx).send(CHANNEL, method);
    }

    /// Whether it is worth sending more.
    pub fn has_room(&self, lx: &LinkContext) -> bool {
        lx.sockets[self.id].client.poll_transmit().len() <= lx.share_bytes
    }

    pub fn run(&mut self, script: Script, lx: &mut LinkContext) {
        self.stage = Stage::SettingUp(script);
        self.begin_step(lx);
    }

    fn begin_step(&mut self, lx: &mut LinkContext) {
        let Stage::SettingUp(script) = &self.stage else { return };
        self.deadline_ms = lx.now_ms() + REPLY_TIMEOUT_MS;
        match script.current() {
            Some(step) => lx.sockets[self.id].client.send_frames(&step.frames),
            None => self.stage = Stage::Ready,
        }
    }

    /// Gives `reader` what has arrived, as far as it has room. After an error, call [`abort`](Self::abort).
    pub fn read(&mut self, reader: &mut impl Reader, lx: &mut LinkContext) -> Result<(), String> {
        while reader.has_room() {
            let Some(event) =
                lx.sockets[self.id].client.poll_event().map_err(|it| it.to_string())?
            else {
                match self.is_local() && self.refill(lx) {
                    true => continue,
                    false => break,
                }
            };
            let has_step_ended = match event {
                Event::Method { method, .. } => self.handle_method(method)?,
                _ => false,
            };
            reader.take(event)?;
            if has_step_ended {
                self.begin_step(lx);
            }
        }
        let (now_ms, socket) = (lx.now_ms(), &mut lx.sockets[self.id]);
        socket.is_stalled = !reader.has_room();
        if socket.is_lost || (self.is_local() && !local::exists(lx.sessions, self.id)) {
            return Err("the connection was lost".into());
        } else if socket.is_paused {
            // The link is not reading, so silence proves nothing.
            socket.client.handle_input(&[]);
        }
        socket.client.handle_timeout(now_ms).map_err(|it| it.to_string())?;
        if let Some(heartbeat_ms) = socket.client.poll_timeout() {
            lx.is_past(heartbeat_ms);
        }
        match self.is_ready() || !lx.is_past(self.deadline_ms) {
            true => Ok(()),
            false => Err("the broker does not answer".into()),
        }
    }

    /// Says whether the script has another step to begin, or has ended.
    fn handle_method(&mut self, method: Method) -> Result<bool, String> {
        match (method, &mut self.stage) {
            (Method::ConnectionStart(start), _) => {
                let name =
                    start.server_properties.get("cluster_name").and_then(|it| it.as_short_string());
                self.peer_name = String::from_utf8_lossy(name.unwrap_or_default()).into();
            }
            (Method::ConnectionOpenOk(_), stage @ Stage::Handshake) => {
                *stage = Stage::AwaitingScript
            }
            (Method::ConnectionBlocked(_) | Method::ConnectionUnblocked(_), _) => {}
            // Each is answered, so a broker that does not read could fill memory with them.
            (Method::ChannelFlow(_), _) => return Err("the broker has sent channel.flow".into()),
            (Method::ConnectionCloseOk(_), _) => return Err("the connection is closed".into()),
            (
                Method::ChannelClose(ChannelClose { code: NOT_FOUND, text, .. }),
                Stage::SettingUp(script),
            ) => {
                return script
                    .handle_not_found()
                    .then_some(true)
                    .ok_or_else(|| self.refusal(NOT_FOUND, text));
            }
            (Method::ChannelClose(ChannelClose { code, text, .. }), _)
            | (Method::ConnectionClose(ConnectionClose { code, text, .. }), _) => {
                return Err(self.refusal(code, text));
            }
            (_, Stage::SettingUp(script)) => {
                script.handle_reply();
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    fn refusal(&mut self, code: u16, text: &[u8]) -> String {
        let hint = match &self.stage {
            Stage::Handshake if code == ACCESS_REFUSED && self.logs_in_as_guest => {
                " A link never counts as local, so it needs another user than 'guest'."
            }
            Stage::SettingUp(script) if UNSUPPORTED.contains(&code) => {
                self.lacks_option = script.current().is_some_and(|it| it.is_optional);
                ""
            }
            _ => "",
        };
        format!("{code} {}{hint}", String::from_utf8_lossy(text))
    }

    /// Takes some of a local session's output. Says whether it had any.
    fn refill(&self, lx: &mut LinkContext) -> bool {
        let Some(bytes) = lx.sessions.output(self.id).next() else { return false };
        let count = bytes.len().min(MAX_LOCAL_READ_BYTES);
        lx.sockets[self.id].client.handle_input(&bytes[..count]);
        lx.sessions.handle_written(self.id, count, lx.cx);
        true
    }

    /// Passes on what has been sent.
    pub fn flush(&self, lx: &mut LinkContext) {
        let socket = &mut lx.sockets[self.id];
        if !self.is_local() {
            socket.ask_to_write(self.id, &mut lx.cx.actions);
            socket.regulate_reading(self.id, &mut lx.cx.actions);
        } else if let count @ 1.. = socket.client.poll_transmit().len() {
            lx.sessions.handle_received(self.id, socket.client.poll_transmit(), lx.cx);
            socket.handle_written(count);
        }
        socket.client.shrink(lx.share_bytes);
        if !self.is_ready() && lx.is_past(self.deadline_ms) {
            lx.run_again();
        }
    }

    /// The broker's answer says that it has seen all acks. That, like any other end, is an error of `read`.
    pub fn close(&mut self, lx: &mut LinkContext) {
        self.stage = Stage::Closing;
        self.deadline_ms = lx.now_ms().saturating_add(lx.cx.config.close_timeout_ms);
        self.client(lx).close();
    }

    pub fn abort(self, lx: &mut LinkContext) {
        lx.sockets.close(self.id, &mut lx.cx.actions);
        if self.is_local() {
            lx.sessions.handle_lost(self.id, lx.cx);
        }
    }
}
