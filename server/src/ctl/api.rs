//! Requests to the HTTP API, and what its refusals mean.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode, Uri, request};
use ureq::{Agent, Body};

use super::failure::Exit;
use crate::tls;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Only connecting is timed, since a move, an import or a wait takes as long as it takes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A place under `/api`.
#[derive(Debug, Clone)]
pub(crate) struct Route {
    segments: Vec<String>,
    query: Vec<String>,
}

pub(crate) fn route(segments: &[&str]) -> Route {
    Route { segments: segments.iter().map(|&it| it.into()).collect(), query: Vec::new() }
}

impl Route {
    pub fn and(mut self, segment: &str) -> Self {
        self.segments.push(segment.into());
        self
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.query.push(format!("{key}={}", utf8_percent_encode(&value.to_string(), ESCAPED)));
        self
    }

    fn encode(&self) -> Result<String> {
        // An empty segment would turn the route into another one.
        ensure!(!self.segments.contains(&String::new()), "a name cannot be empty");
        let path = self.segments.iter().map(|it| format!("/{}", utf8_percent_encode(it, ESCAPED)));
        let mark = if self.query.is_empty() { "" } else { "?" };
        Ok(format!("/api{}{mark}{}", path.collect::<String>(), self.query.join("&")))
    }
}

/// Not `Debug`, because it holds a password.
pub(crate) struct Api {
    agent: Agent,
    url: String,
    user: String,
    authorization: Option<String>,
}

impl Api {
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self> {
        let url = url.trim().trim_end_matches('/');
        ensure!(!url.contains('@'), "the API's URL cannot hold a login; give --user");
        let scheme = url.parse::<Uri>().ok().and_then(|uri| uri.scheme_str().map(String::from));
        ensure!(
            matches!(scheme.as_deref(), Some("http" | "https")),
            "'{url}' is not the URL of an HTTP API, such as http://localhost:15672"
        );
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        if scheme.as_deref() == Some("https") {
            config = config.tls_config(tls::for_requests(ca_file, "--ca-file")?);
        }
        Ok(Self {
            agent: config.build().new_agent(),
            url: url.into(),
            user: String::new(),
            authorization: None,
        })
    }

    pub fn log_in(&mut self, user: &str, password: &str) {
        let encoded = BASE64_STANDARD.encode([user, password].join(":"));
        (self.user, self.authorization) = (user.into(), Some(format!("Basic {encoded}")));
    }

    pub fn get(&self, route: Route) -> Result<Value> {
        self.send(Method::GET, route, Vec::new())
    }

    pub fn put(&self, route: Route, body: Value) -> Result<()> {
        self.send(Method::PUT, route, body.to_string().into()).map(drop)
    }

    /// Replaces what was read with `?etag=true`, unless someone has changed or deleted it since.
    /// RabbitMQ gives no such tag, and always replaces.
    pub fn replace(&self, route: Route, old: &Value, body: Value) -> Result<()> {
        let mut request = Request::builder().method(Method::PUT);
        if let Some(etag) = old["etag"].as_str() {
            request = request.header("if-match", etag);
        }
        self.exchange(request, route, body.to_string().into()).map(drop)
    }

    /// Fails if it exists.
    pub fn create(&self, route: Route, body: Value) -> Result<()> {
        let request = Request::builder().method(Method::PUT).header("if-none-match", "*");
        self.exchange(request, route, body.to_string().into()).map(drop)
    }

    pub fn post(&self, route: Route, body: Value) -> Result<Value> {
        self.send(Method::POST, route, body.to_string().into())
    }

    pub fn post_unparsed(&self, route: Route, body: Vec<u8>) -> Result<Vec<u8>> {
        self.read(self.start(Request::builder().method(Method::POST), route, body)?)
    }

    /// For a request whose refusal is not the last word. A server that refuses without reading the body
    /// may hang up, so the next request must not use this connection.
    pub fn try_post(&self, route: Route, body: Value) -> Result<Value> {
        let request = Request::builder().method(Method::POST).header("connection", "close");
        self.exchange(request, route, body.to_string().into())
    }

    pub fn delete(&self, route: Route) -> Result<()> {
        self.send(Method::DELETE, route, Vec::new()).map(drop)
    }

    pub fn send(&self, method: Method, route: Route, body: Vec<u8>) -> Result<Value> {
        self.exchange(Request::builder().method(method), route, body)
    }

    pub fn delete_because(&self, route: Route, reason: &str) -> Result<()> {
        let request =
            Request::builder().method(Method::DELETE).header("x-reason", reason.as_bytes());
        self.exchange(request, route, Vec::new()).map(drop)
    }

    /// Returns the JSON of the header that describes a file, and the file as it arrives.
    pub fn download(&self, route: Route, header: &str) -> Result<(Value, impl Read + use<>)> {
        let (head, body) = self.start(Request::builder(), route, Vec::new())?.into_parts();
        let summary = (head.headers.get(header))
            .and_then(|it| serde_json::from_slice(it.as_bytes()).ok())
            .with_context(|| format!("the answer from {} is not the API's", self.url))?;
        Ok((summary, body.into_reader()))
    }

    /// The server's time, rounded down to a second, if its answers have one.
    pub fn clock(&self) -> Result<Option<SystemTime>> {
        let response = self.start(Request::builder(), route(&["whoami"]), Vec::new())?;
        let date = response.headers().get("date").and_then(|it| it.to_str().ok());
        Ok(date.and_then(|it| httpdate::parse_http_date(it).ok()))
    }

    /// An answer without a body is `null`.
    fn exchange(&self, request: request::Builder, route: Route, body: Vec<u8>) -> Result<Value> {
        let bytes = self.read(self.start(request, route, body)?)?;
        let answer =
            if bytes.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&bytes) };
        answer.with_context(|| format!("the answer from {} is not the API's JSON", self.url))
    }

    /// Returns an answer whose body is yet to be read, unless it is a refusal.
    fn start(
        &self,
        mut request: request::Builder,
        route: Route,
        body: Vec<u8>,
    ) -> Result<Response<Body>> {
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let request = request
            .uri(format!("{}{}", self.url, route.encode()?))
            .header("content-type", "application/json")
            .body(body)?;
        let response = self.agent.run(request).map_err(|it| self.silence(it))?;
        let status = response.status();
        if !status.is_success() {
            let answer = serde_json::from_slice(&self.read(response)?).unwrap_or_default();
            return Err(self.refusal(status, &answer, &route));
        }
        Ok(response)
    }

    fn read(&self, response: Response<Body>) -> Result<Vec<u8>> {
        response.into_body().into_with_config().read_to_vec().map_err(|it| self.silence(it))
    }

    fn silence(&self, error: ureq::Error) -> anyhow::Error {
        Exit::Unavailable.because(format!("no answer from the API at {}: {error}", self.url))
    }

    fn refusal(&self, status: StatusCode, answer: &Value, route: &Route) -> anyhow::Error {
        let reason = answer["reason"].as_str().map_or_else(|| status.to_string(), String::from);
        match status.as_u16() {
            401 | 403 => Exit::Denied.because(format!("refused as user '{}': {reason}", self.user)),
            404 if reason.ends_with("Not Found") => {
                Exit::NotFound.because(format!("not found: {}", route.segments.join(" > ")))
            }
            404 => Exit::NotFound.because(reason),
            405 => anyhow!("this broker is RabbitMQ or an older Leveret, and cannot do that"),
            // A proxy answers 502 or 504 in the broker's place.
            502..=504 => Exit::Unavailable.because(reason),
            _ => anyhow!(reason),
        }
    }
}
