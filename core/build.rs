//! Sums up the source, so that a recording can name the very build that made it.

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let mut hasher = crc32fast::Hasher::new();
    add(Path::new("src"), &mut hasher)?;
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=LEVERET_CORE_SOURCE={:08x}", hasher.finalize());
    Ok(())
}

fn add(path: &Path, hasher: &mut crc32fast::Hasher) -> io::Result<()> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        return paths.iter().try_for_each(|path| add(path, hasher));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        hasher.update(&fs::read(path)?);
    }
    Ok(())
}
