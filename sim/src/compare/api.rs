//! Where a broker is, and requests to its HTTP API.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fluent_uri::Uri;
use fluent_uri::pct_enc::encoder::{Data, Path};
use fluent_uri::pct_enc::{EStr, EString, Encoder};
use serde_json::{Value as Json, json};
use ureq::Agent;
use ureq::http::Request;

use crate::scenario::{Table, Value};

const AMQP_PORT: u16 = 5672;
/// RabbitMQ, LavinMQ and Leveret all have their API this far above their AMQP port by default.
const API_PORT_OFFSET: u16 = 10_000;
const TIMEOUT: Duration = Duration::from_secs(60);

/// A running broker, and an administrator's login to it.
#[derive(Clone)]
pub struct Broker {
    /// `HOST:PORT`
    pub(super) address: String,
    pub(super) user: String,
    pub(super) password: String,
    api: String,
    agent: Agent,
}

impl Broker {
    /// `url` is `amqp://USER:PASSWORD@HOST:PORT`. Without `api`, the HTTP API is taken to be on the
    /// same host, at a port that is 10,000 higher.
    pub fn new(url: &str, api: Option<&str>) -> Result<Self> {
        let uri = Uri::parse(url.trim()).ok().filter(|it| it.scheme().as_str() == "amqp");
        let authority = uri.and_then(|it| it.authority()).filter(|it| !it.host().is_empty());
        let authority = authority.context("a URL has the form amqp://USER:PASSWORD@HOST:PORT")?;
        let port = authority.port_to_u16().ok().context("a port is above 65535")?;
        let (host, port) = (authority.host(), port.unwrap_or(AMQP_PORT));
        let (user, password) = match authority.userinfo() {
            None => ("guest".into(), "guest".into()),
            Some(login) => {
                let (user, password) = login.split_once(':').context("a URL has no password")?;
                (decode(user), decode(password))
            }
        };
        let api = match api {
            Some(api) => api.trim().trim_end_matches('/').into(),
            None => {
                let port = port.checked_add(API_PORT_OFFSET).context("name each API with --api")?;
                format!("http://{host}:{port}")
            }
        };
        ensure!(
            api.starts_with("http://") && !api.contains('@'),
            "an API's URL has the form http://HOST:PORT"
        );
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_global(Some(TIMEOUT));
        let agent = config.build().new_agent();
        Ok(Self { address: format!("{host}:{port}"), user, password, api, agent })
    }

    /// Gives the status and the body of the answer. `path` is under `/api`.
    pub(super) fn request(&self, method: &str, path: &[&str], body: &str) -> Result<(u16, String)> {
        let mut url = format!("{}/api", self.api);
        for segment in path {
            let mut encoded = EString::<Path>::new();
            encoded.encode_str::<Data>(segment);
            url = format!("{url}/{encoded}");
        }
        let login = BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password));
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header("authorization", format!("Basic {login}"))
            .header("content-type", "application/json")
            // A kept connection may be closed by the server just as it is used again.
            .header("connection", "close")
            .body(body)?;
        let silence = || format!("no answer from the API at {}, which --api can name", self.api);
        let mut answer = self.agent.run(request).with_context(silence)?;
        Ok((answer.status().as_u16(), answer.body_mut().read_to_string().with_context(silence)?))
    }

    /// The same for a request that must succeed.
    pub(super) fn require(&self, method: &str, path: &[&str], body: &str) -> Result<String> {
        let (status, answer) = self.request(method, path, body)?;
        let (api, path) = (&self.api, path.join("/"));
        ensure!(status < 300, "{method} {api}/api/{path} gave {status}: {answer:?}");
        Ok(answer)
    }
}

fn decode<E: Encoder>(part: &EStr<E>) -> String {
    part.decode().to_string_lossy().into_owned()
}

pub(super) fn table_to_json(table: &Table) -> Json {
    table.0.iter().map(|(key, value)| (key.clone(), value_to_json(value))).collect()
}

fn value_to_json(value: &Value) -> Json {
    match value {
        Value::Void => Json::Null,
        Value::Bool(it) => json!(it),
        Value::Int(it) | Value::Narrow(_, it) => json!(it),
        Value::Text(it) | Value::Literal(it) => json!(it),
        Value::List(items) => items.iter().map(value_to_json).collect(),
        Value::Table(table) => table_to_json(table),
    }
}
