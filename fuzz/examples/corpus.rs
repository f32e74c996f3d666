//! Writes each target's seeds into the directory that `fuzz/run` names.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use leveret_fuzz::TARGETS;
use leveret_sim::Scenario;
// This is built with the targets, and so needs the runtime of their instrumentation.
use libfuzzer_sys as _;

fn main() -> io::Result<()> {
    let corpus = PathBuf::from(env::args_os().nth(1).expect("usage: corpus DIRECTORY"));
    write(&corpus, "scenario", (0..100).map(Scenario::bytes_of_seed).collect())?;
    TARGETS.iter().try_for_each(|target| write(&corpus, target.name, (target.seeds)()))
}

fn write(corpus: &Path, target: &str, seeds: Vec<Vec<u8>>) -> io::Result<()> {
    let directory = corpus.join(target);
    fs::create_dir_all(&directory)?;
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(directory.join(format!("seed-{index}")), seed)?;
    }
    println!("{} seeds in {}", seeds.len(), directory.display());
    Ok(())
}
