//! The file of a data directory that has the keys for links' passwords.
//!
//! It is text: a line with its format, and then a line for each key. The first key seals, and the
//! others only open what they have sealed.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::key::KeyBytes;
use crate::disk::DataDirectory;

pub(crate) const KEY_FILE: &str = "link-keys";
const FORMAT: &str = "leveret link keys, format 1";

/// There are none if the file is missing.
pub(super) fn read(directory: &DataDirectory) -> anyhow::Result<Vec<KeyBytes>> {
    let keys = match directory.read_own(KEY_FILE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => Err(error.to_string()),
        Ok(bytes) => decode(&bytes).ok_or("it is damaged, or from a later release".into()),
    };
    keys.map_err(|cause| {
        anyhow::anyhow!(
            "cannot read {KEY_FILE} in {directory}: {cause}. Take it from a backup, or delete it and \
             give each link its passwords again"
        )
    })
}

pub(super) fn write(directory: &DataDirectory, keys: &[KeyBytes]) -> io::Result<()> {
    directory.replace_own(KEY_FILE, &encode(keys)).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot write {KEY_FILE} in {directory}: {error}"))
    })
}

pub(super) fn encode(keys: &[KeyBytes]) -> Vec<u8> {
    let lines: String = keys.iter().map(|it| BASE64_STANDARD.encode(it) + "\n").collect();
    format!("{FORMAT}\n{lines}").into()
}

fn decode(bytes: &[u8]) -> Option<Vec<KeyBytes>> {
    let mut lines = str::from_utf8(bytes).ok()?.lines();
    lines.next().filter(|it| *it == FORMAT)?;
    lines.map(|it| BASE64_STANDARD.decode(it).ok()?.try_into().ok()).collect()
}
