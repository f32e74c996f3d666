//! Making a backup from the files that the core keeps for it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use leveret_core::manage::BackupFile;

use super::*;
use crate::disk::DataDirectory;
use crate::links::KEY_FILE;

pub(crate) struct Backup {
    directory: Arc<DataDirectory>,
    /// With the length of each.
    files: Vec<(BackupFile, u64)>,
    /// Open, since the core may delete it. Without it, its mirror serves for both.
    checkpoint: Option<File>,
    /// The entries before the files: the description, and perhaps the keys of links.
    in_memory: Vec<(&'static str, Vec<u8>)>,
    created_at: u64,
}

impl Backup {
    /// Measures the files, and reads none.
    pub fn new(
        directory: Arc<DataDirectory>,
        files: Vec<BackupFile>,
        key_file: Option<Vec<u8>>,
    ) -> io::Result<Self> {
        let copied = files.iter().find(|it| it.name != it.source);
        let checkpoint = copied.and_then(|it| directory.open_file(it.name).ok());
        let measure = |it: BackupFile| {
            let whole = || Ok(open(it, &directory, checkpoint.as_ref())?.metadata()?.len());
            Ok((it, it.len.map_or_else(whole, Ok).map_err(|error| naming(it, &error))?))
        };
        let files = files.into_iter().map(measure).collect::<io::Result<_>>()?;
        let created_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let version = env!("CARGO_PKG_VERSION").into();
        let description = serde_json::to_vec(&Description { format: FORMAT, version, created_at })?;
        let mut in_memory = vec![(DESCRIPTION, description)];
        in_memory.extend(key_file.map(|bytes| (KEY_FILE, bytes)));
        Ok(Self { directory, files, checkpoint, in_memory, created_at })
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    /// Of all that [`write`](Self::write) gives.
    pub fn size_bytes(&self) -> u64 {
        let files = self.files.iter().map(|(it, len)| (it.name.to_string(), *len));
        let others = self.in_memory.iter().map(|(name, it)| (name.to_string(), it.len() as u64));
        let entries = Vec::from_iter(files.chain(others));
        let checksums = entries.iter().map(|(name, _)| checksum_line(name, 0).len() as u64).sum();
        let sizes = entries.iter().map(|(_, len)| *len).chain([checksums]);
        sizes.map(|len| (BLOCK_BYTES + padding(len).len()) as u64 + len).sum::<u64>()
            + END.len() as u64
    }

    /// Gives `send` the archive, in pieces.
    pub fn write(&self, mut send: impl FnMut(Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        let mut entry = |name: &str, len: u64, source: &mut dyn Read| {
            send(header(name, len, self.created_at).as_bytes().into())?;
            let (mut checksum, mut left) = (crc32fast::Hasher::new(), len);
            while left > 0 {
                let wanted = left.min(CHUNK_BYTES as u64);
                let mut chunk = Vec::with_capacity(wanted as usize);
                if (source.take(wanted).read_to_end(&mut chunk)? as u64) < wanted {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                checksum.update(&chunk);
                left -= wanted;
                send(chunk)?;
            }
            send(padding(len).into()).map(|()| checksum_line(name, checksum.finalize()))
        };
        let mut checksums = String::new();
        for (name, bytes) in &self.in_memory {
            checksums += &entry(name, bytes.len() as u64, &mut &bytes[..])?;
        }
        for &(file, len) in &self.files {
            let opened = open(file, &self.directory, self.checkpoint.as_ref());
            let line = opened.and_then(|mut it| entry(&file.name.to_string(), len, &mut it));
            checksums += &line.map_err(|error| naming(file, &error))?;
        }
        entry(CHECKSUMS, checksums.len() as u64, &mut checksums.as_bytes())?;
        send(END.into())
    }
}

fn open(
    file: BackupFile,
    directory: &DataDirectory,
    checkpoint: Option<&File>,
) -> io::Result<File> {
    match checkpoint {
        Some(checkpoint) if file.name != file.source => checkpoint.try_clone(),
        _ => directory.open_file(file.source),
    }
}

fn naming(file: BackupFile, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot copy {}: {error}", file.source))
}
