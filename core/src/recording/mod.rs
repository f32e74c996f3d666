//! Recording a broker's inputs, so that a replay can reproduce its outputs.
//!
//! ```text
//! file    magic 16 | version u32 | block of the Header | blocks of Entries
//! block   length u32 | its checksum u32 | payload's checksum u32 | payload
//! ```
//!
//! A payload is CBOR that names its fields. A reader skips those that it does not know and gives a
//! default to those that are missing, so a new setting or request needs no new version.
//!
//! Both sides must drain the core's actions after each input, and show each to their [`Digest`].

mod digest;
mod encoding;
pub mod flight;
mod format_1;
mod mqtt_stream;
mod passwords;
mod shortened;
#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::{fmt, mem};

use serde::{Deserialize, Serialize};

pub use self::checkpoint::Checkpoint;
pub use self::digest::Digest;
use self::encoding::{InputEntry, encode};
use self::passwords::Passwords;
use crate::{Action, Broker, Config, Input, Now};

/// The state at which a flight recording starts.
pub mod checkpoint {
    pub use crate::host::checkpoint::*;
}

pub const MAGIC: &[u8; 16] = b"LEVERET-RECORDED";
pub const VERSION: u32 = 3;
pub const PREAMBLE_BYTES: usize = MAGIC.len() + 4;
pub const BLOCK_HEAD_BYTES: usize = 12;
/// The release, and a checksum of this crate's source. Only the same build is sure to agree.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("LEVERET_CORE_SOURCE"));

/// The build, seed and configuration with which the recorded broker started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub build: String,
    #[serde(with = "serde_bytes")]
    pub seed: [u8; 32],
    pub config: Config,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry<'a> {
    Input {
        now: Now,
        #[serde(borrow)]
        input: Input<'a>,
    },
    /// The [`Digest`] of the core's output so far.
    Digest(u64),
    End(Ending),
    /// The first entry of a flight recording that does not reach back to the broker's start, in a
    /// block of its own. The inputs that follow may lack read-only management requests, and the
    /// disk's `Done`, `Files` and `Data`. Their body frames and MQTT payloads may have zeros after the
    /// first 32 bytes.
    Checkpoint(Box<Checkpoint>),
}

/// Why a recording ends. A recording has none if its process was killed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Stopped,
    Panic,
    SizeLimit,
    SlowDisk,
    /// It was fetched from a flight recorder.
    Saved,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not a recording of Leveret's")]
    Foreign,
    #[error("it has format {0}, and this build reads only formats 1 to {VERSION}")]
    Version(u32),
    #[error("a checksum is wrong, so it is damaged")]
    Checksum,
    #[error("it holds something that this build does not know")]
    Malformed,
}

/// Turns inputs into the payloads of blocks. The first payload is the header's.
#[derive(Debug)]
pub struct Recorder {
    payload: Vec<u8>,
    digest: Digest,
    passwords: Passwords,
}

impl Recorder {
    /// Also returns the payload of the first block.
    pub fn new(config: &Config, seed: [u8; 32]) -> (Self, Vec<u8>) {
        let header = Header::payload(config, seed);
        let passwords = Passwords::new(config);
        (Self { payload: Vec::new(), digest: Digest::default(), passwords }, header)
    }

    /// Call this before `broker` handles the input, which may be the one that makes it panic.
    pub fn note_input(&mut self, broker: &Broker, now: Now, input: &Input) {
        self.digest.note_input(broker, input);
        match (self.passwords.note_input(input, drop), input) {
            (Some(bytes), &Input::Received { connection, .. }) => {
                let input = &Input::Received { connection, bytes: &bytes };
                encode(&InputEntry::Input { now, input }, &mut self.payload);
            }
            _ => encode(&InputEntry::Input { now, input }, &mut self.payload),
        }
    }

    pub fn note_action(&mut self, action: &Action) {
        self.digest.note_action(action);
        self.passwords.note_action(action);
    }

    pub fn pending_bytes(&self) -> usize {
        self.payload.len()
    }

    pub fn digest(&self) -> u64 {
        self.digest.value()
    }

    /// The next payload, once the actions are drained. The one after it will be built in `spare`.
    pub fn take(&mut self, mut spare: Vec<u8>) -> Vec<u8> {
        encode(&Entry::Digest(self.digest()), &mut self.payload);
        spare.clear();
        mem::replace(&mut self.payload, spare)
    }

    /// The inputs since the last payload, with no digest, since a panic may have cut one short.
    pub fn into_rest(self) -> Vec<u8> {
        self.payload
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stopped => "the broker stopped",
            Self::Panic => "the broker panicked",
            Self::SizeLimit => "it reached its size limit",
            Self::SlowDisk => "its disk could not keep up",
            Self::Saved => "it was saved from a running broker",
        })
    }
}

impl Ending {
    /// The last payload.
    pub fn payload(self) -> Vec<u8> {
        let mut payload = Vec::new();
        encode(&Entry::End(self), &mut payload);
        payload
    }
}

pub fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// The format of a file, which its preamble gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format(u32);

impl Format {
    pub fn of_preamble(bytes: &[u8]) -> Result<Self, Unreadable> {
        let version = bytes.strip_prefix(MAGIC).and_then(|rest| rest.try_into().ok());
        match version.map(u32::from_le_bytes) {
            Some(version @ 1..=VERSION) => Ok(Self(version)),
            Some(other) => Err(Unreadable::Version(other)),
            None => Err(Unreadable::Foreign),
        }
    }

    /// Converts a payload of this format to what [`Header::parse`] or [`Entry::parse_all`] reads.
    pub fn upgrade(self, payload: Vec<u8>, is_header: bool) -> Result<Vec<u8>, Unreadable> {
        match self.0 {
            1 => format_1::upgrade(&payload, is_header).ok_or(Unreadable::Malformed),
            3.. if !is_header => shortened::expand(&payload).ok_or(Unreadable::Malformed),
            _ => Ok(payload),
        }
    }
}

/// What comes before a payload. The length has a checksum of its own, so that damage to it is not
/// mistaken for a file that was cut short.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockHead(pub [u8; BLOCK_HEAD_BYTES]);

impl BlockHead {
    pub fn of(payload: &[u8]) -> Self {
        Self::of_pieces([payload])
    }

    fn of_pieces<'a>(payload: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let (mut len, mut checksum) = (0, crc32fast::Hasher::new());
        for piece in payload {
            len += piece.len();
            checksum.update(piece);
        }
        let len = u32::try_from(len).expect("no input comes near 4 GiB").to_le_bytes();
        let words = [len, crc32fast::hash(&len).to_le_bytes(), checksum.finalize().to_le_bytes()];
        Self(words.as_flattened().try_into().expect("three words"))
    }

    pub fn payload_bytes(self) -> Result<u32, Unreadable> {
        let [len, checksum, _] = *self.0.as_chunks().0 else { unreachable!("three words") };
        let is_intact = crc32fast::hash(&len) == u32::from_le_bytes(checksum);
        is_intact.then_some(u32::from_le_bytes(len)).ok_or(Unreadable::Checksum)
    }

    pub fn check(self, payload: &[u8]) -> Result<(), Unreadable> {
        (self == Self::of(payload)).then_some(()).ok_or(Unreadable::Checksum)
    }
}

impl Header {
    fn payload(config: &Config, seed: [u8; 32]) -> Vec<u8> {
        let mut payload = Vec::new();
        encode(&Self { build: BUILD.into(), seed, config: config.clone() }, &mut payload);
        payload
    }

    pub fn parse(payload: &[u8]) -> Result<Self, Unreadable> {
        minicbor_serde::from_slice(payload).map_err(|_| Unreadable::Malformed)
    }
}

impl<'a> Entry<'a> {
    pub fn parse_all(payload: &'a [u8]) -> Result<Vec<Self>, Unreadable> {
        let (mut reader, mut entries) = (minicbor_serde::Deserializer::new(payload), Vec::new());
        while reader.decoder().position() < payload.len() {
            entries.push(Self::deserialize(&mut reader).map_err(|_| Unreadable::Malformed)?);
        }
        Ok(entries)
    }
}
