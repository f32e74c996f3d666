//! `leveret-sim extract`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use leveret_sim::{Anonymised, Extraction, Likeness, Scenario, recordings};

use crate::source::read_file;

#[derive(clap::Args)]
pub struct Options {
    /// What `leveret` recorded; to follow a broker through restarts, several, oldest first
    #[arg(required_unless_present = "seed", value_name = "RECORDING")]
    files: Vec<PathBuf>,
    /// Take what the brokers of this seed's run would have recorded
    #[arg(long, value_name = "N", conflicts_with = "files")]
    seed: Option<u64>,
    /// Never print a script, even if a race ends otherwise without one
    #[arg(long)]
    plain: bool,
    /// Print a script, even if the scenario would do without
    #[arg(long, conflicts_with = "plain")]
    script: bool,
    /// Rename all names, keys, ids and headers, consistently
    #[arg(long, alias = "anonymize")]
    anonymise: bool,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let extraction = match options.seed {
        Some(seed) => Extraction::of(&recordings(&Scenario::from_seed(seed)))?,
        None => read(
            &options.files,
            options.files.iter().map(|it| read_file(it)).collect::<Result<_>>()?,
        )?,
    };
    let compared = |scenario| {
        let likeness = extraction.compare(&scenario);
        (scenario, likeness)
    };
    let (scenario, likeness) = match (options.plain, options.script) {
        (true, _) => compared(extraction.plain()),
        (_, true) => compared(
            extraction
                .script()
                .context("a script needs a recording that replays, from an empty broker")?,
        ),
        _ => extraction.best(),
    };
    let mut notes = extraction.notes().to_vec();
    notes.extend(match likeness {
        Likeness::Same => Some("it shows each client what the recorded broker did".into()),
        Likeness::Differs(_) if options.anonymise => Some("it differs from the recording".into()),
        Likeness::Differs(it) => Some(format!("it differs from the recording: {it}")),
        Likeness::Unknown => None,
    });
    if scenario.is_scripted() && !options.script {
        notes.push(
            "it takes a script for that; --plain gives a scenario that is easier to edit".into(),
        );
    }
    print(&scenario, notes, options.anonymise, out)
}

/// `files` are the contents of `paths`.
pub fn read(paths: &[PathBuf], files: Vec<Vec<u8>>) -> Result<Extraction> {
    Extraction::of(&files).map_err(|it| anyhow!("cannot extract from {:?}: {it}", paths[it.file]))
}

/// The notes go above the scenario as comments, and to the terminal.
pub fn print(
    scenario: &Scenario,
    mut notes: Vec<String>,
    anonymise: bool,
    out: &mut impl Write,
) -> Result<()> {
    let renamed = anonymise.then(|| Anonymised::of(scenario));
    let difference = renamed.as_ref().and_then(|it| it.difference(scenario));
    notes.extend(difference.map(|it| format!("with the new names, {it}")));
    for note in notes {
        eprintln!("note: {note}");
        writeln!(out, "# Note: {note}.")?;
    }
    Ok(out.write_all(renamed.as_ref().map_or(scenario, |it| &it.scenario).to_string().as_bytes())?)
}
