//! A file that the API sends, on its way into a [`NewFile`].

use std::io::{self, Read};

use anyhow::Result;
use serde_json::Value;

use super::api::Route;
use super::failure::Exit;
use super::new_file::NewFile;
use super::session::Session;
use crate::progress;

/// Saves the file that `header` describes, and prints that as `describe` has it. `verify` must read all of
/// it, and may refuse it.
pub(super) fn save(
    session: &Session,
    (route, header): (Route, &str),
    mut file: NewFile,
    verify: impl FnOnce(&mut dyn Read) -> Result<()>,
    describe: fn(&Value) -> String,
) -> Result<()> {
    let (summary, body) = session.api.download(route, header)?;
    let bar = progress::of_bytes(summary["bytes"].as_u64());
    let mut copy = Copying { body: bar.wrap_read(body), file: &mut file, failure: None };
    let outcome = verify(&mut copy);
    bar.finish_and_clear();
    copy.failure.map_or(outcome, Err)?;
    let is_standard_output = file.is_standard_output();
    file.finish()?;
    if is_standard_output {
        eprint!("{}", describe(&summary));
        return Ok(());
    }
    session.show(&summary, describe)
}

/// Writes what is read from it.
struct Copying<'a, R> {
    body: R,
    file: &'a mut NewFile,
    /// The real cause, if a read has failed.
    failure: Option<anyhow::Error>,
}

impl<R: Read> Read for Copying<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let broke_off = |error| Exit::Unavailable.because(format!("the answer broke off: {error}"));
        let read = self.body.read(buffer).map_err(broke_off);
        read.and_then(|count| self.file.write(&buffer[..count]).map(|()| count)).map_err(|error| {
            self.failure = Some(error);
            io::ErrorKind::Other.into()
        })
    }
}
