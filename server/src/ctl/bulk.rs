//! Sending lines of input as messages, many in each request.
//!
//! One request is under way at a time, so the messages that went in are always the first so many.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Error, Result, anyhow};
use indicatif::ProgressBar;
use ureq::http::Method;

use super::api::{Api, Route};
use super::failure::Exit;
use super::interruption::Interruption;
use super::lines::Lines;
use super::text::messages;

/// A request takes no further part once it has this much. Up to 1 MiB it never waits for others.
const REQUEST_BYTES: usize = 832 * 1024;
const PART_BYTES: usize = 128 * 1024;
/// With `REQUEST_BYTES`, it keeps a request within the 10,000 messages that the API takes.
const PART_MESSAGES: usize = 1_000;
const REQUEST_MESSAGES: usize = 8_000;
const PARTS_AHEAD: usize = 16;
/// A burst can block publishers until the broker has paged it out.
const MAX_BLOCKED: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Messages as JSON Lines.
#[derive(Default)]
struct Batch {
    json: Vec<u8>,
    /// For each, where it starts in `json`, and the number of its line in the input.
    places: Vec<(usize, u64)>,
}

/// A queue has refused a message, which others may have taken.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refused(pub String);

pub(super) struct Sender<'a> {
    pub api: &'a Api,
    pub route: Route,
    /// Whether a message can reach several queues.
    pub is_routed: bool,
    /// How many messages of the input were passed over, and how many went in after those.
    pub skipped: u64,
    pub sent: u64,
    /// How to learn what a request without an answer has done.
    pub hint: String,
    pub bar: ProgressBar,
}

impl Sender<'_> {
    /// `encode` appends the JSON of a line, if that is a message.
    pub fn send(
        &mut self,
        lines: Lines,
        encode: impl FnMut(&[u8], &mut Vec<u8>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (interruption, (parts, receiver)) =
            (Interruption::catch()?, mpsc::sync_channel(PARTS_AHEAD));
        // It reads on while a request waits for the disk. A pipe alone holds too little for a request.
        let reader = thread::spawn(move || read(lines, encode, &parts));
        let outcome = self.send_all(&receiver, &interruption);
        self.bar.finish_and_clear();
        if !outcome? {
            interruption.set_report(self.how_far());
            interruption.end_if_raised();
        }
        let outcome = reader.join().expect("the reader does not panic");
        outcome.map_err(|error| anyhow!("{error:#}; {}", self.how_far()))
    }

    /// Returns false if it was interrupted.
    fn send_all(&mut self, parts: &Receiver<Batch>, stop: &Interruption) -> Result<bool> {
        while !stop.is_raised() {
            let mut batch = match parts.recv_timeout(POLL_INTERVAL) {
                Ok(part) => part,
                Err(RecvTimeoutError::Timeout) => continue,
                // Ctrl-C also ends the program that writes the input.
                Err(RecvTimeoutError::Disconnected) => return Ok(!stop.is_raised()),
            };
            let mut alone = None;
            while batch.json.len() < REQUEST_BYTES && batch.places.len() < REQUEST_MESSAGES {
                let Ok(part) = parts.try_recv() else { break };
                if part.json.len() > REQUEST_BYTES {
                    alone = Some(part);
                    break;
                }
                let start = batch.json.len();
                batch.places.extend(part.places.iter().map(|(at, line)| (start + at, *line)));
                batch.json.extend(part.json);
            }
            for batch in [Some(batch), alone].iter().flatten() {
                self.send_batch(batch, stop)?;
            }
        }
        Ok(false)
    }

    fn send_batch(&mut self, batch: &Batch, stop: &Interruption) -> Result<()> {
        let (mut rest, mut progress_at) = (&batch.places[..], Instant::now());
        while let (Some(&(start, first)), Some(&(_, last))) = (rest.first(), rest.last())
            && !stop.is_raised()
        {
            let unknown = format!(
                "for the {} of lines {first} to {last} the outcome is unknown; before those, {}, \
                 which sends them again{}",
                messages(rest.len() as u64),
                self.how_far(),
                self.hint
            );
            stop.set_report(unknown.clone());
            let json = batch.json[start..].to_vec();
            let answer = match self.api.send(Method::POST, self.route.clone(), json) {
                Ok(answer) => answer,
                Err(error) if Exit::is_outcome_unknown(&error) => {
                    return Err(error.context(unknown));
                }
                Err(error) => return Err(self.stopped(first, &error)),
            };
            let published = answer["published"].as_u64().unwrap_or(0).min(rest.len() as u64);
            (self.sent, rest) = (self.sent + published, &rest[published as usize..]);
            self.bar.inc(published);
            if published > 0 {
                progress_at = Instant::now();
            }
            let next = rest.first().map_or(last + 1, |it| it.1);
            if let Some(count @ 1..) = answer["unroutable"].as_u64() {
                let why =
                    format!("no queue took {} of lines {first} to {}", messages(count), next - 1);
                return Err(self.stopped(next, &Exit::ConditionNotMet.because(why)));
            }
            let (cause, why) = (&answer["stopped_by"]["cause"], &answer["stopped_by"]["sentence"]);
            let why = why.as_str().unwrap_or("the broker did not take it");
            let error = match cause.as_str() {
                _ if rest.is_empty() => break,
                Some("blocked") if self.sent > 0 && progress_at.elapsed() < MAX_BLOCKED => {
                    thread::sleep(POLL_INTERVAL);
                    continue;
                }
                Some("blocked") => Exit::Unavailable.because(why),
                Some("denied") => Exit::Denied.because(why),
                Some("not_found") => Exit::NotFound.because(why),
                Some("full") if self.is_routed => Refused(why.into()).into(),
                _ => anyhow!("{why}"),
            };
            return Err(self.stopped(next, &error));
        }
        Ok(())
    }

    pub fn stopped(&self, line: u64, cause: &Error) -> Error {
        let mut text = format!("stopped at line {line}: {cause:#}; {}", self.how_far());
        if cause.is::<Refused>() {
            let next = self.skipped + self.sent + 1;
            text += &format!(
                ", which repeats that line in any queue that took it, or with --skip {next}, \
                 which leaves it out of the full one"
            );
        }
        Exit::of(cause).map_or_else(|| anyhow!("{text}"), |exit| exit.because(&text))
    }

    fn how_far(&self) -> String {
        format!("{} went in; go on with --skip {}", messages(self.sent), self.skipped + self.sent)
    }
}

/// Hands on all that comes before an error, and never holds a message back while it waits for input.
fn read(
    mut lines: Lines,
    mut encode: impl FnMut(&[u8], &mut Vec<u8>) -> Result<()>,
    parts: &SyncSender<Batch>,
) -> Result<()> {
    let mut part = Batch::default();
    let outcome = loop {
        let is_full = part.json.len() >= PART_BYTES || part.places.len() >= PART_MESSAGES;
        if !part.places.is_empty() && (is_full || lines.may_block()) {
            parts.send(mem::take(&mut part)).map_err(|_| anyhow!("the sender has stopped"))?;
        }
        let (number, line) = match lines.next() {
            Ok(Some(line)) => line,
            Ok(None) => break Ok(()),
            Err(error) => break Err(anyhow!("cannot read the input: {error}")),
        };
        let start = part.json.len();
        if let Err(error) = encode(line, &mut part.json) {
            break Err(error.context(format!("stopped at line {number}")));
        } else if part.json.len() > start {
            part.places.push((start, number));
        }
    };
    _ = parts.send(part);
    outcome
}
