//! `leveret queues import`

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use leveret_core::manage::NewMessage;
use leveret_core::wire::Properties;
use serde_json::json;

use super::bulk::Sender;
use super::lines::Lines;
use super::removal_plan::risks;
use super::text::{messages, warn};
use super::{Run, Session};
use crate::message_json::{Encoding, read_line, write_line};
use crate::{definitions, progress};

/// Escapes can make a text six times as long, and so too long for a request. Base64 cannot.
const MAX_TEXT_LINE_BYTES: usize = 1024 * 1024;

#[derive(Debug, clap::Args)]
pub(crate) struct Import {
    /// The queue or stream to load them into
    name: String,
    /// JSON Lines, as `queues export` prints them; - is standard input
    file: PathBuf,
    /// Pass over this many messages first, to go on with an import that has stopped
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// Check the file, and load nothing
    #[arg(long)]
    dry_run: bool,
}

impl Run for Import {
    fn run(self, session: &Session) -> Result<()> {
        let route = session.object("queues", &self.name);
        let queue = session.api.get(route.clone())?;
        risks(&self.name, &queue, false).iter().for_each(|it| warn(it));
        let (mut lines, total) = self.open()?;
        let left =
            total.map(|total| total.checked_sub(self.skip).ok_or_else(|| self.too_few(total)));
        let left = left.transpose()?;
        if self.dry_run {
            let count = left.unwrap_or_default();
            return session.show(&json!({"count": count}), |_| format!("would import {count}\n"));
        }
        let mut skipped = 0;
        while skipped < self.skip {
            let (_, line) = lines.next()?.ok_or_else(|| self.too_few(skipped))?;
            skipped += u64::from(!matches!(read_line(line), Ok(None)));
        }

        // While nothing else uses the queue, its depth less this is how many of the file went in.
        let base = queue["messages"].as_i64().unwrap_or(0) - self.skip as i64;
        let change = match base {
            0 => String::new(),
            ..0 => format!(" plus {}", -base),
            _ => format!(" minus {base}"),
        };
        let hint = format!(
            ". If nothing else has used the queue, the number to skip is its depth{change}"
        );
        let bar = progress::of_messages("importing");
        left.inspect(|count| bar.set_length(*count));
        let route = route.and("import");
        let mut sender =
            Sender { api: &session.api, route, is_routed: false, skipped, sent: 0, hint, bar };
        sender.send(lines, encode)?;
        session.show(&json!({"imported": sender.sent}), |_| format!("imported {}\n", sender.sent))
    }
}

impl Import {
    /// Unless the input can be read only once, checks all of it and counts its messages.
    fn open(&self) -> Result<(Lines, Option<u64>)> {
        let file = match self.file == Path::new("-") {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open(&self.file),
        };
        let context = || format!("cannot read {}", self.file.display());
        let mut file = file.with_context(context)?;
        let origin = file.metadata()?.is_file().then(|| file.stream_position()).transpose()?;
        let mut start = Vec::new();
        (&file).take(2).read_to_end(&mut start).with_context(context)?;
        if matches!(start[..], [0xff, 0xfe] | [0xfe, 0xff]) {
            file.read_to_end(&mut start).with_context(context)?;
            let text = definitions::decode(&start).map_err(Error::msg)?.into_owned();
            let lines = |text| Lines::new(Cursor::new(text));
            return Ok((lines(text.clone()), Some(check(lines(text))?)));
        }
        if origin.is_none() && !self.dry_run {
            return Ok((Lines::new(Cursor::new(start).chain(file)), None));
        }
        let total = check(Lines::new(Cursor::new(start).chain(file.try_clone()?)))?;
        origin.map(|it| file.seek(SeekFrom::Start(it))).transpose()?;
        Ok((Lines::new(file), Some(total)))
    }

    fn too_few(&self, total: u64) -> Error {
        anyhow!("cannot skip {}, because the file has only {}", self.skip, messages(total))
    }
}

/// Returns how many messages there are.
fn check(mut lines: Lines) -> Result<u64> {
    let bar = progress::of_messages("checking");
    while let Some((number, line)) = lines.next().context("cannot read the file")? {
        let message = read_line(line).and_then(|it| it.map(check_expiration).transpose());
        ensure!(message.is_ok(), "nothing was imported: line {number}: {}", message.unwrap_err());
        bar.inc(matches!(message, Ok(Some(()))).into());
    }
    Ok(bar.position())
}

/// It is the likeliest of the broker's own refusals in a file that was edited.
fn check_expiration(message: NewMessage) -> Result<(), String> {
    let expiration = Properties::decode(&message.properties).unwrap_or_default().expiration;
    match expiration.map(String::from_utf8_lossy).filter(|it| it.parse::<u64>().is_err()) {
        Some(text) => Err(format!("properties: expiration: expected milliseconds, not {text:?}")),
        None => Ok(()),
    }
}

fn encode(line: &[u8], json: &mut Vec<u8>) -> Result<()> {
    match read_line(line).map_err(Error::msg)? {
        None => {}
        Some(it) if line.len() > MAX_TEXT_LINE_BYTES => {
            write_line(json, &it, &it.body, Encoding::Base64);
        }
        Some(_) => {
            json.extend_from_slice(line);
            json.push(b'\n');
        }
    }
    Ok(())
}
