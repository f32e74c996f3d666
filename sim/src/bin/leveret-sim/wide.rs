//! The command line of wide seeds.

use std::io::Write;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use leveret_sim::wide::{Case, SHAPES, Shape};

use crate::{COMMIT, repeat_command};

#[derive(Args)]
#[group(multiple = true, conflicts_with_all = ["file", "seed", "bytes"])]
pub struct Overrides {
    /// With --wide: this shape, and not the seed's own
    #[arg(long, value_name = "NAME", value_parser = shape_parser())]
    shape: Option<&'static Shape>,
    /// With --wide: this many of what the shape is wide in
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    size: Option<u32>,
    /// With --wide: this memory limit
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    limit_mib: Option<u32>,
    /// With --wide: judge only the ledger and liveness, to see the figures of a whole run
    #[arg(long)]
    measure: bool,
}

impl Overrides {
    pub fn apply(&self, seed: u64) -> Case {
        Case {
            size: self.size,
            limit_bytes: self.limit_mib.map(|mib| u64::from(mib) << 20),
            judges_bounds: !self.measure,
            ..Case::new(seed, self.shape)
        }
    }
}

pub fn shape_parser() -> impl TypedValueParser<Value = &'static Shape> {
    PossibleValuesParser::new(SHAPES.iter().map(|shape| shape.name))
        .map(|name| SHAPES.iter().find(|shape| shape.name == name).expect("clap has checked it"))
}

/// The command that runs `case` again.
pub fn repeat(case: &Case) -> String {
    let size = case.size.map(|size| format!(" --size {size}")).unwrap_or_default();
    let limit = case.limit_bytes.map(|it| format!(" --limit-mib {}", it >> 20)).unwrap_or_default();
    let measure = if case.judges_bounds { "" } else { " --measure" };
    repeat_command(&format!(
        "--wide {} --shape {}{size}{limit}{measure}",
        case.seed, case.shape.name
    ))
}

/// Returns whether all checks held.
pub fn run(case: &Case, out: &mut impl Write) -> Result<bool> {
    writeln!(out, "shape:    {case}")?;
    let outcome = case.run();
    write!(out, "{}", outcome.figures)?;
    if let Some(violation) = &outcome.violation {
        writeln!(out, "{violation}\ncommit: {COMMIT}\nrepeat: {}", repeat(case))?;
    }
    writeln!(
        out,
        "{}: {} core inputs, {} ms simulated",
        if outcome.violation.is_some() { "FAILED" } else { "passed" },
        outcome.figures.inputs,
        outcome.figures.simulated_ms
    )?;
    Ok(outcome.violation.is_none())
}

pub fn shrink(case: &Case, out: &mut impl Write) -> Result<bool> {
    let (small, violation) =
        case.shrink().context("the seed passes, so there is nothing to shrink")?;
    writeln!(out, "{violation}\nshape:  {small}\nrepeat: {}", repeat(&small))?;
    Ok(true)
}
