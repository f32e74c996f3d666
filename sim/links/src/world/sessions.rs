//! The clients' connections.

use leveret_core::client::{Client, Event, Options};
use leveret_core::wire::Method;
use leveret_sim_kit::{Verdict, require};

use super::context::Context;
use super::network::{Owner, Packet};
use super::wake::Wake;
use crate::clients::{Application, Consumer, Publisher, Turn};
use crate::flow::{Flow, Place};
use crate::marks::Mark;
use crate::scenario::site::Node;
use crate::scenario::step::{Consume, Publish};

const CHECKER: &str = "clients";
const RECONNECT_MS: u64 = 100;
/// A broker takes all that it is given at once, so this must be a small part of the lowest memory limit.
const MAX_READ_BYTES: usize = 8 << 10;

struct Connection {
    end: usize,
    client: Client,
    is_closing: bool,
}

struct Session<'a> {
    application: Box<dyn Application + 'a>,
    is_publisher: bool,
    connection: Option<Connection>,
    /// When it connects, or else when it is woken next.
    due_ms: u64,
    is_over: bool,
}

#[derive(Default)]
pub(super) struct Sessions<'a> {
    all: Vec<Session<'a>>,
    /// Each is to close its connection.
    are_leaving: bool,
}

impl<'a> Sessions<'a> {
    pub fn publish(&mut self, flow: &'a Flow, place: Place, step: &Publish, cx: &mut Context) {
        self.add(Box::new(Publisher::new(flow, place, step)), true, cx);
    }

    pub fn consume(&mut self, flow: &'a Flow, place: Place, step: &Consume, cx: &mut Context) {
        cx.checks.flows[flow.index].room.note_consumer(place, step);
        self.add(Box::new(Consumer::new(flow, place, step)), false, cx);
    }

    fn add(
        &mut self,
        application: Box<dyn Application + 'a>,
        is_publisher: bool,
        cx: &mut Context,
    ) {
        cx.scheduler.after(0, Wake::Client(self.all.len()));
        self.all.push(Session {
            application,
            is_publisher,
            connection: None,
            due_ms: 0,
            is_over: false,
        });
    }

    /// Whether a broker other than `apart_from` has a publisher that is not done.
    pub fn are_publishing(&self, apart_from: Option<Node>) -> bool {
        let mut busy = self.all.iter().filter(|it| it.is_publisher && !it.is_over);
        busy.any(|it| Some(it.application.site().node()) != apart_from)
    }

    pub fn are_over(&self) -> bool {
        self.all.iter().all(|it| it.is_over)
    }

    pub fn hurry(&mut self, cx: &mut Context) {
        self.all.iter_mut().for_each(|it| it.application.hurry());
        self.wake_all(cx);
    }

    pub fn leave(&mut self, cx: &mut Context) {
        self.are_leaving = true;
        self.wake_all(cx);
    }

    fn wake_all(&self, cx: &mut Context) {
        (0..self.all.len()).for_each(|it| cx.scheduler.after(0, Wake::Client(it)));
    }

    pub fn wake(&mut self, index: usize, cx: &mut Context) -> Verdict {
        let (it, now_ms) = (&mut self.all[index], cx.now_ms());
        if it.connection.is_none() && !it.is_over && it.due_ms <= now_ms {
            it.connect(index, self.are_leaving, cx);
        }
        it.read(cx)?;
        let mut due_ms = (!it.is_over).then_some(now_ms + RECONNECT_MS);
        if let Some(Connection { end, client, is_closing }) = &mut it.connection {
            let turn = &mut Turn { checks: &mut cx.checks, session: *end, now_ms };
            due_ms = if *is_closing { None } else { it.application.act(client, turn) };
            if (self.are_leaving || it.application.is_done())
                && !std::mem::replace(is_closing, true)
            {
                cx.checks.note_session_end(*end);
                client.close();
            }
            if let bytes @ [_, ..] = client.poll_transmit() {
                for piece in bytes.chunks(MAX_READ_BYTES) {
                    cx.network.send(*end, piece.to_vec(), &mut cx.scheduler);
                }
                client.handle_written(bytes.len());
            }
        }
        if let Some(due_ms) = due_ms.filter(|&ms| it.due_ms <= now_ms || ms < it.due_ms) {
            it.due_ms = due_ms;
            cx.scheduler.at(due_ms, Wake::Client(index));
        }
        Ok(())
    }
}

impl Session<'_> {
    fn connect(&mut self, index: usize, is_leaving: bool, cx: &mut Context) {
        let site = self.application.site();
        let frame_max_bytes = cx.settings.frame_bytes;
        let options = Options { vhost: site.vhost().into(), frame_max_bytes, ..Options::default() };
        let mut client = Client::pipelined(options, 0);
        client.open_channel().expect("a new client has a free channel");
        self.application.begin(&mut client);
        self.is_over = is_leaving || self.application.is_done();
        if !self.is_over && cx.network.hosts[site.node().index()].is_listening {
            let end =
                cx.network.connect(Owner::Client(index), site.node(), None, &mut cx.scheduler);
            self.connection = Some(Connection { end, client, is_closing: false });
        }
    }

    fn read(&mut self, cx: &mut Context) -> Verdict {
        let Some(Connection { end, client, is_closing }) = &mut self.connection else {
            return Ok(());
        };
        while let Some(Packet::Bytes(bytes)) = cx.network.receive(*end, &mut cx.scheduler) {
            client.handle_input(&bytes);
        }
        let mut must_reconnect = false;
        loop {
            let event = client.poll_event();
            require!(event.is_ok(), "A client gets valid AMQP", "one gets {event:?}");
            let Ok(Some(event)) = event else { break };
            match event {
                Event::Method {
                    method: Method::ChannelClose(_) | Method::BasicCancel(_), ..
                } => {
                    must_reconnect = true;
                }
                Event::Message(_) => cx.mark(Mark::Delivered),
                _ => {}
            }
            let now_ms = cx.now_ms();
            self.application
                .handle(event, &mut Turn { checks: &mut cx.checks, session: *end, now_ms })?;
        }
        if must_reconnect && !std::mem::replace(is_closing, true) {
            client.close();
        }
        if *is_closing || !cx.network.ends[*end].is_open {
            cx.checks.note_session_end(*end);
        }
        if !cx.network.ends[*end].is_open {
            (self.connection, self.due_ms) = (None, 0);
        }
        Ok(())
    }
}
