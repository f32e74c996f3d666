//! Writes each target's seeds into `corpus/`, where `fuzz/run` looks for them.

use std::path::Path;
use std::{fs, io};

use leveret_fuzz::TARGETS;
use leveret_sim::Scenario;
// This is built with the targets, and so needs the runtime of their instrumentation.
use libfuzzer_sys as _;

fn main() -> io::Result<()> {
    write("scenario", (0..100).map(Scenario::bytes_of_seed).collect())?;
    TARGETS.iter().try_for_each(|target| write(target.name, (target.seeds)()))
}

fn write(target: &str, seeds: Vec<Vec<u8>>) -> io::Result<()> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&directory)?;
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(directory.join(format!("seed-{index}")), seed)?;
    }
    println!("{} seeds in {}", seeds.len(), directory.display());
    Ok(())
}
