//! Where settings come from: the file, then variables, then flags, each overriding the last.
//!
//! Whatever its source, a value is checked by the parser of its flag.

use std::collections::BTreeMap;
use std::env;
use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches, value_parser};

use super::entry::{Entry, Origin, argument, nearest};
use super::{Settings, file};

const PREFIX: &str = "LEVERET_";
/// What RabbitMQ's container images read.
const RABBITMQ_VARIABLES: [(&str, &str); 3] = [
    ("RABBITMQ_DEFAULT_USER", "default_user"),
    ("RABBITMQ_DEFAULT_PASS", "default_password"),
    ("RABBITMQ_DEFAULT_VHOST", "default_vhost"),
];

/// The settings on a command line, still unparsed.
#[derive(Debug, Clone)]
pub(crate) struct Args(ArgMatches);

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .env("LEVERET_CONFIG")
            .value_parser(value_parser!(PathBuf))
            .help(
                "A TOML file of settings. Each flag below is also a key there (data_dir) and a \
                 variable (LEVERET_DATA_DIR); flags override variables, and those the file",
            );
        command.arg(config).args(Settings::command().get_arguments())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

/// The settings in effect, after all sources are combined.
pub(crate) struct Resolved {
    pub settings: Settings,
    pub warnings: Vec<String>,
    pub(super) matches: ArgMatches,
    pub(super) origins: BTreeMap<String, Origin>,
}

impl Resolved {
    /// Every setting's values as they were typed, by its key.
    pub fn values(&self) -> BTreeMap<String, Vec<String>> {
        let values = |key: &str| {
            let raw = self.matches.get_raw(key).into_iter().flatten();
            (key.into(), raw.map(|it| it.to_string_lossy().into()).collect())
        };
        Settings::command().get_arguments().map(|arg| values(arg.get_id().as_str())).collect()
    }
}

impl Args {
    /// Adds the file and this process's variables.
    pub fn resolve(&self) -> anyhow::Result<Resolved> {
        let mut layers = Layers { command: Settings::command(), chosen: BTreeMap::new() };
        let keys: Vec<String> = layers.keys().map(String::from).collect();
        let names: Vec<_> = keys.iter().map(|key| [PREFIX, &key.to_uppercase()].concat()).collect();

        if let Some(path) = self.0.get_one::<PathBuf>("config") {
            layers.add(file::read(path, &layers.command)?)?;
        }
        layers.add(RABBITMQ_VARIABLES.iter().filter_map(|(name, key)| variable(name, key)))?;
        layers.add(names.iter().zip(&keys).filter_map(|(name, key)| variable(name, key)))?;
        layers.add(keys.iter().filter_map(|key| self.flag(key)))?;

        let flags = layers.chosen.values().flat_map(|(_, flags)| flags);
        let matches = parse(&layers.command, flags)?;
        Ok(Resolved {
            settings: Settings::from_arg_matches(&matches)?,
            warnings: misspelt_variables(&names),
            matches,
            origins: layers.chosen.into_iter().map(|(key, (origin, _))| (key, origin)).collect(),
        })
    }

    fn flag(&self, key: &str) -> Option<Entry> {
        let values = self.0.get_raw(key)?.map(OsStr::to_owned).collect();
        (self.0.value_source(key) == Some(ValueSource::CommandLine)).then(|| Entry {
            key: key.into(),
            values,
            origin: Origin::Flag,
        })
    }
}

/// An empty variable is as good as none, since that is what an unset `${NAME}` expands to.
fn variable(name: &str, key: &str) -> Option<Entry> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(Entry { key: key.into(), values: vec![value], origin: Origin::Variable(name.into()) })
}

/// An unknown variable cannot be an error: Kubernetes makes up `LEVERET_PORT` and many more.
fn misspelt_variables(known: &[String]) -> Vec<String> {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let unknown = names.filter(|name| name.starts_with(PREFIX) && !known.contains(name));
    let warnings = unknown.filter_map(|name| {
        let meant = nearest(&name, known.iter().map(String::as_str))?;
        Some(format!("the variable {name:?} is ignored; did you mean {meant}?"))
    });
    warnings.collect()
}

struct Layers {
    command: Command,
    /// For each key, where it was last set, and the flags that say the same.
    chosen: BTreeMap<String, (Origin, Vec<OsString>)>,
}

impl Layers {
    fn keys(&self) -> impl Iterator<Item = &str> {
        self.command.get_arguments().map(|arg| arg.get_id().as_str())
    }

    /// Overrides what earlier layers say of the same settings, or of those that conflict with them.
    fn add(&mut self, entries: impl IntoIterator<Item = Entry>) -> anyhow::Result<()> {
        let mut layer: BTreeMap<String, (Origin, Vec<OsString>)> = BTreeMap::new();
        for entry in entries {
            let Entry { key, origin, .. } = &entry;
            let flags = self.flags(&entry).with_context(|| format!("{origin}: bad {key}"))?;
            if let Some((other, _)) = layer.get(key) {
                bail!("{origin}: {key} is set already, in {other}");
            }
            for conflicting in conflicting_keys(&self.command, key).filter(|_| !flags.is_empty()) {
                self.chosen.remove(conflicting);
                if let Some((other, _)) =
                    layer.get(conflicting).filter(|(_, flags)| !flags.is_empty())
                {
                    bail!("{origin}: {key} cannot be used with {conflicting}, from {other}");
                }
            }
            layer.insert(entry.key, (entry.origin, flags));
        }
        self.chosen.extend(layer);
        Ok(())
    }

    fn flags(&self, entry: &Entry) -> anyhow::Result<Vec<OsString>> {
        let arg = argument(&self.command, &entry.key).expect("sources give only known keys");
        let flag = format!("--{}", arg.get_long().expect("every setting is a long flag"));
        if !arg.get_action().takes_values() {
            let is_on = BoolishValueParser::new().parse_ref(&self.command, None, &entry.values[0]);
            let is_on = is_on.ok().context("give true or false")?;
            return Ok(is_on.then_some(flag.into()).into_iter().collect());
        }
        let flags =
            entry.values.iter().map(|value| [flag.as_ref(), &**value].join(OsStr::new("=")));
        let flags: Vec<OsString> = flags.collect();
        parse(&self.command, &flags).map_err(|error| explain(&error, arg))?;
        Ok(flags)
    }
}

/// Whether the setting `key` could have this value.
pub(super) fn check_value(command: &Command, key: &str, value: &str) -> anyhow::Result<()> {
    let entry = Entry { key: key.into(), values: vec![value.into()], origin: Origin::Flag };
    Layers { command: command.clone(), chosen: BTreeMap::new() }.flags(&entry).map(drop)
}

fn parse<'a>(
    command: &Command,
    flags: impl IntoIterator<Item = &'a OsString>,
) -> Result<ArgMatches, clap::Error> {
    command.clone().no_binary_name(true).try_get_matches_from(flags)
}

/// Clap's own message would name a flag, and the value may come from a file or a variable.
fn explain(error: &clap::Error, arg: &Arg) -> anyhow::Error {
    let choices = arg.get_possible_values();
    let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
    match error.source() {
        _ if !choices.is_empty() => anyhow!("give one of {}", choices.join(", ")),
        Some(cause) => anyhow!("{cause}"),
        None => anyhow!("give text that is valid UTF-8 and not empty"),
    }
}

/// The keys that cannot be set together with `key`.
pub(super) fn conflicting_keys<'a>(
    command: &'a Command,
    key: &'a str,
) -> impl Iterator<Item = &'a str> {
    let pairs = command.get_arguments().flat_map(|one| {
        let others = command.get_arg_conflicts_with(one).into_iter();
        others.flat_map(move |other| [(one, other), (other, one)])
    });
    pairs.filter(move |(one, _)| one.get_id() == key).map(|(_, other)| other.get_id().as_str())
}
