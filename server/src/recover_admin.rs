//! `leveret recover-admin`

use std::io::{self, Write};

use anyhow::{Context, Result};
use leveret_core::manage::{Answer, Definition, Request, Setting, SettingKey, UserSpec};
use leveret_core::{Config, StorageConfig};

use crate::disk::Purpose;
use crate::node::{Node, Plan};
use crate::{ctl, inspect, password};

const TAG: &str = "administrator";

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// The user, who is added if need be. The password comes from a prompt or standard input
    name: String,
    #[command(flatten)]
    directory: inspect::Args,
}

/// Runs the broker without any listener, for this one change.
pub(crate) fn run(Args { name, directory }: &Args) -> Result<()> {
    let path = inspect::open(directory, Purpose::Write)?.path().to_owned();
    let password = Some(password::hash(ctl::new_password()?.as_bytes()));
    let mut config = Config::default();
    config.users.clear();
    config.storage = Some(StorageConfig::default());
    let mut node = Node::open(Plan { data_dir: Some(path), ..Plan::new(config, Vec::new()) })?;
    node.prepare()?;
    let mut ask = |request| {
        node.call(request)?.context("the broker has stopped")?.map_err(anyhow::Error::from)
    };
    let mut tags = match ask(Request::Setting(SettingKey::User { name: name.clone() }))? {
        Answer::Settings(ref found) if let [Setting::User(user)] = &found[..] => user.tags.clone(),
        _ => Vec::new(),
    };
    if !tags.iter().any(|it| it == TAG) {
        tags.push(TAG.into());
    }
    let user = Setting::User(UserSpec { name: name.clone(), password, tags });
    let outcome = ask(Request::Put(Definition::Setting(user)));
    node.stopper().stop();
    node.run().and(outcome)?;
    Ok(writeln!(
        io::stdout(),
        "{name:?} is an administrator, with the new password; start the broker"
    )?)
}
