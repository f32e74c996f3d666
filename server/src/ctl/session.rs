//! What every subcommand works with: a broker, a vhost, and a way to show the answers.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use super::api::{Api, Route, route};
use super::{input, text};

const PASSWORD_VARIABLE: &str = "LEVERET_API_PASSWORD";
const GUEST: &str = "guest";

/// Something to do with a broker.
pub(crate) trait Run {
    fn run(self, session: &Session) -> Result<()>;

    fn needs_login(&self) -> bool {
        true
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Common options", next_display_order = 100)]
pub(super) struct Options {
    /// The broker's HTTP API
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "LEVERET_API_URL",
        hide_env_values = true
    )]
    #[arg(default_value = "http://127.0.0.1:15672")]
    api: String,

    /// Who to log in as. The password comes from --password-file, LEVERET_API_PASSWORD or a prompt
    #[arg(long = "user", short = 'u', global = true, value_name = "NAME")]
    #[arg(env = "LEVERET_API_USER", default_value = GUEST)]
    login: String,

    /// A file whose first line is the password to log in with
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// For https, trust the certificates in this PEM file instead of the system's
    #[arg(long, global = true, value_name = "FILE", env = "LEVERET_API_CA_FILE")]
    ca_file: Option<PathBuf>,

    /// The vhost [default: all of them in lists and definitions, otherwise /]
    #[arg(long, short = 'p', global = true, value_name = "NAME")]
    vhost: Option<String>,

    /// Print the API's JSON instead of text
    #[arg(long, global = true)]
    json: bool,
}

impl Options {
    fn password(&self) -> Result<String> {
        match (&self.password_file, env::var(PASSWORD_VARIABLE)) {
            (Some(path), _) => input::first_line(path),
            (None, Ok(password)) => Ok(password),
            _ if self.login == GUEST => Ok(GUEST.into()),
            _ => rpassword::prompt_password(format!("Password of {}: ", self.login)).with_context(
                || format!("cannot ask for a password; set {PASSWORD_VARIABLE} or --password-file"),
            ),
        }
    }
}

// The options of every `list`.
#[derive(Debug, clap::Args)]
pub(crate) struct Listing {
    /// Show these fields of the JSON, such as name,message_stats.publish
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    columns: Vec<String>,

    /// Order by this field: text from A, numbers from the largest
    #[arg(long, value_name = "FIELD")]
    sort: Option<String>,
}

pub(crate) struct Session {
    pub(super) api: Api,
    /// The vhost that the user named, if any.
    pub(super) scope: Option<String>,
    pub(super) wants_json: bool,
}

impl Session {
    pub(super) fn open(options: Options, needs_login: bool) -> Result<Self> {
        let mut api = Api::new(&options.api, options.ca_file.as_deref())?;
        if needs_login {
            api.log_in(&options.login, &options.password()?);
        }
        Ok(Self { api, scope: options.vhost, wants_json: options.json })
    }

    pub(super) fn vhost(&self) -> &str {
        self.scope.as_deref().unwrap_or("/")
    }

    /// `/api/KIND/VHOST/NAME`
    pub(super) fn object(&self, kind: &str, name: &str) -> Route {
        let is_default_exchange = kind == "exchanges" && name.is_empty();
        route(&[kind, self.vhost(), if is_default_exchange { "amq.default" } else { name }])
    }

    /// `/api/KIND`, or `/api/KIND/VHOST`
    pub(super) fn all(&self, kind: &str) -> Route {
        // `/api/queues/detailed` is a route of its own.
        if kind == "queues" && self.scope.as_deref() == Some("detailed") {
            return self.all_under_vhost(kind);
        }
        self.scope.iter().fold(route(&[kind]), |route, vhost| route.and(vhost))
    }

    /// `/api/KIND`, or `/api/vhosts/VHOST/KIND`
    pub(super) fn all_under_vhost(&self, kind: &str) -> Route {
        self.scope.as_ref().map_or(route(&[kind]), |vhost| route(&["vhosts", vhost, kind]))
    }

    /// Prints a list, by default with and ordered by the `usual` fields, which are separated by spaces.
    pub(super) fn list(&self, route: Route, usual: &str, listing: Listing) -> Result<()> {
        self.list_with(route, usual, ("", |_| false), listing)
    }

    /// The same, and after the `usual` fields those of the `occasional` ones that matter in some item.
    pub(super) fn list_with(
        &self,
        route: Route,
        usual: &str,
        occasional: (&str, fn(&Value) -> bool),
        listing: Listing,
    ) -> Result<()> {
        let Value::Array(items) = self.api.get(route)? else {
            anyhow::bail!("the API did not answer with a list");
        };
        self.show_list(items, usual, occasional, listing)
    }

    /// The same for items that have been fetched.
    pub(super) fn show_list(
        &self,
        mut items: Vec<Value>,
        usual: &str,
        (occasional, matters): (&str, fn(&Value) -> bool),
        listing: Listing,
    ) -> Result<()> {
        let usual: Vec<_> = usual.split(' ').collect();
        items.sort_by_cached_key(|item| -> Vec<_> {
            usual.iter().map(|path| text::cell(text::field(item, path))).collect()
        });
        if let Some(path) = &listing.sort {
            items.sort_by_cached_key(|item| {
                let value = text::field(item, path);
                // Counts and rates are not negative, so their bits are in their order.
                (std::cmp::Reverse(value.as_f64().map(f64::to_bits)), text::cell(value))
            });
        }
        let mut columns: Vec<_> = listing.columns.iter().map(String::as_str).collect();
        if columns.is_empty() {
            columns = usual;
            let is_shown = |path: &&str| items.iter().any(|it| matters(text::field(it, path)));
            columns.extend(occasional.split_whitespace().filter(is_shown));
        } else if self.wants_json {
            for item in &mut items {
                *item = columns.iter().map(|&it| (it, text::field(item, it).clone())).collect();
            }
        }
        self.show(&items.into(), |items| text::table_of(text::items(items), &columns))
    }

    /// Prints an answer as JSON, or as the lines that `describe` makes of it.
    pub(super) fn show(
        &self,
        answer: &Value,
        describe: impl FnOnce(&Value) -> String,
    ) -> Result<()> {
        let text = if self.wants_json { text::json(answer, true) } else { describe(answer) };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}
