//! `leveret-sim run`

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::source::Source;
use crate::{COMMIT, Status, repeat_command, write_file};

/// How many kinds of refusal and loss are printed.
const MAX_MISHAPS: usize = 50;

pub fn run(
    source: &Source,
    trace: bool,
    html: Option<&Path>,
    out: &mut impl Write,
) -> Result<Status> {
    let (scenario, arguments) = (source.load()?, source.arguments());
    // A seed is full of refusals on purpose, and stays within what the model can judge.
    let run = if source.file.is_some() { leveret_sim::explain } else { leveret_sim::run };
    let outcome = run(&scenario);
    if trace {
        write!(out, "{}", outcome.trace())?;
    }
    if let Some(path) = html {
        write_file(path, &outcome.html(&format!("leveret-sim run {arguments}, at {COMMIT}")))?;
    }
    let mishaps = outcome.mishaps();
    mishaps.iter().take(MAX_MISHAPS).try_for_each(|it| writeln!(out, "{it}"))?;
    if mishaps.len() > MAX_MISHAPS {
        writeln!(out, "and {} more", mishaps.len() - MAX_MISHAPS)?;
    }
    if let Some(doubt) = &outcome.doubt {
        writeln!(out, "The model cannot judge this run: {doubt}")?;
    }
    let (verdict, status) = match (&outcome.violation, &outcome.doubt) {
        (Some(violation), _) => {
            writeln!(out, "{violation}\ncommit: {COMMIT}\nrepeat: {}", repeat_command(&arguments))?;
            ("FAILED", Status::Failed)
        }
        (None, Some(_)) => ("UNJUDGED", Status::Unjudged),
        (None, None) => ("passed", Status::Passed),
    };
    writeln!(
        out,
        "{verdict}: {} steps, {} core inputs, {} ms simulated, digest {:016x}",
        scenario.step_count(),
        outcome.inputs(),
        outcome.simulated_ms(),
        outcome.digest()
    )?;
    Ok(status)
}
