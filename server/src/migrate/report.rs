//! What a run has to say: as text while it works, or as one object of JSON at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Write, stdout};

use anyhow::Result;
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::table::{self, Line, Table};
use crate::ctl::Exit;
use crate::ctl::text::{self, items, messages, printable};
use crate::definitions::summary;

pub(super) struct Report {
    wants_json: bool,
    is_dry_run: bool,
    pub progress: ProgressBar,
    json: Value,
    /// So that each sentence is said once.
    said: BTreeSet<String>,
    imported: BTreeMap<String, u64>,
}

impl Report {
    pub fn new(wants_json: bool, is_dry_run: bool, from: String, to: String) -> Self {
        let json = json!({
            "version": 1, "dry_run": is_dry_run, "from": from, "to": to,
            "changes": [], "skipped": [], "notes": [], "warnings": [], "paused_links": [],
        });
        let (progress, said, imported) = (ProgressBar::hidden(), BTreeSet::new(), BTreeMap::new());
        let report = Self { wants_json, is_dry_run, progress, json, said, imported };
        report.say(&format!("From {from} to {to}."));
        report
    }

    /// A reader that has gone is no reason to stop halfway.
    pub fn say(&self, line: &str) {
        if !self.wants_json {
            self.progress.suspend(|| _ = writeln!(stdout(), "{}", printable(line)));
        }
    }

    /// Returns whether the sentence is new.
    fn keep(&mut self, list: &str, sentence: &str) -> bool {
        let is_new = self.said.insert(sentence.into());
        if is_new && let Some(list) = self.json[list].as_array_mut() {
            list.push(sentence.into());
        }
        is_new
    }

    fn add(&mut self, list: &str, sentence: &str) {
        let label = match (list, self.is_dry_run) {
            ("changes", true) => "would change",
            ("changes", false) => "changes",
            ("skipped", true) => "would skip",
            ("skipped", false) => "skipped",
            _ => "note",
        };
        if self.keep(list, sentence) {
            self.say(&format!("{label}: {sentence}"));
        }
    }

    pub fn skip(&mut self, sentences: &[String]) {
        sentences.iter().for_each(|it| self.add("skipped", it));
    }

    pub fn note(&mut self, sentence: &str) {
        self.add("notes", sentence);
    }

    pub fn warn(&mut self, sentence: String) {
        if self.keep("warnings", &sentence) {
            self.progress.suspend(|| text::warn(&sentence));
        }
    }

    /// Takes in Leveret's report of an import, or of the preview of one.
    pub fn add_import(&mut self, report: &Value) {
        for list in ["changes", "skipped", "notes"] {
            items(&report[list]).iter().filter_map(Value::as_str).for_each(|it| self.add(list, it));
        }
        let counts = report["imported"].as_object().into_iter().flatten();
        let counts: Vec<_> =
            counts.map(|(kind, count)| (&**kind, count.as_u64().unwrap_or(0))).collect();
        for &(kind, count) in &counts {
            *self.imported.entry(kind.into()).or_default() += count;
        }
        if !counts.is_empty() {
            let verb = if self.is_dry_run { "Would import" } else { "Imported" };
            self.say(&format!("{verb} {}.", summary(counts)));
        }
    }

    /// Prints the end. It fails if anything stays at the source, or a dry run would skip anything.
    pub fn finish(mut self, table: &Table, paused_links: Vec<Value>) -> Result<()> {
        let lines = table.lines();
        let total = table::total(&lines);
        let problems = lines.iter().filter(|it| it.problem.is_some()).count();
        let would_skip = self.is_dry_run && !items(&self.json["skipped"]).is_empty();
        let text = if self.wants_json {
            let Line { found, since, moved, left, duplicates, in_leveret, is_estimate, .. } = total;
            self.json["total"] = json!({
                "found": found, "since": since, "moved": moved, "left": left,
                "duplicates": duplicates, "in_leveret": in_leveret, "is_estimate": is_estimate,
            });
            (self.json["queues"], self.json["imported"]) = (json!(lines), json!(self.imported));
            (self.json["paused_links"], self.json["complete"]) =
                (json!(paused_links), json!(problems == 0));
            text::json(&self.json, false)
        } else {
            let mut text = format!("\n{}\n", table::render(&lines, self.is_dry_run));
            text += &if self.is_dry_run {
                "Nothing was changed.".into()
            } else {
                table::conclusion(&total)
            };
            if !paused_links.is_empty() {
                let describe = |it: &Value| format!("{} in vhost {}", it["name"], it["vhost"]);
                let names = paused_links.iter().map(describe).collect::<Vec<_>>().join(", ");
                text += &printable_line(&format!(
                    "These shovels and upstreams are paused in Leveret: {names}. At the cut-over, stop \
                     them at the source, and start each here with `leveret links resume NAME`, or all with `--all`."
                ));
            }
            text + "\n"
        };
        _ = stdout().write_all(text.as_bytes());
        let cause = match (total.left, self.is_dry_run) {
            _ if problems == 0 && !would_skip => return Ok(()),
            (0, true) => "the import would leave something out".into(),
            (0, false) => "the source is not done with; see the notes in the table".into(),
            (left, true) => format!("{} would stay at the source", messages(left)),
            (left, false) => format!(
                "the source still has {}; see the notes, and run this again",
                messages(left)
            ),
        };
        Err(Exit::ConditionNotMet.because(cause))
    }
}

fn printable_line(text: &str) -> String {
    format!("\n{}", printable(text))
}
