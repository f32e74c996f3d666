//! `leveret migrate`: brings the definitions and messages of a running broker to Leveret.
//!
//! It checks and previews first, then imports, and then has the shovel move the backlogs in passes.
//! What a later run must know is recorded in Leveret before each step, so a run can end at any moment.

mod account;
mod address;
mod args;
mod batch;
mod broker;
mod closing;
mod import;
mod ladder;
mod ledger;
mod mover;
mod passes;
mod preview;
mod queue;
mod record;
mod report;
mod rights;
mod source;
mod steps;
mod streams;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::env;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::client::Interrupt;
use crate::ctl::Exit;
use crate::shovel::progress_bar;
use account::Account;
use address::Address;
pub(crate) use args::Args;
use broker::{Broker, Product};
use import::{Importer, Plan};
use ledger::Ledger;
use mover::Mover;
use passes::Passes;
use queue::Queue;
use report::Report;
use source::Source;
use table::Table;

pub(crate) fn run(args: &Args) -> Result<()> {
    // A broken pipe is a lost broker here, and must not pass for a reader that has seen enough.
    migrate(args).map_err(|it| if Exit::of(&it).is_some() { it } else { anyhow!("{it:#}") })
}

fn migrate(args: &Args) -> Result<()> {
    let (mut source, leveret) = open(args)?;
    let queues = source.survey().context("the source")?;
    rights::check(&source.broker, &queues).context("the source")?;
    if !args.dry_run {
        account::check_is_alone(&leveret, &source.id)?;
    }

    let mut report =
        Report::new(args.json, args.dry_run, source.broker.describe(), leveret.describe());
    let export = source.definitions().context("the source")?;
    let importer = Importer::load(&leveret.api, &source.id)?;
    let plan = importer.plan(&leveret.api, export.clone(), &BTreeSet::new())?;
    preview::definitions(&leveret, &plan, &mut report)?;
    preview::risks(&source, &leveret, &export, &queues, &mut report);
    let ledger = Ledger::load(&leveret.api, &source.id, &queues)?;
    let copied =
        |it: &Queue| ledger.get(&it.key()).filter(|_| it.is_stream()).map_or(0, |it| it.moved);
    let expected = preview::table(&source, &queues, copied)?;
    if args.dry_run {
        preview::rehearse(&leveret, &export, &plan, &mut report)?;
        return report.finish(&expected, Vec::new());
    }

    let interrupt = Interrupt::catch()?;
    let mut account = Account::create(leveret, &source.id).context("Leveret")?;
    let progress = progress_bar((!args.follow).then(|| table::total(&expected.lines()).moved));
    report.progress = progress.clone();
    let mut mover = Mover {
        source: &mut source,
        account: &mut account,
        ledger,
        ends: Default::default(),
        problems: BTreeMap::new(),
        returns: BTreeMap::new(),
        prefetch: args.prefetch,
        interrupt: &interrupt,
        progress: &progress,
    };
    let outcome = import_and_move(&mut mover, importer, plan, args.follow, &mut report);
    progress.finish_and_clear();
    if let Err(error) = account.delete() {
        report.warn(format!("{error:#}; the next run will"));
    }
    let (table, paused_links) = outcome?;
    report.finish(&table, paused_links)
}

fn open(args: &Args) -> Result<(Source, Broker)> {
    let from = Address::parse(&args.from).context("--from")?;
    let mut to = Address::parse(&args.to).context("--to")?;
    ensure!(
        from.url != to.url,
        "--from and --to are both {}; give Leveret's URL with --to",
        to.url
    );
    to.user = to.user.or(env::var("LEVERET_API_USER").ok());
    let (ca_file, timeout) = (args.ca_file.as_deref(), args.timeout);

    let old_login = from.login(&["LEVERET_FROM_PASSWORD"]).context("--from")?;
    let mut source = Broker::open(from, &[&old_login], ca_file, timeout).context("the source")?;
    source.find_amqp(args.from_amqp.as_deref(), "--from-amqp").context("the source")?;

    let login = to.login(&["LEVERET_TO_PASSWORD", "LEVERET_API_PASSWORD"]).context("--to")?;
    // An earlier run may have replaced the first, and has then brought the second. That is tried only
    // where it crosses no network in the clear.
    let may_try_old = to.is_secure || to.is_local();
    let logins = &[&login, &old_login][..1 + usize::from(may_try_old)];
    let mut leveret = Broker::open(to, logins, ca_file, timeout).context("Leveret")?;
    ensure!(
        leveret.product == Product::Leveret,
        "--to must be Leveret, and is {}",
        leveret.describe()
    );
    leveret.find_amqp(args.to_amqp.as_deref(), "--to-amqp").context("Leveret")?;
    Ok((Source::new(source).context("the source")?, leveret))
}

/// Returns the closing table, and the links that are paused.
fn import_and_move(
    mover: &mut Mover,
    mut importer: Importer,
    plan: Plan,
    follows: bool,
    report: &mut Report,
) -> Result<(Table, Vec<Value>)> {
    if !plan.is_empty() {
        report
            .add_import(&importer.import(&mover.account.leveret.api, plan).context("the import")?);
    }
    mover.account.lock(&mover.source.broker).context("Leveret")?;
    mover.ledger.save(&mover.account.leveret.api)?;
    if follows {
        report.say("Moving messages until Ctrl-C.");
    }
    let mut passes = Passes { mover, importer, report, sought: BTreeSet::new() };
    let outcome = if follows {
        passes.follow();
        Ok(())
    } else {
        passes.until_empty()
    };
    mover.remove_copies();
    let saved = mover.ledger.save(&mover.account.leveret.api).context("Leveret");
    outcome.and(saved).context("no message is lost, so run this again")?;
    let table = closing::table(mover, !mover.interrupt.is_raised())?;
    Ok((table, closing::paused_links(&mover.account.leveret)?))
}
