//! `leveret-sim shrink`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use leveret_core::recording::MAGIC;
use leveret_sim::{Answer, Question, answer};

use crate::source::{Source, parse_scenario, read_file};
use crate::{annotate, extract};

#[derive(clap::Args)]
pub struct Options {
    /// The recordings that follow the first, if FILE is one
    #[arg(requires = "file", value_name = "RECORDING")]
    later: Vec<PathBuf>,
    /// Why was the message with this message-id or correlation-id discarded?
    #[arg(long, value_name = "ID", group = "question")]
    discarded: Option<String>,
    /// Why was that message dead-lettered?
    #[arg(long, value_name = "ID", group = "question")]
    dead_lettered: Option<String>,
    /// Why did this queue discard a message?
    #[arg(long, value_name = "QUEUE", group = "question")]
    discarded_from: Option<String>,
    /// Why was a channel or a connection closed with this reply code?
    #[arg(long, value_name = "CODE", group = "question")]
    error: Option<u16>,
    /// Whose: a connection's name, a user, an address, or a client of the scenario
    #[arg(long, value_name = "NAME", requires = "error")]
    client: Option<String>,
    /// Rename all names, keys, ids and headers in the result, consistently
    #[arg(long, alias = "anonymize")]
    anonymise: bool,
}

impl Options {
    fn question(&self) -> Question {
        let error = self.error.map(|code| Question::Error { code, client: self.client.clone() });
        (self.discarded.clone().map(Question::Discarded))
            .or(self.dead_lettered.clone().map(Question::DeadLettered))
            .or(self.discarded_from.clone().map(Question::DiscardedFrom))
            .or(error)
            .unwrap_or(Question::Failure)
    }
}

pub fn run(source: &Source, options: &Options, out: &mut impl Write) -> Result<()> {
    let question = options.question();
    let mut found = match &source.file {
        Some(path) => {
            answer_from_files(&[std::slice::from_ref(path), &options.later].concat(), &question)?
        }
        None if question == Question::Failure && !options.anonymise => {
            let found = leveret_sim::shrink(&source.load()?);
            let (small, violation) =
                found.context("the scenario passes, so there is nothing to shrink")?;
            return Ok(write!(out, "{}", annotate(&small, &violation))?);
        }
        None => answer(&source.load()?, &question)?,
    };
    if options.anonymise {
        found = found.anonymised(&question).context("with other names, the symptom is gone")?;
    }
    Ok(write!(out, "{found}")?)
}

fn answer_from_files(paths: &[PathBuf], question: &Question) -> Result<Answer> {
    let mut files = paths.iter().map(|it| read_file(it)).collect::<Result<Vec<_>>>()?;
    if !files[0].starts_with(MAGIC) {
        ensure!(files.len() == 1, "{:?} is no recording, so no other file can follow it", paths[0]);
        return Ok(answer(&parse_scenario(files.remove(0), &paths[0])?, question)?);
    }
    let extraction = extract::read(paths, files)?;
    extraction.notes().iter().for_each(|it| eprintln!("note: {it}"));
    // A symptom that depends on a race shows only in the script.
    answer(&extraction.plain(), question).or_else(|error| match extraction.script() {
        Some(script) => Ok(answer(&script, question)?),
        None => Err(error.into()),
    })
}
