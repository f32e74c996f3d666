//! Where a scenario comes from: a seed, a fuzzer's bytes or a file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use leveret_core::recording::MAGIC;
use leveret_sim::Scenario;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Source {
    /// A scenario file
    pub file: Option<PathBuf>,
    /// The scenario that this seed generates
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The scenario that a fuzzer's input generates
    #[arg(long, value_name = "FILE")]
    bytes: Option<PathBuf>,
    /// The wide seed with this number: a workload that is large in one dimension
    #[arg(long, value_name = "N")]
    pub wide: Option<u64>,
}

impl Source {
    pub fn load(&self) -> Result<Scenario> {
        match (&self.file, &self.bytes) {
            (Some(path), _) => read_scenario(path),
            (_, Some(path)) => Ok(Scenario::from_bytes(&read_file(path)?)),
            _ => Ok(Scenario::from_seed(self.seed.expect("clap requires one source"))),
        }
    }

    /// The arguments that name it again.
    pub fn arguments(&self) -> String {
        match (&self.file, &self.bytes) {
            (Some(path), _) => quote(path),
            (_, Some(path)) => format!("--bytes {}", quote(path)),
            _ => format!("--seed {}", self.seed.unwrap_or_default()),
        }
    }
}

pub fn quote(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).expect("a path has no NUL").into_owned()
}

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {path:?}"))
}

pub fn read_scenario(path: &Path) -> Result<Scenario> {
    parse_scenario(read_file(path)?, path)
}

/// A file of definitions is looked for beside the scenario.
pub fn parse_scenario(bytes: Vec<u8>, path: &Path) -> Result<Scenario> {
    ensure!(
        !bytes.starts_with(MAGIC),
        "{path:?} is a recording; `extract` turns it into a scenario"
    );
    let text = String::from_utf8(bytes).with_context(|| format!("{path:?} is not UTF-8 text"))?;
    let load = |file: &str| {
        let found = leveret::read_definitions(&path.with_file_name(file));
        let (definitions, skipped) = found.map_err(|error| format!("{error:#}"))?;
        skipped.iter().for_each(|it| eprintln!("note: left out of {file:?}: {it}"));
        Ok(definitions)
    };
    Scenario::parse(&text, load).with_context(|| format!("{path:?}"))
}
