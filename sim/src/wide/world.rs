//! What a shape acts on: the host, its clients and the ledger, and the loop that turns them.

use std::collections::BTreeMap;

use leveret_core::manage::{Answer, Request};
use leveret_core::wire::{BasicQos, ConfirmSelect};
use leveret_core::{ConnectionId, Input, Usage};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::bounds::STUCK_MS;
use super::figures::Figures;
use super::host::Host;
use super::ledger::Ledger;
use super::light::LightClient;
use super::peer::{CHANNEL, Peer, Publish, Reading, Then};
use super::plan::{Plan, Restart, Stage, Stop, pick};
use super::workload::Workload;
use crate::violation::{Verdict, broken};

/// How often `eventually` looks, since a look may walk every queue.
const LOOK_INTERVAL_MS: u64 = 70;

pub(super) struct World {
    pub plan: Plan,
    pub host: Host,
    pub ledger: Ledger,
    /// For a shape's own variations.
    pub rng: ChaCha8Rng,
    /// The planned restart, until it has happened.
    pub restart: Option<Restart>,
    /// How long there may be no progress. A shape with delays adds those.
    pub patience_ms: u64,
    peers: BTreeMap<ConnectionId, Peer>,
    light: Option<LightClient>,
    progress_ms: u64,
}

impl World {
    pub fn new(plan: Plan) -> Self {
        Self {
            host: Host::new(plan.clone()),
            ledger: Ledger::default(),
            rng: ChaCha8Rng::seed_from_u64(!plan.seed),
            restart: plan.restart,
            patience_ms: STUCK_MS,
            peers: BTreeMap::new(),
            light: None,
            progress_ms: 0,
            plan,
        }
    }

    pub fn start(&mut self) -> Verdict {
        self.host.start_broker(self.rng.random())?;
        self.until("the recovery", |world| !world.host.process.is_recovering)?;
        self.start_light_client()
    }

    pub fn start_light_client(&mut self) -> Verdict {
        self.light = Some(LightClient::connect(&mut self.host)?);
        Ok(())
    }

    /// For a time in which every publisher must wait.
    pub fn stop_light_client(&mut self) -> Verdict {
        self.light.take().map_or(Ok(()), |light| self.host.lose(light.connection))
    }

    pub fn into_figures(self) -> Figures {
        let (messages, deliveries) = (self.ledger.messages(), self.ledger.deliveries);
        Figures { messages, deliveries, ..self.host.process.figures }
    }

    pub fn note(&mut self, note: String) {
        self.host.process.figures.notes.push(note);
    }

    /// Draws a variation, and notes it in the figures.
    pub fn choose<T: Copy + std::fmt::Debug>(&mut self, what: &str, choices: &[T]) -> T {
        let choice = pick(choices, &mut self.rng);
        self.note(format!("{what}: {choice:?}"));
        choice
    }

    pub fn workload(&mut self) -> &mut Workload {
        &mut self.host.process.workload
    }

    pub fn usage(&self) -> Usage {
        self.host.process.broker().usage()
    }

    pub fn connect(&mut self) -> Verdict<ConnectionId> {
        self.connect_as("guest")
    }

    pub fn connect_as(&mut self, user: &str) -> Verdict<ConnectionId> {
        let peer = Peer::connect(user, &mut self.host)?;
        let connection = peer.connection;
        self.peers.insert(connection, peer);
        Ok(connection)
    }

    pub fn connect_publisher(&mut self) -> Verdict<ConnectionId> {
        let publisher = self.connect()?;
        self.peer(publisher).send(ConfirmSelect::default());
        self.sync(publisher)?;
        Ok(publisher)
    }

    pub fn connect_consumer(
        &mut self,
        queues: impl IntoIterator<Item = u32>,
        qos: BasicQos,
        then: Then,
    ) -> Verdict<ConnectionId> {
        let consumer = self.connect()?;
        self.peer(consumer).then = then;
        self.peer(consumer).send(qos);
        for queue in queues {
            self.peer(consumer).consume(CHANNEL, queue);
            self.workload().consumers += 1;
        }
        Ok(consumer)
    }

    pub fn peer(&mut self, connection: ConnectionId) -> &mut Peer {
        self.peer_and_ledger(connection).0
    }

    pub fn peer_and_ledger(&mut self, connection: ConnectionId) -> (&mut Peer, &mut Ledger) {
        (self.peers.get_mut(&connection).expect("the peer exists"), &mut self.ledger)
    }

    pub fn publish(&mut self, publisher: ConnectionId, publish: &Publish) {
        let (workload, copies) = (self.workload(), publish.queues.len() as u64);
        workload.copies += copies;
        workload.widest_fanout = workload.widest_fanout.max(copies);
        workload.largest_body_bytes = workload.largest_body_bytes.max(publish.body_bytes.into());
        let is_persistent = self.plan.is_persistent;
        let (peer, ledger) = self.peer_and_ledger(publisher);
        peer.publish(publish, is_persistent, ledger);
    }

    /// Waits until the broker has handled all that the peer has sent.
    pub fn sync(&mut self, peer: ConnectionId) -> Verdict {
        self.peer(peer).request_reply();
        self.until("a reply", |world| world.peer(peer).awaited_replies == 0)
    }

    pub fn close(&mut self, peer: ConnectionId) -> Verdict {
        (self.peer(peer).then, self.peer(peer).may_be_closed) = (Then::Hold, true);
        self.peer(peer).client.close();
        self.until("a close", |world| !world.host.is_open(peer))?;
        self.lose(peer)
    }

    /// Resets the peer's socket, and forgets the peer.
    pub fn lose(&mut self, peer: ConnectionId) -> Verdict {
        self.peers.remove(&peer).expect("the peer exists").give_up_held(&mut self.ledger);
        self.host.lose(peer)
    }

    pub fn manage(&mut self, request: &Request) -> Verdict<Answer> {
        self.host.submit(request)?;
        self.until("a management request", |world| world.host.answer.is_some())?;
        match self.host.answer.take().expect("it has come") {
            Ok(answer) => Ok(answer),
            Err(refusal) => {
                broken!("replies", "A right request is carried out", "an operator got: {refusal}")
            }
        }
    }

    /// Serves each socket once, as the real host's loop does.
    pub fn turn(&mut self) -> Verdict {
        for peer in self.peers.values_mut() {
            if peer.take_turn(&mut self.host, &mut self.ledger)? {
                self.progress_ms = self.host.now_ms;
            }
        }
        if let Some(light) = &mut self.light {
            light.take_turn(&mut self.host)?;
        }
        self.host.finish_turn()?;
        self.ledger.now_ms = (self.host.now_ms - self.plan.start_ms) as u32;
        Ok(())
    }

    /// Runs until `is_done`, for as long as there is progress. `goal` names what is waited for.
    pub fn until(&mut self, goal: &str, mut is_done: impl FnMut(&mut Self) -> bool) -> Verdict {
        self.progress_ms = self.host.now_ms;
        while !is_done(self) {
            self.turn()?;
            if self.host.now_ms - self.progress_ms > self.patience_ms {
                return self.report_stuck(goal);
            }
        }
        Ok(())
    }

    fn report_stuck(&mut self, goal: &str) -> Verdict {
        let is_publishing = self.peers.values().any(|it| it.unconfirmed_count > 0);
        if !is_publishing
            && !self.host.process.is_recovering
            && self.eventually(1_000, Self::is_empty)?
        {
            self.ledger.expect_nothing_owed()?;
        }
        let blocked = self.peers.values().find_map(|it| it.client.blocked());
        broken!(
            "liveness",
            "Nobody waits for good",
            "{goal} made no progress for {} s, with {} copies queued{}",
            self.patience_ms / 1000,
            self.ledger.owed,
            blocked.map(|it| format!(" and a publisher blocked: {it}")).unwrap_or_default()
        );
    }

    pub fn is_empty(&mut self) -> bool {
        let usage = self.usage();
        usage.ready_messages + usage.unacked_messages + usage.delayed_messages == 0
    }

    pub fn wait(&mut self, duration_ms: u64) -> Verdict {
        let end_ms = self.host.now_ms + duration_ms;
        while self.host.now_ms < end_ms {
            self.turn()?;
        }
        Ok(())
    }

    /// Returns whether `holds` came true within the time.
    pub fn eventually(
        &mut self,
        within_ms: u64,
        mut holds: impl FnMut(&mut Self) -> bool,
    ) -> Verdict<bool> {
        let end_ms = self.host.now_ms + within_ms;
        while !holds(self) {
            if self.host.now_ms >= end_ms {
                return Ok(false);
            }
            self.wait(LOOK_INTERVAL_MS)?;
        }
        Ok(true)
    }

    /// After how many of `total` items the planned restart is due, if that is in this stage.
    pub fn restart_point(&self, stage: Stage, total: u64) -> Option<u64> {
        self.restart.filter(|it| it.stage == stage).map(|it| total * it.percent / 100)
    }

    /// Carries out the planned restart, if that is still to come. All peers are gone after it.
    pub fn restart_if_planned(&mut self) -> Verdict {
        let Some(Restart { stop, .. }) = self.restart.take() else { return Ok(()) };
        if stop == Stop::Clean {
            self.shut_down()?;
        }
        self.peers.clear();
        self.light = None;
        self.host.end_broker()?;
        if stop == Stop::PowerCut {
            self.host.disk.cut_power();
        }
        self.ledger.restart(stop, self.plan.is_persistent);
        (self.workload().consumers, self.workload().channels) = (0, 0);
        self.start()
    }

    fn shut_down(&mut self) -> Verdict {
        // The ledger counts an ack when it is sent, so each must reach the broker first.
        for peer in self.peers.values_mut() {
            if peer.then != Then::Hold && peer.reading == Reading::Fast {
                peer.then = Then::Hold;
                peer.request_reply();
            }
        }
        self.until("a reply", |world| world.peers.values().all(|it| it.awaited_replies == 0))?;
        self.peers.values_mut().for_each(|it| it.may_be_closed = true);
        self.stop_light_client()?;
        self.host.handle(Input::Shutdown)?;
        self.until("the shutdown", |world| world.host.has_stopped)
    }
}
