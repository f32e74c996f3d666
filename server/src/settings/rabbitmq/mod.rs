//! `leveret config --from-rabbitmq`: from a `rabbitmq.conf` to a file of settings.

mod conf;
mod keys;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Context;
use clap::{Command, CommandFactory};
use toml::Value;

use self::keys::Match;
pub(super) use self::keys::is_its_file;
use super::Settings;
use super::entry::argument;
use super::sources::check_value;

pub(super) fn convert(path: &Path) -> anyhow::Result<String> {
    let context = || format!("cannot convert {path:?}");
    let text = fs::read_to_string(path).with_context(context)?;
    let lines = conf::parse(&text).with_context(context)?;
    let mut file = Converted { command: Settings::command(), settings: BTreeMap::new() };
    let mut unmatched = String::new();
    for line in &lines {
        let advice = match keys::find(line, &lines) {
            Match::Implied => continue,
            _ if keys::is_indirect(line.value) => "its value is in a variable, or encrypted".into(),
            Match::None(advice) => advice.into(),
            Match::Nearly(key, value, difference) => {
                file.add(key, value).map_or_else(|error| error.to_string(), |()| difference.into())
            }
            Match::Setting(key, value) => match file.add(key, value) {
                Ok(()) => continue,
                Err(error) => format!("for {key}, {error}"),
            },
        };
        // Values stay out, since they may be passwords.
        let colon = if advice.is_empty() { "" } else { ": " };
        unmatched +=
            &format!("#   line {}, {}{colon}{advice}\n", line.number, line.key.escape_debug());
    }
    for (key, value) in keys::defaults(&lines) {
        file.add(key, value.into())?;
    }
    let mut toml = file.to_toml();
    if !file.settings.contains_key("http_listen") && !file.settings.contains_key("https_listen") {
        toml += "\n# The API and the console are on loopback. For RabbitMQ's way:\n# http_listen = [\":15672\"]\n";
    }
    if !unmatched.is_empty() {
        toml += &format!("\n# These have no equivalent:\n{unmatched}");
    }
    Ok(toml)
}

struct Converted {
    command: Command,
    settings: BTreeMap<&'static str, Vec<String>>,
}

impl Converted {
    fn add(&mut self, key: &'static str, value: String) -> anyhow::Result<()> {
        check_value(&self.command, key, &value)?;
        let is_list =
            argument(&self.command, key).is_some_and(|it| it.get_value_delimiter().is_some());
        let values = self.settings.entry(key).or_default();
        if !values.contains(&value) {
            anyhow::ensure!(
                is_list || values.is_empty(),
                "an earlier line has given another value"
            );
            values.push(value);
            // `:PORT` covers the same port of all IPv4 addresses, which cannot be bound twice.
            let all = values.clone();
            values.retain(|it| {
                !it.strip_prefix("0.0.0.0").is_some_and(|port| all.iter().any(|it| it == port))
            });
        }
        Ok(())
    }

    /// In the order of `--help`.
    fn to_toml(&self) -> String {
        let lines = self.command.get_arguments().filter_map(|arg| {
            let values = self.settings.get(arg.get_id().as_str())?;
            let value = match (arg.get_value_delimiter(), arg.get_action().takes_values()) {
                (Some(delimiter), _) => {
                    Vec::from_iter(values.iter().flat_map(|it| it.split(delimiter))).into()
                }
                (None, true) => Value::from(&*values[0]),
                (None, false) => true.into(),
            };
            Some(format!("{} = {value}\n", arg.get_id()))
        });
        lines.collect()
    }
}
