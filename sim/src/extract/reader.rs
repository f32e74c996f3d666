//! Reads recordings into a tape, and replays them on the way where that is possible.

use std::collections::BTreeMap;

use leveret_core::manage::Request;
use leveret_core::recording::{BUILD, Checkpoint, Ending, Entry, Header};
use leveret_core::wire::PROTOCOL_HEADER;
use leveret_core::{ConnectionId, DiskReply, Input, Now, StartMode};

use super::directory::Directory;
use super::shortener::{MAX_TRAFFIC_BYTES, SHORT_BODY_BYTES, Shortener};
use super::tape::{Event, Management, Start, Stream, Tape, What};
use super::witness::Witness;
use super::{handshake, recovered};
use crate::recording::Conn;
use crate::replay::Entries;
use crate::scenario::op::UpdateSecret;

/// The two clocks are read one after the other, so their difference varies by this much.
const CLOCK_JITTER_MS: u64 = 5;
const LINKS_NOTE: &str =
    "the broker ran shovels or federation, which the scenario leaves out with all that they moved";

/// Why recordings give no scenario.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{problem}")]
pub struct ExtractError {
    /// The place of the recording among those given.
    pub file: usize,
    pub(super) problem: String,
}

/// `files` are the recordings of one broker, oldest first.
pub(super) fn read(files: &[Vec<u8>]) -> Result<Tape, ExtractError> {
    let tape = Tape { is_replayed: true, ..Tape::default() };
    let mut reader = Reader { tape, ..Reader::default() };
    for (index, file) in files.iter().enumerate() {
        reader.read(file, index == 0).map_err(|problem| ExtractError { file: index, problem })?;
    }
    Ok(reader.tape)
}

#[derive(Default)]
struct Reader {
    tape: Tape,
    directory: Directory,
    /// The time of the last input, as its broker had it and on the tape.
    last: Option<Now>,
    at_ms: u64,
    /// How far the wall clock is ahead of the tape's.
    wall_offset_ms: i64,
    /// The current process's connections, and when each was last heard.
    conns: BTreeMap<ConnectionId, (Conn, u64)>,
    /// Whether the last process was known to have ended by itself.
    has_stopped: bool,
    /// One for each connection, if there is too much traffic to keep.
    shorteners: Option<BTreeMap<Conn, Shortener>>,
}

impl Reader {
    fn read(&mut self, file: &[u8], is_first: bool) -> Result<(), String> {
        let (header, mut entries) = Entries::open(file).map_err(|it| it.to_string())?;
        self.begin(&header, is_first)?;
        let mode = header.config.storage.as_ref().map_or(StartMode::Serve, |it| it.mode);
        let mut witness = self
            .tape
            .is_replayed
            .then(|| Witness::new(&header, &mut self.tape, &mut self.directory));
        let (mut has_started, mut ending) = (false, None);
        while let Some(block) = entries.next_block().map_err(|it| it.to_string())? {
            for entry in block {
                match entry {
                    Entry::Checkpoint(_) if !is_first => {
                        return Err("it starts at a checkpoint, so it cannot follow another".into());
                    }
                    Entry::Checkpoint(state) => {
                        (witness, has_started) = (None, true);
                        self.shorten_if_large(file);
                        self.resume(*state);
                    }
                    // The recording of a new data directory is the first, whatever the clock says.
                    Entry::Input { now, .. }
                        if !has_started
                            && self.directory.had_files()
                            && now.wall_ms <= self.tape.started.wall_ms =>
                    {
                        return Err("it is no later than the first; give the oldest first".into());
                    }
                    Entry::Input { now, input } => {
                        let is_start = !std::mem::replace(&mut has_started, true);
                        self.advance(now, (is_start && !is_first).then_some(mode));
                        self.add(now, input, is_start, witness.as_mut());
                    }
                    Entry::Digest(it) => witness.iter_mut().for_each(|witness| witness.compare(it)),
                    Entry::End(it) => ending = Some(it),
                }
                if witness.take_if(|it| it.has_diverged()).is_some() {
                    self.tape.is_replayed = false;
                    self.note("this build does not do what the recorded one did, so the scenario may differ");
                }
            }
        }
        if is_first && self.directory.had_files() && self.tape.start.is_none() {
            self.tape.start = Some(recovered::start(file, self.directory.take_reads())?);
            self.note(
                "the broker started with data, which the first steps stand in for; for the exact \
                 history, give the earlier recordings too",
            );
        }
        self.end(witness, ending);
        Ok(())
    }

    fn note(&mut self, note: &str) {
        if !self.tape.notes.iter().any(|it| it == note) {
            self.tape.notes.push(note.into());
        }
    }

    fn begin(
        &mut self,
        Header { build, seed, config }: &Header,
        is_first: bool,
    ) -> Result<(), String> {
        if build != BUILD {
            self.note(&format!(
                "build {} made the recording, and this is {BUILD}",
                build.escape_debug()
            ));
        }
        if is_first {
            self.tape.config = config.clone();
            self.tape.seed = u64::from_le_bytes(*seed.first_chunk().expect("it has 32 bytes"));
        } else if config.storage.is_none() || self.tape.config.storage.is_none() {
            return Err("a broker without a data directory takes nothing over from another".into());
        } else {
            let death = self.directory.note_death(self.tape.events.len(), !self.has_stopped);
            self.push(What::Ended(death.into()));
        }
        Ok(())
    }

    fn end(&mut self, witness: Option<Witness>, ending: Option<Ending>) {
        for (conn, heard_ms) in std::mem::take(&mut self.conns).into_values() {
            self.note_silence(conn, heard_ms);
        }
        self.has_stopped =
            witness.as_ref().map_or(ending == Some(Ending::Stopped), Witness::has_stopped);
        match ending {
            Some(Ending::Panic) if witness.as_ref().is_some_and(|it| !it.has_panicked()) => {
                self.note("the recorded broker panicked, and this build does not");
            }
            Some(it @ (Ending::SizeLimit | Ending::SlowDisk)) => {
                self.note(&format!("a recording ends early, because {it}"));
            }
            _ => {}
        }
        witness.into_iter().for_each(|it| it.end(&mut self.tape));
    }

    fn shorten_if_large(&mut self, file: &[u8]) {
        // The reading proper reports any damage.
        let (mut entries, mut traffic_bytes) = (Entries::open(file).ok().map(|it| it.1), 0);
        while let Some(block) = entries.as_mut().and_then(|it| it.next_block().ok()?) {
            for entry in block {
                if let Entry::Input { input: Input::Received { bytes, .. }, .. } = entry {
                    traffic_bytes += bytes.len();
                }
            }
            if traffic_bytes > MAX_TRAFFIC_BYTES {
                self.shorteners = Some(BTreeMap::new());
                let mib = MAX_TRAFFIC_BYTES >> 20;
                return self.note(&format!("there is over {mib} MiB of traffic, so bodies are cut to {SHORT_BODY_BYTES} bytes"));
            }
        }
    }

    fn receive(&mut self, conn: Conn, bytes: &[u8]) -> What {
        let sent = &mut self.tape.streams[conn].sent;
        match &mut self.shorteners {
            Some(all) => all.entry(conn).or_default().add(bytes, sent),
            None => sent.extend(bytes),
        }
        What::Received(conn, sent.len())
    }

    fn resume(&mut self, state: Checkpoint) {
        self.advance(state.now, None);
        for it in &state.connections {
            let login = it.token.as_ref().map(|it| handshake::token(Ok(it), state.now));
            let checks = vec![login.unwrap_or_default()];
            let conn =
                self.open(it.id, Stream { is_resumed: true, checks, ..Stream::new(it.peer) });
            let received = self.receive(conn, &[PROTOCOL_HEADER, &it.unhandled[..]].concat());
            self.push(received);
        }
        (self.tape.start, self.tape.is_replayed) =
            (Some(Start { state, ..Start::default() }), false);
        self.note(
            "the recording starts at a checkpoint, so messages from before it are stand-ins, and \
             what clients saw cannot be compared",
        );
    }

    /// Moves the tape's clock to `now`, with which a broker may start in this mode.
    fn advance(&mut self, now: Now, start: Option<StartMode>) {
        let last = self.last.replace(now);
        if last.is_none() {
            self.tape.started = now;
        }
        self.at_ms += last.map_or(0, |last| {
            // A process may have a monotonic clock of its own, which starts anew.
            match start.is_some() && now.monotonic_ms <= last.monotonic_ms {
                true => now.wall_ms.saturating_sub(last.wall_ms),
                false => now.monotonic_ms.saturating_sub(last.monotonic_ms),
            }
        });
        let offset_ms = now.wall_ms.wrapping_sub(self.at_ms).cast_signed();
        let jump_ms = offset_ms.wrapping_sub(self.wall_offset_ms);
        if last.is_none() || jump_ms.unsigned_abs() > CLOCK_JITTER_MS {
            self.wall_offset_ms = offset_ms;
            last.into_iter().for_each(|_| self.push(What::WallJumped(jump_ms)));
        }
        start.into_iter().for_each(|mode| self.push(What::Started(mode)));
    }

    fn push(&mut self, what: What) {
        self.tape.events.push(Event { at_ms: self.at_ms, what });
    }

    fn open(&mut self, id: ConnectionId, stream: Stream) -> Conn {
        self.conns.insert(id, (self.tape.streams.len(), self.at_ms));
        let event = self.tape.events.len();
        self.tape.streams.push(Stream { first_event: event, last_event: event, ..stream });
        self.tape.streams.len() - 1
    }

    fn conn(&mut self, id: ConnectionId) -> Option<Conn> {
        let conn = self.conns.get(&id)?.0;
        self.tape.streams[conn].last_event = self.tape.events.len();
        Some(conn)
    }

    fn add_check(&mut self, id: ConnectionId, check: UpdateSecret) -> Option<What> {
        let conn = self.conn(id)?;
        self.tape.streams[conn].checks.push(check);
        Some(What::PasswordChecked(conn))
    }

    fn note_silence(&mut self, conn: Conn, heard_ms: u64) {
        let stream = &mut self.tape.streams[conn];
        let until_ms = self.tape.events.get(stream.last_event).map_or(self.at_ms, |it| it.at_ms);
        stream.silence_ms = stream.silence_ms.max(until_ms.saturating_sub(heard_ms));
    }

    fn add(
        &mut self,
        now: Now,
        input: Input<'_>,
        is_start: bool,
        mut witness: Option<&mut Witness>,
    ) {
        // The world gives each broker its first tick.
        let what = self
            .describe(&input, witness.as_deref_mut())
            .filter(|it| !(is_start && matches!(it, What::Tick)));
        what.into_iter().for_each(|what| self.push(what));
        if let Some(witness) = witness {
            witness.handle(now, input, &mut self.tape, &mut self.directory);
            if witness.has_seen_links() {
                self.note(LINKS_NOTE);
            }
        }
    }

    fn describe(&mut self, input: &Input<'_>, witness: Option<&mut Witness>) -> Option<What> {
        Some(match *input {
            Input::Opened { connection, peer } => {
                What::Opened(self.open(connection, Stream::new(peer)))
            }
            Input::Received { connection, bytes } => {
                let conn = self.conn(connection)?;
                let heard_ms = self.conns.insert(connection, (conn, self.at_ms))?.1;
                self.note_silence(conn, heard_ms);
                self.receive(conn, bytes)
            }
            Input::Written { connection, count } => {
                let is_all = witness.is_some_and(|it| it.unwritten_bytes(connection) == count);
                What::Written { conn: self.conn(connection)?, count, is_all }
            }
            Input::Lost { connection } => What::Lost(self.conn(connection)?),
            Input::PasswordChecked { connection, valid } => self.add_check(
                connection,
                UpdateSecret { wrong_password: !valid, ..Default::default() },
            )?,
            Input::TokenChecked { connection, ref outcome } => {
                self.add_check(connection, handshake::token((**outcome).as_ref(), self.last?))?
            }
            Input::Identified { connection, user } => {
                let conn = self.conn(connection)?;
                self.tape.streams[conn].certified = Some(user.into());
                return None;
            }
            Input::Manage { ref actor, ref request, .. } => {
                let conn = match **request {
                    Request::CloseConnection { connection, .. } => self.conn(connection),
                    _ => None,
                };
                let (actor, request) = (actor.clone(), (**request).clone());
                What::Request(Management { actor, request, conn, is_refused: false }.into())
            }
            Input::Disk { id, ref reply } => {
                if let DiskReply::Files(files) = reply {
                    self.directory.note_listing(files, &mut self.tape);
                }
                What::Disk(self.directory.answer(id, reply, self.at_ms, &mut self.tape).into())
            }
            Input::Connected { .. } | Input::ConnectFailed { .. } => {
                self.note(LINKS_NOTE);
                return None;
            }
            Input::Tick => What::Tick,
            Input::Shutdown => What::Shutdown,
            _ => return None,
        })
    }
}
