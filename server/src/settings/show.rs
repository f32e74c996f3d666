//! `leveret config`: the settings in effect, as a file that would give the same.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Arg, CommandFactory};
use toml::Value;

use super::sources::{Resolved, conflicting_keys};
use super::{Args, Settings, rabbitmq};
use crate::host_stats::Protocol;

#[derive(Debug, clap::Args)]
pub(crate) struct ShowArgs {
    /// Instead, print the settings that match this rabbitmq.conf, and list what has no match
    #[arg(long, value_name = "FILE")]
    from_rabbitmq: Option<PathBuf>,
    #[command(flatten)]
    settings: Args,
}

/// Refuses what the broker would, short of binding its ports and opening its data.
pub(crate) fn show(args: &ShowArgs) -> anyhow::Result<()> {
    if let Some(path) = &args.from_rabbitmq {
        return Ok(io::stdout().write_all(rabbitmq::convert(path)?.as_bytes())?);
    }
    let resolved = args.settings.resolve()?;
    resolved.settings.oauth()?;
    let first_user = resolved.settings.plan()?.0.config.users.pop();
    for warning in &resolved.warnings {
        eprintln!("warning: {warning}");
    }
    let command = Settings::command();
    let mut out = io::stdout().lock();
    for arg in command.get_arguments() {
        let key = arg.get_id().as_str();
        let origin = resolved.origins.get(key);
        let is_overruled = origin.is_none()
            && conflicting_keys(&command, key).any(|conflicting| {
                resolved.matches.try_get_one::<bool>(conflicting).is_ok_and(|it| it == Some(&true))
            });
        let origin = origin.map_or("the default".into(), ToString::to_string);
        let value = match (key, &first_user) {
            ("default_user", Some(user)) => Some(user.name.clone().into()),
            _ => value(&resolved, arg)?,
        };
        match value {
            Some(_) if key == "default_password" => writeln!(out, "# {key} is from {origin}"),
            Some(value) if !is_overruled => {
                writeln!(out, "{:<44} # {origin}", format!("{key} = {value}"))
            }
            _ => writeln!(out, "# {key} is not set"),
        }?;
    }
    Ok(())
}

fn value(resolved: &Resolved, arg: &Arg) -> anyhow::Result<Option<Value>> {
    let key = arg.get_id().as_str();
    if !arg.get_action().takes_values() {
        return Ok(Some(resolved.matches.get_flag(key).into()));
    }
    let addresses = |protocol| {
        let endpoints = resolved.settings.endpoints().into_iter().filter(|it| it.0 == protocol);
        endpoints.flat_map(|(_, it)| it.addresses().map(|it| it.to_string())).collect()
    };
    let mut texts: Vec<String> = match (resolved.matches.get_raw(key), key) {
        (Some(given), _) => given.map(|text| text.to_string_lossy().into()).collect(),
        (None, "listen") => addresses(Protocol::Amqp),
        (None, "http_listen") => addresses(Protocol::Http),
        (None, "memory_limit") => {
            vec![format!("{}MiB", resolved.settings.memory_limit_bytes()? >> 20)]
        }
        (None, _) => Vec::new(),
    };
    Ok(match arg.get_value_delimiter() {
        Some(_) if !texts.is_empty() => Some(texts.into()),
        _ => texts.pop().map(Value::from),
    })
}
