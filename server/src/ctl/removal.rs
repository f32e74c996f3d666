//! `leveret queues move`, `revive` and `discard`

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Session;
use super::failure::Exit;
use super::interruption::Interruption;
use super::removal_plan::{Action, Plan, Removal};
use super::selection::Conditions;
use super::slices::Slices;
use super::text::{items, messages, printable, warn};
use crate::message_json::obstacle;

#[derive(Debug, clap::Args)]
pub(crate) struct Chosen {
    /// At most this many [default: all that are there now]
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    conditions: Conditions,
}

impl Chosen {
    pub(super) fn remove(self, session: &Session, queue: String, action: Action) -> Result<()> {
        let mut request = self.conditions.request()?;
        let is_chosen = request != json!({});
        ensure!(
            is_chosen || !matches!(action, Action::Discard),
            "give a condition or --id; `leveret queues purge` deletes all"
        );
        ensure!(
            !self.conditions.has_only_empty_values()?,
            "the only conditions are empty; if that is meant, add one such as --state ready"
        );
        let (interruption, source) = (Interruption::catch()?, session.object("queues", &queue));
        let shown = session.api.get(source.clone())?;
        ensure!(shown["type"] != "stream", "'{queue}' is a stream, so no message can leave it");
        let removal = Removal { queue, action, at_most: self.count, takes_back_off: is_chosen };

        interruption.set_report("nothing was changed".into());
        let search = source.clone().and("search");
        let mut search = Slices::new(&session.api, search, request.clone(), "counting");
        let groups = search.count(&interruption, |it| removal.has_enough(it))?;
        let plan = removal.plan(session, &groups, shown["durable"] == true)?;
        interruption.end_if_raised();
        plan.warnings.iter().for_each(|it| warn(it));
        let sentences: String = plan.sentences.iter().map(|it| printable(it) + "\n").collect();
        if self.dry_run {
            return session.show(&plan.to_json(), |_| sentences);
        } else if io::stderr().is_terminal() {
            eprint!("{sentences}");
        }

        let mut most = self.count.unwrap_or(u64::MAX);
        if request["ids"].is_null() {
            request["within"] = search.all.into();
            // Messages that were unacked then may be ready now.
            most = plan.count;
        }
        if !is_chosen {
            request["filter"] = json!({"states": ["ready", "expired", "unacked", "held"]});
        }
        if let Action::Move { to } = &removal.action {
            request["to"] = to.as_str().into();
        }
        let (verb, done) = removal.action.names();
        let mut slices = Slices::new(&session.api, source.and(verb), request, "working");
        let mut outcome = Outcome { done, ..Outcome::default() };
        let result = outcome.gather(&mut slices, most, &interruption);
        slices.bar.finish_and_clear();
        result?;
        if Some(outcome.count) != self.count {
            outcome.add_unreached(&plan);
        }
        let some_stay = outcome.report(session, &plan)?;
        interruption.set_report("the rest stays".into());
        interruption.end_if_raised();
        if is_chosen && (some_stay || plan.count == 0) {
            let why = if some_stay { "not all that was chosen was" } else { "no message was" };
            return Err(Exit::ConditionNotMet.because(format!("{why} {done}")));
        }
        Ok(())
    }
}

/// The sum of the answers for all slices.
#[derive(Default)]
struct Outcome {
    /// Such as "moved".
    done: &'static str,
    count: u64,
    targets: BTreeMap<String, u64>,
    /// By the cause, and the queue that it names.
    skipped: BTreeMap<(String, Option<String>), u64>,
    stopped_by: Value,
}

impl Outcome {
    fn gather(&mut self, slices: &mut Slices, most: u64, stop: &Interruption) -> Result<()> {
        while !slices.is_done && self.stopped_by.is_null() && self.count < most && !stop.is_raised()
        {
            let so_far = format!("{} {}", self.done, messages(self.count));
            let unknown = format!("{so_far}, and for further ones the outcome is unknown");
            stop.set_report(unknown.clone());
            match slices.next(most - self.count) {
                Ok(answer) => self.add(&answer),
                Err(it) if Exit::is_outcome_unknown(&it) => return Err(it.context(unknown)),
                Err(it) if self.count > 0 => return Err(it.context(so_far + ", and then stopped")),
                Err(it) => return Err(it),
            }
        }
        Ok(())
    }

    fn add(&mut self, answer: &Value) {
        let text = |value: &Value| value.as_str().map(String::from);
        let count = |entry: &Value| entry["count"].as_u64().unwrap_or(0);
        self.count += answer[self.done].as_u64().unwrap_or(0);
        for it in items(&answer["targets"]) {
            *self.targets.entry(text(&it["queue"]).unwrap_or_default()).or_default() += count(it);
        }
        for it in items(&answer["skipped"]) {
            let cause = (text(&it["cause"]).unwrap_or_default(), text(&it["queue"]));
            *self.skipped.entry(cause).or_default() += count(it);
        }
        self.stopped_by = answer["stopped_by"].clone();
    }

    /// It ends with the last message that was to go, and so may not have come to those that were to stay.
    fn add_unreached(&mut self, plan: &Plan) {
        for (cause, count) in &plan.staying {
            let skipped = self.skipped.entry((cause.to_string(), None)).or_default();
            *skipped = (*skipped).max(*count);
        }
    }

    /// Returns whether any message stays that was to go.
    fn report(&self, session: &Session, plan: &Plan) -> Result<bool> {
        let Self { done, count, stopped_by, .. } = self;
        let skipped = self.skipped.iter().map(|((cause, queue), count)| {
            obstacle::skipped(cause, queue.as_deref(), *count, done)
        });
        let targets = self.targets.iter().map(|(to, count)| json!({"queue": to, "count": count}));
        let answer = json!({
            *done: count, "targets": targets.collect::<Value>(),
            "skipped": skipped.collect::<Value>(), "stopped_by": stopped_by,
        });
        session.show(&answer, |_| format!("{done} {count}\n"))?;
        let sentence = |it: &Value| printable(it["sentence"].as_str().unwrap_or_default());
        items(&answer["skipped"]).iter().for_each(|it| eprintln!("{}", sentence(it)));
        if !stopped_by.is_null() {
            eprintln!("{} remain. {}", plan.count.saturating_sub(*count), sentence(stopped_by));
        }
        Ok(!self.skipped.is_empty() || !stopped_by.is_null())
    }
}
