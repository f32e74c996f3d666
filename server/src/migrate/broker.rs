//! A broker at either end: its HTTP API, and the AMQP port that belongs to that.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::address::{Address, Login};
use crate::client::{Connection, Refusal, Remote};
use crate::ctl::text::items;
use crate::ctl::{Api, Exit, route};
use crate::shovel::EXTENSION;

const PRODUCT: &str = "leveret migrate";
/// A port that the broker lists may be closed to this machine, and then the next is tried.
const LISTED_PORT_TIMEOUT_MS: u32 = 10_000;
/// LavinMQ does not say which listeners have TLS.
const USUAL_TLS_PORT: u64 = 5671;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Product {
    RabbitMq,
    LavinMq,
    Leveret,
}

/// An AMQP URL without login and vhost.
#[derive(Default)]
struct AmqpAddress {
    is_secure: bool,
    /// `HOST:PORT`
    authority: String,
    query: String,
}

impl AmqpAddress {
    fn parse(text: &str) -> Result<Self> {
        const FORM: &str = "it is not amqp[s]://HOST:PORT, without a login or a vhost";
        let (scheme, rest) = text.trim().split_once("://").context(FORM)?;
        let (authority, query) = rest.split_once('?').unwrap_or((rest, ""));
        let authority = authority.trim_end_matches('/');
        let is_plain = !text.contains('@') && !authority.contains('/') && !authority.is_empty();
        ensure!(matches!(scheme, "amqp" | "amqps") && is_plain, FORM);
        Ok(Self { is_secure: scheme == "amqps", authority: authority.into(), query: query.into() })
    }
}

pub(super) struct Broker {
    pub api: Api,
    pub address: Address,
    pub login: Login,
    pub product: Product,
    pub overview: Value,
    pub timeout: Duration,
    amqp: AmqpAddress,
    ca_file: Option<PathBuf>,
}

impl Broker {
    /// Logs in with the first of `logins` that is not refused, which must be an administrator's.
    pub fn open(
        address: Address,
        logins: &[&Login],
        ca_file: Option<&Path>,
        timeout: Duration,
    ) -> Result<Self> {
        let mut api = Api::new(&address.url, ca_file)?;
        let mut first_refusal = None;
        for &login in logins {
            api.log_in(&login.user, &login.password);
            match check_is_administrator(&api, &login.user) {
                Ok(()) => {
                    let overview = api.get(route(&["overview"]))?;
                    let product = match (overview.get("lavinmq_version"), overview.get("leveret")) {
                        (Some(_), _) => Product::LavinMq,
                        (_, Some(_)) => Product::Leveret,
                        _ => Product::RabbitMq,
                    };
                    let (login, amqp, ca_file) =
                        (login.clone(), Default::default(), ca_file.map(Into::into));
                    return Ok(Self {
                        api,
                        address,
                        login,
                        product,
                        overview,
                        timeout,
                        amqp,
                        ca_file,
                    });
                }
                Err(error) if Exit::of(&error) == Some(Exit::Denied) => {
                    first_refusal.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        Err(first_refusal.expect("there is a login"))
    }

    /// Such as `RabbitMQ 4.2.5 at http://old:15672`.
    pub fn describe(&self) -> String {
        let (name, version) = match self.product {
            Product::RabbitMq => ("RabbitMQ", &self.overview["rabbitmq_version"]),
            Product::LavinMq => ("LavinMQ", &self.overview["lavinmq_version"]),
            Product::Leveret => ("Leveret", &self.overview["leveret"]["version"]),
        };
        format!("{name} {} at {}", version.as_str().unwrap_or("?"), self.address.url)
    }

    pub fn log_in(&mut self, login: Login) {
        self.api.log_in(&login.user, &login.password);
        self.login = login;
    }

    pub fn vhosts(&self) -> Result<Vec<String>> {
        let vhosts = self.api.get(route(&["vhosts"]))?;
        let mut names: Vec<String> =
            items(&vhosts).iter().filter_map(|it| Some(it["name"].as_str()?.into())).collect();
        names.sort();
        Ok(names)
    }

    /// Takes the address that was given with `flag`, or else the first listed port that answers.
    pub fn find_amqp(&mut self, given: Option<&str>, flag: &str) -> Result<()> {
        let candidates = match given {
            Some(text) => vec![AmqpAddress::parse(text).context(flag.to_owned())?],
            None => self.listeners(),
        };
        let vhost = self.vhosts()?.into_iter().next().unwrap_or("/".into());
        let mut causes = Vec::new();
        for candidate in candidates {
            self.amqp = candidate;
            match self.connect(&vhost) {
                Ok(connection) => return connection.close(),
                // Whether the user may use this vhost is a later question.
                Err(error) if error.is::<Refusal>() => return Ok(()),
                Err(error) => causes.push(format!("{error:#}")),
            }
        }
        if causes.is_empty() {
            let kind = if self.address.is_secure { " with TLS" } else { "" };
            causes.push(format!("it lists no AMQP port{kind}"));
        }
        Err(Exit::Unavailable.because(format!(
            "{}; say where it takes AMQP with {flag} amqp[s]://HOST:PORT",
            causes.join("; ")
        )))
    }

    /// Whoever gave an https URL does not expect the password to cross a network in the clear.
    fn listeners(&self) -> Vec<AmqpAddress> {
        let Address { host, is_secure: wants_tls, .. } = &self.address;
        let mut found = Vec::new();
        for listener in items(&self.overview["listeners"]) {
            let Some(port) = listener["port"].as_u64() else { continue };
            let is_secure = match listener["protocol"].as_str() {
                Some("amqp/ssl" | "amqps") => true,
                Some("amqp") => self.product == Product::LavinMq && port == USUAL_TLS_PORT,
                _ => continue,
            };
            if is_secure || !wants_tls || self.address.is_local() {
                let is_elsewhere = listener["node"] != self.overview["node"];
                found.push((is_secure != *wants_tls, is_elsewhere, port, is_secure));
            }
        }
        found.sort();
        found.dedup();
        let address = |(_, _, port, is_secure)| AmqpAddress {
            is_secure,
            authority: format!("{host}:{port}"),
            query: format!("connection_timeout={LISTED_PORT_TIMEOUT_MS}"),
        };
        found.into_iter().map(address).collect()
    }

    pub fn remote(&self, vhost: &str) -> Result<Remote> {
        let escape = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let AmqpAddress { is_secure, authority, query } = &self.amqp;
        let ca_file = self.ca_file.as_ref().filter(|_| *is_secure);
        let trust = ca_file.map(|it| format!("cacertfile={}&", escape(&it.to_string_lossy())));
        let [user, password, vhost] = [&*self.login.user, &self.login.password, vhost].map(escape);
        let (scheme, trust) =
            (if *is_secure { "amqps" } else { "amqp" }, trust.unwrap_or_default());
        let url = format!("{scheme}://{user}:{password}@{authority}/{vhost}?{trust}{query}");
        Ok(Remote::new(&url, "", PRODUCT)?.with_extension(EXTENSION))
    }

    /// A mapped port, as of a container, can put another broker at the port that this one lists.
    pub fn connect(&self, vhost: &str) -> Result<Connection> {
        let connection = self.remote(vhost)?.connect(self.timeout)?;
        let listed_name = self.overview["cluster_name"].as_str();
        if (connection.is_rabbitmq && connection.cluster_name.as_deref() != listed_name)
            || connection.is_rabbitmq != (self.product == Product::RabbitMq)
            || connection.has_extension != (self.product == Product::Leveret)
        {
            bail!("the broker at {} is not {}", self.amqp.authority, self.describe());
        }
        Ok(connection)
    }
}

fn check_is_administrator(api: &Api, user: &str) -> Result<()> {
    let tags = &api.get(route(&["whoami"]))?["tags"];
    let listed = items(tags).iter().filter_map(Value::as_str);
    let mut tags = listed.chain(tags.as_str().unwrap_or_default().split(','));
    match tags.any(|it| it.trim() == "administrator") {
        true => Ok(()),
        false => Err(Exit::Denied.because(format!("{user:?} needs the tag administrator"))),
    }
}
