//! Recording a node's inputs, so that a replay can reproduce its actions.
//!
//! A recording is a series of blocks, which the host frames as it does a broker's. The first has the format,
//! the settings and the seed. Each of the others has inputs with their times, and a digest of all actions so far.

use std::fmt::{self, Write};

use crc32fast::Hasher;
use leveret_core::{DiskReply, DiskRequest};
use serde::{Deserialize, Serialize};

use crate::{Action, Config, Input, Node};

const MAGIC: &[u8] = b"node";
const VERSION: u8 = 1;
/// No block of a broker's recording starts with this, so the host may end a node's as it ends those.
const INPUTS: u8 = 0xFF;

#[derive(Serialize, Deserialize)]
enum Entry<'a> {
    Input(u64, #[serde(borrow)] Input<'a>),
    Digest(u32),
}

#[derive(Debug, Default)]
struct Digest(Hasher);

impl Write for Digest {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.update(text.as_bytes());
        Ok(())
    }
}

impl Digest {
    fn note(&mut self, action: &Action) {
        let (outcome, parts) = match action {
            Action::Send { link, parts } => (write!(self, "{link:?}"), &parts[..]),
            Action::Disk { id, request: request @ DiskRequest::Write { parts, .. } } => {
                (write!(self, "{id:?} {request}"), &parts[..])
            }
            Action::Reply { id, reply: DiskReply::Data(bytes), .. } => {
                (write!(self, "{id:?}"), std::slice::from_ref(bytes))
            }
            other => (write!(self, "{other:?}"), &[][..]),
        };
        outcome.expect("a digest takes any text");
        parts.iter().for_each(|part| self.0.update(part));
    }

    fn value(&self) -> u32 {
        self.0.clone().finalize()
    }
}

/// It must be shown every input and action of one node, and all actions of an input before the next.
#[derive(Debug, Default)]
pub struct Recorder {
    block: Vec<u8>,
    digest: Digest,
}

impl Recorder {
    /// Also returns the first block.
    pub fn new(config: &Config, seed: [u8; 32]) -> (Self, Vec<u8>) {
        let first = postcard::to_extend(&(config, seed), [MAGIC, &[VERSION]].concat());
        (Self::default(), first.expect("settings can be encoded"))
    }

    pub fn note_input(&mut self, now_ms: u64, input: &Input) {
        self.push(&Entry::Input(now_ms, input.clone()));
    }

    pub fn note_action(&mut self, action: &Action) {
        self.digest.note(action);
    }

    /// The next block. `None` if there has been no input since the last.
    pub fn take(&mut self) -> Option<Vec<u8>> {
        if !self.block.is_empty() {
            self.push(&Entry::Digest(self.digest.value()));
        }
        self.take_unchecked()
    }

    /// As `take`, but without a digest, for a node that has panicked.
    pub fn take_unchecked(&mut self) -> Option<Vec<u8>> {
        Some(std::mem::take(&mut self.block)).filter(|it| !it.is_empty())
    }

    fn push(&mut self, entry: &Entry) {
        let block = self.take_unchecked().unwrap_or_else(|| vec![INPUTS]);
        self.block = postcard::to_extend(entry, block).expect("inputs can be encoded");
    }
}

/// Why a recording does not replay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("it is not the recording of a cluster's node")]
    Foreign,
    #[error("it has format {0}, which only a later release can read")]
    NewerFormat(u8),
    #[error("it holds something that this build does not know")]
    Malformed,
    #[error(
        "the node's actions differ from those recorded, by input {0}; use the build that made the recording"
    )]
    Differs(u64),
}

/// A new node that is given a recording's inputs.
#[derive(Debug)]
pub struct Replay {
    node: Node,
    digest: Digest,
    input_count: u64,
}

impl Replay {
    pub fn new(first_block: &[u8]) -> Result<Self, ReplayError> {
        let (config, seed) = match first_block.strip_prefix(MAGIC) {
            Some([VERSION, rest @ ..]) => {
                postcard::from_bytes(rest).or(Err(ReplayError::Malformed))?
            }
            Some(&[version, ..]) => return Err(ReplayError::NewerFormat(version)),
            _ => return Err(ReplayError::Foreign),
        };
        Ok(Self { node: Node::new(config, seed), digest: Digest::default(), input_count: 0 })
    }

    /// Shows each action to `observe`, with its time. A block that is not one of inputs is skipped.
    pub fn run(
        &mut self,
        block: &[u8],
        mut observe: impl FnMut(u64, &Action),
    ) -> Result<(), ReplayError> {
        let mut rest = block.strip_prefix(&[INPUTS]).unwrap_or_default();
        while !rest.is_empty() {
            let entry;
            (entry, rest) = postcard::take_from_bytes(rest).or(Err(ReplayError::Malformed))?;
            match entry {
                Entry::Input(now_ms, input) => {
                    self.input_count += 1;
                    self.node.handle(now_ms, input);
                    while let Some(action) = self.node.poll_action() {
                        self.digest.note(&action);
                        observe(now_ms, &action);
                    }
                }
                Entry::Digest(value) if value == self.digest.value() => {}
                Entry::Digest(_) => return Err(ReplayError::Differs(self.input_count)),
            }
        }
        Ok(())
    }

    pub fn input_count(&self) -> u64 {
        self.input_count
    }
}
