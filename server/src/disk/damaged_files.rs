//! Keeping damaged files for a person to look at.
//!
//! A hard link takes no space, and keeps even the bytes that cannot be read today. It keeps a file
//! as it is because the core only deletes such a file, and never writes to it again.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use leveret_core::FileName;
use rustix::fs::OFlags;

use super::folder::Folder;
use super::read::read_at;

const COPY_BYTES: usize = 1 << 20;

/// Puts `files` into a new subdirectory, and returns its name.
pub(super) fn keep_all(folder: &Folder, files: &[FileName]) -> io::Result<String> {
    let mut names = (1..).map(|number| format!("before-repair-{number}"));
    let (name, aside) = loop {
        let name = names.next().expect("numbers do not run out");
        match folder.create_folder(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => break (name, created?),
        }
    };
    for file in files.iter().map(FileName::to_string) {
        link_or_copy(folder, &file, &aside, &file)?;
    }
    aside.sync()?;
    folder.sync()?;
    Ok(name)
}

/// Gives `file` a second name beside its own, and returns that, unless it has one already.
pub(super) fn keep_one(folder: &Folder, file: FileName) -> io::Result<Option<String>> {
    let (name, mut aside) = (file.to_string(), format!("{file}.damaged"));
    for number in 2.. {
        match link_or_copy(folder, &name, folder, &aside) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            Err(_) if folder.is_same_file(&name, &aside)? => return Ok(None),
            // A file that has since been deleted had the same number.
            Err(_) => aside = format!("{file}.damaged-{number}"),
            Ok(()) => break,
        }
    }
    folder.sync()?;
    Ok(Some(aside))
}

/// Some file systems have no hard links.
fn link_or_copy(folder: &Folder, name: &str, to: &Folder, new_name: &str) -> io::Result<()> {
    match folder.link(name, to, new_name) {
        Err(it) if matches!(it.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {}
        linked => return linked,
    }
    let (original, copy) = (folder.open(name, OFlags::RDONLY)?, to.create_new(new_name)?);
    let copied = (0..original.metadata()?.len()).step_by(COPY_BYTES).try_for_each(|offset| {
        copy.write_all_at(&read_at(&original, offset, COPY_BYTES)?.bytes, offset)
    });
    copied.and_then(|()| copy.sync_data()).inspect_err(|_| _ = to.remove(new_name))
}
