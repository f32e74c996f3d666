//! `leveret publish`

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use base64::prelude::*;
use indicatif::ProgressBar;
use leveret_core::manage::NewMessage;
use serde::Deserialize;
use serde_json::{Value, json};

use super::bulk::{Refused, Sender};
use super::failure::Exit;
use super::input::{self, Pair};
use super::lines::Lines;
use super::text::{items, table_of};
use super::{Run, Session};
use crate::message_json::nearest::GivenProperties;
use crate::message_json::{Encoding, write_line};
use crate::progress;

/// Escapes can make a text six times as long, and so too long for a request. Base64 cannot.
const MAX_TEXT_BYTES: usize = 128 * 1024;

#[derive(Debug, clap::Args)]
pub(crate) struct Publish {
    /// Without --exchange, the name of a queue
    routing_key: String,
    /// The body [default: standard input]
    body: Option<OsString>,
    /// The exchange to publish to
    #[arg(long, short, value_name = "NAME", default_value = "", hide_default_value = true)]
    exchange: String,
    /// A header, such as x-delay=5000; may be repeated
    #[arg(long = "header", short = 'H', value_name = "KEY=VALUE", value_parser = input::pair)]
    headers: Vec<Pair>,
    /// A property, such as content_type=text/plain or priority=5; may be repeated
    #[arg(long = "property", short = 'P', value_name = "KEY=VALUE", value_parser = property)]
    properties: Vec<Pair>,
    /// Do not make it persistent
    #[arg(long)]
    transient: bool,
    /// Publish each line of standard input as a message
    #[arg(long, conflicts_with = "body")]
    lines: bool,
    /// With --lines, pass over this many first
    #[arg(long, value_name = "N", default_value_t = 0, requires = "lines")]
    skip: u64,
    /// Print what each queue did with the message
    #[arg(long, conflicts_with = "lines")]
    details: bool,
    /// Decode the body from base64, which may have line breaks
    #[arg(long)]
    base64: bool,
}

/// Each property has one type, so `message_id=7` is a string.
fn property(text: &str) -> Result<Pair, String> {
    const STRINGS: &str = "app_id content_encoding content_type correlation_id expiration message_id reply_to type user_id";
    let (key, value) = text.split_once('=').ok_or("give KEY=VALUE")?;
    let value = match key {
        "priority" => value.parse::<u8>().or(Err("give a priority from 0 to 255"))?.into(),
        "timestamp" => value.parse::<u64>().or(Err("give the seconds since 1970"))?.into(),
        _ if STRINGS.split(' ').any(|it| it == key) => value.into(),
        _ => return Err(format!("the properties are: priority timestamp {STRINGS}")),
    };
    Ok((key.into(), value))
}

impl Run for Publish {
    fn run(self, session: &Session) -> Result<()> {
        let delay = self.headers.iter().find(|(key, _)| key == "x-delay").map(|it| &it.1);
        let is_number =
            |it: &&Value| it.is_number() || it.as_str().is_some_and(|it| it.parse::<i64>().is_ok());
        if let Some(delay) = delay.filter(|it| !is_number(it)) {
            let exchange = session.api.get(session.object("exchanges", &self.exchange))?;
            ensure!(
                exchange["type"] != "x-delayed-message",
                "x-delay is {delay}, which would not delay it; give milliseconds, such as 5000"
            );
        }
        match &self.body {
            Some(body) => self.publish(session, body.as_bytes()).map(drop),
            None if self.lines => self.publish_lines(session),
            None => self.publish(session, &input::read(Path::new("-"))?).map(drop),
        }
    }
}

impl Publish {
    fn properties(&self) -> Value {
        let mut properties = input::object(self.properties.clone());
        properties["delivery_mode"] = if self.transient { 1 } else { 2 }.into();
        if !self.headers.is_empty() {
            properties["headers"] = input::object(self.headers.clone());
        }
        properties
    }

    /// Returns whether the broker has said what each queue did, which RabbitMQ does not.
    fn publish(&self, session: &Session, body: &[u8]) -> Result<bool> {
        let message = json!({
            "routing_key": self.routing_key,
            "properties": self.properties(),
            "payload": BASE64_STANDARD.encode(decode(body, self.base64)?),
            "payload_encoding": "base64",
            "details": true,
        });
        let route = session.object("exchanges", &self.exchange).and("publish");
        let answer = session.api.post(route, message)?;
        let (queues, sentence) = (items(&answer["queues"]), answer["sentence"].as_str());
        let has = |outcome: &str| queues.iter().any(|it| it["outcome"] == outcome);
        if self.details {
            session.show(&answer, |_| table_of(queues, &["name", "outcome"]))?;
        }
        if answer["routed"] != true {
            return Err(Exit::ConditionNotMet.because("no queue took the message"));
        } else if has("refused") {
            bail!(Refused(sentence.unwrap_or_default().into()));
        }
        Ok(sentence.is_some())
    }

    /// The first line goes alone. Its answer shows whether the broker takes many at once.
    fn publish_lines(&self, session: &Session) -> Result<()> {
        let route = session.object("exchanges", &self.exchange).and("publish-many");
        // A bar would be drawn over what the user types.
        let is_typed = io::stdin().is_terminal();
        let bar =
            if is_typed { ProgressBar::hidden() } else { progress::of_messages("publishing") };
        let api = &session.api;
        let mut sender = Sender {
            api,
            route,
            is_routed: true,
            skipped: self.skip,
            sent: 0,
            hint: "".into(),
            bar,
        };
        let mut lines = Lines::new(io::stdin());
        loop {
            let Some((number, line)) = lines.next()? else { return Ok(()) };
            if number > self.skip {
                let takes_many = self.publish(session, line).map_err(|error| {
                    let is_unknown = Exit::is_outcome_unknown(&error);
                    if is_unknown { error.context("its outcome is unknown") } else { error }
                });
                let takes_many = takes_many.map_err(|error| sender.stopped(number, &error))?;
                sender.sent += 1;
                if takes_many {
                    break;
                }
            }
        }
        let message = NewMessage {
            routing_key: self.routing_key.clone().into(),
            properties: GivenProperties::deserialize(self.properties())?.encode(),
            ..NewMessage::default()
        };
        let is_base64 = self.base64;
        sender.send(lines, move |line, json| {
            let encoding =
                if line.len() > MAX_TEXT_BYTES { Encoding::Base64 } else { Encoding::Auto };
            write_line(json, &message, &decode(line, is_base64)?, encoding);
            Ok(())
        })
    }
}

fn decode(body: &[u8], is_base64: bool) -> Result<Cow<'_, [u8]>> {
    Ok(if is_base64 { input::base64(body)?.into() } else { body.into() })
}
