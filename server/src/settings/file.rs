//! The TOML file of settings. No error quotes a line of it, since it may hold a password.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Arg, Command, value_parser};
use toml::de::{DeTable, DeValue};

use super::entry::{Entry, Origin, argument, nearest};
use super::rabbitmq::is_its_file;

pub(super) fn read(path: &Path, command: &Command) -> anyhow::Result<Vec<Entry>> {
    let text = fs::read_to_string(path)
        .with_context(|| format!("cannot read the configuration {path:?}"))?;
    ensure!(
        !is_its_file(&text, command),
        "{path:?} is RabbitMQ's configuration, and Leveret's is TOML; convert it with \
         `leveret config --from-rabbitmq {path:?} > leveret.toml`"
    );
    let origin_at = |offset: usize| Origin::File {
        path: path.into(),
        line: text.as_bytes()[..offset].split(|&byte| byte == b'\n').count(),
    };
    let table = DeTable::parse(&text).map_err(|error| {
        let origin = origin_at(error.span().map_or(0, |span| span.start));
        anyhow!("{origin}: this is not TOML: {}", error.message())
    })?;

    let mut pairs: Vec<_> = table.get_ref().iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let entries = pairs.into_iter().map(|(key, value)| {
        let origin = origin_at(key.span().start);
        let key = key.get_ref().replace('-', "_");
        let Some(arg) = argument(command, &key) else {
            bail!("{origin}: unknown key {key:?}; {}", suggest(&key, command));
        };
        let texts = texts(value.get_ref(), arg).with_context(|| format!("{origin}: bad {key}"))?;
        let values = texts.into_iter().map(|text| beside(path, text, arg)).collect();
        Ok(Entry { key, values, origin })
    });
    entries.collect()
}

fn suggest(key: &str, command: &Command) -> String {
    let keys: Vec<_> = command.get_arguments().map(|arg| arg.get_id().as_str()).collect();
    match nearest(&key.to_lowercase(), keys.iter().copied()) {
        Some(meant) => format!("did you mean {meant}?"),
        None => format!("the file has no sections, and its keys are {}", keys.join(", ")),
    }
}

/// The values as they would be typed after the flag.
fn texts(value: &DeValue, arg: &Arg) -> anyhow::Result<Vec<String>> {
    match (value, arg.get_value_delimiter()) {
        (DeValue::Array(items), Some(_)) => items.iter().map(|it| text(it.get_ref())).collect(),
        _ => Ok(vec![text(value)?]),
    }
}

fn text(value: &DeValue) -> anyhow::Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(it) => i128::from_str_radix(it.as_str(), it.radix())?.to_string(),
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(is_on) => is_on.to_string(),
        other => bail!("give a string, a number, true or false, and no {}", other.type_str()),
    })
}

/// A relative path starts at the file, so it means the same wherever the broker is started.
fn beside(file: &Path, text: String, arg: &Arg) -> OsString {
    let is_path = arg.get_value_parser().type_id() == value_parser!(PathBuf).type_id();
    match file.parent() {
        Some(directory) if is_path && !text.is_empty() => directory.join(text).into(),
        _ => text.into(),
    }
}
