//! `leveret links add-shovel` and `add-upstream`

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use leveret_core::manage::{SHOVEL, UPSTREAM, UPSTREAM_SET};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::api::route;
use super::input::{self, Pair};
use super::{Session, text};
use crate::definitions::link_uri::LinkUri;

#[derive(Debug, clap::Args)]
pub(crate) struct NewShovel {
    name: String,
    /// The broker that has the messages, such as amqps://USER@HOST/VHOST; repeat it for others to try
    /// [default: this vhost]
    #[arg(long, value_name = "URI")]
    from: Vec<String>,
    /// Take the messages of this queue
    #[arg(long, value_name = "NAME", required_unless_present = "from_exchange")]
    from_queue: Option<String>,
    /// Take copies of those that are published to this exchange
    #[arg(long, value_name = "NAME", conflicts_with = "from_queue")]
    from_exchange: Option<String>,
    /// With this binding key
    #[arg(long, value_name = "KEY", requires = "from_exchange")]
    from_key: Option<String>,
    /// The broker that gets them [default: this vhost]
    #[arg(long, value_name = "URI")]
    to: Vec<String>,
    /// Put them into this queue [default: each keeps its exchange and key]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["to_exchange", "to_key"])]
    to_queue: Option<String>,
    /// Publish them to this exchange
    #[arg(long, value_name = "NAME")]
    to_exchange: Option<String>,
    /// With this routing key
    #[arg(long, value_name = "KEY")]
    to_key: Option<String>,
    /// A file whose first line is the password for --to, in place of LEVERET_TO_PASSWORD or a prompt
    #[arg(long, value_name = "FILE")]
    to_password_file: Option<PathBuf>,
    /// Such as src-prefetch-count=100, src-delete-after=queue-length or reconnect-delay=1
    #[arg(value_name = "KEY=VALUE", value_parser = input::pair)]
    more: Vec<Pair>,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, clap::Args)]
pub(crate) struct NewUpstream {
    name: String,
    /// The broker that has the messages, such as amqps://USER@HOST/VHOST; repeat it for others to try
    #[arg(long, value_name = "URI", required = true)]
    from: Vec<String>,
    /// Such as max-hops=2, prefetch-count=100, expires=3600000 or exchange=orders
    #[arg(value_name = "KEY=VALUE", value_parser = input::pair)]
    more: Vec<Pair>,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, clap::Args)]
struct Common {
    /// A file whose first line is the password for --from, in place of LEVERET_FROM_PASSWORD or a prompt
    #[arg(long, value_name = "FILE")]
    from_password_file: Option<PathBuf>,
    /// Replace one that has this name. A URI with **** for its password keeps the stored one
    #[arg(long)]
    replace: bool,
}

impl NewShovel {
    pub(super) fn add(self, session: &Session) -> Result<()> {
        let mut value = input::object(self.more);
        value["src-uri"] = self.common.source(&self.from, session)?;
        let file = self.to_password_file.as_deref();
        value["dest-uri"] =
            uris(&self.to, (file, "LEVERET_TO_PASSWORD"), session).context("--to")?;
        for (key, text) in [
            ("src-queue", self.from_queue),
            ("src-exchange", self.from_exchange),
            ("src-exchange-key", self.from_key),
            ("dest-queue", self.to_queue),
            ("dest-exchange", self.to_exchange),
            ("dest-exchange-key", self.to_key),
        ] {
            text.into_iter().for_each(|it| value[key] = it.into());
        }
        self.common.put(session, SHOVEL, &self.name, value)
    }
}

impl NewUpstream {
    pub(super) fn add(self, session: &Session) -> Result<()> {
        let mut value = input::object(self.more);
        value["uri"] = self.common.source(&self.from, session)?;
        self.common.put(session, UPSTREAM, &self.name, value)?;
        let policies = session.api.get(route(&["policies", session.vhost()]))?;
        let federates = |policy: &Value| {
            let keys = &policy["definition"];
            keys[UPSTREAM] == *self.name
                || [UPSTREAM_SET, "federation-upstream-pattern"]
                    .iter()
                    .any(|it| keys[it].is_string())
        };
        if !text::items(&policies).iter().any(federates) {
            text::warn(&format!(
                "no policy uses it yet; add one with `leveret policies set NAME PATTERN {UPSTREAM}={}`",
                self.name
            ));
        }
        Ok(())
    }
}

impl Common {
    fn source(&self, given: &[String], session: &Session) -> Result<Value> {
        let file = self.from_password_file.as_deref();
        uris(given, (file, "LEVERET_FROM_PASSWORD"), session).context("--from")
    }

    fn put(&self, session: &Session, component: &str, name: &str, value: Value) -> Result<()> {
        let (place, body) =
            (route(&["parameters", component, session.vhost(), name]), json!({"value": value}));
        if self.replace { session.api.put(place, body) } else { session.api.create(place, body) }
    }
}

/// One URI or a list. Those with a user and no password all get the same, from a file, a variable or a
/// prompt.
fn uris(
    given: &[String],
    (file, variable): (Option<&Path>, &str),
    session: &Session,
) -> Result<Value> {
    let escaped = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let (mut all, mut known) = (Vec::new(), None);
    for text in given {
        let uri = LinkUri::parse(text).map_err(|cause| anyhow!("the URI is not valid: {cause}"))?;
        let is_by_certificate = text.to_ascii_lowercase().contains("auth_mechanism=external");
        if uri.user().is_empty() || uri.login_password().is_some() || is_by_certificate {
            all.push(text.clone());
            continue;
        }
        let password = match (known.take(), file, env::var(variable)) {
            (Some(password), ..) | (_, None, Ok(password)) => password,
            (_, Some(path), _) => input::first_line(path)?,
            // An administrator needs none for a user of this broker.
            _ if uri.host.is_empty() => {
                all.push(text.clone());
                continue;
            }
            _ => {
                rpassword::prompt_password(format!("Password of {} at {}: ", uri.user(), uri.host))
                    .with_context(|| format!("cannot ask for its password; set {variable}"))?
            }
        };
        // The first @ is the one before the host.
        let (login, rest) = text.split_once('@').expect("it has a user");
        all.push(format!("{}:{}@{rest}", login.trim_end_matches(':'), escaped(&password)));
        known = Some(password);
    }
    Ok(match &all[..] {
        [] => format!("amqp:///{}", escaped(session.vhost())).into(),
        [one] => one.as_str().into(),
        _ => all.into(),
    })
}
